"""Shows, in the graph that failed, the node that a log points at."""

from __future__ import annotations

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import data_inputs
from ascend_mnist.logs.reading import Message
from ascend_mnist.tensors import shape_text


def describe_failing_node(graph: Graph, messages: list[Message]) -> str | None:
    """The node with its neighbours and their shapes. None if the log points at no node."""
    for message in messages:
        name = message.node_among(graph.nodes)
        if name:
            return _described(graph, name)
    for message in messages:
        nodes = graph.of_type(*message.named_op_types())
        if len(nodes) == 1:
            return _described(graph, nodes[0].name)
        if nodes:
            first = _described(graph, nodes[0].name)
            return f"The log names only the op, and {len(nodes)} nodes have it. The first:\n{first}"
    return None


def _described(graph: Graph, name: str) -> str:
    imported = Imported(graph)

    def tensor(edge: str) -> str:
        return f"{edge} ({graph[edge].op}) {shape_text(imported.shape(edge))}"

    lines = [f"Node: {tensor(name)}"]
    lines += [f"  reads {tensor(edge)}" for edge in data_inputs(graph[name])]
    lines += [f"  feeds {tensor(reader.name)}" for reader in graph.consumers(name)]
    return "\n".join(lines)
