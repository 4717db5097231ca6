"""Finds a graph's outputs, and lists the candidates where a graph does not show them."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from typing import Iterable, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.control_flow import nesting_depths
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.input_pipeline import input_tensors
from ascend_mnist.graph.nodes import (
    attribute,
    data_inputs,
    node_name,
    result_type,
    shape_from,
    writes_variable,
)
from ascend_mnist.graph.ops import ADDS, LAYERS, VARIABLES, WHILES
from ascend_mnist.tensors import Shape, shape_text

_NEVER_AN_OUTPUT = re.compile(
    r"NoOp|Assert|Placeholder.*|(Ref)?Switch|Exit|Save.*|.*Summary.*|Queue.*|.*Iterator.*"
    r"|TensorArray(Close|Write|Scatter|Size).*|PrintV2|WriteFile"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")  # TensorFlow's own
_LOSS_OP = re.compile("CrossEntropy|CTCLoss|InTopK|L2Loss")
_REDUCTIONS = ("Mean", "Sum", "Max", "Min", "Prod")
_DIFFERENCES = ("Sub", "SquaredDifference")
_MAGNITUDES = ("Square", "Abs", "Pow", "L2Loss")
_STEPS_OF_A_LOSS = (*_MAGNITUDES, "SquaredDifference", "Log", "Neg", "Equal", "Range")
_ENDS_A_LAYER = ("BiasAdd", "Softmax", "Sigmoid", "Tanh", "Relu")
_MOST_CANDIDATES = 20  # for each set of inputs. The later ones are the terms of a long loss


def find_outputs(graph: Graph) -> list[str]:
    """Returns the ends of the graph: the results that no node reads, apart from leftovers."""
    sinks = find_sinks(graph)
    computed = graph.value_descendants(input_tensors(graph))
    found = [name for name in sinks if name in computed]
    found = [name for name in found if not _is_left_by_loop(graph, name)] or found
    if graph.of_type(*VARIABLES) or any(map(writes_variable, graph)):
        return found
    # An output may be constant, such as a detector's anchors. Graph tools also leave unread
    # weights behind, but those are inside a layer's scope or were never given a name.
    constant = {name for name in sinks if not re.search(r"/|^Const(_\d+)?$", name)} - computed
    kept = constant.union(found)
    return [name for name in sinks if name in kept or not found]


def find_sinks(graph: Graph) -> list[str]:
    """Returns the nodes with a result that nothing reads, apart from those that train."""
    updates = graph.descendants(node.name for node in graph if writes_variable(node))
    training = updates | optimiser_nodes(graph)
    read = {node_name(edge) for node in graph for edge in node.input}
    return [
        node.name
        for node in graph
        if node.name not in read
        and node.name not in training
        and not _NEVER_AN_OUTPUT.fullmatch(node.op)
        and result_type(node) != tf.variant  # such as what a branch keeps for its gradient
    ]


def optimiser_nodes(graph: Graph) -> set[str]:
    """Returns the gradients and all that follows them, if they update a variable."""
    gradients = graph.descendants(node.name for node in graph if _GRADIENT_SCOPE.search(node.name))
    return gradients if any(writes_variable(graph[name]) for name in gradients) else set()


def choose_outputs(graph: Graph, wanted: Sequence[str], declared: Sequence[str] = ()) -> list[str]:
    """Returns the nodes that the user named, else those that the model declares, else its ends."""
    names = list(dict.fromkeys(map(node_name, wanted or declared or find_outputs(graph))))
    missing = [name for name in names if name not in graph.nodes]
    if names and not missing:
        return names
    candidates = list(declared) or ForwardPass(graph).candidates()
    if missing:
        problem = f"The graph has no node {missing[0]}."
        candidates += difflib.get_close_matches(missing[0], graph.nodes)
    else:
        problem = "The graph shows no output. Name one with --outputs."
    raise InputError(f"{problem} Candidates: {', '.join(dict.fromkeys(candidates)) or 'none'}")


def _is_left_by_loop(graph: Graph, name: str) -> bool:
    """Says whether it is the Identity that tf.while_loop gives to an unused loop variable."""
    if graph[name].op != "Identity":
        return False
    loop = graph[graph[name].input[0]]
    return loop.op in WHILES and loop.name in graph.results_read(loop.name)


class ForwardPass:
    """What a graph computes from its inputs, without its optimiser and its summaries.

    In a training graph the prediction is not an end, because the loss reads it. Nothing in the
    graph tells it from a term of the loss, so this class lists candidates for the user.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.optimiser = optimiser_nodes(graph)
        self._summaries = {node.name for node in graph if "Summary" in node.op}
        ignored = self.optimiser | self._summaries
        ignored |= {node.name for node in graph if writes_variable(node)}
        self._reach = {edge: _reached_from(graph, edge) - ignored for edge in input_tensors(graph)}
        self._computed = {name for names in self._reach.values() for name in names}
        self._imported: Imported | None = None
        self.scores = self._find_scores()
        self._layers = self._find_layers()
        self.predicted = graph.value_descendants(self._layers) & self._computed

    def needs(self, name: str) -> list[str]:
        """Returns the inputs whose values the node needs."""
        return [edge for edge, reached in self._reach.items() if name in reached]

    def labels(self, name: str) -> list[str]:
        """Returns the inputs that a score needs and no layer does. Other nodes have none."""
        if name not in self.scores or name not in self.predicted:
            return []
        return [edge for edge in self.needs(name) if not self._reach[edge] & self._layers]

    def only_output(self) -> str | None:
        """Returns a checkpoint's output, if the graph leaves no choice."""
        graph, ends = self.graph, find_outputs(self.graph)
        rivals = [name for name in ends if not self.labels(name)]
        if len(rivals) != 1 or rivals[0] in self.scores:
            return None
        (end,), before = rivals, graph.ancestors(rivals)
        others = self._predictions() - before
        if not self.optimiser and ends == rivals:
            return None if others else end
        # Beside a loss, it must be a softmax of the trained logits, and the only head.
        last = graph.source(end)
        losses = (node for node in graph if "CrossEntropy" in node.op)
        logits = {graph.source(node.input[0], ("Identity", "Reshape")).name for node in losses}
        is_trained = last.op == "Softmax" and graph.source(last.input[0]).name in logits
        heads = [n for n in others if graph[n].op != "ArgMax" and self.needs(n) == self.needs(end)]
        has_all_layers = self._layers & self._in_use() <= before
        return end if is_trained and has_all_layers and not heads else None

    def candidates(self) -> list[str]:
        """Lists the nodes that may be predictions, and after them the losses and statistics."""
        ends = find_outputs(self.graph)
        found = self._predictions().union(ends)
        for node in self.graph.of_type("Identity"):  # of two names for one value, the plainer
            pair = (node_name(node.input[0]), node.name)
            if found.issuperset(pair):
                found.remove(max(pair, key=lambda name: (name not in ends, name.count("/"))))
        names = sorted(
            (name for name in self.graph.nodes if name in found),
            key=lambda n: (n in self.scores, n not in self.predicted, len(self.needs(n))),
        )
        counts: Counter[str] = Counter()
        shown = []
        for name in names:
            inputs = " ".join(self.needs(name))
            counts[inputs] += 1
            if name in ends or counts[inputs] <= _MOST_CANDIDATES:
                shown.append(name)
        return shown

    def table(self, names: Sequence[str]) -> str:
        """Formats one line for each node, with its shape and the inputs that it needs."""
        shapes = [shape_text(self._shape(name)) for name in names]
        name_width, shape_width = (max(map(len, texts), default=0) for texts in (names, shapes))
        return "\n".join(
            f"  {name:{name_width}}  {shape:{shape_width}}  "
            f"needs {', '.join(self.needs(name)) or 'no input'}"
            for name, shape in zip(names, shapes)
        )

    def _find_scores(self) -> set[str]:
        """Finds the loss ops, the totals over a whole batch, and what is made only of those."""
        scores: set[str] = set()
        for node in self._nodes(self._computed):
            operands = self._operands(node)
            if operands and (
                operands <= scores or _LOSS_OP.search(node.op) or self._is_total(node)
            ):
                scores.add(node.name)
        return scores

    def _is_total(self, node: tf.NodeDef) -> bool:
        if node.op not in _REDUCTIONS or attribute(node, "keep_dims").b:
            return False
        axes = self.graph.constant(node.input[-1])
        return (axes is None or 0 in axes.reshape(-1)) and not self._shape(node.name)

    def _find_layers(self) -> set[str]:
        """Finds the nodes that apply variables to the inputs. In a frozen graph, the op tells."""
        graph = self.graph
        variables = (node.name for node in graph.of_type(*VARIABLES))
        written = graph.descendants(node.name for node in graph if writes_variable(node))
        weights = graph.value_descendants(variables) - self._computed - written
        nodes = self._nodes(self._computed - self.scores)
        layers = {node.name for node in nodes if weights & set(map(node_name, data_inputs(node)))}
        return layers or {node.name for node in nodes if node.op in LAYERS}

    def _in_use(self) -> set[str]:
        """Leaves out the nodes that only update a variable, such as a moving average."""
        return self.graph.ancestors([*find_sinks(self.graph), *self.optimiser, *self._summaries])

    def _predictions(self) -> set[str]:
        """Finds the nodes from the last layers on, and those that are compared with an input."""
        graph, in_use = self.graph, self._in_use()
        hidden = graph.ancestors(e for n in self._layers & in_use for e in data_inputs(graph[n]))
        last = (self.predicted & in_use) - hidden
        found = {
            name
            for name in last | self._in_front_of_critics()
            if not self._is_unfinished(graph[name])
        }
        joins = last - self._layers
        for node in self._nodes(self.predicted):
            operands = self._operands(node)
            is_error = node.op in _DIFFERENCES and bool(operands - self.predicted)
            if is_error or (node.name in joins and len(operands) > 1):
                found |= {n for n in operands if is_error or not self._is_unfinished(graph[n])}
        depths = nesting_depths(graph)
        return {name for name in (found & self.predicted) - self.scores if not depths[name]}

    def _in_front_of_critics(self) -> set[str]:
        """Finds the end of a generator, whose result a second network judges.

        A GAN's discriminator and a perceptual loss both apply their first layer to real data too.
        """

        def weights(node: tf.NodeDef) -> str:
            return str(self.graph.source(node.input[-1], ("Identity", "ReadVariableOp")).name)

        def until_layers(name: str) -> set[str]:
            return set() if name in self._layers else self._operands(self.graph[name])

        layers = self._nodes(self._layers)
        first = {weights(n): n.name for n in layers if not self._operands(n) & self.predicted}
        # An unrolled RNN also applies its first layer again, but to that layer's own result.
        own = {key: self.graph.descendants([name]) for key, name in first.items()}
        again = [n for n in layers if weights(n) in own and n.name not in own[weights(n)]]
        return reachable((name for node in again for name in self._operands(node)), until_layers)

    def _is_unfinished(self, node: tf.NodeDef) -> bool:
        """Returns whether the node is a step inside a layer, a loss or one Python function."""
        if node.op in _STEPS_OF_A_LOSS or _NEVER_AN_OUTPUT.fullmatch(node.op):
            return True
        # A function such as tf.clip_by_value names its result as the scope of its other ops.
        scopes = (node.name[: slash.start()] for slash in re.finditer("/", node.name))
        if any(scope in self.predicted for scope in scopes):
            return True
        if node.op == "Cast":
            return bool(self.graph[node.input[0]].op in _STEPS_OF_A_LOSS)
        readers = [n for n in self.graph.value_readers(node.name) if n.name in self._computed]
        if node.op == "Sub":
            return bool(readers) and all(reader.op in _MAGNITUDES for reader in readers)
        if node.op in LAYERS and any(n.op in ADDS and len(self._operands(n)) == 1 for n in readers):
            return True  # its bias follows
        return bool(readers) and all(reader.op in _ENDS_A_LAYER for reader in readers)

    def _operands(self, node: tf.NodeDef) -> set[str]:
        return self._computed.intersection(map(node_name, data_inputs(node)))

    def _nodes(self, names: Iterable[str]) -> list[tf.NodeDef]:
        wanted = set(names)
        return [node for node in self.graph if node.name in wanted]

    def _shape(self, name: str) -> Shape | None:
        recorded = attribute(self.graph[name], "_output_shapes").list.shape
        if recorded:
            return shape_from(tf.TensorShape(recorded[0]))
        self._imported = self._imported or Imported(self.graph.pruned_to(list(self._computed)))
        return self._imported.shape(name)


def _reached_from(graph: Graph, edge: str) -> set[str]:
    readers = (node.name for node in graph.value_readers(edge))
    return {node_name(edge), *graph.value_descendants(readers)}
