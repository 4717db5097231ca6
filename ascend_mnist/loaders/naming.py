"""Tracing calls every output Identity and alters the inputs' names. This puts the names back."""

from __future__ import annotations

import dataclasses
import re
from typing import Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_node, node_name, type_attr
from ascend_mnist.loaders.source import Source


def unique(names: Sequence[str]) -> list[str]:
    """A name that is taken gets its position: lstm, lstm_1, lstm_2."""
    found: list[str] = []
    for index, name in enumerate(names):
        while name in found:
            name = f"{name}_{index}"
        found.append(name)
    return found


def with_keys_as_names(source: Source, output_types: Sequence[tf.DType]) -> Source:
    """Each input and output becomes a node that is named after its key."""
    graph, keys, count = source.graph, [*source.inputs, *source.outputs], len(source.inputs)
    names = unique([_valid_name(key) for key in keys])
    ends = [
        new_node("Identity", graph.unused_name(f"output/{index}"), [tensor], T=type_attr(dtype))
        for index, (tensor, dtype) in enumerate(zip(source.outputs.values(), output_types))
    ]
    old_names = [*map(node_name, source.inputs.values()), *(end.name for end in ends)]
    moved = {graph.unused_name(name): name for name in names if name in graph.nodes}
    notes = [
        f"The {'input' if index < count else 'output'} {key} is named {name}, "
        "because a node's name must be plain and its own."
        for index, (key, name) in enumerate(zip(keys, names))
        if name != key
    ]
    return dataclasses.replace(
        source,
        graph=Graph([*graph, *ends], (), graph.header).renamed(dict(zip(old_names, names))),
        weights=lambda name: source.weights(moved.get(name, name)),
        inputs={name: name for name in names[:count]},
        outputs={name: name for name in names[count:]},
        notes=[*source.notes, *notes],
    )


def _valid_name(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", key)
    return name if re.match("[A-Za-z0-9.]", name) else f"x{name}"
