"""Keras makes a layer's weights before it reads them, and a tiny file can declare huge layers."""

from __future__ import annotations

from typing import Any, Callable, ContextManager

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.limits import MB, MOST_INPUT_BYTES, LimitError, require_at_most
from ascend_mnist.loaders.keras_safety import arguments, objects_in
from ascend_mnist.loaders.keras_storage import StoredModel

MOST_UNSAVED_BYTES = 64 * MB  # a real model's only unsaved variables are its state and its seeds
_MOST_UNROLLED_STEPS = 2000  # Keras builds each step in Python, and several times over
_BYTES_EACH = 4


def require_small_inputs(stored: StoredModel) -> None:
    """Some layers make tensors of their input's size, or their state's, as they are built."""
    layers = [arguments(part) for _, _, part in objects_in(stored.config)]
    shapes = [each.get("batch_shape") or each.get("batch_input_shape") for each in layers]
    sizes = [[size or 1 for size in shape] for shape in shapes if isinstance(shape, list)]
    largest = max((np.prod(shape, dtype=float) for shape in sizes), default=0)
    require_at_most(_BYTES_EACH * largest, MOST_INPUT_BYTES, f"An input of {stored.path}")
    batch = max((shape[0] for shape in sizes), default=1)
    units = sum(each.get("units", 0) for each in layers if each.get("stateful"))
    require_at_most(_BYTES_EACH * batch * units, MOST_UNSAVED_BYTES, f"The state of {stored.path}")
    if any(each.get("unroll") for each in layers):
        lengths = [shape[1] for shape in sizes if len(shape) > 1]
        steps = max([*lengths, *(each.get("n", 0) for each in layers)])  # n is RepeatVector's
        if steps > _MOST_UNROLLED_STEPS:
            raise LimitError(
                f"{stored.path} has an RNN with unroll=True and a sequence of {steps:,} steps, "
                f"past the limit of {_MOST_UNROLLED_STEPS:,}.\nSave it with unroll=False."
            )


def limited_variables(stored: StoredModel) -> ContextManager[Any]:
    """Inside it, a variable past what the file holds is refused before it takes any memory."""
    declared = 0.0
    scratch = tf.Graph()

    def create(next_creator: Callable[..., Any], **options: Any) -> Any:
        nonlocal declared
        shape, value = options.get("shape"), options["initial_value"]
        if shape is None and callable(value):
            with scratch.as_default():  # where an initialiser computes nothing
                shape = value().shape
        elif shape is None:
            shape = np.shape(value)
        declared += np.prod(tf.TensorShape(shape).as_list(), dtype=float)
        what = f"The weights that {stored.path} declares but does not hold"
        require_at_most(_BYTES_EACH * (declared - stored.weight_count), MOST_UNSAVED_BYTES, what)
        return next_creator(**options)

    scope: ContextManager[Any] = tf.variable_creator_scope(create)
    return scope
