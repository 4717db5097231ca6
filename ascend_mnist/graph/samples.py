"""Seeded values for a graph's inputs."""

from __future__ import annotations

from typing import Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.limits import MOST_INPUT_BYTES, SMALLER_SHAPE, require_at_most
from ascend_mnist.graph.nodes import attribute, const_size, const_value, data_inputs, dtype_of
from ascend_mnist.graph.ops import (
    ADDS,
    ARITHMETIC,
    COMPARISONS,
    GATHERS,
    IDENTITIES,
    JOINS,
    LAYERS,
    MOVES,
    SHAPE_READERS,
)

# An index that comes out of one of these is not the input's own value.
_MAKE_INDICES = (
    "ArgMax",
    "ArgMin",
    "TopKV2",
    "Where",
    *GATHERS,
    *COMPARISONS,
    *LAYERS,
    *SHAPE_READERS,
)
_KEEP_VALUES = ("Cast", *IDENTITIES, *MOVES)
_LEAST_MASK_FACTOR = 1e4  # BERT's. Other models take larger ones


def seeded_values(
    graph: Graph, sizes: Mapping[str, Sequence[int]], seed: int, low: float = 0, high: float = 1
) -> dict[str, np.ndarray]:
    """Draws floats from `low` to `high`, integers from 0 to `high`, and pixels for uint8.

    An attention mask gets only 0 and 1. An input that picks rows of a table gets integers: with
    `high` above 1, any row.
    """
    dtypes = {name: dtype_of(graph[name]) for name in sizes}
    total = sum(np.prod(sizes[name], dtype=float) * dtypes[name].size for name in sizes)
    require_at_most(total, MOST_INPUT_BYTES, "The trial inputs", SMALLER_SHAPE)
    random = np.random.RandomState(seed)
    rows = {**_table_rows(graph), **dict.fromkeys(_masks(graph), 2)}
    values = {}
    drawn: np.ndarray
    for name, dtype in dtypes.items():
        if name in rows:
            drawn = random.randint(rows[name] if high > 1 else min(rows[name], 2), size=sizes[name])
        elif dtype.is_floating:
            drawn = random.uniform(low, high, sizes[name])
        else:
            largest = {tf.uint8: 255, tf.bool: 1}.get(dtype, int(high))
            drawn = random.randint(largest + 1, size=sizes[name])
        values[name] = np.asarray(drawn).astype(dtype.as_numpy_dtype)
    return values


def _table_rows(graph: Graph) -> dict[str, int]:
    """Returns, for each node that indexes embeddings, the rows of the smallest one."""

    def index_sources(name: str) -> list[str]:
        return [] if graph[name].op in _MAKE_INDICES else data_inputs(graph[name])

    rows: dict[str, int] = {}
    for node in graph.of_type(*GATHERS):
        sizes = attribute(graph.source(node.input[0]), "value").tensor.tensor_shape.dim
        for name in reachable(node.input[1:2], index_sources) if sizes and sizes[0].size else ():
            rows[name] = min(rows.get(name, sizes[0].size), sizes[0].size)
    return rows


def _masks(graph: Graph) -> set[str]:
    """Finds the nodes that make m in Softmax(scores + m * huge)."""

    def terms(name: str) -> list[str]:
        node = graph[name]
        if node.op in (*ARITHMETIC, *JOINS):
            return data_inputs(node)
        return data_inputs(node)[:1] if node.op in _KEEP_VALUES else []

    def is_huge(edge: str) -> bool:
        node = graph.source(edge, _KEEP_VALUES)
        is_number = node.op == "Const" and const_size(node) == 1 and dtype_of(node).is_floating
        return is_number and abs(const_value(node).item()) >= _LEAST_MASK_FACTOR

    scores = reachable([node.input[0] for node in graph.of_type("Softmax", "LogSoftmax")], terms)
    sums = (graph[name] for name in scores if graph[name].op in (*ADDS, "Sub"))
    added = (graph.source(edge, _KEEP_VALUES) for node in sums for edge in data_inputs(node))
    huge = [node.name for node in added if node.op == "Mul" and any(map(is_huge, node.input[:2]))]
    return reachable(huge, terms)
