"""Turns a graph's variables into constants, and its state into inputs and outputs.

An .om remembers nothing between calls, so the caller must pass the state in and take it back.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Collection, Mapping, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.branches import chosen_function, condition_value
from ascend_mnist.graph.functions import header_for
from ascend_mnist.graph.graph import Graph, header_of, reachable
from ascend_mnist.graph.input_pipeline import input_tensors
from ascend_mnist.graph.nodes import (
    as_identity,
    const_value,
    data_inputs,
    dtype_of,
    new_const,
    new_node,
    new_placeholder,
    node_name,
    port,
    with_inputs,
    writes_variable,
)
from ascend_mnist.graph.ops import BRANCHES, SWITCHES, VARIABLES
from ascend_mnist.graph.outputs import optimiser_nodes
from ascend_mnist.graph.patterns import find_masks
from ascend_mnist.graph.settings import Settings, set_inputs
from ascend_mnist.loaders.source import Source
from ascend_mnist.loaders.variables import (
    ASSIGNMENTS,
    PASS_A_VARIABLE_ON,
    ByValue,
    Write,
    variable_of,
)
from ascend_mnist.tensors import State


@dataclass(frozen=True)
class Frozen:
    original: Graph
    graph: Graph  # each variable is a Const, and each write only computes the new value
    writes: Sequence[Write]


def freeze(source: Source, graph: Graph, outputs: Sequence[str]) -> Frozen:
    """Freezes `graph`, the part of the source that one call runs.

    A bare graph has no weights, so its variables stay as they are.
    """
    values = {node.name: source.weights(node.name) for node in graph.of_type(*VARIABLES)}
    saved = {name: v for name, v in values.items() if v is not None and v.dtype != object}
    if not saved:
        return Frozen(graph, graph.pruned_to(outputs), [])
    missing = [name for name in values if values[name] is None]
    if missing:
        raise InputError(
            f"The outputs need the variable {missing[0]}, and the {source.kind} holds no value "
            "for it.\nCheck that the weights belong to this graph, or choose other --outputs."
        )
    header = header_of(graph.header)
    converter = ByValue(header.library, {name: graph[name] for name in saved})
    nodes = {node.name: node for node in converter.convert(list(graph))}
    nodes.update({name: new_const(name, value) for name, value in saved.items()})
    frozen = Graph(nodes.values(), outputs, header_for(nodes.values(), header))
    return Frozen(graph, frozen, converter.writes)


def select_state(job: Job, frozen: Frozen, updates: Sequence[str]) -> None:
    """Turns the job's state into inputs and outputs, and names the writes that are left out."""
    frozen = replace(frozen, graph=job.graph)
    job.graph, job.states = expose_state(frozen, job.settings, job.defaults)
    # The original must run the same updates when it is compared.
    running = [name for name in updates if name in job.graph.nodes or name in job.request.outputs]
    job.source = replace(job.source, updates=running)
    if job.states:
        pairs = ", ".join(f"{state.output} to {state.input}" for state in job.states)
        start = "the saved state" if any(state.initial.any() for state in job.states) else "zeros"
        job.notes.append(
            f"The model has state. Start with {start}. "
            f"After each call, feed each state's output back to its input: {pairs}."
        )
    ignored = _ignored_writes(job.source.graph, frozen.original)
    if ignored:
        more = f" and {len(ignored) - 1} more" if len(ignored) > 1 else ""
        job.notes.append(
            f"Writes to variables left out, because the outputs never run them: {ignored[0]}{more}."
            " If your program runs one on every call, add it to --outputs, and it becomes state."
        )


