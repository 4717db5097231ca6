"""Asks TensorFlow for a graph's shapes, types and values."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, List, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, first_line
from ascend_mnist.graph.for_cpu import filters, for_cpu
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.limits import (
    require_small_constants,
    require_small_tensors,
    run_in_time,
    seconds_allowed,
)
from ascend_mnist.graph.nodes import (
    const_size,
    const_value,
    dtype_of,
    new_placeholder,
    node_name,
    port,
    shape_from,
    writes_variable,
)
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.graph.safety import require_safe
from ascend_mnist.graph.tensorflow_1 import without_new_defaults
from ascend_mnist.npu.session import open_session
from ascend_mnist.runtime.internals import op_definition
from ascend_mnist.runtime.startup import onednn_is_on
from ascend_mnist.tensors import Shape

Runner = Callable[[Mapping[str, Any]], List[np.ndarray]]
_LARGE = 1024  # elements. No shape depends on the value of so large a float constant


class Imported:
    """The part of a graph that this TensorFlow can import. Of the rest, nothing is known.

    Weights are fed instead of imported, which saves several copies of them.
    """

    def __init__(self, graph: Graph) -> None:
        self.failure: str | None = None
        graph = for_cpu(graph)
        self._fed = {node.name for node in graph if _is_weight(node)}
        self._fed -= filters(graph) if onednn_is_on() else set()
        self._source = graph
        self._graph = tf.Graph()

        require_small_constants(graph, graph.header.library)  # shape inference unpacks some
        skeleton = tf.GraphDef()
        skeleton.CopyFrom(graph.header)
        left_out = _beyond_import(graph)
        for node in graph:
            if node.name in left_out:
                continue
            if node.name in self._fed:
                shape = shape_from(tf.TensorShape(node.attr["value"].tensor.tensor_shape))
                node = new_placeholder(node.name, dtype_of(node), shape)
            skeleton.node.append(without_new_defaults(node))
            for hint in ("_class", "_output_shapes"):  # both go stale when a graph is edited
                skeleton.node[-1].attr.pop(hint, None)
            skeleton.node[-1].device = ""
        try:
            with self._graph.as_default():
                tf.import_graph_def(skeleton, name="")
        except (ValueError, TypeError, tf.errors.OpError) as error:
            self.failure = first_line(error)
            self._graph = tf.Graph()
        self._operations = {op.name: op for op in self._graph.get_operations()}

    def tensors(self, name: str) -> list[tf.Tensor]:
        return list(self._operations[name].outputs) if name in self._operations else []

    def tensor(self, edge: str) -> tf.Tensor | None:
        tensors = self.tensors(node_name(edge))
        return tensors[port(edge)] if 0 <= port(edge) < len(tensors) else None

    def shape(self, edge: str) -> Shape | None:
        tensor = self.tensor(edge)
        return None if tensor is None else shape_from(tensor.shape)

    def run(self, edges: Sequence[str], feed: Mapping[str, Any]) -> list[np.ndarray]:
        with self.runner(edges) as run:
            return run(feed)

    @contextlib.contextmanager
    def runner(self, edges: Sequence[str]) -> Iterator[Runner]:
        """For several runs. Refuses, before anything runs, what is unsafe or past the limits."""
        nodes, library = self._source.nodes, self._source.header.library
        present = [edge for edge in edges if node_name(edge) in nodes]
        needed = [
            nodes[name] for name in sorted(reachable(present, lambda name: nodes[name].input))
        ]
        require_safe(needed, library)
        fetches = [self.tensor(edge) for edge in edges]
        for edge, tensor in zip(edges, fetches):
            if tensor is None:
                cause = self.failure or "it needs an op that this TensorFlow lacks"
                raise CommandError(f"TensorFlow cannot compute {edge}: {cause}")
        require_small_tensors(fetches)
        seconds = seconds_allowed(needed, library)
        weights = {node.name: const_value(node) for node in needed if node.name in self._fed}

        def run(feed: Mapping[str, Any]) -> list[np.ndarray]:
            values = {**weights, **feed}
            known = {f"{name}:0": values[name] for name in values if name in self._operations}
            try:
                return list(map(np.asarray, run_in_time(session, fetches, known, seconds)))
            except (ValueError, tf.errors.OpError) as error:
                message = f"TensorFlow cannot run the graph: {first_line(error)}"
                raise CommandError(message) from error

        with open_session(self._graph, optimise=False) as session:
            yield run


def _is_weight(node: tf.NodeDef) -> bool:
    if node.op != "Const" or node.input:
        return False
    return const_size(node) > _LARGE and dtype_of(node).is_floating


def _beyond_import(graph: Graph) -> set[str]:
    """Unknown ops, writes to variables that were frozen, and all that follows from either."""
    functions = {function.signature.name for function in graph.header.library.function}
    broken = [
        node.name
        for node in graph
        if (op_definition(node.op) is None and node.op not in functions)
        or (_needs_variable(node) and node.input and graph[node.input[0]].op not in VARIABLES)
    ]
    followers: dict[str, list[str]] = {}
    for node in graph if broken else ():
        for edge in node.input:
            followers.setdefault(node_name(edge), []).append(node.name)
    return reachable(broken, lambda name: followers.get(name, ()))


def _needs_variable(node: tf.NodeDef) -> bool:
    return writes_variable(node) or node.op in ("RefSwitch", "RefEnter", "ReadVariableOp")
