"""Reads and makes single nodes. An edge is `name`, `name:port`, or `^name` for control."""

from __future__ import annotations

import functools
import operator
from typing import Container, Iterable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.ops import PLACEHOLDERS, V1_CONTROL_FLOW
from ascend_mnist.runtime.internals import op_definition
from ascend_mnist.tensors import Shape

FLOAT16_MAX = 65504.0
_IMPURE = (*PLACEHOLDERS, *V1_CONTROL_FLOW, "ReadFile")  # though TensorFlow calls them stateless


@functools.lru_cache(maxsize=2**16)  # every walk of a graph calls it for every edge
def node_name(edge: str) -> str:
    return edge.lstrip("^").partition(":")[0]


def port(edge: str) -> int:
    """Returns which output an edge reads. That is -1 for a control edge, as in TensorFlow."""
    index = edge.partition(":")[2]
    return -1 if edge.startswith("^") else int(index) if index.isdigit() else 0


def edge_to(name: str, index: int) -> str:
    """Returns the one spelling of a tensor's name, in which port 0 is left out."""
    return f"{name}:{index}" if index else name


def plain_edge(edge: str) -> str:
    return edge_to(node_name(edge), port(edge))


def renamed_edge(edge: str, names: Mapping[str, str]) -> str:
    old = node_name(edge)
    return edge.replace(old, names.get(old, old), 1)


def unused_name(wanted: str, *taken: Container[str]) -> str:
    while any(wanted in names for names in taken):
        wanted += "_"
    return wanted


def data_inputs(node: tf.NodeDef) -> list[str]:
    return [edge for edge in node.input if not edge.startswith("^")]


def control_inputs(node: tf.NodeDef) -> list[str]:
    return [edge for edge in node.input if edge.startswith("^")]


def attribute(node: tf.NodeDef, name: str) -> tf.AttrValue:
    """Returns an attribute, or an empty value. `node.attr[name]` would add it to the node."""
    return node.attr[name] if name in node.attr else tf.AttrValue()


def is_channels_first(node: tf.NodeDef) -> bool:
    return bool(attribute(node, "data_format").s == b"NCHW")


def called_functions(node: tf.NodeDef) -> list[str]:
    functions = (each for value in node.attr.values() for each in (value.func, *value.list.func))
    return [function.name for function in functions if function.name]


def is_random(node: tf.NodeDef) -> bool:
    return any(word in node.op for word in ("Random", "TruncatedNormal", "Multinomial"))


def is_pure(node: tf.NodeDef) -> bool:
    """Says whether the same inputs always give the same outputs, with no other effect."""
    if is_random(node):
        return False
    definition = op_definition(node.op)
    if definition is None or definition.is_stateful or node.op in _IMPURE:
        return False
    takes_function = any(attr.type.endswith(("func", "func)")) for attr in definition.attr)
    return not takes_function and not any(arg.is_ref for arg in definition.input_arg)


def writes_variable(node: tf.NodeDef) -> bool:
    return bool(node.op.startswith(("Assign", "Apply", "ResourceApply", "ResourceScatter")))


def dtype_of(node: tf.NodeDef) -> tf.DType:
    """Returns the type of a Placeholder or a Const."""
    return tf.as_dtype(attribute(node, "dtype").type or tf.float32)


def is_numeric(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_integer or dtype.is_bool)


def shape_from(shape: tf.TensorShape) -> Shape | None:
    return None if shape.rank is None else tuple(shape.as_list())


def const_shape(node: tf.NodeDef) -> tuple[int, ...]:
    return tuple(dim.size for dim in attribute(node, "value").tensor.tensor_shape.dim)


def const_size(node: tf.NodeDef) -> int:
    return element_count(const_shape(node))


def element_count(sizes: Iterable[int]) -> int:
    return functools.reduce(operator.mul, sizes, 1)  # unlike NumPy's product, this cannot overflow


def const_value(node: tf.NodeDef) -> np.ndarray:
    try:
        return np.asarray(tf.make_ndarray(attribute(node, "value").tensor))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The constant {node.name} is damaged: {error}") from error


def new_node(op: str, name: str, inputs: Sequence[str] = (), **attrs: tf.AttrValue) -> tf.NodeDef:
    return tf.NodeDef(name=name, op=op, input=inputs, attr=attrs)


def type_attr(dtype: tf.DType) -> tf.AttrValue:
    return tf.AttrValue(type=tf.as_dtype(dtype).as_datatype_enum)


def new_const(name: str, value: np.ndarray, control: Sequence[str] = ()) -> tf.NodeDef:
    """Makes a Const with its full content, as older converters refuse the compact forms."""
    node = new_node("Const", name, control, dtype=type_attr(value.dtype))
    tensor = node.attr["value"].tensor
    tensor.dtype = node.attr["dtype"].type
    tensor.tensor_shape.CopyFrom(tf.TensorShape(value.shape).as_proto())
    tensor.tensor_content = value.tobytes()
    return node


def new_placeholder(name: str, dtype: tf.DType, shape: Shape | None) -> tf.NodeDef:
    shape_attr = tf.AttrValue(shape=tf.TensorShape(shape).as_proto())
    return new_node("Placeholder", name, dtype=type_attr(dtype), shape=shape_attr)


def as_identity(node: tf.NodeDef, tensor: str) -> tf.NodeDef:
    """Returns an Identity of `tensor` with the node's name, so that no reader changes."""
    dtype = node.attr["T" if "T" in node.attr else "dtype"]
    return new_node("Identity", node.name, [tensor, *control_inputs(node)], T=dtype)


def copied(node: tf.NodeDef) -> tf.NodeDef:
    copy = tf.NodeDef()
    copy.CopyFrom(node)
    return copy


def with_inputs(node: tf.NodeDef, inputs: Iterable[str]) -> tf.NodeDef:
    copy = copied(node)
    copy.input[:] = inputs
    return copy


def rerouted(node: tf.NodeDef, reroute: Mapping[tuple[str, int], str]) -> tf.NodeDef:
    """Returns the node, reading the given tensor in place of each (node, port)."""
    inputs = [reroute.get((node_name(edge), port(edge)), edge) for edge in node.input]
    return node if inputs == node.input else with_inputs(node, inputs)


def has_one_result(node: tf.NodeDef) -> bool:
    definition = op_definition(node.op)
    results = definition.output_arg if definition else []
    return len(results) == 1 and not results[0].number_attr and not results[0].type_list_attr


def result_type(node: tf.NodeDef) -> tf.DType | None:
    """Returns the type of a node's output, or None unless it has exactly one."""
    if not has_one_result(node):
        return None
    (result,) = op_definition(node.op).output_arg
    dtype = result.type or attribute(node, result.type_attr).type
    return tf.as_dtype(dtype) if dtype else None
