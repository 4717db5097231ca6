"""Replaces the ops that atc or omg lacks with ops that it has."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import outside_control_flow
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    is_channels_first,
    new_const,
    new_node,
    type_attr,
    with_inputs,
)
from ascend_mnist.graph.patterns import Broadcast, find_5d_broadcasts
from ascend_mnist.rewrites.edits import GIVE_SIZES, Notes, traced
from ascend_mnist.rewrites.loops.unroll import MOST_STEPS
from ascend_mnist.rewrites.shape_inference import Inference, Inferred, infer
from ascend_mnist.tensors import Shape

_BLOCKS = ("BlockLSTM", "BlockLSTMV2")
_FUSED = ("_FusedConv2D", "_FusedMatMul")
_ACTIVATIONS = {b"Relu": tf.nn.relu, b"Relu6": tf.nn.relu6, b"Elu": tf.nn.elu}


def lower_ops(graph: Graph, notes: Notes, keep_block_lstm: bool = False) -> Graph:
    """An op that atc lacks -> the same arithmetic in plain ops

    Skips an op inside a v1 loop or branch that stays, and a BlockLSTM of unknown length.
    `keep_block_lstm` leaves each BlockLSTM that atc maps to its one fused op, DynamicRNN.
    """
    wanted = [n for n in outside_control_flow(graph, *_LOWERINGS, *_BLOCKS) if _can_lower(n)]
    if not wanted:
        return graph
    inferred = infer(graph)
    nodes, reroute = [], {}
    for node in wanted:
        if keep_block_lstm and _maps_to_dynamic_rnn(node, inferred):
            continue
        if node.op in _BLOCKS:
            function = _unrolled_block(node, inferred)
        else:
            function = functools.partial(_LOWERINGS[node.op], node)
        if function is None:
            notes.skipped[node.name] = (
                "The LSTM was not unrolled. Its number of steps is not fixed, "
                f"or is past the limit of {MOST_STEPS:,}."
            )
            continue
        dtype = attribute(node, "T").type or tf.float32
        inputs = [(edge, inferred[edge].dtype or dtype) for edge in data_inputs(node)]
        added, results = traced(graph, node.name, function, inputs)
        nodes += added
        reroute.update({(node.name, index): edge for index, edge in enumerate(results) if index})
    return graph.edited(nodes, reroute)


def remove_empty_pieces(graph: Graph) -> Graph:
    """SplitV with a piece of size 0 -> one Slice for each piece that is read

    In atc only a constant may be empty, even if nothing reads it.
    """
    sizes = (graph.constant(node.input[1]) for node in graph.of_type("SplitV"))
    if not any(value is not None and (value <= 0).any() for value in sizes):
        return graph
    return replace_split_v(graph, Notes(), only_empty=True)


def replace_split_v(graph: Graph, notes: Notes, only_empty: bool = False) -> Graph:
    """SplitV -> one Slice for each part. Skips unknown sizes, and a SplitV that is an output."""
    splits = [n for n in outside_control_flow(graph, "SplitV") if n.name not in graph.outputs]
    if not splits:
        return graph
    inferred = infer(graph)
    nodes, reroute = [], {}
    for node in splits:
        parts = _parts(*(inferred[edge] for edge in node.input[:3]))
        if only_empty and all(size.all() for _, size in parts):
            continue
        if not parts:
            notes.skipped[node.name] = f"The sizes of its parts are not known. {GIVE_SIZES}"
        for index, (begin, size) in enumerate(parts):
            part = reroute[node.name, index] = graph.unused_name(f"{node.name}/part_{index}")
            inputs = [node.input[0], f"{part}/begin", f"{part}/size"]
            nodes += [
                new_const(inputs[1], begin),
                new_const(inputs[2], size),
                new_node("Slice", part, inputs, T=node.attr["T"], Index=type_attr(tf.int32)),
            ]
    return graph.edited(nodes, reroute)


def _parts(
    tensor: Inferred, given_sizes: Inferred, axis: Inferred
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each part's begin and size, in which -1 means all the rest."""
    if tensor.shape is None or given_sizes.value is None or axis.value is None:
        return []
    sizes, total = given_sizes.value, tensor.shape[axis.value.item()]
    if isinstance(total, int):
        sizes = np.where(sizes == -1, total - sizes[sizes != -1].sum(), sizes)
    elif -1 in sizes[:-1]:
        return []
    begins = np.zeros((len(sizes), len(tensor.shape)), np.int32)
    extents = np.full_like(begins, -1)
    begins[1:, axis.value.item()] = np.cumsum(sizes[:-1])
    extents[:, axis.value.item()] = sizes
    return list(zip(begins, extents))


