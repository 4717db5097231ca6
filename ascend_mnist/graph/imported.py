"""Imports a graph into TensorFlow, to learn its shapes and types or to run it on the CPU."""

from __future__ import annotations

from typing import Iterable, Iterator

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import first_line
from ascend_mnist.graph.graph import Graph, header_of, reachable
from ascend_mnist.graph.limits import (
    require_small_constants,
)
from ascend_mnist.graph.nodes import (
    attribute,
    const_shape,
    const_size,
    copied,
    data_inputs,
    dtype_of,
    new_const,
    new_node,
    new_placeholder,
    node_name,
    port,
    shape_from,
    type_attr,
    with_inputs,
    writes_variable,
)
from ascend_mnist.graph.ops import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS, VARIABLES
from ascend_mnist.graph.tensorflow_1 import without_new_defaults
from ascend_mnist.runtime.internals import op_definition
from ascend_mnist.runtime.startup import onednn_is_on
from ascend_mnist.tensors import Shape

_LARGE = 1024  # elements. No shape depends on the value of so large a float constant
_CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
_NEED_CHANNELS_LAST = (
    *("Conv2D", "Conv3D", "DepthwiseConv2dNative", *TRANSPOSED_CONVOLUTIONS),
    *("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", "DepthToSpace", "SpaceToDepth"),
)


class Imported:
    """A graph in a tf.Graph, which gives each tensor's shape and type.

    Nothing is known of the nodes that this TensorFlow cannot import. With `feed_weights`, large
    constants become placeholders, which saves several copies of them.
    """

    def __init__(self, graph: Graph, feed_weights: bool = True, on_cpu: bool = True) -> None:
        self.graph = graph = for_cpu(graph) if on_cpu else graph
        self.failure: str | None = None  # why TensorFlow refuses the whole graph
        self.fed_weights = {node.name for node in graph if feed_weights and _is_weight(node)}
        self.fed_weights -= filters(graph) if onednn_is_on() else set()

        require_small_constants(graph, graph.header.library)  # shape inference unpacks some
        left_out = _beyond_import(graph)
        nodes = (
            _as_placeholder(node) if node.name in self.fed_weights else node
            for node in graph
            if node.name not in left_out
        )
        try:
            with tf.Graph().as_default() as self.tf_graph:
                tf.import_graph_def(importable(nodes, graph.header), name="")
        except (ValueError, TypeError, tf.errors.OpError) as error:
            self.failure = first_line(error)
            self.tf_graph = tf.Graph()
        self._operations = {op.name: op for op in self.tf_graph.get_operations()}

    def tensors(self, name: str) -> list[tf.Tensor]:
        return list(self._operations[name].outputs) if name in self._operations else []

    def tensor(self, edge: str) -> tf.Tensor | None:
        tensors = self.tensors(node_name(edge))
        return tensors[port(edge)] if 0 <= port(edge) < len(tensors) else None

    def shape(self, edge: str) -> Shape | None:
        tensor = self.tensor(edge)
        return None if tensor is None else shape_from(tensor.shape)


def importable(nodes: Iterable[tf.NodeDef], header: tf.GraphDef) -> tf.GraphDef:
    """Returns a GraphDef without the devices, hints and new attributes that can stop an import."""
    graph_def = header_of(header)
    graph_def.node.extend(map(without_new_defaults, nodes))
    for node in graph_def.node:
        node.device = ""
        # Both go stale in an edit. And the newest TensorFlow refuses the shapes that 1.15 records
        # for a fused batch norm.
        for hint in ("_class", "_output_shapes"):
            node.attr.pop(hint, None)
    return graph_def


def _as_placeholder(constant: tf.NodeDef) -> tf.NodeDef:
    return new_placeholder(constant.name, dtype_of(constant), const_shape(constant))


def _is_weight(node: tf.NodeDef) -> bool:
    if node.op != "Const" or node.input:
        return False
    return const_size(node) > _LARGE and dtype_of(node).is_floating


