"""A GraphDef made easy to walk and cheap to edit. An edit shares the nodes that it leaves alone."""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.nodes import (
    called_functions,
    const_value,
    data_inputs,
    edge_to,
    node_name,
    plain_edge,
    port,
    renamed_edge,
    rerouted,
    unused_name,
    with_inputs,
)
from ascend_mnist.graph.ops import NEXT_ITERATIONS, PLACEHOLDERS, SHAPE_READERS


class Graph:
    """Iterates with producers first. Nothing here recurses, so depth is no limit."""

    def __init__(
        self, nodes: Iterable[tf.NodeDef], outputs: Sequence[str], header: tf.GraphDef
    ) -> None:
        """`header` holds what a GraphDef has besides nodes: its versions and its functions."""
        self.nodes = _producers_first({node.name: node for node in nodes})
        self.outputs = tuple(outputs)
        self.header = header
        self._consumers: dict[str, list[tf.NodeDef]] = defaultdict(list)
        for node in self:
            for tensor in data_inputs(node):
                self._consumers[node_name(tensor)].append(node)

    @classmethod
    def from_graph_def(cls, graph_def: tf.GraphDef, outputs: Sequence[str] = ()) -> Graph:
        return cls(graph_def.node, outputs, header_of(graph_def))

    def to_graph_def(self) -> tf.GraphDef:
        graph_def = tf.GraphDef(versions=self.header.versions)
        graph_def.node.extend(self)
        if self.header.library.function:
            graph_def.library.CopyFrom(self.header.library)
        return graph_def

    def __iter__(self) -> Iterator[tf.NodeDef]:
        return iter(self.nodes.values())

    def __getitem__(self, tensor: str) -> tf.NodeDef:
        return self.nodes[node_name(tensor)]

    def of_type(self, *ops: str) -> list[tf.NodeDef]:
        return [node for node in self if node.op in ops]

    def consumers(self, name: str) -> list[tf.NodeDef]:
        """Lists the nodes that read this one's data, once for each edge."""
        return self._consumers.get(name, [])

    def value_readers(self, tensor: str) -> list[tf.NodeDef]:
        """Lists the nodes that need more of this one tensor than its shape."""
        readers = (n for n in self.consumers(node_name(tensor)) if n.op not in SHAPE_READERS)
        return [node for node in readers if tensor in map(plain_edge, node.input)]

    def only_consumer(self, name: str) -> tf.NodeDef | None:
        """Returns the node's reader, if it has just one and is not an output."""
        consumers = self.consumers(name)
        return consumers[0] if len(consumers) == 1 and name not in self.outputs else None

    def source(self, tensor: str, through: Sequence[str] = ("Identity",)) -> tf.NodeDef:
        node = self[tensor]
        while node.op in through and node.input:
            node = self[node.input[0]]
        return node

    def constant(self, tensor: str) -> np.ndarray | None:
        node = self.source(tensor)
        return const_value(node) if node.op == "Const" else None

    def ancestors(self, tensors: Iterable[str]) -> set[str]:
        """Returns these nodes and all whose data they need."""
        return reachable(tensors, lambda name: data_inputs(self.nodes[name]))

    def descendants(self, names: Iterable[str]) -> set[str]:
        """Returns these nodes and all that need their data."""
        return reachable(names, lambda name: (node.name for node in self.consumers(name)))

    def value_ancestors(self, tensors: Iterable[str]) -> set[str]:
        """Returns the ancestors, without the nodes of which only the shape is needed."""
        return reachable(
            tensors, lambda name: () if self[name].op in SHAPE_READERS else data_inputs(self[name])
        )

    def value_descendants(self, names: Iterable[str]) -> set[str]:
        """Returns the descendants, without the nodes that need only the shapes."""
        return reachable(
            names, lambda name: (n.name for n in self.consumers(name) if n.op not in SHAPE_READERS)
        )

    def computed(self) -> set[str]:
        """Returns the inputs and the nodes that need their values. atc folds the other nodes."""
        return self.value_descendants(node.name for node in self.of_type("Placeholder"))

    def results_read(self, name: str) -> list[str]:
        """Lists those of a node's tensors that other nodes read."""
        edges = (edge for node in self.consumers(name) for edge in data_inputs(node))
        ports = {port(edge) for edge in edges if node_name(edge) == name}
        return [edge_to(name, index) for index in sorted(ports)]

    def unused_name(self, wanted: str) -> str:
        return unused_name(wanted, self.nodes)

    def pruned_to(self, outputs: Sequence[str]) -> Graph:
        return self._pruned(self.nodes, outputs)

    def edited(
        self, nodes: Iterable[tf.NodeDef] = (), reroute: Mapping[tuple[str, int], str] | None = None
    ) -> Graph:
        """Adds or replaces `nodes`, and drops what the outputs no longer need.

        Whoever read a (node, port) in `reroute` reads its tensor instead. With nothing to do this
        returns the same object, which is how a rewrite says that it changed nothing.
        """
        changes = {node.name: node for node in nodes}
        if not changes and not reroute:
            return self
        merged = {**self.nodes, **changes}
        if reroute:
            merged = {name: rerouted(node, reroute) for name, node in merged.items()}
        return self._pruned(merged, self.outputs)

    def renamed(self, names: Mapping[str, str]) -> Graph:
        """Renames nodes. One that already has one of the new names gets another."""
        taken = [new for new in names.values() if new in self.nodes and new not in names]
        names = {**{name: self.unused_name(name) for name in taken}, **names}
        nodes = []
        for node in self:
            inputs = [renamed_edge(edge, names) for edge in node.input]
            if node.name in names or inputs != node.input:
                node = with_inputs(node, inputs)
                node.name = renamed_edge(node.name, names)
            nodes.append(node)
        return Graph(nodes, [names.get(name, name) for name in self.outputs], self.header)

    def _pruned(self, nodes: Mapping[str, tf.NodeDef], outputs: Sequence[str]) -> Graph:
        needed = reachable(outputs, lambda name: nodes[name].input)
        return Graph((node for name, node in nodes.items() if name in needed), outputs, self.header)


