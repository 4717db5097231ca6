"""Finds what only training needs, and the input values that turn it off."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.dropout import find_masks
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import declared_shape
from ascend_mnist.graph.nodes import (
    data_inputs,
    dtype_of,
    is_channels_first,
    is_numeric,
    is_random,
    writes_variable,
)
from ascend_mnist.graph.ops import BATCH_NORMS
from ascend_mnist.graph.settings import Settings, set_inputs


def batch_statistics(graph: Graph) -> list[tf.NodeDef]:
    """Batch norms in training mode, fused or spelt out."""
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
    """The m of (x - m)**2, or of the m**2 in mean(x**2) - m**2."""
    operand = graph[data_inputs(square)[-1]]
    tensor = operand.input[1] if operand.op == "Sub" else operand.name
    return graph.source(tensor, through=("StopGradient", "Identity"))


def training_nodes(graph: Graph) -> set[str]:
    """A dropout that drops nothing is not among them."""
    changing = [node for node in graph if is_random(node) or writes_variable(node)]
    idle = {mask.noise for mask in find_masks(graph) if mask.keep_probability(graph) == 1}
    return {node.name for node in changing + batch_statistics(graph)} - idle


def scalar_inputs(graph: Graph) -> list[tf.NodeDef]:
    """The placeholders that may hold a single value, or that hold the rates of dropout."""
    rates = graph.value_ancestors(mask.threshold for mask in find_masks(graph))

    def is_scalar(node: tf.NodeDef) -> bool:
        shape = declared_shape(graph, node)
        return shape in (None, (), (1,)) or (node.name in rates and len(shape or ()) == 1)

    placeholders = graph.of_type("Placeholder", "PlaceholderWithDefault")
    return [node for node in placeholders if is_numeric(dtype_of(node)) and is_scalar(node)]


def inference_settings(graph: Graph, scalars: Sequence[tf.NodeDef] | None = None) -> Settings:
    """The scalar inputs, or those of `scalars`, whose value for inference follows from the graph.

    Of all names only Keras's own is trusted: a flag called `phase` or `mode` can mean either.
    """
    scalars = scalar_inputs(graph) if scalars is None else scalars
    settings: Settings = {}
    # Flags come first, because a rate may be in the branch that a flag turns off.
    for scalar in sorted(scalars, key=lambda node: dtype_of(node) != tf.bool):
        value = _value_for_inference(graph, scalar) if scalar.name in graph.nodes else None
        if value is not None:
            settings[scalar.name] = value
            graph = remove_dead_branches(set_inputs(graph, {scalar.name: value}))
    return settings


def _value_for_inference(graph: Graph, scalar: tf.NodeDef) -> np.ndarray | None:
    """0 or 1: the one that leaves less of training in the graph."""
    zero, one = (np.array(value, dtype_of(scalar).as_numpy_dtype) for value in (0, 1))
    if "keras_learning_phase" in scalar.name:
        return zero
    thresholds = [mask.threshold for mask in find_masks(graph)]
    if dtype_of(scalar) != tf.bool and scalar.name not in graph.value_ancestors(thresholds):
        return None
    at_zero, at_one = (
        training_nodes(remove_dead_branches(set_inputs(graph, {scalar.name: value})))
        for value in (zero, one)
    )
    return zero if at_zero < at_one else one if at_one < at_zero else None
