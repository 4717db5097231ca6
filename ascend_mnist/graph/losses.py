"""Tells a graph's predictions from what scores them: its labels, losses and accuracies."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.feeders import is_reader, stored_decoders
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import attribute, data_inputs, dtype_of, node_name, writes_variable
from ascend_mnist.graph.ops import LAYERS, SHAPE_READERS, VARIABLES

_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_GRADIENT_OF = re.compile(r"gradients(?:_\d+)?/(.+?)_grad/")
_COMPARES = re.compile("^Equal|InTopK|CrossEntropy|CTCLoss")
_SCORE_NAME = re.compile(r"(?<![a-z])(loss|cost)(?![a-z])", re.IGNORECASE)
_READS = ("Identity", "ReadVariableOp", "Enter")  # between a variable and its layer
_UNNAMED = re.compile(r"/Identity(_\d+)?$")
# What losses and accuracies do to a prediction before they compare it.
_PREPARES = (
    *("ArgMax", "Round", "Greater", "GreaterEqual", "Less", "Cast", "Reshape", "ClipByValue"),
    *("Maximum", "Minimum", "Log", "Log1p", "LogSoftmax", "Exp", "Neg", "Abs", "Square", "Pow"),
    *("Add", "AddV2", "Sub", "Sum", "Mean"),
)


@dataclass(frozen=True)
class Losses:
    labels: list[str]  # the inputs that pass through no layer, and reach a score
    scores: set[str]  # the nodes that are a loss or an accuracy, or that need labels
    heads: list[str]  # the predictions that are scored
    layers: set[str]  # the nodes that apply weights to an input


def optimiser_nodes(graph: Graph) -> set[str]:
    """The gradients that update variables, and all that follows. Empty for an inference graph."""
    gradients = graph.descendants(node.name for node in graph if _GRADIENT_SCOPE.search(node.name))
    if any(writes_variable(graph[name]) for name in gradients):
        return gradients
    errors = _errors_propagated_by_hand(graph)
    return graph.descendants(errors) - errors


def _errors_propagated_by_hand(graph: Graph) -> set[str]:
    """Each prediction - label from which the weights of a layer are updated."""
    writes = [node for node in graph if writes_variable(node) and node.input]
    if not writes:
        return set()
    layers = [node for node in graph.of_type(*LAYERS) if len(node.input) > 1]
    weights = {graph.source(node.input[1], _READS).name for node in layers}
    updating = graph.ancestors(n.name for n in writes if graph.source(n.input[0]).name in weights)
    predicted = graph.value_descendants(node.name for node in layers)
    labels = graph.value_descendants(input_tensors(graph)) - predicted
    return {
        node.name
        for node in graph.of_type("Sub")
        if node.name in updating and node.name in predicted
        if labels.intersection(map(node_name, node.input))
    }


def input_tensors(graph: Graph) -> list[str]:
    """The placeholders, and what readers give. A switch is no input, nor is a saver's file name."""
    names = [node.name for node in graph.of_type("Placeholder") if dtype_of(node) != tf.bool]
    optional = graph.of_type("PlaceholderWithDefault")
    names += [node.name for node in optional if dtype_of(node) not in (tf.bool, tf.string)]
    names += [node.name for node in stored_decoders(graph)]
    return names + [e for node in graph if is_reader(node) for e in graph.results_read(node.name)]


