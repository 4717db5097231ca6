"""Finds the batch size of a graph whose inputs do not declare it."""

from __future__ import annotations

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import data_inputs
from ascend_mnist.graph.ops import ELEMENTWISE
from ascend_mnist.rewrites.edits import Notes
from ascend_mnist.rewrites.loops.unroll import unroll_loops
from ascend_mnist.rewrites.shape_inference import DynamicSize, Inference, Size, infer, product


def baked_batch(graph: Graph) -> int | None:
    """The one size that an open batch can have, if a Reshape or a constant state fixes it."""
    graph = unroll_loops(graph, Notes())
    inferred = infer(graph)
    firsts = (inferred[node.name].shape or () for node in graph.of_type("Placeholder"))
    batches = [
        size.unknowns for shape in firsts for size in shape[:1] if isinstance(size, DynamicSize)
    ]
    for node in graph.of_type("ConcatV2", "Reshape", *ELEMENTWISE):
        for size, fixed in _sizes_that_agree(node, inferred):
            if (
                isinstance(size, DynamicSize)
                and size.unknowns in batches
                and isinstance(fixed, int)
            ):
                return fixed // size.factor
    return None


def _sizes_that_agree(node: tf.NodeDef, inferred: Inference) -> list[tuple[Size, Size]]:
    """Pairs of an input's size and the result's."""
    result = inferred[node.name].shape
    shapes = [inferred[edge].shape for edge in data_inputs(node)]
    if not result:
        return []
    if node.op == "Reshape":
        source = shapes[0] or ()
        # The second pair is for a target such as [32, -1], which any batch may seem to fit.
        firsts = [(source[0], result[0])] if source and result[0] != 1 else []
        return [(product(source), product(result)), *firsts]
    return [pair for shape in shapes for pair in zip(reversed(shape or ()), reversed(result))]
