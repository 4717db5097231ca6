"""Runs a model's own graph in a session, with its variables, for several calls in a row."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Iterator, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, first_line
from ascend_mnist.graph.for_cpu import filters, for_cpu
from ascend_mnist.graph.functions import header_for
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import (
    require_small_constants,
    require_small_tensors,
    run_in_time,
    seconds_allowed,
)
from ascend_mnist.graph.loops import loop_frames
from ascend_mnist.graph.nodes import (
    control_inputs,
    dtype_of,
    new_const,
    new_placeholder,
    node_name,
    port,
    rerouted,
    with_inputs,
    writes_variable,
)
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.graph.safety import require_safe, unsafe_nodes
from ascend_mnist.graph.tensorflow_1 import without_new_defaults
from ascend_mnist.loaders.variables import variable_of
from ascend_mnist.npu.session import open_session
from ascend_mnist.runtime.startup import onednn_is_on

if TYPE_CHECKING:
    from ascend_mnist.loaders.source import Feed, Weights


class Run:
    """Making one refuses, before anything runs, an op that is not safe and a size past a limit."""

    def __init__(
        self,
        whole: Graph,
        weights: Weights,
        feeds: Sequence[Feed],
        fetches: Sequence[str],
        updates: Sequence[str] = (),
    ) -> None:
        whole, inputs = _with_inputs_at(whole, feeds)
        whole = _without_side_effects(whole)
        outputs = [node_name(edge) for edge in fetches]
        self._updates = list(updates)
        graph = whole.pruned_to([*outputs, *self._updates])
        if onednn_is_on():
            graph = _with_constant_filters(graph, weights)
        self._graph, self._weights = graph, weights
        self._feeds = [
            {f"{name}:0": feed[edge] for edge, name in inputs.items() if name in graph.nodes}
            for feed in feeds
        ]
        require_safe(graph, graph.header.library)
        require_small_constants(graph, graph.header.library)
        with failure_explained(), tf.Graph().as_default() as self._imported:
            tf.import_graph_def(_importable(for_cpu(graph)), name="")
            self._fetches = [_tensor(self._imported, edge) for edge in fetches]
        require_small_tensors(self._fetches)

    def results(self) -> list[list[np.ndarray]]:
        seconds = seconds_allowed(self._graph, self._graph.header.library)
        calls = []
        with failure_explained(), open_session(self._imported, optimise=False) as session:
            _assign(session, self._graph, self._weights)
            for feed in self._feeds:
                values, _ = run_in_time(session, (self._fetches, self._updates), feed, seconds)
                calls.append([np.array(value) for value in values])  # a variable's may change
        return calls


@contextlib.contextmanager
def failure_explained() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, tf.errors.OpError) as error:
        raise CommandError(f"The original does not run: {first_line(error)}") from error


def _with_inputs_at(graph: Graph, feeds: Sequence[Feed]) -> tuple[Graph, dict[str, str]]:
    """Each fed tensor becomes a Placeholder, so that nothing in front of it is needed."""
    frames = loop_frames(graph)
    inputs, nodes, reroute = {}, [], {}
    for edge, value in feeds[0].items():
        if graph[edge].op.startswith("Placeholder"):
            name, dtype = edge, dtype_of(graph[edge])
        else:
            name = graph.unused_name(f"{node_name(edge)}/fed_{port(edge)}")
            dtype = tf.as_dtype(np.asarray(value).dtype)
            reroute[node_name(edge), port(edge)] = name
        if frames[node_name(edge)]:  # a v1 loop cannot read a Placeholder
            nodes.append(new_const(name, np.asarray(value), [f"^{node_name(edge)}"]))
            continue
        axes = zip(*(np.shape(feed[edge]) for feed in feeds))
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
        nodes.append(new_placeholder(name, dtype, shape))
        inputs[edge] = name
    return Graph([*(rerouted(n, reroute) for n in graph), *nodes], (), graph.header), inputs


def _without_side_effects(graph: Graph) -> Graph:
    """Drops the control edges to what gives no value and must not run, such as a summary writer."""

    def is_skipped(node: tf.NodeDef) -> bool:
        was_frozen = writes_variable(node) and variable_of(graph, node.input[0]) is None
        is_unsafe = any(unsafe_nodes([node], graph.header.library))
        return node.op == "Assert" or was_frozen or is_unsafe

    skipped = graph.descendants(node.name for node in graph if is_skipped(node))
    changed = [
        with_inputs(node, [e for e in node.input if port(e) >= 0 or node_name(e) not in skipped])
        for node in graph
        if not skipped.isdisjoint(map(node_name, control_inputs(node)))
    ]
    return Graph([*graph, *changed], (), graph.header) if changed else graph


def _with_constant_filters(graph: Graph, weights: Weights) -> Graph:
    """For speed alone: see `filters`. A variable that is written stays a variable."""
    written = {graph.source(node.input[0]).name for node in graph if writes_variable(node)}
    constants = []
    for name in filters(graph):
        variable = graph.source(name, through=("Identity", "ReadVariableOp"))
        value = weights(variable.name) if variable.op in VARIABLES else None
        if value is not None and variable.name not in written:
            constants.append(new_const(name, value, control_inputs(graph[name])))
    return graph.edited(constants)


def _importable(graph: Graph) -> tf.GraphDef:
    graph_def = header_for(graph, graph.header)
    graph_def.node.extend(map(without_new_defaults, graph))
    for node in graph_def.node:
        node.device = ""
        # The shapes that 1.15 records for a fused batch norm do not import on the newest.
        for hint in ("_class", "_output_shapes"):
            node.attr.pop(hint, None)
        if node.op in VARIABLES:  # Keras gives several variables one name
            node.attr["shared_name"].s = node.name.encode()
    return graph_def


def _tensor(graph: tf.Graph, edge: str) -> tf.Tensor:
    return graph.get_tensor_by_name(f"{node_name(edge)}:{port(edge)}")


def _assign(session: tf.Session, graph: Graph, weights: Weights) -> None:
    assignments, values = [], {}
    for node in graph.of_type(*VARIABLES):
        value = weights(node.name)
        if value is not None:
            variable, fed = _tensor(session.graph, node.name), tf.placeholder(dtype_of(node))
            values[fed] = value
            if node.op == "VarHandleOp":
                assignments.append(tf.raw_ops.AssignVariableOp(resource=variable, value=fed))
            else:
                assignments.append(tf.assign(variable, fed, validate_shape=False).op)
    session.run(assignments, values)
