"""Finds broadcasts between 5-D tensors, which omg refuses."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.tensors import Shape

ELEMENTWISE = (
    *("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "DivNoNan", "FloorDiv", "FloorMod", "Pow"),
    *("Maximum", "Minimum", "SquaredDifference"),
    *("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual"),
)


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
