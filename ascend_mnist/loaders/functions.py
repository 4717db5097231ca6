"""Opens a tf.function. A Keras model is traced into one, and then opened in the same way."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_const, new_node, type_attr
from ascend_mnist.loaders.naming import unique, with_keys_as_names
from ascend_mnist.loaders.source import Source
from ascend_mnist.runtime.internals import argument_names, eager_mode, flatten_with_tuple_paths
from ascend_mnist.tensors import Shape


def open_function(function: Any, shapes: Mapping[str, Shape]) -> Source:
    if hasattr(function, "get_concrete_function"):
        function = function.get_concrete_function(*_missing_signature(function, shapes))
    inputs = argument_names(function)

    def call(*values: tf.Tensor) -> Any:
        return function(**dict(zip(inputs, values)))

    outputs = [name for name, _ in named_tensors(function.structured_outputs, "output")]
    return traced_source("function", function, inputs, outputs, call, tf.get_default_session)


def named_tensors(structure: Any, default: str) -> list[tuple[str, Any]]:
    """Each tensor of a nested result, named after its keys. output_0 is the first of a list."""
    named = []
    for path, value in flatten_with_tuple_paths(structure):
        parts = path if path and isinstance(path[0], str) else (default, *(path or [0]))
        if value is not None:
            named.append(("_".join(map(str, parts)), value))
    return named


def traced_source(
    kind: str,
    traced: Any,
    inputs: Sequence[str],
    outputs: Sequence[str],
    call: Callable[..., Any],
    get_session: Callable[[], tf.Session | None],
) -> Source:
    """`call` is the original. `get_session` is needed only for a model built in graph mode."""
    if not outputs or len(outputs) != len(traced.outputs):
        raise InputError(f"The {kind} must return dense tensors, which are all that atc takes.")
    captures = dict(zip((x.op.name for x in traced.inputs[len(inputs) :]), traced.captured_inputs))
    variables, constants = _sorted_captures(captures, traced.graph.variables)
    is_eager = all(hasattr(tensor, "numpy") for tensor in captures.values())
    values = read_values({**variables, **constants}, None if is_eager else get_session())

    graph = Graph.from_graph_def(traced.graph.as_graph_def())
    nodes = [*graph, *(new_const(name, values[name]) for name in constants)]
    nodes += [_variable_node(name, variable) for name, variable in variables.items()]
    source = Source(
        kind,
        Graph(nodes, (), graph.header),
        values.get,
        dict(zip(unique(inputs), (tensor.name for tensor in traced.inputs))),
        dict(zip(unique(outputs), (tensor.name for tensor in traced.outputs))),
    )
    source = with_keys_as_names(source, [tensor.dtype for tensor in traced.outputs])
    if not (is_eager and tf.executing_eagerly()):
        return source  # a copy of the graph then runs, in a session of our own
    start = [(variable, values[name]) for name, variable in variables.items()]
    return dataclasses.replace(source, call_model=functools.partial(_in_a_row, call, start))


def read_values(tensors: Mapping[str, Any], session: tf.Session | None) -> dict[str, np.ndarray]:
    """The values of variables and tensors. Those of graph mode are in the session."""
    try:
        with contextlib.nullcontext() if session else eager_mode():
            values = session.run(tensors) if session else {n: tensors[n].numpy() for n in tensors}
    except (AttributeError, NotImplementedError, ValueError, tf.errors.OpError) as error:
        raise InputError(
            f"The model's weights cannot be read: {first_line(error)}\nIn graph mode, call fix "
            "inside `with session.as_default():`, with the session that holds them."
        ) from error
    return {name: np.asarray(value) for name, value in values.items()}


def _missing_signature(function: Any, shapes: Mapping[str, Shape]) -> list[tf.TensorSpec]:
    if function.input_signature is not None:
        return []
    parameters = inspect.signature(function.python_function).parameters.values()
    names = [each.name for each in parameters if each.default is each.empty]
    if not set(names) <= set(shapes):
        raise InputError(
            "The function does not say what it takes. Give it an input_signature, or pass "
            "function.get_concrete_function(tf.TensorSpec(...)) to fix."
        )
    return [tf.TensorSpec(shapes[name], tf.float32) for name in names]


def _sorted_captures(
    captures: Mapping[str, tf.Tensor], used: Sequence[tf.Variable]
) -> tuple[dict[str, tf.Variable], dict[str, tf.Tensor]]:
    """What the function takes from outside: variables, and plain tensors."""
    by_handle = {id(variable.handle): variable for variable in used}
    variables, constants = {}, {}
    for name, tensor in captures.items():
        if id(tensor) in by_handle:
            variables[name] = by_handle[id(tensor)]
        elif tensor.dtype in (tf.resource, tf.variant, tf.string):
            raise InputError(
                f"The model uses a lookup table or text, at {name}, and atc has neither.\n"
                "Give fix a model that starts after it, with numbers as its input."
            )
        else:
            constants[name] = tensor
    return variables, constants


def _variable_node(name: str, variable: tf.Variable) -> tf.NodeDef:
    shape = tf.AttrValue(shape=variable.shape.as_proto())
    return new_node("VarHandleOp", name, dtype=type_attr(variable.dtype), shape=shape)


def _in_a_row(
    call: Callable[..., Any],
    start: Sequence[tuple[tf.Variable, np.ndarray]],
    calls: list[list[np.ndarray]],
) -> list[list[np.ndarray]]:
    """Afterwards the model's state and seeds are as they were."""
    with eager_mode():
        try:
            results = (call(*map(tf.constant, values)) for values in calls)
            return [[y.numpy() for _, y in named_tensors(each, "")] for each in results]
        finally:
            for variable, value in start:
                if not np.array_equal(variable.numpy(), value):
                    variable.assign(value)
