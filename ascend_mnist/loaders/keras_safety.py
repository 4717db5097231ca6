"""Refuses a Keras file that names other code than Keras's own, or far more than it holds."""

from __future__ import annotations

import operator
import re
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator

import numpy as np
import tensorflow
import tensorflow.compat.v1 as tf
from google.protobuf import json_format

from ascend_mnist.errors import InputError
from ascend_mnist.graph.limits import (
    MOST_INPUT_BYTES,
    MOST_UNPACKED_BYTES,
    LimitError,
    require_at_most,
)
from ascend_mnist.graph.safety import require_safe
from ascend_mnist.loaders.keras_storage import StoredModel

LIVE_MODEL = 'Load the model in your own program, and call ascend_mnist.fix(model, "model.pb").'

_CARRY_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
# A vocabulary may be the name of a file.
_LOOK_UP = ("StringLookup", "IntegerLookup", "TextVectorization", "DenseFeatures")
_FAMILIES = "layers|initializers|regularizers|constraints|optimizers|losses|metrics|quantizers"
_FOR_TRAINING = {"initializer": "Zeros", "regularizer": "L1L2", "constraint": "NonNeg"}
_UNLISTED_CLASSES = re.compile(
    "Model|Functional|Sequential|BatchNormalizationV[12]|CuDNN(LSTM|GRU)|.*Policy|TensorShape"
    "|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|AddLoss|AddMetric"
    "|__(tuple|slice|ellipsis|bytes|numpy|tensor|keras_tensor)__"
)
_KERAS_MODULE = re.compile(
    rf"(tf_)?keras((\.src)?\.({_FAMILIES}|activations|models|engine|ops|applications"
    r"|dtype_policies|mixed_precision|legacy\.layers)(\.\w+)*)?"
)
_ARITHMETIC_MODULE = re.compile(
    r"tensorflow\.python\.(framework\.tensor_conversion|ops\.(gen_)?(array|math|special_math|nn|clip"
    r"|image|linalg|signal|spectral|sort|manip|embedding|bitwise|bincount|random|check|weak_tensor"
    r"|tensor_getitem|tensor_math|override_binary)[\w.]*)"
)
_MOST_UNROLLED_STEPS = 2000  # Keras builds each step in Python, and several times over
_FLOAT_BYTES = 4


