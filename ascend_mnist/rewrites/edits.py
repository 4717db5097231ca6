"""What all rewrites share: their notes for the user, and two ways to edit a graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, Iterable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    data_inputs,
    new_const,
    node_name,
    plain_edge,
    port,
    renamed_edge,
)


@dataclass(frozen=True)
class Notes:
    skipped: dict[str, str] = field(default_factory=dict)  # for a node, why it was left as it is
    changes: list[str] = field(default_factory=list)  # to the graph's inputs and outputs


def traced(
    graph: Graph, name: str, function: Callable[..., Any], inputs: Sequence[tuple[str, tf.DType]]
) -> tuple[list[tf.NodeDef], list[str]]:
    """Traces TensorFlow code. Returns its nodes and an edge for each result, the first as `name`.

    Each input is an edge of the graph, with its type. The function sees no shapes.
    """
    with tf.Graph().as_default() as scratch:
        tensors = [tf.placeholder(dtype) for _, dtype in inputs]
        first, *others = tf.nest.flatten(function(*tensors))
        first = first if len(first.op.outputs) == 1 else tf.identity(first)
    given = {tensor.op.name: edge for tensor, (edge, _) in zip(tensors, inputs)}
    nodes = [node for node in scratch.as_graph_def().node if node.name not in given]
    names = {node.name: graph.unused_name(f"{name}/{node.name}") for node in nodes}
    names[first.op.name] = name
    for node in nodes:
        node.name = names[node.name]
        node.input[:] = [given.get(edge) or renamed_edge(edge, names) for edge in node.input]
    return nodes, [name, *(plain_edge(renamed_edge(each.name, names)) for each in others)]


def replace_with_constants(
    graph: Graph, values: Mapping[tuple[str, int], np.ndarray], nodes: Iterable[tf.NodeDef] = ()
) -> Graph:
    """Makes a constant of each (node, port) in `values`, and applies the edits in `nodes`."""
    edges = [edge for node in graph for edge in data_inputs(node)] if values else []
    read = {(node_name(edge), port(edge)) for edge in (*edges, *graph.outputs)}
    still_needed = {name for name, _ in read.difference(values)}
    constants, reroute = [], {}
    for (name, index), value in values.items():
        if (name, index) not in read:
            continue
        if index or name in still_needed:
            reroute[name, index] = name = graph.unused_name(f"{name}/result_{index}")
        constants.append(new_const(name, value))
    return graph.edited([*constants, *nodes], reroute)
