"""Works out the shapes of a node's results, and which open sizes they take from its inputs."""

from __future__ import annotations

import itertools
from typing import Mapping, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.rewrites.facts.fact import Fact, OpenSize, Size, product, quotient
from ascend_mnist.rewrites.facts.single_ops import Operand, SingleOps
from ascend_mnist.tensors import Shape

# Markers stand for open sizes. They are so large, and so far apart, that no real slice, padding or
# stride turns one into another.
_FIRST_MARKER, _MARKER_STEP = 1_000_003, 30_011


def result_shapes(ops: SingleOps, node: tf.NodeDef, inputs: Sequence[Fact]) -> list[Fact] | None:
    """None if TensorFlow refuses the node.

    A size is fixed only if TensorFlow finds it while the open sizes are unknown. A second try,
    with a marker for each open size, shows which of them pass through unchanged.
    """
    results = ops.results(node, [_operand(fact, {}) for fact in inputs])
    if results is None:
        return None
    shapes: list[Sequence[Size | None] | None] = [shape for _, shape in results]
    if node.op == "Reshape":
        shapes = [_reshaped(*inputs)]
    elif any(None in (shape or ()) for shape in shapes):
        markers = dict(zip(_open_sizes(inputs), itertools.count(_FIRST_MARKER, _MARKER_STEP)))
        marked = ops.results(node, [_operand(fact, markers) for fact in inputs])
        if marked:
            sizes = {marker: size for size, marker in markers.items()}
            shapes = [_unmarked(a, b, sizes) for (_, a), (_, b) in zip(results, marked)]
    return [
        Fact(dtype, with_open_sizes(f"{node.name}:{index}", shape))
        for index, ((dtype, _), shape) in enumerate(zip(results, shapes))
    ]


def with_open_sizes(tensor: str, shape: Sequence[Size | None] | None) -> tuple[Size, ...] | None:
    """Each unknown size becomes a new OpenSize."""
    if shape is None:
        return None
    return tuple(
        OpenSize((f"{tensor}[{axis}]",)) if size is None else size
        for axis, size in enumerate(shape)
    )


def _reshaped(tensor: Fact, target: Fact) -> list[Size | None] | None:
    integers = target.integers()
    if integers is None:
        return None
    sizes = list(integers.flat)
    if -1 in sizes:
        others = [size for size in sizes if size != -1]
        rest = None
        if tensor.shape is not None and None not in others:
            rest = quotient(product(tensor.shape), product(others))
        sizes[sizes.index(-1)] = rest
    return sizes


def _open_sizes(inputs: Sequence[Fact]) -> list[OpenSize]:
    sizes = [size for fact in inputs for size in fact.shape or ()]
    sizes += [
        s for fact in inputs if fact.partial_value is not None for s in fact.partial_value.flat
    ]
    return list(dict.fromkeys(size for size in sizes if isinstance(size, OpenSize)))


def _operand(fact: Fact, markers: Mapping[OpenSize, int]) -> Operand:
    def plain(size: Size | None) -> int | None:
        return markers.get(size) if isinstance(size, OpenSize) else size

    shape = None if fact.shape is None else tuple(map(plain, fact.shape))
    if fact.value is not None:
        return Operand(fact.dtype, shape, tuple(fact.value.reshape(-1).tolist()))
    if fact.partial_value is not None:
        return Operand(fact.dtype, shape, tuple(map(plain, fact.partial_value.flat)))
    return Operand(fact.dtype, shape)


def _unmarked(
    shape: Shape | None, marked: Shape | None, sizes: Mapping[int, OpenSize]
) -> Sequence[Size | None] | None:
    if shape is None or marked is None or len(shape) != len(marked):
        return shape
    return [sizes.get(mark or 0) if size is None else size for size, mark in zip(shape, marked)]
