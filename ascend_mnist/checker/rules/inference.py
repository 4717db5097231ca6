"""Finds what a converter may accept, but is wrong for inference."""

from __future__ import annotations

from typing import Iterator

from ascend_mnist.checker.rules import fix_or
from ascend_mnist.findings import RUN_FIX, Finding, error, warning
from ascend_mnist.graph.dropout import find_masks
from ascend_mnist.graph.feeders import input_tensors
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import is_random, writes_variable
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.graph.outputs import ForwardPass
from ascend_mnist.graph.settings import Settings
from ascend_mnist.graph.training_mode import batch_statistics

UNFROZEN = "The graph is unfrozen: it names this variable, but holds no weights."
FREEZE = "Give fix the checkpoint, the SavedModel or the Keras file instead."
_REBUILD = "Build the model with training=False, and export it again."


def variables(graph: Graph) -> Iterator[Finding]:
    for node in graph.of_type(*VARIABLES):
        yield error(node.name, UNFROZEN, FREEZE, None if node.op == "VarHandleOp" else "E10501")
    is_frozen = not graph.of_type(*VARIABLES)
    for node in graph if is_frozen else ():
        if writes_variable(node) or node.op == "ReadVariableOp":
            reason = "It updates or reads a variable, but the graph was frozen and has none."
            yield error(node.name, reason, fix_or(_REBUILD))


def training_mode(graph: Graph, switches: Settings) -> Iterator[Finding]:
    for name, value in switches.items():
        reason = f"This input turns training on and off. For inference it is {value}."
        yield error(name, reason, RUN_FIX)

    masks = find_masks(graph)
    for mask in masks:
        if mask.keep_probability(graph) == 1:
            yield warning(
                mask.noise, "This dropout drops nothing, but still draws a mask.", RUN_FIX
            )
        else:
            reason = "Dropout is live, so each run gives another answer."
            yield error(mask.noise, reason, fix_or(_REBUILD))

    known = {mask.noise for mask in masks}
    feeds_outputs = graph.ancestors(graph.outputs)
    for node in graph:
        if is_random(node) and node.name in feeds_outputs and node.name not in known:
            reason = "This op is random, so each run gives another answer."
            yield warning(node.name, reason, "Unless you want that, export without the noise.")
    for node in batch_statistics(graph):
        reason = "Batch norm is in training mode, so an answer depends on the rest of its batch."
        yield error(node.name, reason, fix_or(_REBUILD) if switches else _REBUILD)


def labels(graph: Graph, are_outputs_chosen: bool) -> Iterator[Finding]:
    """Reports the outputs that are a loss or an accuracy, and so need labels."""
    if len(input_tensors(graph)) < 2:
        return
    forward = ForwardPass(graph)
    scores = [name for name in graph.outputs if forward.labels(name)]
    level = error if len(scores) == len(graph.outputs) and not are_outputs_chosen else warning
    for name in scores:
        reason = (
            "This output looks like a loss or an accuracy, and not a prediction. "
            f"It needs labels: {', '.join(forward.labels(name))}."
        )
        others = [other for other in forward.candidates() if other not in forward.scores]
        advice = f"Give fix the predictions with --outputs. Candidates: {', '.join(others)}"
        yield level(name, reason, advice)
