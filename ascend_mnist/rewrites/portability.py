"""Spells attributes and constants in the way that both atc and TensorFlow 1.15 accept."""

from __future__ import annotations

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.nodes import (
    attribute,
    const_size,
    const_value,
    dtype_of,
    is_numeric,
    new_const,
)
from ascend_mnist.graph.tensorflow_1 import missing_defaults, without_new_defaults


def normalise_attributes(graph: Graph) -> Graph:
    """Adds the defaults that 1.15 has, and drops newer ones, devices and TensorFlow's own hints.

    Declines a newer attribute that is not at its default.
    """
    changed = [portable for portable in map(_portable, graph) if portable is not None]
    header = tf.GraphDef()
    header.CopyFrom(graph.header)
    for function in header.library.function:
        for node in function.node_def:
            node.CopyFrom(_portable(node) or node)
    if header != graph.header:
        graph = Graph(graph, graph.outputs, header)
    return graph.edited(changed)


def _portable(node: tf.NodeDef) -> tf.NodeDef | None:
    """None if it already is."""
    portable, missing = without_new_defaults(node), missing_defaults(node)
    hints = [name for name in node.attr if name.startswith("_")]
    extras = [field for field, _ in node.ListFields() if field.number > 5]  # debug information
    if portable is node and not (missing or hints or extras or node.device):
        return None
    attrs = {name: value for name, value in portable.attr.items() if name not in hints}
    return tf.NodeDef(name=node.name, op=node.op, input=node.input, attr={**attrs, **missing})


def write_out_constants(graph: Graph) -> Graph:
    """A constant that is stored as one value, or as none -> all its values. Declines strings."""
    compact = [
        node
        for node in graph.of_type("Const")
        if is_numeric(dtype_of(node)) and const_size(node)
        if not attribute(node, "value").tensor.tensor_content
    ]
    require_small_constants(compact, graph.header.library)  # inlining may have repeated them
    return graph.edited(new_const(node.name, const_value(node), node.input) for node in compact)
