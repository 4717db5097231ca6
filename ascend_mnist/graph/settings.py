"""Builds a fixed value into a graph in place of an input."""

from __future__ import annotations

from typing import Dict, Mapping

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import declared_shape
from ascend_mnist.graph.limits import MOST_INPUT_BYTES, require_at_most
from ascend_mnist.graph.nodes import as_identity, dtype_of, is_numeric, new_const
from ascend_mnist.graph.ops import PLACEHOLDERS

Settings = Dict[str, np.ndarray]
_TRUTHS = {"true": 1, "false": 0}


def parse_settings(graph: Graph, texts: Mapping[str, str]) -> Settings:
    """Parses each value of --set into the type of its node."""
    settings = {}
    for name, text in texts.items():
        node = graph.nodes.get(name)
        if (
            node is None
            or node.op not in (*PLACEHOLDERS, "Const")
            or not is_numeric(dtype_of(node))
        ):
            names = ", ".join(node.name for node in graph.of_type(*PLACEHOLDERS))
            raise InputError(f"--set {name}={text}: the placeholders that it can set are {names}.")
        dtype = dtype_of(node)
        try:
            number = float(_TRUTHS.get(text.lower(), text))
            settings[name] = np.array(
                number if dtype.is_floating else int(number), dtype.as_numpy_dtype
            )
            if not dtype.is_floating and settings[name] != number:
                raise ValueError
        except (OverflowError, ValueError):
            raise InputError(f"--set {name}={text}: {name} takes one {dtype.name}.") from None
    return settings


def shaped(graph: Graph, name: str, value: np.ndarray) -> np.ndarray:
    """Repeats the value to fill the placeholder's shape. A dynamic dimension becomes 1."""
    shape = declared_shape(graph, graph[name]) or ()
    sizes = [1 if size is None else size for size in shape]
    require_at_most(np.prod(sizes, dtype=float) * value.itemsize, MOST_INPUT_BYTES, name)
    return np.full(sizes, value)


def set_inputs(graph: Graph, settings: Settings) -> Graph:
    """Replaces each of these placeholders with a constant."""
    present = [name for name in settings if name in graph.nodes]
    return graph.edited(new_const(name, shaped(graph, name, settings[name])) for name in present)


def use_defaults(graph: Graph) -> Graph:
    """Replaces each PlaceholderWithDefault(x) with x."""
    optional = graph.of_type("PlaceholderWithDefault")
    return graph.edited(as_identity(node, node.input[0]) for node in optional)