def find_losses(graph: Graph) -> Losses:
    optimiser = optimiser_nodes(graph)
    ignored = optimiser | {node.name for node in graph if "Summary" in node.op}
    reach = {edge: _reached_from(graph, edge) - ignored for edge in input_tensors(graph)}
    computed = {name for names in reach.values() for name in names}
    layers = {name for name in computed if _is_layer(graph, graph[name])}
    predicted = graph.value_descendants(layers) - ignored

    def labelled_by(edges: list[str]) -> set[str]:
        return {name for edge in edges for name in reach[edge]}

    candidates = [edge for edge in reach if not reach[edge] & layers]
    maybe_labelled = labelled_by(candidates)
    last = predicted - graph.ancestors(layers)  # a batch norm takes means too, but layers follow
    scoring = {
        name
        for name in last
        if _scores(graph, graph[name], name in maybe_labelled, bool(optimiser))
    }
    labels = [edge for edge in candidates if reach[edge] & scoring]
    labelled = labelled_by(labels)
    scores = scoring | (labelled & predicted)
    for node in graph:
        varying = {node_name(edge) for edge in data_inputs(node)} & computed
        if varying and varying <= scores:
            scores.add(node.name)
    # A statistic for a summary, such as a layer's share of zeros, does not make that layer a head.
    trained = {match[1] for match in map(_GRADIENT_OF.search, optimiser) if match}
    real_scores = scores & (labelled | trained) if trained else scores
    heads = _heads(graph, real_scores, predicted, computed, layers)
    return Losses(labels, scores, heads, layers)


def last_layers(graph: Graph, name: str, layers: set[str]) -> frozenset[str]:
    """The layers with no other layer between them and this node."""

    def before(name: str) -> list[str]:
        return [] if name in layers or graph[name].op in SHAPE_READERS else data_inputs(graph[name])

    return frozenset(reachable([name], before) & layers)


def _reached_from(graph: Graph, edge: str) -> set[str]:
    readers = (node.name for node in graph.value_readers(edge))
    return {node_name(edge), *graph.value_descendants(readers)}


def _is_layer(graph: Graph, node: tf.NodeDef) -> bool:
    def is_weight(edge: str) -> bool:
        source = graph.source(edge, _READS)
        was_variable = source.op == "Const" and node_name(edge).endswith("/read")
        return was_variable or source.op in VARIABLES

    # A moving average, which may be of the loss, starts with variable - value.
    operands = data_inputs(node)[1:] if node.op == "Sub" else data_inputs(node)
    return node.op in LAYERS or (any(map(is_weight, operands)) and not writes_variable(node))


def _scores(graph: Graph, node: tf.NodeDef, is_labelled: bool, is_trained: bool) -> bool:
    """Whether it compares with labels, or adds up over the batch."""
    if _COMPARES.search(node.op):
        return is_labelled or node.op != "Equal"
    is_error = is_trained and node.op in ("Sub", "SquaredDifference")
    if is_labelled and (is_error or node.name.lower().endswith("loss")):
        return True
    if node.op == "L2Loss":
        return is_labelled or is_trained
    if node.op not in ("Mean", "Sum") or attribute(node, "keep_dims").b or len(node.input) < 2:
        return False
    axes = graph.constant(node.input[1])
    if is_labelled:
        return axes is None or 0 in axes.reshape(-1)
    takes_all_axes = axes is None or np.array_equal(axes, np.arange(axes.size))
    return takes_all_axes and (is_trained or bool(_SCORE_NAME.search(node.name)))


def _heads(
    graph: Graph, scores: set[str], predicted: set[str], computed: set[str], layers: set[str]
) -> list[str]:
    def before(name: str) -> list[str]:
        """Nothing for a prediction. For a step of the scoring, what it scores."""
        node = graph[name]
        varying = [edge for edge in data_inputs(node) if node_name(edge) in computed]
        is_squared = any(n.op in ("Square", "Pow", "L2Loss") for n in graph.consumers(name))
        is_scoring = (
            name in scores
            or node.op in ("SquaredDifference", "Select", "SelectV2")
            or (node.op == "Identity" and bool(_UNNAMED.search(name)))
            or (node.op == "Sub" and is_squared)
            or (node.op == "RealDiv" and graph[node.input[0]].op == "Softmax")  # by its own sum
            or (node.op in _PREPARES and len(varying) == 1 and name not in layers)
        )
        return [edge for edge in varying if node_name(edge) in predicted] if is_scoring else []

    found = {name for name in reachable(scores & predicted, before) if not before(name)} - scores
    # Of logits and their softmax, the later one is the prediction.
    latest = {
        last_layers(graph, node.name, layers): node.name for node in graph if node.name in found
    }
    return list(latest.values())