def _can_lower(node: tf.NodeDef) -> bool:
    if node.op in _FUSED:
        fused = list(attribute(node, "fused_ops").list.s)
        return fused[:1] == [b"BiasAdd"] and set(fused[1:]) <= set(_ACTIVATIONS)
    return node.op != "DepthwiseConv2dNative" or attribute(node, "padding").s == b"EXPLICIT"


def _maps_to_dynamic_rnn(node: tf.NodeDef, inferred: Inference) -> bool:
    """atc's parser drops the weights of peepholes. Clipping and unused steps are left to us too."""
    if node.op != "BlockLSTM":
        return False
    length, shape = inferred[node.input[0]].value, inferred[node.input[1]].shape
    has_options = attribute(node, "use_peephole").b or attribute(node, "cell_clip").f > 0
    return not has_options and (length is None or not shape or shape[0] == length.item())


def _unrolled_block(node: tf.NodeDef, inferred: Inference) -> Callable[..., Any] | None:
    length, shape = inferred[node.input[0]].value, inferred[node.input[1]].shape
    steps = shape[0] if shape else None
    if length is None or not isinstance(steps, int) or not 0 <= length <= steps <= MOST_STEPS:
        return None
    return lambda *inputs: _lstm_block(node, steps, int(length), inputs)


# Each function below takes the node, and then its inputs.


