"""Finds dropout and training-mode batch norms, and the input values that turn them off."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import declared_shape
from ascend_mnist.graph.nodes import (
    data_inputs,
    dtype_of,
    is_channels_first,
    is_numeric,
    writes_variable,
)
from ascend_mnist.graph.ops import BATCH_NORMS, PLACEHOLDERS, VARIABLES
from ascend_mnist.graph.patterns import find_masks
from ascend_mnist.graph.settings import Settings, set_inputs


def batch_statistics(graph: Graph) -> list[tf.NodeDef]:
    """Lists the batch norms that are in training mode, whether fused or made of plain ops."""
    fused = [
        node
        for node in graph.of_type(*BATCH_NORMS)
        if ("is_training" not in node.attr or node.attr["is_training"].b)
        # Keras 2 computes a layer norm this way, on purpose.
        and not (is_channels_first(node) and graph[node.input[0]].op == "Reshape")
    ]
    variances = graph.ancestors(node.name for node in graph.of_type("Rsqrt"))
    squares = graph.of_type("Square", "SquaredDifference")
    centres = {_centre(graph, square).name for square in squares if square.name in variances}
    axes = [(n, graph.constant(n.input[1])) for n in graph.of_type("Mean") if n.name in centres]
    return fused + [mean for mean, axis in axes if axis is not None and 0 in axis.reshape(-1)]


def _centre(graph: Graph, square: tf.NodeDef) -> tf.NodeDef:
    """Returns the m of (x - m)**2, or of the m**2 in mean(x**2) - m**2."""
    operand = graph[data_inputs(square)[-1]]
    tensor = operand.input[1] if operand.op == "Sub" else operand.name
    return graph.source(tensor, through=("StopGradient", "Identity"))


def scalar_inputs(graph: Graph) -> list[tf.NodeDef]:
    """Lists the placeholders that may hold a single value, or that hold dropout rates."""
    rates = graph.value_ancestors(mask.threshold for mask in find_masks(graph))

    def is_scalar(node: tf.NodeDef) -> bool:
        shape = declared_shape(graph, node)
        return shape in (None, (), (1,)) or (node.name in rates and len(shape or ()) == 1)

    placeholders = graph.of_type(*PLACEHOLDERS)
    return [node for node in placeholders if is_numeric(dtype_of(node)) and is_scalar(node)]


def inference_settings(graph: Graph, scalars: Sequence[tf.NodeDef] | None = None) -> Settings:
    """Returns a value for each scalar input for which the graph shows which side is training.

    A name shows nothing, and neither does a random op: a model may sample only at inference.
    """
    scalars = scalar_inputs(graph) if scalars is None else scalars
    settings: Settings = {}
    # Flags come first, because a rate may be in the branch that a flag turns off.
    for scalar in sorted(scalars, key=lambda node: dtype_of(node) != tf.bool):
        value = _value_for_inference(graph, scalar) if scalar.name in graph.nodes else None
        if value is not None:
            settings[scalar.name] = value
            graph = graph_at(graph, scalar.name, value)
    return settings


def graph_at(graph: Graph, name: str, number: float | np.ndarray) -> Graph:
    """Returns the part of the graph that runs when the input has this value."""
    value = np.array(number, dtype_of(graph[name]).as_numpy_dtype)
    return remove_dead_branches(set_inputs(graph, {name: value}))


def _value_for_inference(graph: Graph, scalar: tf.NodeDef) -> np.ndarray | None:
    """Returns 0 or 1, if that value turns some training ops off and turns none on."""
    thresholds = [mask.threshold for mask in find_masks(graph)]
    if dtype_of(scalar) != tf.bool and scalar.name not in graph.value_ancestors(thresholds):
        return None
    at_zero, at_one = (_training_nodes(graph_at(graph, scalar.name, value)) for value in (0, 1))
    if at_zero < at_one or at_one < at_zero:
        return np.array(at_one < at_zero, dtype_of(scalar).as_numpy_dtype)
    return None


def _training_nodes(graph: Graph) -> set[str]:
    dropout = {mask.noise for mask in find_masks(graph) if mask.keep_probability(graph) != 1}
    # A write that freezing left pointing at a constant cannot run, so inference never reaches it.
    writes = [] if graph.of_type(*VARIABLES) else list(filter(writes_variable, graph))
    return dropout.union(node.name for node in batch_statistics(graph) + writes)