def expose_state(
    frozen: Frozen, settings: Settings, defaults: Collection[str]
) -> tuple[Graph, list[State]]:
    """Gives each variable that a call changes, and a later call needs, an input and an output.

    `settings` and `defaults` are the built-in inputs. A write that they turn off is ignored.
    """
    graph = frozen.graph
    writes = _live_writes(frozen, settings, defaults) if frozen.writes else {}
    for name in _needed(graph, writes):
        graph = _with_latest_reads(frozen.original, graph, name, writes[name])

    states, names, ends = [], {}, []
    # A variable that is always written before it is read is no longer needed.
    for index, name in enumerate(_needed(graph, writes)):
        first, last = (graph.unused_name(f"state_{index}_{end}") for end in ("in", "out"))
        value, dtype = const_value(graph[name]), graph[name].attr["dtype"]
        states.append(State(first, last, value))
        names[name] = first
        ends.append(new_placeholder(name, dtype_of(graph[name]), value.shape))
        ends.append(new_node("Identity", last, [writes[name][-1].name], T=dtype))
    if states:
        outputs = [*graph.outputs, *(state.output for state in states)]
        graph = Graph([*graph, *ends], outputs, graph.header).renamed(names)
    return graph.pruned_to(graph.outputs), states


def _live_writes(
    frozen: Frozen, settings: Settings, defaults: Collection[str]
) -> dict[str, list[tf.NodeDef]]:
    """Returns the writes of each variable, without those in a branch that is never taken."""
    graph = frozen.graph
    # A condition that reads a written variable, such as a counter, is not fixed.
    nodes = [new_placeholder(w.variable, dtype_of(graph[w.variable]), None) for w in frozen.writes]
    nodes += [as_identity(graph[name], graph[name].input[0]) for name in defaults]
    graph = set_inputs(Graph([*graph, *nodes], list(graph.nodes), graph.header), settings)

    def is_dead(edge: str) -> bool:
        while frozen.original[edge].op in PASS_A_VARIABLE_ON:
            node = frozen.original[edge]
            if node.op in SWITCHES and condition_value(graph, node.input[1]) == 1 - port(edge):
                return True
            edge = node.input[0]
        return False

    live: dict[str, list[tf.NodeDef]] = {}
    for node, variable, function in frozen.writes:
        condition = condition_value(graph, node.input[0]) if node.op in BRANCHES else None
        is_taken = condition is None or chosen_function(node, condition) == function
        if is_taken and not any(map(is_dead, data_inputs(node))):
            live.setdefault(variable, []).append(node)
    return live


def _needed(graph: Graph, writes: Mapping[str, list[tf.NodeDef]]) -> list[str]:
    """Lists the written variables that reach an output, in this call or in a later one."""
    if not writes:
        return []
    dropout = {mask.noise for mask in find_masks(graph)}  # it is removed, and its seed with it
    # In a v1 branch, only a control edge ties a constant to the condition.
    has_branches = bool(graph.of_type(*SWITCHES))

    def inputs(name: str) -> list[str]:
        ties = graph[name].input if has_branches else []
        edges = [] if name in dropout else data_inputs(graph[name]) or ties
        return [*edges, *(write.name for write in writes.get(name, ()))]

    needed = reachable(graph.outputs, inputs)
    return [name for name in writes if name in needed]


def _with_latest_reads(
    original: Graph, frozen: Graph, variable: str, writes: list[tf.NodeDef]
) -> Graph:
    """Gives each reader of the variable the value of the last write that it waits for."""

    def aliases_of(name: str) -> list[str]:
        copies = (node.name for node in original.consumers(name) if node.op == "Identity")
        return [copy for copy in copies if copy not in frozen.outputs]

    aliases = reachable([variable], aliases_of)
    targets = aliases.union(write.name for write in writes)
    for write in writes:
        if write.op not in ASSIGNMENTS or node_name(write.input[0]) not in targets:
            raise CommandError(
                f"The model keeps state in {variable}, and changes it in the {write.op} "
                f"{write.name}.\nState can become an input and an output only if the whole "
                "variable is assigned, outside loops and branches. Assign it after the loop, use "
                "v.assign(tf.where(condition, new, v)) in place of a branch, or pass the state in "
                "and out yourself. If an input turns this write off, build it in with --set."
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


def _ignored_writes(whole: Graph, used: Graph) -> list[str]:
    """Lists the writes outside `used` that store input data in a variable that `used` reads."""
    writes = [n for n in whole if writes_variable(n) and n.input and n.name not in used.nodes]
    if not writes:
        return []
    computed = whole.value_descendants(input_tensors(whole)) - optimiser_nodes(whole)
    variables = {n.name: variable_of(whole, n.input[0]) for n in writes if n.name in computed}
    return [
        name for name, variable in variables.items() if variable and variable.name in used.nodes
    ]
