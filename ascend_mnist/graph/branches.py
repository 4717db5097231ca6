"""Removes the side of a branch that is never taken."""

from __future__ import annotations

import functools

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.functions import function_body
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    as_identity,
    attribute,
    control_inputs,
    data_inputs,
    new_const,
    new_node,
    node_name,
    port,
    renamed_edge,
    type_attr,
    with_inputs,
)
from ascend_mnist.graph.ops import BRANCHES, SWITCHES
from ascend_mnist.graph.runner import scalar_value


def remove_dead_branches(graph: Graph) -> Graph:
    """Merge(f(Switch(x, True):1), g(Switch(x, True):0)) -> f(x), and If(True, f, g, x) -> f(x)

    Skips a condition that depends on an input, and a graph whose output would die.
    """
    graph = _without_fixed_switches(graph)
    while True:  # a branch can hold more branches
        nodes = [new for node in graph.of_type(*BRANCHES) for new in _inlined_branch(graph, node)]
        if not nodes:
            return graph
        graph = graph.edited(nodes)


def condition_value(graph: Graph, tensor: str) -> float | None:
    """Returns a condition's fixed value, if it has one. `False and x` has one for any x."""
    value = scalar_value(graph, tensor)
    node = graph.source(tensor, ("Identity", "Squeeze"))
    if node.op == "All" and graph.source(node.input[0]).op == "Pack":  # tf.reduce_all([a, b])
        node = graph.source(node.input[0])
    elif node.op != "LogicalAnd":
        return value
    return 0 if any(condition_value(graph, edge) == 0 for edge in data_inputs(node)) else value


def chosen_function(node: tf.NodeDef, condition: float) -> str:
    """Returns the function that an If or a Case calls. An index out of range means the last one."""
    if "branches" not in node.attr:
        return str(attribute(node, "then_branch" if condition else "else_branch").func.name)
    branches = node.attr["branches"].list.func
    return str(branches[int(condition) if 0 <= condition < len(branches) else -1].name)


def _inlined_branch(graph: Graph, node: tf.NodeDef) -> list[tf.NodeDef]:
    condition = condition_value(graph, node.input[0])
    body = None if condition is None else function_body(graph, chosen_function(node, condition))
    if body is None:
        return []
    names = {each.name: graph.unused_name(f"{node.name}/taken/{each.name}") for each in body.nodes}
    arguments = dict(zip(body.parameters, node.input[1:]))

    def renamed(edge: str) -> str:
        return arguments.get(edge) or renamed_edge(edge, names)

    # The constants hang on this, which keeps them inside any v1 loop or branch around the node.
    start = graph.unused_name(f"{node.name}/start")
    dtype = node.attr["Tcond"] if "Tcond" in node.attr else type_attr(tf.int32)
    nodes = [new_node("Identity", start, [node.input[0], *control_inputs(node)], T=dtype)]
    for each in body.nodes:
        nodes.append(with_inputs(each, [renamed(edge) for edge in each.input] or [f"^{start}"]))
        nodes[-1].name = names[each.name]
    results = [renamed(edge) for edge in body.results]
    return [*nodes, new_node("IdentityN", node.name, results, T=node.attr["Tout"])]


def _without_fixed_switches(graph: Graph) -> Graph:
    if not graph.of_type(*SWITCHES, "Merge"):
        return graph
    value_of = functools.lru_cache(maxsize=None)(lambda name: scalar_value(graph, name))
    taken: dict[str, int] = {}  # the live port of each Switch whose condition is fixed
    dead: set[str] = set()
    nodes, reroute = [], {}

    def is_dead(edge: str) -> bool:
        name = node_name(edge)
        return name in dead or (name in taken and port(edge) == 1 - taken[name])

    for node in graph:
        if node.op == "Merge":
            inputs = data_inputs(node)
            alive = [edge for edge in inputs if not is_dead(edge)]
            if all(graph[edge].op == "NextIteration" for edge in alive):
                dead.add(node.name)
            elif len(alive) == 1:
                index = graph.unused_name(f"{node.name}/index")
                nodes.append(new_const(index, np.array(inputs.index(alive[0]), np.int32)))
                nodes.append(with_inputs(as_identity(node, alive[0]), alive))
                reroute[node.name, 1] = index
            elif len(alive) < len(inputs):
                nodes.append(with_inputs(node, alive))
                nodes[-1].attr["N"].i = len(alive)
        elif any(map(is_dead, node.input)):
            dead.add(node.name)
        elif node.op in SWITCHES:
            condition = value_of(graph.source(node.input[1], ("Identity", *SWITCHES)).name)
            if condition is not None:
                taken[node.name] = int(condition)
                nodes.append(as_identity(node, node.input[0]))
                reroute[node.name, 1] = node.name
    return graph if dead.intersection(graph.outputs) else graph.edited(nodes, reroute)
