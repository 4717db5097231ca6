"""Removes the nodes and edges that compute nothing."""

from __future__ import annotations

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.branches import nesting_depths
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    has_one_result,
    new_node,
    node_name,
    port,
    result_type,
    type_attr,
    with_inputs,
)
from ascend_mnist.graph.ops import BATCH_NORMS
from ascend_mnist.rewrites.notes import Notes

_FIRST_RESULT_ONLY = (*BATCH_NORMS, "Merge")  # nobody wants their other results
_PASS_THROUGH = (
    *("Identity", "IdentityN", "CheckNumerics", "EnsureShape", "GuaranteeConst"),
    *("PreventGradient", "Print", "Snapshot", "StopGradient"),
    *("CheckNumericsV2", "DebugGradientIdentity", "DeepCopy", "RefIdentity"),
)


def remove_control_edges(graph: Graph) -> Graph:
    """f(x, ^g) -> f(x). Asserts, NoOps and variable updates hang on these edges, and go too.

    Declines the one edge that keeps a node inside its branch or loop.
    """
    depths = nesting_depths(graph)
    nodes = []
    for node in graph:
        inputs, controls = data_inputs(node), control_inputs(node)
        if controls:
            deepest = max([*inputs, *controls], key=lambda edge: depths[node_name(edge)])
            if deepest in controls and depths[node_name(deepest)] > 0:
                inputs.append(deepest)
            if inputs != node.input:
                nodes.append(with_inputs(node, inputs))
    return graph.edited(nodes)


def remove_identities(graph: Graph) -> Graph:
    """f(Identity(x)) -> f(x). Declines an output, and an Identity with a control edge."""
    pinned = {node_name(edge) for node in graph for edge in control_inputs(node)}
    reroute: dict[tuple[str, int], str] = {}
    for node in graph:
        is_idle_cast = node.op == "Cast" and attribute(node, "SrcT") == attribute(node, "DstT")
        if node.op not in _PASS_THROUGH and not is_idle_cast:
            continue
        if node.name in pinned or node.name in graph.outputs or control_inputs(node):
            continue
        for index, edge in enumerate(node.input if node.op == "IdentityN" else node.input[:1]):
            reroute[node.name, index] = reroute.get((node_name(edge), port(edge)), edge)
    return graph.edited(reroute=reroute)


def name_outputs(graph: Graph, notes: Notes) -> Graph:
    """output = Identity(f(x)) -> output = f(x)

    atc takes all the outputs of each sink for the model's. So an Identity stays, or is added,
    where f has another reader or, as a batch norm does, results that nobody wants.
    """
    for name in graph.outputs:
        node = graph[name]
        if graph.consumers(name) or node.op in _FIRST_RESULT_ONLY:
            graph = _behind_identity(graph, node)
        elif node.op in _PASS_THROUGH and len(node.input) == 1:
            producer = graph[node.input[0]]
            can_be_renamed = has_one_result(producer) and producer.op != "Placeholder"
            if can_be_renamed and graph.only_consumer(producer.name):
                rest = (other for other in graph if other.name != name)
                graph = Graph(rest, graph.outputs, graph.header).renamed({producer.name: name})
                if producer.name in notes.declined:
                    notes.declined[name] = notes.declined.pop(producer.name)
    return graph


def _behind_identity(graph: Graph, node: tf.NodeDef) -> Graph:
    dtype = attribute(node, "T").type if node.op in _FIRST_RESULT_ONLY else result_type(node)
    if not dtype or node.op == "Placeholder":
        return graph
    inner = graph.unused_name(f"{node.name}/value")
    identity = new_node("Identity", node.name, [inner], T=type_attr(dtype))
    return Graph([*graph.renamed({node.name: inner}), identity], graph.outputs, graph.header)