def header_of(graph_def: tf.GraphDef) -> tf.GraphDef:
    return tf.GraphDef(versions=graph_def.versions, library=graph_def.library)


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    """Returns the nodes of `starts`, and all that `neighbours` leads to from them."""
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        name = node_name(waiting.pop())
        if name not in found:
            found.add(name)
            waiting.extend(neighbours(name))
    return found


def _producers_first(nodes: dict[str, tf.NodeDef]) -> dict[str, tf.NodeDef]:
    ordered: dict[str, tf.NodeDef] = {}
    entered: set[str] = set()
    # The inputs go first. Otherwise an early reader would pull one in front of the others.
    waiting = sorted(nodes, key=lambda name: nodes[name].op not in PLACEHOLDERS)[::-1]
    while waiting:
        name = waiting.pop()
        if name in ordered:
            continue
        missing = []
        for producer in map(node_name, nodes[name].input):
            if producer not in nodes:
                raise InputError(f"The node {name} reads {producer}, which is not in the graph.")
            # A loop's back edge is the only cycle that TensorFlow allows.
            if producer not in ordered and nodes[producer].op not in NEXT_ITERATIONS:
                missing.append(producer)
        if not missing:
            ordered[name] = nodes[name]
        elif name in entered:
            raise InputError(f"The node {name} depends on itself, so the graph cannot run.")
        else:
            entered.add(name)
            waiting += [name, *reversed(missing)]
    return ordered


def function_calls(graph: Graph) -> list[tf.NodeDef]:
    names = {function.signature.name for function in graph.header.library.function}
    return [node for node in graph if node.op in names or called_functions(node)]
