"""Recognises dropout by its structure, in each form that TensorFlow and Keras have written it."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.constants import scalar_value
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import data_inputs
from ascend_mnist.graph.ops import ADDS, INEQUALITIES, SELECTS

_CARRIERS = ("Identity", "Enter")  # a recurrent layer may draw its noise once, outside its loop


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
    for node in graph.of_type("Floor", *INEQUALITIES):
        test = graph[node.input[0]] if node.op == "Floor" else node
        operands = data_inputs(test)
        if len(operands) != 2 or (node.op == "Floor" and test.op not in ADDS):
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
            elif node.op in SELECTS and _is_zero(graph, inputs[2]):
                masked.append((node, inputs[1]))
    return masked


def _unit_noise(graph: Graph, tensor: str) -> str | None:
    """Returns the random node, if the tensor is uniform from 0 to 1: noise * (max - min) + min."""
    node = graph.source(tensor, _CARRIERS)
    neutral_operands = []
    for ops, neutral in ((ADDS, 0), (("Mul",), 1)):
        if node.op in ops and len(data_inputs(node)) == 2:
            neutral_operands.append((node.input[1], neutral))
            node = graph.source(node.input[0])
    if "RandomUniform" not in node.op or "Int" in node.op:
        return None
    is_unit = all(scalar_value(graph, edge) == neutral for edge, neutral in neutral_operands)
    return str(node.name) if is_unit else None


def _is_zero(graph: Graph, tensor: str) -> bool:
    return graph[tensor].op == "ZerosLike" or scalar_value(graph, tensor) == 0
