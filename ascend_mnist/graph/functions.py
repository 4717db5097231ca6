"""Replaces each call of a function with the function's body."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Collection, Iterable, NamedTuple

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import attribute, called_functions, edge_to, node_name, with_inputs
from ascend_mnist.graph.ops import CALLS, PLACEHOLDERS
from ascend_mnist.graph.safety import with_functions
from ascend_mnist.runtime.internals import op_definition, run_grappler

_BARRIERS = ("_noinline", "_XlaMustCompile", "api_implements")
_HINTS = ("_XlaMustCompile", "_lower_using_switch_merge", "_output_shapes", "_class")


def inline_calls(graph: Graph) -> Graph:
    """call(f, x) -> the body of f, inside loops and branches too. Nothing of the graph runs.

    While, If and Case stay as they are, and the library keeps only the functions that they need.
    """
    library = graph.header.library
    names = {function.signature.name for function in library.function}
    if not names:
        return graph
    if any(node.op in CALLS or node.op in names for node in with_functions(graph, library)):
        # TensorFlow fails on an op that it lacks. The call then stays, for the rules to report.
        with contextlib.suppress(tf.errors.OpError, ValueError):
            graph = _without_calls(graph, [node.name for node in graph.of_type(*CALLS, *names)])
    header = header_for(graph, graph.header)
    if len(header.library.function) == len(graph.header.library.function):
        return graph
    return Graph(graph, graph.outputs, header)


def header_for(nodes: Iterable[tf.NodeDef], graph_def: tf.GraphDef) -> tf.GraphDef:
    """Returns the GraphDef's versions, and those of its functions that the nodes can reach."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    header = tf.GraphDef(versions=graph_def.versions)
    if functions:
        for node in with_functions(nodes, graph_def.library):
            for name in (node.op, *called_functions(node)):
                if name in functions:
                    header.library.function.append(functions.pop(name))
    return header


def _without_calls(graph: Graph, calls: Collection[str]) -> Graph:
    moved = _free_scopes(graph, calls)
    graph = graph.renamed(moved) if moved else graph
    read = {node_name(edge) for node in graph for edge in node.input}.difference(graph.outputs)
    inner_calls = read.intersection([*calls, *moved.values()])
    kept = [name for name in graph.nodes if name not in inner_calls]
    inlined = Graph.from_graph_def(_inlined(graph, kept)).pruned_to(kept)
    inputs = [inlined[node.name] for node in graph.of_type(*PLACEHOLDERS)]  # Grappler sorts nodes
    graph = Graph([*inputs, *inlined], graph.outputs, inlined.header)
    return graph.renamed({new: old for old, new in moved.items()}) if moved else graph


def _free_scopes(graph: Graph, calls: Iterable[str]) -> dict[str, str]:
    """Renames each call whose name is a scope. Its body goes there, and a clash aborts."""
    scopes = {name[: slash.start()] for name in graph.nodes for slash in re.finditer("/", name)}
    return {name: graph.unused_name(f"{name}/body") for name in scopes.intersection(calls)}


def _inlined(graph: Graph, kept: Iterable[str]) -> Any:
    meta_graph = tf.MetaGraphDef(graph_def=header_for(graph, graph.header))
    meta_graph.graph_def.node.extend(graph)
    meta_graph.collection_def["train_op"].node_list.value.extend(kept)  # Grappler's list of outputs
    functions = meta_graph.graph_def.library.function
    for function in functions:
        for barrier in _BARRIERS:
            function.attr.pop(barrier, None)
    for nodes in (meta_graph.graph_def.node, *(function.node_def for function in functions)):
        for node in nodes:
            node.device = ""
            for hint in _HINTS:
                node.attr.pop(hint, None)

    config = tf.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers.append("function")
    rewrites.function_optimization = RewriterConfig.AGGRESSIVE
    rewrites.meta_optimizer_iterations = RewriterConfig.ONE
    rewrites.min_graph_nodes = -1
    return run_grappler(config, meta_graph)


class FunctionBody(NamedTuple):
    parameters: list[str]
    nodes: list[tf.NodeDef]  # those that the results need, producers first
    results: list[str]


def function_body(graph: Graph, name: str) -> FunctionBody | None:
    """Returns a function as plain nodes, or None if it is missing or has an unknown op."""
    function = next((f for f in graph.header.library.function if f.signature.name == name), None)
    if function is None or not all(op_definition(node.op) for node in function.node_def):
        return None
    nodes = {node.name: node for node in function.node_def}
    parameters = [argument.name for argument in function.signature.input_arg]

    def graph_edge(edge: str) -> str:
        """Turns a function's node:argument:index into a graph's node:port."""
        name, *place = edge.split(":")
        if len(place) < 2:
            return name
        return edge_to(name, _first_port(nodes[name], place[0]) + int(place[1]))

    converted = [with_inputs(node, map(graph_edge, node.input)) for node in function.node_def]
    body = Graph([*(tf.NodeDef(name=each) for each in parameters), *converted], (), graph.header)
    results = [graph_edge(function.ret[result.name]) for result in function.signature.output_arg]
    needed = body.ancestors(results).difference(parameters)
    for node in converted:  # its asserts hang on these
        node.input[:] = [e for e in node.input if not e.startswith("^") or node_name(e) in needed]
    return FunctionBody(parameters, [node for node in body if node.name in needed], results)


def _first_port(node: tf.NodeDef, argument: str) -> int:
    results: list[Any] = list(op_definition(node.op).output_arg)
    first = 0
    for result in results[: [each.name for each in results].index(argument)]:
        if result.number_attr:
            first += attribute(node, result.number_attr).i
        elif result.type_list_attr:
            first += len(attribute(node, result.type_list_attr).list.type)
        else:
            first += 1
    return first