def objects_in(config: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields each object that the config describes, after its layer's name and its own key."""
    waiting = [("", "", config)]
    while waiting:
        layer, key, part = waiting.pop()
        if isinstance(part, list):
            waiting += [(layer, key, each) for each in reversed(part)]
        elif isinstance(part, dict):
            if "class_name" in part:
                if key in ("", "layers"):
                    layer = str(arguments(part).get("name", ""))
                yield layer, key, part
            # With compile=False, Keras does not read how the outermost model was compiled.
            keys = [key for key in part if key != "compile_config" or part is not config]
            waiting += [(layer, "layers" if k == "config" else k, part[k]) for k in keys]


def arguments(part: dict[str, Any]) -> dict[str, Any]:
    config = part.get("config")
    return config if isinstance(config, dict) else {}


def require_no_code(path: Path, config: Any, keras: Any) -> None:
    built_in = {name for family in _FAMILIES.split("|") for name in _names_in(keras, family)}
    experimental = getattr(keras.layers, "experimental", None)  # where Keras 2.6 has some layers
    built_in.update(
        _names_in(keras.layers, "experimental"), _names_in(experimental, "preprocessing")
    )
    for layer, key, part in objects_in(config):
        name = str(part["class_name"])
        if name in _CARRY_CODE:
            raise InputError(
                f"{path} holds code, in the {name.strip('_')} layer {layer}, "
                f"and we never run code from a file.\n{LIVE_MODEL}"
            )
        if name in _LOOK_UP:
            raise InputError(
                f"{path} has a lookup table, in the {name} layer {layer}, and atc has none.\n"
                "Save a model that starts after that layer, with numbers as its input."
            )
        if _is_built_in(part, built_in, keras):
            _require_plain_op(path, layer, part)
        elif "module" in part or not key.endswith(tuple(_FOR_TRAINING)):
            what = part.get("config") if name == "function" else name
            raise InputError(
                f"{path} needs {what}, in the layer {layer}. Keras cannot load that by itself, "
                f"and we never run code that a file names.\n{LIVE_MODEL}"
            )


def require_small_inputs(stored: StoredModel) -> None:
    """Refuses huge inputs and state, because some layers make such tensors as they are built."""
    layers = [arguments(part) for _, _, part in objects_in(stored.config)]
    shapes = [each.get("batch_shape") or each.get("batch_input_shape") for each in layers]
    sizes = [[size or 1 for size in shape] for shape in shapes if isinstance(shape, list)]
    batch = max((shape[0] for shape in sizes), default=1)
    state = batch * sum(each.get("units", 0) for each in layers if each.get("stateful"))
    largest = max([state, *(np.prod(shape, dtype=float) for shape in sizes)])
    require_at_most(_FLOAT_BYTES * largest, MOST_INPUT_BYTES, f"An input of {stored.path}")
    if any(each.get("unroll") for each in layers):
        lengths = [shape[1] for shape in sizes if len(shape) > 1]
        steps = max([*lengths, *(each.get("n", 0) for each in layers)])  # n is RepeatVector's
        if steps > _MOST_UNROLLED_STEPS:
            raise LimitError(
                f"{stored.path} has an RNN with unroll=True and a sequence of {steps:,} steps, "
                f"past the limit of {_MOST_UNROLLED_STEPS:,}.\nSave it with unroll=False."
            )


def limited_variables(stored: StoredModel) -> ContextManager[Any]:
    """Refuses variables far past what the file holds. Keras makes them before it reads them."""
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
        require_at_most(_FLOAT_BYTES * (declared - stored.weight_count), MOST_UNPACKED_BYTES, what)
        return next_creator(**options)

    scope: ContextManager[Any] = tf.variable_creator_scope(create)
    return scope


def training_stand_ins(config: Any, keras: Any) -> dict[str, type]:
    """Replaces the user's own initialisers, regularisers and constraints: inference uses none."""
    stand_ins = {}
    for _, _, part in objects_in(config):
        for key, value in arguments(part).items():
            kind = key.split("_")[-1]
            name = value.get("class_name") if isinstance(value, dict) else value
            if kind in _FOR_TRAINING and isinstance(name, str):
                family = getattr(keras, f"{kind}s")
                if not hasattr(family, name):
                    stand_ins[name] = _ignoring_config(getattr(family, _FOR_TRAINING[kind]))
    return stand_ins


def _ignoring_config(kind: type) -> type:
    return type("StandIn", (kind,), {"from_config": staticmethod(lambda config: kind())})


def _names_in(package: Any, module: str) -> list[str]:
    return dir(getattr(package, module)) if hasattr(package, module) else []


def _is_built_in(part: dict[str, Any], built_in: set[str], keras: Any) -> bool:
    name, module = str(part["class_name"]), part.get("module") or "keras"
    is_ours = bool(_KERAS_MODULE.fullmatch(module))
    if name == "function":
        return (is_ours or module == "builtins") and hasattr(keras.activations, part["config"])
    # Keras falls back on the registered name, and would follow the dots in it.
    if not is_ours or not all(str(n).isidentifier() for n in (name, part.get("registered_name"))):
        return False
    is_inner = ".src.ops." in module or ".src.applications." in module
    return is_inner or name in built_in or bool(_UNLISTED_CLASSES.fullmatch(name))


def _require_plain_op(path: Path, layer: str, part: dict[str, Any]) -> None:
    """Keras 2 stores `x + 1` as a layer that names a TensorFlow op or function: any at all."""
    if part["class_name"] == "TensorFlowOpLayer":
        node = json_format.ParseDict(arguments(part)["node_def"], tf.NodeDef())
        require_safe([node], tf.GraphDef().library)
    elif part["class_name"] in ("TFOpLambda", "SlicingOpLambda"):
        name = arguments(part)["function"]
        module = getattr(operator.attrgetter(name)(tensorflow), "__module__", "")
        if "raw_ops." in name:
            require_safe([tf.NodeDef(name=layer, op=name.split(".")[-1])], tf.GraphDef().library)
        elif not _ARITHMETIC_MODULE.fullmatch(module) and name != "convert_to_tensor":
            raise InputError(
                f"{path} calls tf.{name}, in the layer {layer}. From a file we run only functions "
                f"that are known to touch nothing outside this process.\n{LIVE_MODEL}"
            )
