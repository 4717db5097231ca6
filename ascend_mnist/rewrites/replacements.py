"""Replaces the ops that atc or omg lacks with ops that it has."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, List, Mapping, Sequence, Tuple

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import outside_control_flow
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import attribute, data_inputs, is_channels_first, new_node
from ascend_mnist.graph.ops import ELEMENTWISE
from ascend_mnist.graph.patterns import find_5d_broadcasts
from ascend_mnist.graph.runner import add_op
from ascend_mnist.rewrites.edits import Notes, traced
from ascend_mnist.rewrites.loops.unroll import MOST_STEPS
from ascend_mnist.rewrites.shape_inference import Inference, Inferred, infer
from ascend_mnist.tensors import Shape

_GIVE_SIZES = "Give every size of the inputs with --input_shape."
_BLOCKS = ("BlockLSTM", "BlockLSTMV2")
_FUSED = ("_FusedConv2D", "_FusedMatMul")
_ACTIVATIONS = {b"Relu": tf.nn.relu, b"Relu6": tf.nn.relu6, b"Elu": tf.nn.elu}

Pieces = List[Tuple[np.ndarray, np.ndarray]]  # the begin and size of each. -1 means all the rest


def lower_ops(graph: Graph, notes: Notes, keep_block_lstm: bool = False) -> Graph:
    """An op that atc lacks -> the same arithmetic in plain ops

    Skips an op inside a v1 loop or branch that stays, and a BlockLSTM of unknown length.
    `keep_block_lstm` leaves each BlockLSTM that atc maps to its one fused op, DynamicRNN.
    """
    wanted = [n for n in outside_control_flow(graph, *_LOWERINGS, *_BLOCKS) if _can_lower(n)]
    if not wanted:
        return graph
    inferred = infer(graph)
    functions = {n.name: partial(_LOWERINGS[n.op], n) for n in wanted if n.op in _LOWERINGS}
    for node in (node for node in wanted if node.op in _BLOCKS):
        length, shape = inferred[node.input[0]].value, inferred[node.input[1]].shape
        steps = shape[0] if shape else None
        # atc's parser drops the weights of peepholes. Clipping and unused steps are left to us too.
        has_options = attribute(node, "use_peephole").b or attribute(node, "cell_clip").f > 0
        uses_all_steps = length is None or steps in (None, length.item())
        if keep_block_lstm and node.op == "BlockLSTM" and uses_all_steps and not has_options:
            continue
        if length is not None and isinstance(steps, int) and 0 <= length <= steps <= MOST_STEPS:
            functions[node.name] = partial(_lstm_block, node, steps, int(length))
        else:
            notes.skipped[node.name] = (
                "The LSTM was not unrolled. Its number of steps is not fixed, "
                f"or is past the limit of {MOST_STEPS:,}."
            )
    return _replaced(graph, functions, inferred)


def remove_empty_pieces(graph: Graph) -> Graph:
    """SplitV with a piece of size 0 -> one Slice for each piece that is read

    In atc only a constant may be empty, even if nothing reads it.
    """
    sizes = (graph.constant(node.input[1]) for node in graph.of_type("SplitV"))
    may_be_empty = any(value is not None and (value <= 0).any() for value in sizes)
    return replace_split_v(graph, Notes(), only_empty=True) if may_be_empty else graph


def replace_split_v(graph: Graph, notes: Notes, only_empty: bool = False) -> Graph:
    """SplitV -> one Slice for each piece. Skips unknown sizes."""
    splits = outside_control_flow(graph, "SplitV")
    if not splits:
        return graph
    inferred, functions = infer(graph), {}
    for node in splits:
        pieces = _pieces(*(inferred[edge] for edge in node.input[:3]))
        if not pieces:
            notes.skipped[node.name] = f"The sizes of its parts are not known. {_GIVE_SIZES}"
        elif not (only_empty and all(size.all() for _, size in pieces)):
            functions[node.name] = partial(_slices, pieces)
    return _replaced(graph, functions)


def replace_add_v2(graph: Graph) -> Graph:
    """AddV2 -> Add, for omg"""
    return graph.edited(
        new_node("Add", node.name, node.input, T=node.attr["T"]) for node in graph.of_type("AddV2")
    )


def replace_leaky_relu(graph: Graph) -> Graph:
    """LeakyRelu(x) -> Maximum(x, alpha * x), or Minimum if alpha is above 1, for omg"""

    def leaky_relu(alpha: float, x: tf.Tensor) -> tf.Tensor:
        return tf.maximum(x, x * alpha) if alpha <= 1 else tf.minimum(x, x * alpha)

    nodes = outside_control_flow(graph, "LeakyRelu")
    return _replaced(graph, {n.name: partial(leaky_relu, n.attr["alpha"].f) for n in nodes})


def flatten_5d_broadcasts(graph: Graph, notes: Notes) -> Graph:
    """f(a, b) -> Reshape(f(Reshape(a, 4-D), Reshape(b, 4-D)), 5-D), for omg

    It merges two neighbouring axes. Skips where a Reshape would have two unknown sizes.
    """
    broadcasts, functions = find_5d_broadcasts(graph, Imported(graph)), {}
    for node in outside_control_flow(graph, *ELEMENTWISE):
        shapes = broadcasts.get(node.name, ())
        if any(shape.count(None) > 1 for shape in shapes):
            notes.skipped[node.name] = f"It has more than one dynamic size. {_GIVE_SIZES}"
        elif shapes:
            functions[node.name] = partial(_in_four_dimensions, node, shapes)
    return _replaced(graph, functions)


def _replaced(
    graph: Graph, functions: Mapping[str, Callable[..., Any]], inferred: Inference | None = None
) -> Graph:
    """Replaces each named node with what its function computes from the node's inputs.

    An input has the type that is `inferred`, or else the node's type T.
    """
    nodes, reroute = [], {}
    for name, function in functions.items():
        dtype = attribute(graph[name], "T").type or tf.float32
        inputs = [(e, (inferred and inferred[e].dtype) or dtype) for e in data_inputs(graph[name])]
        added, results = traced(graph, name, function, inputs)
        nodes += added
        reroute.update({(name, index): edge for index, edge in enumerate(results) if index})
    return graph.edited(nodes, reroute)


def _can_lower(node: tf.NodeDef) -> bool:
    if node.op in _FUSED:
        fused = list(attribute(node, "fused_ops").list.s)
        return fused[:1] == [b"BiasAdd"] and set(fused[1:]) <= set(_ACTIVATIONS)
    return node.op != "DepthwiseConv2dNative" or attribute(node, "padding").s == b"EXPLICIT"


def _pieces(tensor: Inferred, given_sizes: Inferred, axis: Inferred) -> Pieces:
    """Returns the pieces of a SplitV, or none if their sizes are unknown."""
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


def _slices(pieces: Pieces, x: tf.Tensor, *_: tf.Tensor) -> list[tf.Tensor]:
    return [tf.slice(x, begin, size) for begin, size in pieces]


def _in_four_dimensions(node: tf.NodeDef, shapes: Sequence[Shape], *inputs: tf.Tensor) -> tf.Tensor:
    """Computes the node with two axes merged. `shapes` are its two inputs' and its result's."""

    def repeats(operand: Shape, axis: int) -> list[int]:
        """Returns the Tile after which the operand spans both axes or neither. 0 is unknown."""
        tiled = (axis, axis + 1) if operand[axis : axis + 2] != (1, 1) else ()
        return [shapes[2][i] or 0 if i in tiled and operand[i] == 1 else 1 for i in range(5)]

    def reshape(x: tf.Tensor, sizes: Sequence[int | None]) -> tf.Tensor:
        return tf.reshape(x, [size or -1 for size in sizes])

    plans = {axis: [repeats(shape, axis) for shape in shapes[:2]] for axis in range(4)}
    axis = min(plans, key=lambda axis: np.prod(plans[axis]) or np.inf)
    operands = []
    for x, shape, times in zip(inputs, shapes, plans[axis]):
        sizes = [(size or 0) * count for size, count in zip(shape, times)]
        sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
        operands.append(reshape(tf.tile(reshape(x, shape), times) if max(times) > 1 else x, sizes))
    return reshape(add_op(node, operands).outputs[0], shapes[2])


# Each function below takes the node, and then its inputs.


def _matmul(node: tf.NodeDef, a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """SparseMatMul, which takes dense matrices too."""
    flips = {name: attribute(node, name).b for name in ("transpose_a", "transpose_b")}
    dtype = attribute(node, "T").type or tf.float32
    return tf.matmul(tf.cast(a, dtype), tf.cast(b, dtype), **flips)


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
    return _convolve(node, padded, kernel)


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
    x = tf.pad(x, list(zip(sizes[::2], sizes[1::2])))
    return tf.raw_ops.DepthwiseConv2dNative(input=x, filter=kernel, **_window(node, b"VALID"))


def _fused_layer(node: tf.NodeDef, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """_FusedMatMul and _FusedConv2D, from Grappler: a layer with its bias and activation."""
    if node.op == "_FusedMatMul":
        y = tf.nn.bias_add(_matmul(node, x, kernel), bias)
    else:
        layout = _window(node)["data_format"]
        y = tf.raw_ops.BiasAdd(value=_convolve(node, x, kernel), bias=bias, data_format=layout)
    for name in attribute(node, "fused_ops").list.s[1:]:
        y = _ACTIVATIONS[name](y)
    return y


def _convolve(node: tf.NodeDef, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    sizes = list(attribute(node, "explicit_paddings").list.i)
    return tf.raw_ops.Conv2D(input=x, filter=kernel, explicit_paddings=sizes, **_window(node))


def _window(node: tf.NodeDef, padding: bytes = b"") -> dict[str, object]:
    return {
        "padding": padding or attribute(node, "padding").s,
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


def _lstm_block(node: tf.NodeDef, steps: int, length: int, *inputs: tf.Tensor) -> list[tf.Tensor]:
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
    "BiasAddV1": lambda _, x, bias: tf.nn.bias_add(x, bias),
    "DepthwiseConv2dNative": _padded_depthwise,
    "FusedPadConv2D": _pad_and_convolve,
    "FusedResizeAndPadConv2D": _resize_pad_and_convolve,
    "GRUBlockCell": _gru_cell,
    "LSTMBlockCell": _lstm_cell,
    "SparseMatMul": _matmul,
    "TopK": lambda node, x: list(tf.nn.top_k(x, attribute(node, "k").i)),
    **dict.fromkeys(_FUSED, _fused_layer),
}
