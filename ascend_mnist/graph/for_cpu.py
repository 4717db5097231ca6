"""Prepares a graph for TensorFlow's CPU kernels. It is only for running, and is never written."""

from __future__ import annotations

from typing import Iterator

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    attribute,
    copied,
    data_inputs,
    new_const,
    new_node,
    node_name,
    type_attr,
    with_inputs,
)
from ascend_mnist.graph.ops import CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS

_CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
_NEED_CHANNELS_LAST = (
    *("Conv2D", "Conv3D", "DepthwiseConv2dNative", *TRANSPOSED_CONVOLUTIONS),
    *("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D", "DepthToSpace", "SpaceToDepth"),
)


def for_cpu(graph: Graph) -> Graph:
    """Makes a graph runnable, and fast, on the CPU. Each node keeps its name and its value."""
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
