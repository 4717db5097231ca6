"""Turns a graph's variables into constants, and its state into inputs and outputs."""

from __future__ import annotations

from ascend_mnist.errors import InputError
from ascend_mnist.graph.functions import header_for
from ascend_mnist.graph.graph import Graph, header_of
from ascend_mnist.graph.nodes import new_const
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.loaders.by_value import ByValue
from ascend_mnist.loaders.source import Source
from ascend_mnist.loaders.state import with_state_outside
from ascend_mnist.loaders.updates import separate_updates
from ascend_mnist.tensors import State

__all__ = ["State", "freeze"]


def freeze(source: Source, graph: Graph) -> tuple[Graph, list[State]]:
    """`graph` is the part of `source.graph` that is wanted. The state's outputs come last.

    A bare graph has no weights, so its variables stay as they are.
    """
    values = {node.name: source.weights(node.name) for node in graph.of_type(*VARIABLES)}
    saved = {name: v for name, v in values.items() if v is not None and v.dtype != object}
    if not saved:
        return graph, []
    missing = [name for name in values if values[name] is None]
    if missing:
        raise InputError(
            f"The outputs need the variable {missing[0]}, and the {source.kind} holds no value "
            "for it.\nCheck that the weights belong to this graph, or choose other --outputs."
        )
    outputs = graph.outputs
    updates = separate_updates(source.graph, graph)
    if updates:
        graph = Graph([*source.graph, *graph], (), graph.header).pruned_to([*outputs, *updates])

    header = header_of(graph.header)
    converter = ByValue(header.library, {name: graph[name] for name in saved})
    nodes = {node.name: node for node in converter.convert(list(graph))}
    nodes.update({name: new_const(name, value) for name, value in saved.items()})
    frozen = Graph(nodes.values(), outputs, header_for(nodes.values(), header))
    frozen, states = with_state_outside(graph, frozen, converter.writes)
    return frozen.pruned_to(frozen.outputs), states
