"""Gives inputs and outputs types that atc takes, and that survive float16."""

from __future__ import annotations

import itertools
from typing import Callable

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import attribute, copied, dtype_of, new_const, type_attr
from ascend_mnist.graph.ops import COMPARISONS, MOVES, SHAPE_OPS, SPLITS
from ascend_mnist.graph.patterns import find_float_ids
from ascend_mnist.rewrites.edits import Notes

# Each passes on the numbers of one input, and its type is its attribute T.
_CARRIERS = ("Identity", *MOVES, *SPLITS, "ReverseV2")


def make_ids_int32(graph: Graph, notes: Notes) -> Graph:
    """Gather(table, Cast(a float input, int32)) -> Gather(table, an int32 input)

    Keras's inputs are float32 by default, and in float16 an id above 2,048 picks another row.
    Skips a smaller table, and an input that is also used as a real number.
    """
    casts = [cast.name for cast in find_float_ids(graph)]
    nodes = []
    for name in sorted({graph.source(cast, ("Cast", *_CARRIERS)).name for cast in casts}):
        placeholder = graph[name]
        if placeholder.op == "Placeholder" and dtype_of(placeholder).is_floating:
            nodes += _retyped(graph, placeholder, tf.int32, _reading_ids, notes)
    return graph.edited(nodes)


def narrow_float64_inputs(graph: Graph, notes: Notes) -> Graph:
    """Cast(a float64 input, float32) -> a float32 input

    Skips an input with which anything is computed before the Cast.
    """
    nodes = []
    for placeholder in graph.of_type("Placeholder"):
        if dtype_of(placeholder) == tf.float64:
            nodes += _retyped(graph, placeholder, tf.float32, _reading_float32, notes)
    return graph.edited(nodes)


def narrow_argmax(graph: Graph, notes: Notes) -> Graph:
    """An int64 ArgMax output -> int32. Skips one that other nodes read as int64."""
    nodes = []
    for node in graph.of_type("ArgMax", "ArgMin"):
        if attribute(node, "output_type").type not in (0, tf.int64.as_datatype_enum):
            continue
        changed, last = [_with_type(node, "output_type", tf.int32)], node
        reader = graph.only_consumer(last.name)
        while reader and reader.op in ("Identity", *MOVES) and graph[reader.input[0]] is last:
            changed.append(_with_type(reader, "T", tf.int32))
            last, reader = reader, graph.only_consumer(reader.name)
        if not graph.consumers(last.name):
            nodes += changed
            notes.changes.append(f"The output {last.name} was int64, and is now int32.")
    return graph.edited(nodes)


def _retyped(
    graph: Graph,
    placeholder: tf.NodeDef,
    dtype: tf.DType,
    adapted: Callable[[Graph, tf.NodeDef], list[tf.NodeDef]],
    notes: Notes,
) -> list[tf.NodeDef]:
    """Returns the edits that give an input a new type, or none if a node needs the old one.

    `adapted` returns the edits for a node that reads the input's values, or none if it cannot.
    """
    name, old = placeholder.name, dtype_of(placeholder).name
    carriers = reachable(
        [name], lambda each: (node.name for node in graph.consumers(each) if node.op in _CARRIERS)
    )
    edits: dict[str, list[tf.NodeDef]] = {}
    for node in (reader for each in sorted(carriers) for reader in graph.consumers(each)):
        only_passes = node.name in carriers or node.op in SHAPE_OPS
        edits[node.name] = [_with_type(node, "T", dtype)] if only_passes else adapted(graph, node)
    blockers = [each for each in edits if not edits[each]] + sorted(carriers & {*graph.outputs})
    if blockers:
        reason = f"The input {name} stays {old}, because {blockers[0]} needs that."
        notes.skipped[name] = reason
        return []
    why = " It holds ids, and float16 would round those above 2,048." if dtype.is_integer else ""
    notes.changes.append(f"The input {name} was {old}, and is now {dtype.name}.{why}")
    return [_with_type(placeholder, "dtype", dtype), *itertools.chain(*edits.values())]


def _reading_float32(_: Graph, node: tf.NodeDef) -> list[tf.NodeDef]:
    is_narrowing = node.op == "Cast" and attribute(node, "DstT") == type_attr(tf.float32)
    return [_with_type(node, "SrcT", tf.float32)] if is_narrowing else []


def _reading_ids(graph: Graph, node: tf.NodeDef) -> list[tf.NodeDef]:
    """Adapts a Cast to integers or bool, and a comparison with an integer, as in `mask_zero`."""
    if node.op == "Cast" and not tf.as_dtype(attribute(node, "DstT").type).is_floating:
        return [_with_type(node, "SrcT", tf.int32)]
    for index, edge in enumerate(node.input[:2] if node.op in COMPARISONS else ()):
        value = graph.constant(edge)
        if value is not None and (np.abs(value) < 2**31).all() and (value % 1 == 0).all():
            copy = _with_type(node, "T", tf.int32)
            copy.input[index] = name = graph.unused_name(f"{node.name}/id")
            return [copy, new_const(name, value.astype(np.int32))]
    return []


def _with_type(node: tf.NodeDef, name: str, dtype: tf.DType) -> tf.NodeDef:
    copy = copied(node)
    copy.attr[name].CopyFrom(type_attr(dtype))
    return copy
