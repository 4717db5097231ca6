"""Chooses the inputs: where the graph is cut, and with which shapes."""

from __future__ import annotations

from typing import Collection, Iterator, Mapping

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.fixer.batches import as_trained
from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.feeders import find_cuts, find_feeders
from ascend_mnist.graph.inputs import (
    input_name,
    input_shapes,
    sizes_text,
    tensor_type,
    with_input_shapes,
)
from ascend_mnist.graph.nodes import dtype_of, is_numeric, node_name, plain_edge
from ascend_mnist.tensors import Shape


def select_inputs(job: Job, shapes: Mapping[str, Shape]) -> None:
    """Applies the user's shapes and cuts, and then the cuts that the signature declares."""
    declared = {key: plain_edge(edge) for key, edge in job.source.inputs.items()}
    wanted = {declared.get(edge, edge): shape for edge, shape in shapes.items()}
    _cut(job, {edge: as_trained(job, edge, shape) for edge, shape in wanted.items()})
    shapeless = [name for name, shape in input_shapes(job.graph).items() if shape is None]
    _cut(job, {name: tensor_type(job.graph, name)[1] for name in shapeless})
    for key, edge in declared.items():
        node = job.graph.nodes.get(node_name(edge))
        if node is None:
            continue
        if edge not in wanted and not node.op.startswith("Placeholder"):
            dtype, shape = tensor_type(job.graph, edge)
            if not is_numeric(dtype):
                continue
            _cut(job, {edge: shape})
        name = next((name for name in job.origins if job.origins[name] == edge), edge)
        if name != key:
            job.notes.append(f"The signature's input {key} is called {name}.")


def keep_optional_inputs(job: Job) -> None:
    """An .om has no default values, so an optional input becomes a required one."""
    for node in job.graph.of_type("PlaceholderWithDefault"):
        is_set = node.name in job.settings or node.name in job.defaults
        if is_numeric(dtype_of(node)) and not is_set and node.name in job.graph.nodes:
            job.notes.append(
                f"The optional input {node.name} must now always be given. "
                f"To build its default in: --set {node.name}=default"
            )
            shape = tensor_type(job.graph, node.name)[1]
            if shape is None:
                shape = tensor_type(job.graph, plain_edge(node.input[0]))[1]
            job.graph = with_input_shapes(job.graph, {node.name: shape})
            job.graph = job.graph.pruned_to(job.graph.outputs)


def ask_for_cuts(job: Job) -> None:
    """The user must agree to a cut, because their program takes over the work in front of it."""
    feeders = find_feeders(job.graph)
    if not feeders:
        return
    front = ", ".join(f"{node.name} ({_describe(node)})" for node in feeders)
    cuts = {edge: tensor_type(job.graph, edge)[1] for edge in find_cuts(job.graph)}
    if not cuts:
        raise CommandError(
            f"An .om takes only tensors of numbers, and the outputs are made directly from {front}."
        )
    job.questions.reasons.append(
        f"An .om takes only tensors of numbers, and this graph starts with {front}. "
        f"The numbers start at {', '.join(cuts)}. If the graph is cut there, "
        "your own program must do the work in front of the cut."
    )
    suggested = job.questions.suggested.input_shape
    suggested.update({edge: sizes_text(shape or ()) for edge, shape in cuts.items()})
    _cut(job, cuts)
    for edge in [edge for edge in suggested if edge not in cuts]:
        if node_name(edge) not in job.graph.nodes and edge not in job.origins.values():
            del suggested[edge]


def dropped_input_notes(job: Job, kept: Collection[str]) -> Iterator[str]:
    """`kept` are the inputs of the result."""
    graph, declared = job.source.graph, job.source.inputs
    names = {node_name(edge): key for key, edge in declared.items()}
    if not declared:
        names = {name: name for name in input_shapes(graph)}
    accounted = {*job.defaults, *job.settings, *(node_name(job.origin(name)) for name in kept)}
    cuts = [job.origin(name) for name in kept if node_name(job.origin(name)) in graph.nodes]
    cuts = [edge for edge in cuts if not graph[edge].op.startswith("Placeholder")]
    dropped = [key for name, key in names.items() if name not in accounted]
    if cuts:
        yield f"The graph is cut at {', '.join(cuts)}: all in front of that is gone."
    if dropped:
        yield (
            f"Inputs left out, because the outputs do not need them: {', '.join(dropped)}. "
            "To keep one, give --outputs a node that needs it, with no cut between the two."
        )


def _describe(node: tf.NodeDef) -> str:
    return f"a {dtype_of(node).name} input" if node.op == "Placeholder" else str(node.op)


def _cut(job: Job, shapes: Mapping[str, Shape | None]) -> None:
    cut = with_input_shapes(job.graph, shapes)
    for edge in shapes:
        name = input_name(job.graph, edge)
        if name != edge:
            job.origins[name] = edge
            job.notes.append(f"The input at {edge} is called {name}.")
    job.graph = cut.pruned_to(cut.outputs)
