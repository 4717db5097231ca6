"""Removes dropout."""

from __future__ import annotations

import math
from typing import Iterator

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import as_identity, const_value, data_inputs, dtype_of, new_const
from ascend_mnist.graph.ops import DIVISIONS
from ascend_mnist.graph.patterns import find_masks, masked_nodes
from ascend_mnist.graph.runner import scalar_value
from ascend_mnist.rewrites.edits import Notes

_TOLERANCE = 1e-3  # a scale may have been rounded to float16


def remove_dropout(graph: Graph, notes: Notes) -> Graph:
    """x / keep * mask -> x, x * mask / keep -> x, and x * (mask * (1 / keep)) -> x

    Skips an unknown `keep`, a mask that is not scaled by 1 / keep, and a mask that is added to
    the data. Those are other noise.
    """
    masks = find_masks(graph)
    if not masks:
        return graph
    data = graph.computed()
    nodes: list[tf.NodeDef] = []
    for mask in masks:
        keep = mask.keep_probability(graph)
        if keep is None or not 0 < keep <= 1:
            notes.skipped[mask.noise] = "Its rate is not a fixed number below 1."
            continue
        for node, tensor in masked_nodes(graph, mask):
            unmasked = list(_unmasked(graph, node, tensor, keep))
            if not unmasked:
                notes.skipped[mask.noise] = f"What it keeps is not scaled by 1 / {keep:.3g}."
            elif keep < 1 and node.name not in data and _is_added_noise(graph, node, tensor, data):
                notes.skipped[mask.noise] = "Its mask does not multiply the data."
            else:
                nodes += unmasked
    return graph.edited(nodes)


def _is_added_noise(graph: Graph, node: tf.NodeDef, tensor: str, data: set[str]) -> bool:
    """Tells noise from dropout, for a mask on no data. An RNN masks ones, and multiplies later."""
    if any(np.unique(value).size > 1 for value in _float_constants(graph, tensor)):
        return False  # dropout of weights

    def readers(name: str) -> list[str]:
        is_end = name in data or _multiplies_zeros(graph, graph[name])
        return [] if is_end else [reader.name for reader in graph.consumers(name)]

    reached = reachable([node.name], readers)
    is_output = bool(reached.difference(data).intersection(graph.outputs))
    return is_output or any(graph[name].op != "Mul" for name in reached & data)


def _multiplies_zeros(graph: Graph, node: tf.NodeDef) -> bool:
    """Says whether the node multiplies by 0, as in an RNN's first step, whose state is zeros."""
    operands = data_inputs(node) if node.op == "Mul" else []
    fills = (graph.source(edge) for edge in operands)
    values = (scalar_value(graph, n.input[1] if n.op == "Fill" else n.name) for n in fills)
    return any(value == 0 for value in values)


def _float_constants(graph: Graph, tensor: str) -> Iterator[np.ndarray]:
    sources = (graph[name] for name in graph.value_ancestors([tensor]))
    return (const_value(n) for n in sources if n.op == "Const" and dtype_of(n).is_floating)


def _unmasked(graph: Graph, node: tf.NodeDef, tensor: str, keep: float) -> Iterator[tf.NodeDef]:
    before = _scaled_up(graph, graph.source(tensor), keep)
    following = graph.only_consumer(node.name)
    value = graph.constant(tensor)
    if before is not None:
        yield as_identity(node, before)
    elif following is not None and _scaled_up(graph, following, keep) is not None:
        yield as_identity(node, tensor)
        yield as_identity(following, node.name)
    elif keep == 1:
        yield as_identity(node, tensor)
    elif value is not None and np.allclose(value, 1 / keep, rtol=_TOLERANCE):
        yield new_const(node.name, np.ones_like(value), graph.source(tensor).input)


def _scaled_up(graph: Graph, node: tf.NodeDef, keep: float) -> str | None:
    """Returns x, if the node is x / keep."""
    inputs = data_inputs(node)
    if node.op in DIVISIONS:
        candidates = [(inputs[0], inputs[1], keep)]
    elif node.op == "Mul":
        candidates = [(inputs[0], inputs[1], 1 / keep), (inputs[1], inputs[0], 1 / keep)]
    else:
        return None
    for tensor, factor, expected in candidates:
        value = scalar_value(graph, factor)
        if value is not None and math.isclose(value, expected, rel_tol=_TOLERANCE):
            return tensor
    return None
