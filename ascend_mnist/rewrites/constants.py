"""Folds what no input can change: constant arithmetic, shapes, and batch norm into weights."""

from __future__ import annotations

import time
from typing import Iterable, Mapping, Tuple

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import nesting_depths, outside_control_flow
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import MB, MOST_SECONDS, MOST_UNPACKED_BYTES, LimitError
from ascend_mnist.graph.nodes import (
    FLOAT16_MAX,
    attribute,
    const_shape,
    const_size,
    const_value,
    control_inputs,
    data_inputs,
    dtype_of,
    is_channels_first,
    is_numeric,
    new_const,
    new_node,
    node_name,
    port,
    with_inputs,
)
from ascend_mnist.graph.ops import ADDS, BATCH_NORMS, CONVOLUTIONS, SHAPE_OPS
from ascend_mnist.graph.runner import can_fold
from ascend_mnist.rewrites.edits import replace_with_constants
from ascend_mnist.rewrites.shape_inference import DynamicSize, Inference, Inferred, infer

MOST_GROWTH = MOST_UNPACKED_BYTES // 4  # of all constants. Writing the file copies them a few times
MOST_GROWTH_OF_ONE_OP = 16 * MB  # a Fill or a Tile past this is better left to the chip
_NEGLIGIBLE = 1024  # bytes. Shape arithmetic is folded even when there is no room left
# The shapes of their results depend on values, but cannot be much larger than their inputs.
_SELECTIONS = ("DynamicPartition", "ListDiff", "Unique", "Where")

Affine = Tuple[np.ndarray, np.ndarray]  # x * scale + shift, each with one number a channel


def constant_bytes(graph: Graph) -> int:
    return sum(const_size(node) * dtype_of(node).size for node in graph.of_type("Const"))


def fold_constants(graph: Graph, most_bytes: int) -> Graph:
    """f(constants) -> constant

    Skips random and stateful ops, a result far larger than what it is made from, and one that
    would take the graph's constants past `most_bytes`.
    """
    candidates = _fixed_nodes(graph)
    if all(node.op == "Const" for node in candidates):
        return graph
    deadline = time.monotonic() + MOST_SECONDS
    room = most_bytes - constant_bytes(graph)
    values: dict[str, list[np.ndarray]] = {}
    with Inference(graph) as inferred:
        for node in candidates:
            if time.monotonic() > deadline:
                raise LimitError(
                    f"The graph's constant arithmetic passed the limit of {MOST_SECONDS} seconds."
                )
            inferred.add(node)
            producers = [graph[edge] for edge in node.input]
            is_ready = all(each.op == "Const" or each.name in values for each in producers)
            if node.op == "Const" or not is_ready or not _is_worth_storing(node, inferred):
                continue
            used_up = [each.name for each in producers if graph.only_consumer(each.name)]
            freed = sum(_bytes(inferred.results(name)) for name in used_up)
            growth = _bytes(inferred.results(node.name)) - freed
            if growth > max(room, _NEGLIGIBLE):
                continue
            small = [each.value for each in inferred.results(node.name) if each.value is not None]
            results = small or inferred.run_op(node, [_value(graph, values, e) for e in node.input])
            if results:
                values[node.name] = results
                room -= growth
                for name in used_up:
                    values.pop(name, None)
    wanted = {(name, index): value for name in values for index, value in enumerate(values[name])}
    return replace_with_constants(graph, wanted)


def _value(graph: Graph, values: Mapping[str, list[np.ndarray]], edge: str) -> np.ndarray:
    node = graph[edge]
    return const_value(node) if node.op == "Const" else values[node.name][port(edge)]


def _fixed_nodes(graph: Graph) -> list[tf.NodeDef]:
    """Lists the ops that depend on no input, with the constants that they read."""
    fixed: dict[str, tf.NodeDef] = {}
    for node in graph:
        has_fixed_inputs = all(node_name(edge) in fixed for edge in node.input)
        if has_fixed_inputs and not control_inputs(node) and can_fold(node):
            fixed[node.name] = node
    needed = graph.ancestors(name for name, node in fixed.items() if node.op != "Const")
    return [node for name, node in fixed.items() if name in needed]


def _is_worth_storing(node: tf.NodeDef, inferred: Inference) -> bool:
    results = inferred.results(node.name)
    if not results or not all(known.dtype and is_numeric(known.dtype) for known in results):
        return False
    if any(known.fixed_shape is None for known in results):
        return node.op in _SELECTIONS
    return _bytes(results) <= _bytes(inferred[edge] for edge in node.input) + MOST_GROWTH_OF_ONE_OP


def _bytes(tensors: Iterable[Inferred]) -> int:
    return sum(known.count * known.dtype.size for known in tensors if known.dtype and known.count)


def fold_shapes(graph: Graph) -> Graph:
    """Shape(x)[i] -> constant, and Reshape(x, [Shape(x)[0], n]) -> Reshape(x, [-1, n])

    Skips a dynamic size, and a Reshape to two of them. Two dynamic sizes may always differ.
    """
    readers = graph.of_type(*SHAPE_OPS)
    if not readers:
        return graph
    inferred, depths = infer(graph), nesting_depths(graph)
    from_shapes = graph.descendants(node.name for node in readers)
    values, reshapes = {}, []
    for node in graph:
        # A new constant would be outside the node's branch or loop.
        if node.name not in from_shapes or depths[node.name]:
            continue
        for index, known in enumerate(inferred.results(node.name)):
            if known.value is not None:
                values[node.name, index] = known.value
        if node.op == "Reshape" and inferred[node.name].value is None:
            reshapes += _with_fixed_target(graph, inferred, node)
    return replace_with_constants(graph, values, reshapes)


def _with_fixed_target(graph: Graph, inferred: Inference, node: tf.NodeDef) -> list[tf.NodeDef]:
    shape, target = inferred[node.name].shape, inferred[node.input[1]]
    if shape is None or target.dtype is None or target.value is not None:
        return []
    sizes = [-1 if isinstance(size, DynamicSize) else size for size in shape]
    if sizes.count(-1) > 1 or 0 in sizes:
        return []
    name = graph.unused_name(f"{node.name}/sizes")
    return [
        new_const(name, np.array(sizes, target.dtype.as_numpy_dtype)),
        with_inputs(node, [node.input[0], name]),
    ]


def fold_batch_norms(graph: Graph) -> Graph:
    """layer(x, w) * scale + shift -> BiasAdd(layer(x, w * scale), shift)

    Skips a layer whose weights or steps have a second reader, and one whose new weights would
    not fit in float16.
    """
    nodes = []
    for layer in outside_control_flow(graph, "MatMul", *CONVOLUTIONS):
        nodes += _with_norm_folded(graph, layer)
    return graph.edited(nodes)


def _with_norm_folded(graph: Graph, layer: tf.NodeDef) -> list[tf.NodeDef]:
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
    """Returns the shape in which one number for each output channel lines up with the weights."""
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
