"""Clamps attention masks. They hide scores from Softmax with -1e9, which float16 lacks."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import outside_control_flow
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import (
    FLOAT16_MAX,
    attribute,
    const_value,
    data_inputs,
    dtype_of,
    new_const,
    new_node,
    with_inputs,
)
from ascend_mnist.graph.ops import ADDS, GATHERS, LAYERS, MOVES, SELECTS, SHAPE_READERS
from ascend_mnist.rewrites.edits import Notes, traced
from ascend_mnist.rewrites.shape_inference import Inference, infer

_MARGIN = 200.0  # exp(-104) is already exactly 0 in float32
_MOST_FOR_FRACTIONS = 1e9  # float16 can hold its square root


@dataclass(frozen=True)
class ScoreMask:
    """Select(hidden, scores, number), or scores + hidden * number"""

    scores: str
    hidden: str
    number: float
    operand: str  # the node's input that has the shape of `hidden`
    nodes: list[tf.NodeDef] = field(default_factory=list)  # new nodes that make `hidden`


def clamp_masks(graph: Graph, notes: Notes) -> Graph:
    """Softmax(Select(mask, x, -1e9)) -> Softmax(Select(mask, x, 2 * min(x, 0) - 200))
    Softmax(x + k * -1e9) -> Softmax(x - minimum(k * 1e9, 2 * max|x| + 200))

    Softmax gives exactly 0 for either number. The min and the max are over the finite scores of
    a row. Skips two masks, one after the other, and a number past -1e9 whose k may hold fractions.
    """
    found = []
    for softmax in outside_control_flow(graph, "Softmax"):
        node = graph[softmax.input[0]]
        while _keeps_softmax(graph, node) and graph.only_consumer(node.name):
            node = graph[node.input[0]]
        mask = _mask_in(graph, node) if graph.only_consumer(node.name) else None
        if mask:
            found.append((softmax, node, mask))
    if not found:
        return graph
    inferred, nodes = infer(graph), []
    for softmax, node, mask in found:
        reason = _why_not(graph, inferred, softmax, node, mask)
        dtype = attribute(node, "T").type
        if reason:
            notes.skipped[node.name] = f"The mask was not clamped: {reason}"
        elif node.op in SELECTS:
            function = functools.partial(_selected, mask.scores == node.input[1])
            inputs = [(mask.scores, dtype), (mask.hidden, tf.bool)]
            nodes += traced(graph, node.name, function, inputs)[0]
        else:
            function = functools.partial(_added, mask.number)
            inputs = [(mask.scores, dtype), (mask.hidden, dtype)]
            nodes += mask.nodes + traced(graph, node.name, function, inputs)[0]
    return graph.edited(nodes)


def _keeps_softmax(graph: Graph, node: tf.NodeDef) -> bool:
    """Says whether a node leaves Softmax's result alone, as Hugging Face's + 1e-9 does."""
    shift = graph.constant(node.input[1]) if node.op in ADDS else None
    is_small_shift = shift is not None and shift.size == 1 and abs(shift.item()) < 1
    return is_small_shift or node.op in ("Cast", "Reshape")


def _why_not(
    graph: Graph, inferred: Inference, softmax: tf.NodeDef, node: tf.NodeDef, mask: ScoreMask
) -> str | None:
    rows, scores, hidden = (
        inferred[edge].shape for edge in (softmax.name, node.name, mask.operand)
    )
    if not rows or not scores or not hidden or rows[-1] != scores[-1]:
        return "its rows may not be those of the Softmax."
    if node.op == "Select" and len(hidden) != len(scores):
        return "it hides whole rows."
    if _follows_large_number(graph, mask.scores):
        return "another mask comes before it."
    needs_integers = node.op not in SELECTS and -mask.number > _MOST_FOR_FRACTIONS
    if needs_integers and not _has_no_fractions(graph, mask):
        return "it may hold fractions. Make it bool or int32."
    return None


def _follows_large_number(graph: Graph, scores: str) -> bool:
    """Says whether a number past float16 has entered the scores since the last layer."""

    def operands(name: str) -> list[str]:
        is_start = graph[name].op in (*LAYERS, *GATHERS, "Softmax", "Rsqrt", *SHAPE_READERS)
        return [] if is_start else data_inputs(graph[name])

    sources = (graph[name] for name in reachable([scores], operands))
    sizes = (np.abs(const_value(n)) for n in sources if n.op == "Const" and dtype_of(n).is_floating)
    return any(((size > FLOAT16_MAX) & np.isfinite(size)).any() for size in sizes)


def _selected(true_shows: bool, scores: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    def masked(other: tf.Tensor) -> tf.Tensor:
        return tf.where_v2(mask, scores, other) if true_shows else tf.where_v2(mask, other, scores)

    # A hidden score may be anything, such as the NaN of 0 / 0. A shown one may be -inf.
    zero = tf.zeros((), scores.dtype)
    shown = masked(zero)
    twice = 2 * shown
    negative = tf.where_v2(twice < shown, twice, zero)
    return masked(tf.reduce_min(negative, -1, keepdims=True) - _MARGIN)


def _added(number: float, scores: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    # A causal mask may have made scores -inf, and they must stay so. This test for that needs no
    # IsFinite, which small chips run on the AI CPU.
    zero, sizes = tf.zeros((), scores.dtype), tf.abs(scores)
    is_finite = sizes < 2 * sizes + 1
    far = 2 * tf.reduce_max(tf.where_v2(is_finite, sizes, zero), -1, keepdims=True) + _MARGIN
    # Adding -1e9 rounds a score to a multiple of 64. That decides a row that is all hidden.
    step = 2 * float(np.spacing(scores.dtype.as_numpy_dtype(-number / 2)))
    rounded = tf.round(scores / step) * step if step < FLOAT16_MAX else zero
    scores = tf.where_v2(is_finite & (k >= 1), rounded, scores)
    # Softmax ignores what is common to a row. The number is split in two factors that fit.
    k -= tf.reduce_min(k, -1, keepdims=True)
    root = min(-number, _MOST_FOR_FRACTIONS) ** 0.5
    return scores - tf.minimum(k * root, far / root) * root


def _mask_in(graph: Graph, node: tf.NodeDef) -> ScoreMask | None:
    found = []
    if node.op in SELECTS:
        condition, a, b = data_inputs(node)
        found += [
            ScoreMask(x, condition, _filled_with(graph, y), condition) for x, y in ((a, b), (b, a))
        ]
    elif node.op in (*ADDS, "Sub"):
        a, b = data_inputs(node)
        for scores, term in [(a, b)] if node.op == "Sub" else [(a, b), (b, a)]:
            k, number, nodes = _as_multiple(graph, term, sign=-1 if node.op == "Sub" else 1)
            found.append(ScoreMask(scores, k, number, term, nodes))
    return next((mask for mask in found if -np.inf < mask.number < -FLOAT16_MAX), None)


def _filled_with(graph: Graph, tensor: str) -> float:
    """Returns the number that the tensor holds everywhere, or NaN."""
    node, value = graph[tensor], graph.constant(tensor)
    if value is not None and value.size and value.dtype.kind == "f":
        return float(value.max()) if value.min() == value.max() else np.nan
    if node.op == "Fill":
        return _filled_with(graph, node.input[1])
    if node.op == "Mul" and all(graph[e].op in ("Const", "Fill", "OnesLike") for e in node.input):
        return _filled_with(graph, node.input[0]) * _filled_with(graph, node.input[1])
    return 1.0 if node.op == "OnesLike" else np.nan


def _as_multiple(graph: Graph, tensor: str, sign: int) -> tuple[str, float, list[tf.NodeDef]]:
    """Reads sign * tensor as k * number. Returns k, the number or NaN, and nodes that make k."""
    node, value = graph[tensor], graph.constant(tensor)
    name = graph.unused_name(f"{node.name}/hidden")
    if value is not None and value.dtype.kind == "f":
        numbers = np.unique(value[value != 0])
        if numbers.size == 1:
            hidden = new_const(name, (value != 0).astype(value.dtype))
            return name, sign * float(numbers[0]), [hidden]
    if node.op in MOVES:
        k, number, nodes = _as_multiple(graph, node.input[0], sign)
        copy = with_inputs(node, [k, *node.input[1:]])
        copy.name = name
        return name, number, [*nodes, copy]
    if node.op == "Mul":
        a, b = data_inputs(node)
        for k, factor in ((a, graph.constant(b)), (b, graph.constant(a))):
            if factor is None or factor.ndim or factor.dtype.kind != "f":
                continue
            if sign * factor > 0 and graph[k].op == "Sub":  # (m - 1) * 1e9 is (1 - m) * -1e9
                swapped = new_node("Sub", name, data_inputs(graph[k])[::-1], T=node.attr["T"])
                return name, -sign * float(factor), [swapped]
            return k, sign * float(factor), []
    return tensor, np.nan, []


def _has_no_fractions(graph: Graph, mask: ScoreMask) -> bool:
    def operands(name: str) -> list[str]:
        node = graph[name]
        if node.op in (*ADDS, "Sub", "Mul", "Maximum", "Minimum"):
            return data_inputs(node)
        return data_inputs(node)[:1] if node.op in (*MOVES, "MatrixBandPart") else []

    def is_integer(node: tf.NodeDef) -> bool:
        value = graph.constant(node.name)
        if value is not None:
            return bool((value % 1 == 0).all())
        if node.op == "Cast":
            return not tf.as_dtype(attribute(node, "SrcT").type).is_floating
        return bool(operands(node.name)) or _filled_with(graph, node.name) % 1 == 0

    starts = data_inputs(mask.nodes[0]) if mask.nodes else [mask.hidden]
    starts = starts[:1] if mask.nodes and mask.nodes[0].op in MOVES else starts
    return all(is_integer(graph[name]) for name in reachable(starts, operands))
