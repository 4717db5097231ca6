"""Finds a graph's outputs."""

from __future__ import annotations

import difflib
import re
from typing import Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.losses import find_losses, input_tensors, optimiser_nodes
from ascend_mnist.graph.nodes import node_name, result_type, writes_variable
from ascend_mnist.graph.ops import WHILES

_NEVER_AN_OUTPUT = re.compile(
    r"NoOp|Assert|Placeholder.*|(Ref)?Switch|Exit|Save.*|.*Summary.*|Queue.*|.*Iterator.*"
    r"|TensorArray(Close|Write|Scatter).*|PrintV2|WriteFile"
)


def find_sinks(graph: Graph) -> list[str]:
    """The nodes with a result that nothing reads, without those of training."""
    updates = graph.descendants(node.name for node in graph if writes_variable(node))
    training = updates | optimiser_nodes(graph)
    read = {node_name(edge) for node in graph for edge in node.input}
    return [
        node.name
        for node in graph
        if node.name not in read
        and node.name not in training
        and not _NEVER_AN_OUTPUT.fullmatch(node.op)
        and result_type(node) != tf.variant  # such as what a branch keeps for its gradient
    ]


def find_outputs(graph: Graph) -> list[str]:
    """The sinks that depend on an input's values. In a frozen graph with none, all sinks."""
    sinks = find_sinks(graph)
    computed = graph.value_descendants(input_tensors(graph))
    found = [name for name in sinks if name in computed]
    found = [name for name in found if not _is_left_by_loop(graph, graph[name])] or found
    return found if found or any(map(writes_variable, graph)) else sinks


def _is_left_by_loop(graph: Graph, node: tf.NodeDef) -> bool:
    """tf.while_loop gives each of its variables a node in its own scope, the counter too."""
    loop = graph.source(node.name)
    return loop.op in WHILES and node.name.startswith(f"{loop.name}/Identity")


def choose_outputs(graph: Graph, wanted: Sequence[str], declared: Sequence[str] = ()) -> list[str]:
    """The nodes that the user named, else those that the model declares, else those we find."""
    names = list(dict.fromkeys(map(node_name, wanted or declared or find_outputs(graph))))
    for name in names:
        if name not in graph.nodes:
            found = list(declared) or find_outputs(graph)
            similar = difflib.get_close_matches(name, graph.nodes)
            candidates = dict.fromkeys([*found, *find_losses(graph).heads, *similar])
            raise InputError(f"The graph has no node {name}. Candidates: {', '.join(candidates)}")
    if not names:
        computed = graph.value_descendants(input_tensors(graph)) - optimiser_nodes(graph)
        last = [node.name for node in graph if node.name in computed and not writes_variable(node)]
        raise InputError(
            "No node of the graph looks like an output. Name one with --outputs. "
            f"Candidates: {', '.join(find_losses(graph).heads or (last or list(graph.nodes))[-3:])}"
        )
    return names