def _beyond_import(graph: Graph) -> set[str]:
    """Names the unknown ops, the uses of variables that were frozen, and all that follows."""
    functions = {function.signature.name for function in graph.header.library.function}
    broken = [
        node.name
        for node in graph
        if (op_definition(node.op) is None and node.op not in functions)
        or (_needs_variable(node) and node.input and graph[node.input[0]].op not in VARIABLES)
    ]
    followers: dict[str, list[str]] = {}
    for node in graph if broken else ():
        for edge in node.input:
            followers.setdefault(node_name(edge), []).append(node.name)
    return reachable(broken, lambda name: followers.get(name, ()))


def _needs_variable(node: tf.NodeDef) -> bool:
    return writes_variable(node) or node.op in ("RefSwitch", "RefEnter", "ReadVariableOp")


def for_cpu(graph: Graph) -> Graph:
    """Makes a graph runnable, and fast, on the CPU. Each node keeps its name and its value.

    The result is only for running, and is never written.
    """
    changed = [
        with_inputs(node, [node.input[0], graph.source(node.input[1]).name, *node.input[2:]])
        for node in _convolutions(graph)
        if _is_plain_constant(graph, node.input[1])
    ]
    nodes = {**graph.nodes, **{node.name: node for node in changed}}
    for node in graph.of_type(*_NEED_CHANNELS_LAST):
        if attribute(node, "data_format").s in _CHANNELS_LAST and data_inputs(node):
            changed += _between_transposes(graph, nodes[node.name])
    return Graph([*graph, *changed], graph.outputs, graph.header) if changed else graph


def filters(graph: Graph) -> set[str]:
    """Names the filters. Without AVX-512, oneDNN is 30 times slower unless they are Consts."""
    return {node_name(node.input[1]) for node in _convolutions(graph)}


def _convolutions(graph: Graph) -> list[tf.NodeDef]:
    return [node for node in graph.of_type("Conv3D", *CONVOLUTIONS) if len(data_inputs(node)) > 1]


def _is_plain_constant(graph: Graph, edge: str) -> bool:
    return bool(graph[edge].op == "Identity" and graph.source(edge).op == "Const")


def _between_transposes(graph: Graph, node: tf.NodeDef) -> Iterator[tf.NodeDef]:
    """Moves the channels last, since without oneDNN the CPU has these ops in no other layout."""
    layout = _CHANNELS_LAST[node.attr["data_format"].s]
    order = np.array([0, *range(2, len(layout)), 1], np.int32)
    data = node.input[2 if node.op in TRANSPOSED_CONVOLUTIONS else 0]
    inner = copied(node)
    inner.name = scope = graph.unused_name(f"{node.name}/channels_last")
    inner.attr["data_format"].s = layout
    for name in ("strides", "dilations", "ksize", "explicit_paddings"):
        values = attribute(inner, name).list.i
        if values:
            values[:] = np.reshape(values, (len(order), -1))[order].reshape(-1).tolist()

    yield new_node("Identity", f"{scope}/data", [data], T=node.attr["T"])
    beside_data = [f"^{scope}/data"]  # which keeps a constant in the data's loop
    types = {"T": node.attr["T"], "Tperm": type_attr(tf.int32)}
    yield new_const(f"{scope}/order", order, beside_data)
    yield new_const(f"{scope}/back", np.argsort(order).astype(np.int32), beside_data)
    yield new_node("Transpose", f"{scope}/input", [data, f"{scope}/order"], **types)
    inner.input[2 if node.op in TRANSPOSED_CONVOLUTIONS else 0] = f"{scope}/input"
    if node.op in TRANSPOSED_CONVOLUTIONS:  # its first input is the shape of its result
        index = type_attr(tf.int32)
        sizes = [node.input[0], f"{scope}/order"]
        yield new_node("Gather", f"{scope}/sizes", sizes, Tparams=index, Tindices=index)
        inner.input[0] = f"{scope}/sizes"
    yield inner
    yield new_node("Transpose", node.name, [scope, f"{scope}/back"], **types)
