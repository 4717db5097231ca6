"""Finds the structures that `check` reports and that a rewrite removes, such as dropout."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable

import tensorflow.compat.v1 as tf

from ascend_mnist.graph import ops
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import attribute, const_shape, data_inputs
from ascend_mnist.graph.runner import scalar_value
from ascend_mnist.tensors import Shape

_CARRIERS = ("Identity", "Enter")  # a recurrent layer may draw its noise once, outside its loop
_NORM_SCOPE = re.compile(r"(?<![^/])(moments|batchnorm)(_\d+)?/")  # atc ignores the number
FLOAT16_INTEGERS = 2048  # float16 holds every integer up to this one
_KEEP_IDS = (
    *ops.IDENTITIES,
    *ops.MOVES,
    *ops.SPLITS,
    *ops.JOINS,
    *ops.ARITHMETIC,
    *ops.SELECTS,
    "ClipByValue",
    "FloorMod",
)


@dataclass(frozen=True)
class Mask:
    """The node that turns uniform noise into a mask."""

    node: tf.NodeDef
    noise: str
    threshold: str
    threshold_is_rate: bool  # or else the probability of keeping

    def keep_probability(self, graph: Graph) -> float | None:
        value = scalar_value(graph, self.threshold)
        return 1 - value if value is not None and self.threshold_is_rate else value


def find_masks(graph: Graph) -> list[Mask]:
    """Finds the masks of dropout: floor(keep + noise), noise >= rate, or noise < keep."""
    found = []
    for node in graph.of_type("Floor", *ops.INEQUALITIES):
        test = graph[node.input[0]] if node.op == "Floor" else node
        operands = data_inputs(test)
        if len(operands) != 2 or (node.op == "Floor" and test.op not in ops.ADDS):
            continue
        for side in (0, 1):
            noise = _unit_noise(graph, operands[side])
            if noise:
                noise_must_be_larger = node.op.startswith("Less" if side else "Greater")
                found.append(Mask(node, noise, operands[1 - side], noise_must_be_larger))
    return [mask for mask in found if masked_nodes(graph, mask)]


def masked_nodes(graph: Graph, mask: Mask) -> list[tuple[tf.NodeDef, str]]:
    """Lists each node that applies the mask, with the tensor that it masks."""
    carriers, masked = [mask.node.name], []
    for name in carriers:
        for node in graph.consumers(name):
            inputs = data_inputs(node)
            if node.op in ("Cast", "Identity", "BroadcastTo"):
                carriers.append(node.name)
            elif node.op == "Mul":
                masked.append((node, inputs[graph[inputs[0]].name == name]))
            elif node.op in ops.SELECTS and _is_zero(graph, inputs[2]):
                masked.append((node, inputs[1]))
    return masked


def _unit_noise(graph: Graph, tensor: str) -> str | None:
    """Returns the random node, if the tensor is uniform from 0 to 1: noise * (max - min) + min."""
    node = graph.source(tensor, _CARRIERS)
    neutral_operands = []
    for family, neutral in ((ops.ADDS, 0), (("Mul",), 1)):
        if node.op in family and len(data_inputs(node)) == 2:
            neutral_operands.append((node.input[1], neutral))
            node = graph.source(node.input[0])
    if "RandomUniform" not in node.op or "Int" in node.op:
        return None
    is_unit = all(scalar_value(graph, edge) == neutral for edge, neutral in neutral_operands)
    return str(node.name) if is_unit else None


def _is_zero(graph: Graph, tensor: str) -> bool:
    return graph[tensor].op == "ZerosLike" or scalar_value(graph, tensor) == 0


def find_5d_broadcasts(graph: Graph, imported: Imported) -> dict[str, list[Shape]]:
    """Returns each such node with the 5-D shapes of its two operands and its result."""
    found = {}
    for node in graph.of_type(*ops.ELEMENTWISE):
        a, b, result = (imported.shape(edge) for edge in (*node.input[:2], node.name))
        if a and b and result and len(result) == 5 and a != b:  # a scalar needs no broadcast
            found[node.name] = [(1,) * (5 - len(shape)) + shape for shape in (a, b, result)]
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

    lookups = graph.of_type(*ops.GATHERS, "GatherNd", "OneHot")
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
