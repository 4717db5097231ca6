"""Folds batch norm, fused or written out, into the layer before it."""

from __future__ import annotations

from typing import Tuple

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.branches import outside_control_flow
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    FLOAT16_MAX,
    attribute,
    const_shape,
    const_value,
    control_inputs,
    data_inputs,
    dtype_of,
    is_channels_first,
    new_const,
    new_node,
    with_inputs,
)
from ascend_mnist.graph.ops import ADDS, BATCH_NORMS, CONVOLUTIONS

Affine = Tuple[np.ndarray, np.ndarray]  # x * scale + shift, each with one number a channel


def fold_batch_norms(graph: Graph) -> Graph:
    """layer(x, w) * scale + shift -> BiasAdd(layer(x, w * scale), shift)

    Skips a layer whose weights or steps have a second reader, and one whose new weights would
    not fit in float16.
    """
    nodes = []
    for layer in outside_control_flow(graph, "MatMul", *CONVOLUTIONS):
        nodes += _folded(graph, layer)
    return graph.edited(nodes)


def _folded(graph: Graph, layer: tf.NodeDef) -> list[tf.NodeDef]:
    stored = graph[layer.input[1]]
    if stored.op != "Const" or not dtype_of(stored).is_floating or is_channels_first(layer):
        return []
    if not graph.only_consumer(stored.name):
        return []  # each step of an unrolled loop would get its own copy
    shape = const_shape(stored)
    layout = _channel_layout(layer, shape)
    channels = int(np.prod(layout))

    scale, shift = np.ones(channels), np.zeros(channels)
    last, steps = layer, 0
    while True:
        node = graph.only_consumer(last.name)
        step = None if node is None else _as_affine(graph, node, last.name, len(shape), channels)
        if node is None or step is None:
            break
        scale, shift = scale * step[0], shift * step[0] + step[1]
        last, steps = node, steps + 1
    if steps == 0 or (steps == 1 and (scale == 1).all()):
        return []  # only the layer's own bias

    weights = const_value(stored)
    scaled = weights * scale.reshape(layout).astype(weights.dtype)
    if not all(np.abs(values).max(initial=0) <= FLOAT16_MAX for values in (scaled, shift)):
        return []
    kernel, bias = (graph.unused_name(f"{layer.name}/{part}") for part in ("kernel", "bias"))
    return [
        new_const(kernel, scaled),
        new_const(bias, shift.astype(weights.dtype)),
        with_inputs(layer, [layer.input[0], kernel, *layer.input[2:]]),
        new_node("BiasAdd", last.name, [layer.name, bias], T=layer.attr["T"]),
    ]


def _channel_layout(layer: tf.NodeDef, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape in which one number for each output channel lines up with the weights."""
    if layer.op == "DepthwiseConv2dNative":
        return shape[-2:]
    if layer.op == "Conv2DBackpropInput" or attribute(layer, "transpose_b").b:
        return (shape[-2], 1)
    return shape[-1:]


def _as_affine(graph: Graph, node: tf.NodeDef, x: str, rank: int, channels: int) -> Affine | None:
    if control_inputs(node) or is_channels_first(node):
        return None
    x_is_first = graph[node.input[0]].name == x
    operands = []
    for edge in data_inputs(node):
        if graph[edge].name != x:
            value = graph.constant(edge)
            if value is None or value.ndim > rank or value.size not in (1, channels):
                return None
            if value.size > 1 and value.shape[-1] != channels:
                return None
            operands.append(value.reshape(-1).astype(np.float64))

    one, zero = np.ones(1), np.zeros(1)
    if node.op in ADDS or (node.op == "BiasAdd" and x_is_first):
        return one, operands[0]
    if node.op == "Sub":
        return (one, -operands[0]) if x_is_first else (-one, operands[0])
    if node.op == "Mul":
        return operands[0], zero
    if node.op == "RealDiv" and x_is_first and operands[0].all():
        return 1 / operands[0], zero
    if node.op in BATCH_NORMS and x_is_first and _gives_only_inference(graph, node):
        gamma, beta, mean, variance = operands
        epsilon = node.attr["epsilon"].f if "epsilon" in node.attr else 1e-4
        scale = gamma / np.sqrt(variance + epsilon)
        return scale, beta - mean * scale
    return None


def _gives_only_inference(graph: Graph, node: tf.NodeDef) -> bool:
    reads_statistics = graph.results_read(node.name) not in ([], [node.name])
    return "is_training" in node.attr and not node.attr["is_training"].b and not reads_statistics
