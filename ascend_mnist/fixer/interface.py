"""Chooses the inputs, the outputs and the state of a model, and freezes it."""

from __future__ import annotations

from typing import Mapping

from ascend_mnist.fixer.inputs import (
    ask_for_cuts,
    keep_optional_inputs,
    select_inputs,
)
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.outputs import select_outputs
from ascend_mnist.fixer.refusals import (
    refuse_variables,
)
from ascend_mnist.fixer.shapes import ask_for_ranks
from ascend_mnist.fixer.switches import select_settings
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.nodes import node_name
from ascend_mnist.loaders.freezing import freeze
from ascend_mnist.tensors import Shape


def choose_interface(job: Job, shapes: Mapping[str, Shape]) -> None:
    """Chooses the inputs and outputs, and freezes. Asks for all that is missing at once."""
    select_outputs(job)
    require_small_constants(job.graph, job.graph.header.library)
    select_inputs(job, shapes)
    job.graph, job.states = freeze(job.source, job.graph)
    refuse_variables(job.graph)
    for state in job.states:
        start = "its saved value" if state.initial.any() else "zeros"
        job.notes.append(
            f"The model has state. Feed the input {state.input} with {start} at first, "
            f"and from then on with the last value of the output {state.output}."
        )
    select_settings(job, kept=[node_name(job.source.inputs.get(edge, edge)) for edge in shapes])
    keep_optional_inputs(job)
    ask_for_cuts(job)
    ask_for_ranks(job)
    job.questions.raise_if_any()


def in_order(graph: Graph, job: Job) -> Graph:
    """The .om has its inputs and outputs in the order of the file: the model's, then the state."""
    declared = [node_name(edge) for edge in job.source.inputs.values()]
    states = [state.input for state in job.states]
    inputs = input_shapes(graph)
    others = [name for name in inputs if name not in states]
    first = [name for name in (*declared, *others, *states) if name in inputs]
    middle = [name for name in graph.nodes if name not in graph.outputs]
    names = dict.fromkeys([*first, *middle, *graph.outputs])
    return Graph((graph[name] for name in names), graph.outputs, graph.header)
