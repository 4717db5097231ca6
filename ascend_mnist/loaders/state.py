"""An .om remembers nothing between calls, so a model's state must go in and out with each."""

from __future__ import annotations

from typing import Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import (
    attribute,
    const_value,
    data_inputs,
    dtype_of,
    is_random,
    new_node,
    new_placeholder,
    node_name,
    with_inputs,
)
from ascend_mnist.graph.ops import SWITCHES
from ascend_mnist.loaders.updates import ASSIGNMENTS, PASS_A_VARIABLE_ON
from ascend_mnist.tensors import State


def with_state_outside(
    original: Graph, frozen: Graph, writes: Sequence[tuple[tf.NodeDef, str]]
) -> tuple[Graph, list[State]]:
    """In `frozen` each variable is a Const, and each write computes the variable's new value."""
    from_data = _data_dependent(original) if writes else set()
    by_variable: dict[str, list[tf.NodeDef]] = {}
    for node, name in writes:
        conditions = _conditions(original, node)
        # A branch that no data decides is for training, as with a batch norm's update.
        if not conditions or from_data.intersection(conditions):
            by_variable.setdefault(name, []).append(node)
    for name in _needed(frozen, by_variable):
        frozen = _reading_latest_value(original, frozen, name, by_variable[name])

    states, names, ends = [], {}, []
    # A variable that is always written before it is read needs no input.
    for index, name in enumerate(_needed(frozen, by_variable)):
        first, last = (frozen.unused_name(f"state_{index}_{end}") for end in ("in", "out"))
        value, dtype = const_value(frozen[name]), frozen[name].attr["dtype"]
        states.append(State(first, last, value))
        names[name] = first
        ends.append(new_placeholder(name, dtype_of(frozen[name]), value.shape))
        ends.append(new_node("Identity", last, [by_variable[name][-1].name], T=dtype))
    if not states:
        return frozen, []
    outputs = [*frozen.outputs, *(state.output for state in states)]
    return Graph([*frozen, *ends], outputs, frozen.header).renamed(names), states


def _data_dependent(graph: Graph) -> set[str]:
    """The nodes that depend on an input that holds data, and not just a switch or a rate."""

    def holds_data(node: tf.NodeDef) -> bool:
        shape = attribute(node, "shape").shape
        return bool(dtype_of(node) != tf.bool and (shape.dim or shape.unknown_rank))

    return graph.descendants(node.name for node in graph.of_type("Placeholder") if holds_data(node))


def _conditions(graph: Graph, write: tf.NodeDef) -> list[str]:
    """The nodes that decide whether the write happens."""
    if write.op.endswith(("If", "Case")):
        return [node_name(write.input[0])]
    conditions, node = [], graph[write.input[0]]
    while node.op in PASS_A_VARIABLE_ON:
        if node.op in SWITCHES:
            conditions.append(node_name(node.input[1]))
        node = graph[node.input[0]]
    return conditions


def _needed(graph: Graph, writes: dict[str, list[tf.NodeDef]]) -> list[str]:
    """The written variables that reach an output, in this call or in a later one."""

    def inputs(name: str) -> list[str]:
        if is_random(graph[name]):  # a seed moves too, and is no state
            return []
        return [*data_inputs(graph[name]), *(write.name for write in writes.get(name, ()))]

    needed = reachable(graph.outputs, inputs)
    return [name for name in writes if name in needed]


def _reading_latest_value(
    original: Graph, frozen: Graph, variable: str, writes: list[tf.NodeDef]
) -> Graph:
    """Each reader of the variable takes the value of the last write that it waits for."""

    def aliases_of(name: str) -> list[str]:
        copies = (node.name for node in original.consumers(name) if node.op == "Identity")
        return [copy for copy in copies if copy not in frozen.outputs]

    aliases = reachable([variable], aliases_of)
    targets = aliases.union(write.name for write in writes)
    for write in writes:
        if write.op not in ASSIGNMENTS or node_name(write.input[0]) not in targets:
            raise CommandError(
                f"The model keeps state in {variable}, and changes it in the {write.op} "
                f"{write.name}.\nWe can turn state into inputs and outputs only where the whole "
                "variable is assigned, outside loops and branches. Assign it after the loop, or "
                "pass the state in and out of the model yourself."
            )
    changed = []
    users = (node for name in aliases for node in original.consumers(name))
    for reader in (node for node in users if node.name not in aliases):
        before = reachable(reader.input, lambda name: original[name].input)
        earlier = [write.name for write in writes if write.name in before]
        if earlier:
            node = frozen[reader.name]
            inputs = [earlier[-1] if edge in aliases else edge for edge in node.input]
            changed.append(with_inputs(node, inputs))
    return Graph([*frozen, *changed], frozen.outputs, frozen.header)
