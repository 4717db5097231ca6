"""Removes what computes nothing, and spells the rest in the way that atc's parser needs."""

from __future__ import annotations

from typing import Mapping

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import nesting_depths
from ascend_mnist.graph.graph import Graph, header_of
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.nodes import (
    attribute,
    const_size,
    const_value,
    control_inputs,
    data_inputs,
    dtype_of,
    has_one_result,
    is_numeric,
    new_const,
    new_node,
    node_name,
    port,
    renamed_edge,
    result_type,
    type_attr,
    unused_name,
    with_inputs,
)
from ascend_mnist.graph.ops import BATCH_NORMS, IDENTITIES
from ascend_mnist.graph.patterns import find_norm_scopes
from ascend_mnist.graph.tensorflow_1 import missing_defaults, without_new_defaults
from ascend_mnist.rewrites.edits import Notes

_FIRST_RESULT_ONLY = (*BATCH_NORMS, "Merge")  # nobody wants their other results
_PASS_THROUGH = (*IDENTITIES, "CheckNumerics", "CheckNumericsV2", "EnsureShape", "Print")


def remove_control_edges(graph: Graph) -> Graph:
    """f(x, ^g) -> f(x). Asserts, NoOps and variable updates hang on these edges, and go too.

    Skips the one edge that keeps a node inside its branch or loop.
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
    """f(Identity(x)) -> f(x). Skips an output, and an Identity with a control edge."""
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
                if producer.name in notes.skipped:
                    notes.skipped[name] = notes.skipped.pop(producer.name)
    return graph


def _behind_identity(graph: Graph, node: tf.NodeDef) -> Graph:
    dtype = attribute(node, "T").type if node.op in _FIRST_RESULT_ONLY else result_type(node)
    if not dtype or node.op == "Placeholder":
        return graph
    inner = graph.unused_name(f"{node.name}/value")
    identity = new_node("Identity", node.name, [inner], T=type_attr(dtype))
    return Graph([*graph.renamed({node.name: inner}), identity], graph.outputs, graph.header)


def rename_norm_scopes(graph: Graph) -> Graph:
    """a/moments/... beside a/batchnorm/... -> a/moments_kept/..., in functions too

    By those names atc would swap in its own LayerNorm. Inputs and outputs keep their names.
    """
    kept = {*graph.outputs, *input_shapes(graph)}
    names = {old: new for old, new in _safe_names(graph.nodes).items() if old not in kept}
    graph = graph.renamed(names) if names else graph

    header = header_of(graph.header)
    for function in header.library.function:
        names = _safe_names({node.name: node for node in function.node_def})
        for node in function.node_def if names else ():
            node.name = renamed_edge(node.name, names)
            node.input[:] = [renamed_edge(edge, names) for edge in node.input]
        for results in (function.ret, function.control_ret):
            results.update({key: renamed_edge(edge, names) for key, edge in results.items()})
    return graph if header == graph.header else Graph(graph, graph.outputs, header)


def _safe_names(nodes: Mapping[str, tf.NodeDef]) -> dict[str, str]:
    return {
        node.name: unused_name(f"{scope[:-1]}_kept/{node.name[len(scope) :]}", nodes)
        for scope, members in find_norm_scopes(nodes.values()).items()
        for node in members
    }


def normalise_attributes(graph: Graph) -> Graph:
    """Adds the defaults that 1.15 has, and drops newer ones, devices and TensorFlow's own hints.

    Skips a newer attribute that is not at its default.
    """
    changed = [portable for portable in map(_portable, graph) if portable is not None]
    header = header_of(graph.header)
    for function in header.library.function:
        for node in function.node_def:
            node.CopyFrom(_portable(node) or node)
    if header != graph.header:
        graph = Graph(graph, graph.outputs, header)
    return graph.edited(changed)


def _portable(node: tf.NodeDef) -> tf.NodeDef | None:
    """Returns None if the node needs no change."""
    portable, missing = without_new_defaults(node), missing_defaults(node)
    hints = [name for name in node.attr if name.startswith("_")]
    extras = [field for field, _ in node.ListFields() if field.number > 5]  # debug information
    if portable is node and not (missing or hints or extras or node.device):
        return None
    attrs = {name: value for name, value in portable.attr.items() if name not in hints}
    return tf.NodeDef(name=node.name, op=node.op, input=node.input, attr={**attrs, **missing})


def write_out_constants(graph: Graph) -> Graph:
    """A constant that is stored as one value, or as none -> all its values. Skips strings."""
    compact = [
        node
        for node in graph.of_type("Const")
        if is_numeric(dtype_of(node)) and const_size(node)
        if not attribute(node, "value").tensor.tensor_content
    ]
    require_small_constants(compact, graph.header.library)  # inlining may have repeated them
    return graph.edited(new_const(node.name, const_value(node), node.input) for node in compact)
