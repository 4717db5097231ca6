"""Chooses a model's outputs, inputs and state from what its file shows, and freezes it."""

from __future__ import annotations

from typing import Mapping, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.answers import FREEZE, UNFROZEN
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.fixer.inputs import (
    ask_for_cuts,
    ask_for_ranks,
    keep_optional_inputs,
    select_inputs,
)
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.state import freeze, select_state
from ascend_mnist.fixer.switches import select_settings
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.nodes import (
    edge_to,
    has_one_result,
    new_node,
    node_name,
    plain_edge,
    port,
    result_type,
    type_attr,
    writes_variable,
)
from ascend_mnist.graph.ops import BATCH_NORMS, VARIABLES
from ascend_mnist.graph.outputs import ForwardPass, choose_outputs, find_outputs
from ascend_mnist.tensors import Shape

# The other results of these serve only training, or only TensorFlow.
_ONE_REAL_RESULT = (*BATCH_NORMS, "Merge", "SoftmaxCrossEntropyWithLogits")


def choose_interface(job: Job, shapes: Mapping[str, Shape]) -> None:
    """Leaves the job with a frozen graph, or raises InputError with all the open questions."""
    updates = _select_outputs(job)
    outputs = job.graph.outputs
    if updates:
        job.graph = Graph([*job.source.graph, *job.graph], (), job.graph.header)
        job.graph = job.graph.pruned_to([*outputs, *updates])
    require_small_constants(job.graph, job.graph.header.library)
    select_inputs(job, shapes)

    frozen = freeze(job.source, job.graph, outputs)
    job.graph = frozen.graph
    _refuse_variables(job.graph)
    shaped = [node_name(job.source.inputs.get(edge, edge)) for edge in shapes]
    select_settings(job, kept=[*shaped, *(write.variable for write in frozen.writes)])
    if not job.questions:  # an answer may turn a write off
        select_state(job, frozen, updates)
    keep_optional_inputs(job)
    ask_for_cuts(job)
    ask_for_ranks(job)
    job.raise_questions()


def in_order(graph: Graph, job: Job) -> Graph:
    """Writes the inputs and outputs in the model's order, with the state last, for the .om."""
    declared = [node_name(edge) for edge in job.source.inputs.values()]
    order = dict.fromkeys([*declared, *job.source.graph.nodes, *(s.input for s in job.states)])
    places = {name: place for place, name in enumerate(order)}
    inputs = sorted(input_shapes(graph), key=lambda name: places[node_name(job.origin(name))])
    middle = [name for name in graph.nodes if name not in graph.outputs]
    names = dict.fromkeys([*inputs, *middle, *graph.outputs])
    return Graph((graph[name] for name in names), graph.outputs, graph.header)


def _select_outputs(job: Job) -> list[str]:
    """Prunes the graph to its outputs. Returns the updates that each call runs beside them."""
    graph, declared = job.graph, job.source.outputs
    asked = [declared.get(name, name) for name in job.request.outputs]
    updates = [edge for edge in asked if edge in graph.nodes and _is_update(graph[edge])]
    edges = [edge for edge in asked if edge not in updates]
    if not edges:
        edges = list(declared.values()) or _undeclared_outputs(job)
        # A model may give its class names beside the scores, and an .om gives only numbers.
        edges = [edge for edge in edges if result_type(graph[edge]) != tf.string] or edges
    job.graph = graph.pruned_to(choose_outputs(graph, edges, list(declared.values())))

    if declared:
        chosen = set(map(plain_edge, edges))
        left_out = [key for key, edge in declared.items() if plain_edge(edge) not in chosen]
    else:
        left_out = [name for name in find_outputs(graph) if name not in job.graph.outputs]
    if left_out:
        names = dict.fromkeys([*(job.request.outputs or declared or edges), *left_out])
        job.notes.append(
            f"Outputs left out: {', '.join(left_out)}. To keep them: --outputs {','.join(names)}"
        )
    _name_each_result(job, list(dict.fromkeys(edges)))
    renamed = {job.origin(name): name for name in job.graph.outputs}
    for key, edge in declared.items():
        if renamed.get(plain_edge(edge), key) != key:
            job.notes.append(f"The signature's output {key} is called {renamed[plain_edge(edge)]}.")
    return [*job.source.updates, *updates]


def _is_update(node: tf.NodeDef) -> bool:
    return node.op == "NoOp" or (writes_variable(node) and not has_one_result(node))


def _undeclared_outputs(job: Job) -> list[str]:
    """Returns a frozen graph's ends, or a checkpoint's only output. Otherwise it asks."""
    graph = job.graph
    forward = ForwardPass(graph)
    if graph.of_type(*VARIABLES):
        if job.source.kind == "frozen graph":
            _refuse_variables(graph.pruned_to(forward.candidates()))
        only = forward.only_output()
        if only:
            return [only]
        problem = f"This {job.source.kind} does not say which nodes are its outputs."
    else:
        ends = choose_outputs(graph, ())
        if not all(map(forward.labels, ends)):
            return ends
        labels = dict.fromkeys(label for end in ends for label in forward.labels(end))
        problem = (
            f"This graph ends in a loss or an accuracy, {', '.join(ends)}, "
            f"with {', '.join(labels)} as labels."
        )

    candidates = forward.candidates() or choose_outputs(graph, ())
    job.questions.append(
        f"{problem} The candidates are:\n{forward.table(candidates)}\n"
        "A node that needs your labels is part of the loss. "
        "--outputs takes any nodes, separated by commas."
    )
    predictions = forward.predicted - forward.scores
    # An ArgMax only restates the values in front of it.
    likely = [name for name in candidates if name in predictions and graph[name].op != "ArgMax"]
    job.suggested.outputs.extend(likely if len(likely) == 1 else ["NODES"])
    if len(likely) != 1:  # the other questions depend on this answer
        job.raise_questions()
    return likely


def _name_each_result(job: Job, edges: Sequence[str]) -> None:
    """Gives each result of a Split or a TopK a node, as atc outputs only a node's first result.

    The name of such a node with no port means all of its results.
    """
    graph = job.graph
    if all(has_one_result(graph[edge]) and not port(edge) for edge in edges):
        return
    imported = Imported(graph)
    outputs, added, renamed = [], [], {}
    for edge in edges:
        name, tensors = node_name(edge), imported.tensors(node_name(edge))
        if tensors and port(edge) >= len(tensors):
            raise InputError(f"--outputs names {edge}, but {name} has {len(tensors)} result(s).")
        if len(tensors) < 2 or (graph[name].op in _ONE_REAL_RESULT and not port(edge)):
            outputs.append(name)
            continue
        for index in [port(edge)] if ":" in edge else range(len(tensors)):
            output = graph.unused_name(f"{name}_{index}")
            dtype = type_attr(tensors[index].dtype)
            added.append(new_node("Identity", output, [edge_to(name, index)], T=dtype))
            outputs.append(output)
            if index:
                job.origins[output] = edge_to(name, index)
                job.notes.append(f"The output {name}:{index} is called {output}.")
            else:
                renamed[output] = name
    job.graph = Graph([*graph, *added], list(dict.fromkeys(outputs)), graph.header).renamed(renamed)


def _refuse_variables(graph: Graph) -> None:
    variables = graph.of_type(*VARIABLES)
    if variables:
        raise CommandError(f"{variables[0].name}: {UNFROZEN}\n{FREEZE}")
