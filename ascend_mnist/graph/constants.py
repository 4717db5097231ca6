"""Works out a value that depends on no real input, even from inside a branch or a loop."""

from __future__ import annotations

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    as_identity,
    const_value,
    data_inputs,
    is_random,
    node_name,
    with_inputs,
)
from ascend_mnist.graph.ops import SWITCHES
from ascend_mnist.runtime.internals import op_definition

_NOT_ARITHMETIC = (
    *("Placeholder", "PlaceholderWithDefault", "ReadFile"),
    *(*SWITCHES, "Merge", "Enter", "Exit", "NextIteration", "LoopCond"),
)


def is_pure(node: tf.NodeDef) -> bool:
    """Whether the same inputs always give the same outputs, with no other effect."""
    if is_random(node):
        return False
    definition = op_definition(node.op)
    if definition is None or definition.is_stateful or node.op in _NOT_ARITHMETIC:
        return False
    takes_function = any(attr.type.endswith(("func", "func)")) for attr in definition.attr)
    return not takes_function and not any(arg.is_ref for arg in definition.input_arg)


def scalar_value(graph: Graph, tensor: str) -> float | None:
    """None unless the tensor is one fixed number. A placeholder's default is not fixed."""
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
            (value,) = imported.run([start.name], {})
        except CommandError:
            return None
    values = np.unique(value)
    return float(values[0]) if values.size == 1 and values.dtype.kind in "biuf" else None
