"""Chooses the outputs: every prediction, and never a loss unasked."""

from __future__ import annotations

from typing import Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.losses import find_losses, last_layers, optimiser_nodes
from ascend_mnist.graph.nodes import (
    edge_to,
    has_one_result,
    new_node,
    node_name,
    plain_edge,
    port,
    result_type,
    type_attr,
)
from ascend_mnist.graph.ops import BATCH_NORMS, VARIABLES
from ascend_mnist.graph.outputs import choose_outputs, find_outputs, find_sinks

# The other results of these serve only training, or only TensorFlow.
_ONE_REAL_RESULT = (*BATCH_NORMS, "Merge", "SoftmaxCrossEntropyWithLogits")


def select_outputs(job: Job) -> None:
    """Leaves the job's graph with only what its outputs need."""
    graph, declared = job.graph, job.source.outputs
    edges = [declared.get(name, name) for name in job.request.outputs]
    edges = edges or _without_text(graph, list(declared.values()) or _predictions(job))
    job.graph = graph.pruned_to(choose_outputs(graph, edges, list(declared.values())))

    offered = list(declared) or _sinks_worth_naming(graph)
    chosen = set(map(plain_edge, edges))
    left_out = [name for name in offered if plain_edge(declared.get(name, name)) not in chosen]
    left_out = [name for name in left_out if declared or name not in job.graph.outputs]
    if left_out:
        everything = ",".join(
            dict.fromkeys([*(job.request.outputs or declared or edges), *left_out])
        )
        job.notes.append(
            f"Outputs left out: {', '.join(left_out)}. To keep them: --outputs {everything}"
        )
    _name_each_result(job, list(dict.fromkeys(edges)))
    names = {job.origin(name): name for name in job.graph.outputs}
    for key, edge in declared.items():
        if names.get(plain_edge(edge), key) != key:
            job.notes.append(f"The signature's output {key} is called {names[plain_edge(edge)]}.")


def _predictions(job: Job) -> list[str]:
    """The sinks, without the losses. A head that only a loss reads is suggested, not taken."""
    graph = job.graph
    losses = find_losses(graph)
    sinks = find_outputs(graph)
    scores = [name for name in sinks if name in losses.scores]
    kept = [name for name in sinks if name not in scores]
    if losses.layers and optimiser_nodes(graph):  # its other sinks prepare data, or explore
        predicted = graph.value_descendants(losses.layers)
        sampled = graph.descendants(node.name for node in graph.of_type("Multinomial"))
        kept = [name for name in kept if name in predicted - sampled]
    before_kept = graph.ancestors(kept)
    heads = [h for h in losses.heads if not last_layers(graph, h, losses.layers) <= before_kept]

    labels = f", with {', '.join(losses.labels)} as labels" if losses.labels else ""
    named = ", ".join(scores) or "a part of the graph"
    guess = f"We take {named} for a loss or an accuracy{labels}."
    if heads and (scores or not kept):
        job.questions.reasons.append(
            f"{guess} The predictions that it scores: {', '.join(heads)}. "
            "--outputs can name any node, a loss too."
        )
        job.questions.suggested.outputs.extend([*kept, *heads])
        return [*kept, *heads]
    if scores:
        job.notes.append(guess)
    return kept or choose_outputs(graph, ())


def _without_text(graph: Graph, edges: list[str]) -> list[str]:
    """A model may give its classes' names beside their scores. An .om gives only numbers."""
    return [edge for edge in edges if result_type(graph[edge]) != tf.string] or edges


def _sinks_worth_naming(graph: Graph) -> list[str]:
    """Without the many that no input reaches, such as initialisers and unused weights."""
    if graph.of_type(*VARIABLES):
        return find_outputs(graph)
    return [n for n in find_sinks(graph) if "/" not in n or graph.source(n).op != "Const"]


def _name_each_result(job: Job, edges: Sequence[str]) -> None:
    """An output is the first result of a node. So each result of a Split or a TopK gets a node.

    The name of such a node with no port means all of its results.
    """
    graph = job.graph
    if not any(not has_one_result(graph[edge]) or port(edge) for edge in edges):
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
            if not index:
                renamed[output] = name
            outputs.append(output)
            job.origins[output if index else name] = edge_to(name, index)
            if index:
                job.notes.append(f"The output {name}:{index} is called {output}.")
    job.graph = Graph([*graph, *added], list(dict.fromkeys(outputs)), graph.header).renamed(renamed)
