"""Finds the structures that `check` warns of and that a rewrite mends."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.constants import scalar_value
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import attribute, const_shape, data_inputs
from ascend_mnist.graph.ops import (
    ARITHMETIC,
    ELEMENTWISE,
    GATHERS,
    IDENTITIES,
    JOINS,
    MOVES,
    SELECTS,
    SPLITS,
)
from ascend_mnist.tensors import Shape

_NORM_SCOPE = re.compile(r"(?<![^/])(moments|batchnorm)(_\d+)?/")  # atc ignores the number
FLOAT16_INTEGERS = 2048  # float16 holds every integer up to this one
_KEEP_IDS = (*IDENTITIES, *MOVES, *SPLITS, *JOINS, *ARITHMETIC, *SELECTS, "ClipByValue", "FloorMod")


@dataclass(frozen=True)
class Broadcast:
    node: tf.NodeDef
    operands: tuple[Shape, Shape]  # both padded to five dimensions
    result: Shape
    result_type: tf.DType


def find_5d_broadcasts(graph: Graph, imported: Imported) -> list[Broadcast]:
    found = []
    for node in graph.of_type(*ELEMENTWISE):
        a, b, result = (imported.shape(edge) for edge in (*node.input[:2], node.name))
        if a and b and result and len(result) == 5 and a != b:  # a scalar needs no broadcast
            operands = ((1,) * (5 - len(a)) + a, (1,) * (5 - len(b)) + b)
            found.append(Broadcast(node, operands, result, imported.tensors(node.name)[0].dtype))
    return found


def find_norm_scopes(nodes: Iterable[tf.NodeDef]) -> dict[str, list[tf.NodeDef]]:
    """Returns each `moments/` scope that has a `batchnorm/` scope beside it, with its nodes.

    atc's ScopeLayerNormPass, which is on by default, replaces such a pair with its own LayerNorm.
    It goes by names and by counts of ops, and reads neither the axes nor the epsilon.
    """
    moments: dict[tuple[str, str], list[tf.NodeDef]] = {}
    with_batchnorm = set()
    for node in nodes:
        for match in _NORM_SCOPE.finditer(node.name):
            parent, scope = node.name[: match.start()], node.name[: match.end()]
            if match[1] == "moments":
                moments.setdefault((parent, scope), []).append(node)
            else:
                with_batchnorm.add(parent)
    return {scope: found for (parent, scope), found in moments.items() if parent in with_batchnorm}


def find_float_ids(graph: Graph) -> list[tf.NodeDef]:
    """Lists the Casts that turn floats into indices too large for float16 to hold exactly."""

    def is_from_float(node: tf.NodeDef) -> bool:
        return node.op == "Cast" and tf.as_dtype(attribute(node, "SrcT").type or 1).is_floating

    def id_sources(name: str) -> list[str]:
        node = graph[name]
        passes_ids = node.op in (*_KEEP_IDS, "Cast") and not is_from_float(node)
        return data_inputs(node) if passes_ids else []

    lookups = graph.of_type(*GATHERS, "OneHot")
    indices = [
        node.input[0 if node.op == "OneHot" else 1]
        for node in lookups
        if _table_rows(graph, node) - 1 > FLOAT16_INTEGERS
    ]
    sources = (graph[name] for name in sorted(reachable(indices, id_sources)))
    return [n for n in sources if is_from_float(n) and attribute(n, "DstT").type != tf.bool]


def _table_rows(graph: Graph, lookup: tf.NodeDef) -> int:
    """Returns how many ids a lookup in a constant table takes, or else 0."""
    if lookup.op == "OneHot":
        return int(scalar_value(graph, lookup.input[1]) or 0)
    sizes = const_shape(graph.source(lookup.input[0], ("Identity", "Cast", "Dequantize", "Enter")))
    if max(sizes, default=0) <= FLOAT16_INTEGERS:
        return 0
    axis = scalar_value(graph, lookup.input[2]) if lookup.op == "GatherV2" else 0
    return sizes[int(axis or 0) % len(sizes)]
