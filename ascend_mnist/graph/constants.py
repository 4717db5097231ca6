"""Works out a value that depends on no real input, even from inside a branch or a loop."""

from __future__ import annotations

import numpy as np

from ascend_mnist.errors import CommandError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    as_identity,
    const_value,
    data_inputs,
    is_pure,
    node_name,
    with_inputs,
)
from ascend_mnist.graph.ops import SWITCHES
from ascend_mnist.graph.runner import run_once


def scalar_value(graph: Graph, tensor: str) -> float | None:
    """Returns the one number that a tensor always holds, even inside a branch or a loop.

    Returns None if it depends on an input. A placeholder's default value counts as an input.
    """
    carriers = ("Identity", *SWITCHES, "Enter")
    nodes = {}
    start = graph.source(tensor, through=carriers)
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node.name in nodes:
            continue
        if node.op in carriers:
            node = as_identity(node, node.input[0])
        elif not is_pure(node):
            return None
        inputs = [node_name(e) if graph[e].op in SWITCHES else e for e in data_inputs(node)]
        nodes[node.name] = with_inputs(node, inputs)
        waiting += [graph[edge] for edge in inputs]

    if start.op == "Const":
        value = const_value(start)
    else:
        imported = Imported(Graph(nodes.values(), (), graph.header))
        if len(imported.tensors(start.name)) != 1:
            return None
        try:
            (value,) = run_once(imported, [start.name], {})
        except CommandError:
            return None
    values = np.unique(value)
    return float(values[0]) if values.size == 1 and values.dtype.kind in "biuf" else None
