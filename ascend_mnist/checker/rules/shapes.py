"""Shapes that atc cannot plan memory for: empty ones, and those that depend on the data."""

from __future__ import annotations

import re
from typing import Container, Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.rules.ops import nodes_on_chip
from ascend_mnist.chips import Chip
from ascend_mnist.findings import NO_KERNEL, Finding, error, warning
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.loops import find_loops
from ascend_mnist.graph.nodes import data_inputs, node_name

# The values of their inputs decide how much these give.
_SIZED_BY_VALUES = re.compile(
    r"Where|Unique.*|ListDiff|DynamicPartition|NonMaxSuppression.*|(Sparse)?Segment.*|.*Bincount"
    r"|CTC.*Decoder|.*SetOperation|Ragged.*|Range"
)
_MOST_SIZES = 16  # an input with more elements holds indices or data, and not a shape
_FAMILIES_WITH_FIXED_SHAPES = ("310", "310B")


def empty_tensors(graph: Graph, imported: Imported) -> Iterator[Finding]:
    needed = graph.ancestors(graph.outputs)
    for node in nodes_on_chip(graph):
        is_empty = 0 in (imported.shape(node.name) or ())
        if is_empty and node.name in needed and node.op != "Identity":
            advice = "Run fix. If it is still there, take the empty tensor out of the model."
            yield error(node.name, "Only a constant may have a size of 0.", advice, NO_KERNEL)


def data_dependent_shapes(graph: Graph, imported: Imported, chip: Chip) -> Iterator[Finding]:
    """Names the nodes at which that begins."""
    computed = {node.name: node for node in nodes_on_chip(graph)}
    # A loop has a finding of its own, which covers the length of what it collects.
    of_loops = {name for loop in find_loops(graph) for name in loop.nodes}
    for size in graph.of_type("TensorArraySizeV3", "TensorListLength"):
        of_loops.update(reader.name for reader in graph.consumers(size.name))
    found = [
        node
        for node in computed.values()
        if node.name not in of_loops
        and _has_open_shape(imported, node.name)
        and _is_sized_by_data(node, imported, computed)
    ]
    later = graph.descendants(
        reader.name for node in found for reader in graph.consumers(node.name)
    )
    if chip.family in _FAMILIES_WITH_FIXED_SHAPES:
        outcome = f"The {chip.name} has little support for that, so atc will probably refuse it."
    else:
        outcome = (
            "atc will probably build a dynamic-shape model, which is slower and harder to run."
        )
    advice = (
        "End the graph before it with fix --outputs, and do the rest on the host. "
        "Or keep the size fixed, with tf.where(mask, a, b) or top_k."
    )
    for node in found:
        if node.name not in later:
            reason = f"The shape of what {node.op} gives depends on the data. {outcome}"
            yield warning(node.name, reason, advice, "EZ3002")


def _has_open_shape(imported: Imported, name: str) -> bool:
    return any(not tensor.shape.is_fully_defined() for tensor in imported.tensors(name))


def _is_sized_by_data(node: tf.NodeDef, imported: Imported, computed: Container[str]) -> bool:
    edges = data_inputs(node)
    if node.op == "Fill":  # its second input is only the value
        return node_name(edges[0]) in computed
    if _SIZED_BY_VALUES.fullmatch(node.op):
        return True
    # Any other op, if the data gives it a size: a Slice's length, a Reshape's shape, a TopK's k.
    tensors = [imported.tensor(edge) for edge in edges]
    if not all(tensor is not None and tensor.shape.is_fully_defined() for tensor in tensors):
        return False
    return any(
        tensor.op.name in computed
        and tensor.dtype.is_integer
        and tensor.shape.num_elements() <= _MOST_SIZES
        for tensor in tensors[1:]
        if tensor is not None
    )