def _bias_add(_: tf.NodeDef, x: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """BiasAddV1"""
    return tf.nn.bias_add(x, bias)


def _top_k(node: tf.NodeDef, x: tf.Tensor) -> list[tf.Tensor]:
    """TopK, whose k is an attribute."""
    return list(tf.nn.top_k(x, attribute(node, "k").i))


def _matmul(node: tf.NodeDef, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """SparseMatMul, which takes dense matrices too."""
    flips = {name: attribute(node, name).b for name in ("transpose_a", "transpose_b")}
    return tf.matmul(tf.cast(a, tf.float32), tf.cast(b, tf.float32), **flips)


def _batch_norm(node: tf.NodeDef, x: tf.Tensor, *weights: tf.Tensor) -> tf.Tensor:
    """BatchNormWithGlobalNormalization, as in the first Inception graphs."""
    mean, variance, beta, gamma = weights
    scale = tf.rsqrt(variance + attribute(node, "variance_epsilon").f)
    if attribute(node, "scale_after_normalization").b:
        scale *= gamma
    return x * scale + (beta - mean * scale)


def _pad_and_convolve(
    node: tf.NodeDef, x: tf.Tensor, paddings: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    """FusedPadConv2D, from optimize_for_inference."""
    padded = tf.raw_ops.MirrorPad(input=x, paddings=paddings, mode=attribute(node, "mode").s)
    return tf.raw_ops.Conv2D(
        input=padded,
        filter=kernel,
        strides=list(attribute(node, "strides").list.i),
        padding=attribute(node, "padding").s,
    )


def _resize_pad_and_convolve(
    node: tf.NodeDef, x: tf.Tensor, size: tf.Tensor, paddings: tf.Tensor, kernel: tf.Tensor
) -> tf.Tensor:
    """FusedResizeAndPadConv2D, from optimize_for_inference."""
    corners = attribute(node, "resize_align_corners").b
    resized = tf.cast(tf.image.resize_bilinear(x, size, corners), x.dtype)
    return _pad_and_convolve(node, resized, paddings, kernel)


def _padded_depthwise(node: tf.NodeDef, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """DepthwiseConv2dNative with EXPLICIT padding, which atc reads as no padding."""
    sizes = attribute(node, "explicit_paddings").list.i
    return tf.raw_ops.DepthwiseConv2dNative(
        input=tf.pad(x, list(zip(sizes[::2], sizes[1::2]))),
        filter=kernel,
        padding="VALID",
        **_window(node),
    )


def _fused_layer(node: tf.NodeDef, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """_FusedMatMul and _FusedConv2D, from Grappler: a layer with its bias and activation."""
    if node.op == "_FusedMatMul":
        flips = {name: attribute(node, name).b for name in ("transpose_a", "transpose_b")}
        y = tf.nn.bias_add(tf.matmul(x, kernel, **flips), bias)
    else:
        window = _window(node)
        y = tf.raw_ops.Conv2D(
            input=x,
            filter=kernel,
            padding=attribute(node, "padding").s,
            explicit_paddings=list(attribute(node, "explicit_paddings").list.i),
            **window,
        )
        y = tf.raw_ops.BiasAdd(value=y, bias=bias, data_format=window["data_format"])
    for name in attribute(node, "fused_ops").list.s[1:]:
        y = _ACTIVATIONS[name](y)
    return y


def _window(node: tf.NodeDef) -> dict[str, object]:
    return {
        "strides": list(attribute(node, "strides").list.i),
        "dilations": list(attribute(node, "dilations").list.i) or [1, 1, 1, 1],
        "data_format": "NCHW" if is_channels_first(node) else "NHWC",
    }


def _lstm_cell(
    node: tf.NodeDef, x: tf.Tensor, state: tf.Tensor, h: tf.Tensor, *weights: tf.Tensor
) -> list[tf.Tensor]:
    """LSTMBlockCell. Its results are i, cs, f, o, ci, co and h."""
    kernel, peep_i, peep_f, peep_o, bias = weights
    has_peepholes, clip = attribute(node, "use_peephole").b, attribute(node, "cell_clip").f
    i, ci, f, o = tf.split(tf.nn.bias_add(tf.matmul(tf.concat([x, h], 1), kernel), bias), 4, 1)
    if node.op == "BlockLSTMV2":
        ci, f = f, ci  # its gates are in another order
    if attribute(node, "forget_bias").f:
        f += node.attr["forget_bias"].f
    if has_peepholes:
        i, f = i + state * peep_i, f + state * peep_f
    i, ci, f = tf.sigmoid(i), tf.tanh(ci), tf.sigmoid(f)
    state = ci * i + state * f
    if clip > 0:
        state = tf.maximum(tf.minimum(state, clip), -clip)
    o = tf.sigmoid(o + state * peep_o if has_peepholes else o)
    co = tf.tanh(state)
    return [i, state, f, o, ci, co, co * o]


def _lstm_block(
    node: tf.NodeDef, steps: int, length: int, inputs: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    """BlockLSTM: the cell for the first `length` of `steps` rows, and zeros for the rest."""
    _, x, state, h, *weights = inputs
    rows = []
    for row in tf.unstack(x, steps)[:length]:
        rows.append(_lstm_cell(node, row, state, h, *weights))
        state, h = rows[-1][1], rows[-1][-1]
    rest = [tf.zeros_like(h)] * (steps - length)
    return [tf.stack([row[index] for row in rows] + rest) for index in range(7)]


def _gru_cell(_: tf.NodeDef, x: tf.Tensor, h: tf.Tensor, *weights: tf.Tensor) -> list[tf.Tensor]:
    """GRUBlockCell. Its results are r, u, c and h."""
    gate_kernel, kernel, gate_bias, bias = weights
    gates = tf.nn.bias_add(tf.matmul(tf.concat([x, h], 1), gate_kernel), gate_bias)
    r, u = tf.split(tf.sigmoid(gates), 2, 1)
    c = tf.tanh(tf.nn.bias_add(tf.matmul(tf.concat([x, h * r], 1), kernel), bias))
    return [r, u, c, u * (h - c) + c]


_LOWERINGS: dict[str, Callable[..., Any]] = {
    "BatchNormWithGlobalNormalization": _batch_norm,
    "BiasAddV1": _bias_add,
    "DepthwiseConv2dNative": _padded_depthwise,
    "FusedPadConv2D": _pad_and_convolve,
    "FusedResizeAndPadConv2D": _resize_pad_and_convolve,
    "GRUBlockCell": _gru_cell,
    "LSTMBlockCell": _lstm_cell,
    "SparseMatMul": _matmul,
    "TopK": _top_k,
    **dict.fromkeys(_FUSED, _fused_layer),
}


def replace_add_v2(graph: Graph) -> Graph:
    """AddV2 -> Add"""
    return graph.edited(
        new_node("Add", node.name, node.input, T=node.attr["T"]) for node in graph.of_type("AddV2")
    )


def replace_leaky_relu(graph: Graph) -> Graph:
    """LeakyRelu(x) -> Maximum(x, alpha * x), or Minimum if alpha is above 1"""
    nodes = []
    for node in outside_control_flow(graph, "LeakyRelu"):
        x, dtype = node.input[0], node.attr["T"]
        slope = np.array(node.attr["alpha"].f, tf.as_dtype(dtype.type).as_numpy_dtype)
        alpha, leak = (graph.unused_name(f"{node.name}/{part}") for part in ("alpha", "leak"))
        pick = "Maximum" if slope <= 1 else "Minimum"
        nodes += [
            new_const(alpha, slope),
            new_node("Mul", leak, [x, alpha], T=dtype),
            new_node(pick, node.name, [x, leak, *control_inputs(node)], T=dtype),
        ]
    return graph.edited(nodes)


def flatten_5d_broadcasts(graph: Graph, notes: Notes) -> Graph:
    """f(a, b) -> Reshape(f(Reshape(a, 4-D), Reshape(b, 4-D)), 5-D), by merging two neighbour axes.

    Skips where a Reshape would have two unknown sizes.
    """
    nodes = []
    for broadcast in find_5d_broadcasts(graph, Imported(graph)):
        if all(shape.count(None) <= 1 for shape in (*broadcast.operands, broadcast.result)):
            nodes += _in_four_dimensions(graph, broadcast)
        else:
            notes.skipped[broadcast.node.name] = f"It has more than one dynamic size. {GIVE_SIZES}"
    return graph.edited(nodes)


def _repeats(operand: Shape, result: Shape, axis: int) -> list[int]:
    """Returns the Tile that lets two axes merge: the operand must span both, or neither."""
    repeats = [1] * 5
    if operand[axis : axis + 2] != (1, 1):
        for index in (axis, axis + 1):
            if operand[index] == 1:
                repeats[index] = result[index] or 0  # 0 marks an unknown size
    return repeats


def _in_four_dimensions(graph: Graph, broadcast: Broadcast) -> list[tf.NodeDef]:
    node, result = broadcast.node, broadcast.result
    plans = [(i, [_repeats(shape, result, i) for shape in broadcast.operands]) for i in range(4)]
    possible = [plan for plan in plans if np.all(plan[1])]
    axis, repeats = min(possible, key=lambda plan: np.prod(plan[1]))
    prefix = graph.unused_name(f"{node.name}/4d")
    nodes: list[tf.NodeDef] = []

    def add(op: str, name: str, tensor: str, sizes: Shape, dtype: tf.AttrValue) -> str:
        values = np.array([size or -1 for size in sizes], np.int32)
        index_type = {"Tshape" if op == "Reshape" else "Tmultiples": type_attr(tf.int32)}
        nodes.append(new_const(f"{prefix}/sizes_{len(nodes)}", values))
        nodes.append(new_node(op, name, [tensor, nodes[-1].name], T=dtype, **index_type))
        return name

    inputs = []
    for side, (shape, times) in enumerate(zip(broadcast.operands, repeats)):
        tensor, dtype = node.input[side], node.attr["T"]
        if max(times) > 1:
            tensor = add("Reshape", f"{prefix}/padded_{side}", tensor, shape, dtype)
            tensor = add("Tile", f"{prefix}/tiled_{side}", tensor, tuple(times), dtype)
        sizes = [(size or 0) * count for size, count in zip(shape, times)]
        sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
        inputs.append(add("Reshape", f"{prefix}/operand_{side}", tensor, tuple(sizes), dtype))
    nodes.append(with_inputs(node, inputs))
    nodes[-1].name = prefix
    add("Reshape", node.name, prefix, result, type_attr(broadcast.result_type))
    return nodes
