"""Frees a graph from the batch size that it was trained with."""

from __future__ import annotations

import functools
from typing import Callable, Mapping

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.nodes import data_inputs, dtype_of, new_const, new_placeholder, with_inputs
from ascend_mnist.graph.ops import ELEMENTWISE, JOINS
from ascend_mnist.rewrites.edits import Notes, traced
from ascend_mnist.rewrites.shape_inference import DynamicSize, Inference, infer

# For an op that is told sizes: which input has them, and which has the tensor.
_SIZES_AND_TENSOR = {
    "BroadcastTo": (1, 0),
    "Conv2DBackpropInput": (0, 2),
    "Conv3DBackpropInputV2": (0, 2),
    "Slice": (2, 0),
}
_BROADCASTING = (*ELEMENTWISE, "BatchMatMulV2", "LogicalAnd", "LogicalOr", "SelectV2")
_JOINING = ("AddN", "BatchMatMul", *JOINS, "Select")
_LARGE_BATCH = 2**20  # stands for a dynamic one, to find a slice that would cut it short

Maker = Callable[[tf.Tensor], tf.Tensor]  # makes an input from a tensor that has the batch


def change_batch(graph: Graph, batches: Mapping[str, int | None], notes: Notes) -> Graph:
    """Reshape(x, [384, n]) -> Reshape(x, [-1, n]), and a constant of 384 equal rows follows x

    Skips a graph whose rows affect each other, that picks a fixed number of them, or that has a
    different constant for each.
    """
    shapes = {name: shape for name, shape in input_shapes(graph).items() if name in batches}
    old = {name: shape[0] for name, shape in shapes.items() if shape and shape[0]}
    if not old:
        return graph

    def placeholder(name: str, batch: int | None) -> tf.NodeDef:
        return new_placeholder(name, dtype_of(graph[name]), (batch, *(shapes[name] or ())[1:]))

    smallest = min(old, key=old.__getitem__)
    old_batch, new_batch = old[smallest], batches[smallest] or _LARGE_BATCH
    nodes = []
    try:
        with Inference(graph) as after:
            follower = _Follower(graph, after, old_batch, may_grow=new_batch > old_batch)
            for node in graph:
                nodes += follower.take(placeholder(node.name, None) if node.name in old else node)
        inputs = [placeholder(name, old[name] * new_batch // old_batch) for name in old]
        follower.require_all_rows(graph.edited(nodes + inputs), new_batch)
    except _BatchMatters as reason:
        notes.skipped.update({name: f"It stays {old[name]}, because {reason}" for name in old})
        return graph
    for name, batch in old.items():
        new = batches[name] or "dynamic"
        notes.changes.append(f"The batch of {name} was {batch}, and is now {new}.")
    return graph.edited(nodes + [placeholder(name, batches[name]) for name in old])


class _BatchMatters(Exception):
    """The batch cannot change. The message names the node that needs the old one."""


class _Follower:
    """Follows the batch through a graph, and makes the constants that it meets fit it.

    The batch is in each size that was fixed before, and is dynamic after.
    """

    def __init__(self, graph: Graph, after: Inference, old_batch: int, may_grow: bool) -> None:
        self._graph, self._old_batch, self._may_grow = graph, old_batch, may_grow
        self._before, self._after = infer(graph), after

    def take(self, node: tf.NodeDef) -> list[tf.NodeDef]:
        """Takes the nodes in order, and returns what replaces each."""
        with_batch = [edge for edge in data_inputs(node) if self._batch_axes(edge)]
        if not with_batch:
            nodes = [node]
        elif node.op == "Reshape" and self._after[node.input[1]].value is not None:
            nodes = self._reshape(node)
        else:
            nodes = self._with_fitting_inputs(node, with_batch)
        for each in nodes:
            self._after.add(each)
        result = self._after[node.name]
        lost_batch = result.dtype and result.dtype.is_floating and result.fixed_shape is not None
        if with_batch and (lost_batch or node.name in self._after.refused):
            raise _BatchMatters(f"{node.name} works across the rows of the batch.")
        return nodes

    def require_all_rows(self, resized: Graph, batch: int) -> None:
        """Raises unless each size that holds the batch is in proportion to it. x[:8] is not."""
        found = infer(resized)
        for name in filter(resized.nodes.__contains__, self._graph.nodes):
            old, new = self._before[name].fixed_shape, found[name].fixed_shape
            for axis in self._batch_axes(name):
                if old and new and new[axis] * self._old_batch != old[axis] * batch:
                    raise _BatchMatters(f"{name} picks or adds a fixed number of rows.")

    def _batch_axes(self, tensor: str) -> list[int]:
        sizes = enumerate(zip(self._before[tensor].shape or (), self._after[tensor].shape or ()))
        return [
            i for i, (old, new) in sizes if isinstance(old, int) and isinstance(new, DynamicSize)
        ]

    def _reshape(self, node: tf.NodeDef) -> list[tf.NodeDef]:
        tensor, sizes, *controls = node.input
        source, target = self._before[tensor].fixed_shape, self._before[node.name].fixed_shape
        if source is None or target is None or 0 in target:
            return [node]
        axis = _axis_after_reshape(source, self._batch_axes(tensor)[0], target, self._old_batch)
        if axis is None:
            raise _BatchMatters(f"{node.name} spreads the batch over several axes.")
        value = np.array(target, np.int64 if self._before[sizes].dtype == tf.int64 else np.int32)
        value[axis] = -1
        name = self._graph.unused_name(f"{node.name}/sizes")
        return [new_const(name, value), with_inputs(node, [tensor, name, *controls])]

    def _with_fitting_inputs(self, node: tf.NodeDef, with_batch: list[str]) -> list[tf.NodeDef]:
        tensor = max(with_batch, key=lambda edge: len(self._before[edge].shape or ()))
        fitted = self._fitted_sizes if node.op in _SIZES_AND_TENSOR else self._fitted_rows
        nodes, inputs = [], list(node.input)
        for index, edge in enumerate(data_inputs(node)):
            maker = None if edge in with_batch else fitted(node, index, tensor)
            if maker:
                inputs[index] = self._graph.unused_name(f"{node.name}/batch_{index}")
                given = [(tensor, self._before[tensor].dtype)]
                nodes += traced(self._graph, inputs[index], maker, given)[0]
        return [*nodes, with_inputs(node, inputs)]

    def _fitted_sizes(self, node: tf.NodeDef, index: int, tensor: str) -> Maker | None:
        """Fits a constant such as [384, 12, 12, 3]."""
        sizes_input, tensor_input = _SIZES_AND_TENSOR[node.op]
        sizes, axis = self._after[node.input[index]].value, self._batch_axes(tensor)[0]
        if index != sizes_input or tensor != node.input[tensor_input] or sizes is None:
            return None
        if axis >= len(sizes) or sizes[axis] != (self._before[tensor].shape or ())[axis]:
            return None
        if node.op == "Slice" and self._may_grow:  # it may mean all rows, or just so many
            raise _BatchMatters(f"{node.name} picks a fixed number of rows.")
        return functools.partial(_sizes_with_batch, sizes, axis, axis)

    def _fitted_rows(self, node: tf.NodeDef, index: int, tensor: str) -> Maker | None:
        """Fits a constant with a row for each row of the batch, such as an RNN's first state."""
        edge, axis = node.input[index], self._batch_axes(tensor)[0]
        shape, old_shape = self._after[edge].shape or (), self._before[tensor].shape or ()
        place = axis if node.op in _JOINING else axis + len(shape) - len(old_shape)
        if not 0 <= place < len(shape) or shape[place] != old_shape[axis]:
            return None
        if node.op not in _JOINING and (node.op not in _BROADCASTING or shape[place] == 1):
            return None
        value = self._graph.constant(edge)
        # Rows that came from one MatMul may differ in their last bit.
        if value is None or not np.allclose(value, value.take([0], place), rtol=1e-6, atol=0):
            raise _BatchMatters(f"{edge} has its own value for each row of the batch.")
        return functools.partial(_repeated, value.take([0], place), place, axis)


def _axis_after_reshape(
    source: tuple[int, ...], axis: int, target: tuple[int, ...], batch: int
) -> int | None:
    # The number of elements before the batch. In an axis that it shares, it is first or last.
    before = (int(np.prod(source[:axis])), int(np.prod(source[: axis + 1])) // batch)
    spans = [(int(np.prod(target[:i])), int(np.prod(target[: i + 1]))) for i in range(len(target))]
    alone = [spans.index((n, n * batch)) for n in before if (n, n * batch) in spans]
    shared = [
        index
        for index, (start, end) in enumerate(spans)
        if any(n % start == 0 and end % (n * batch) == 0 for n in before)
    ]
    return next(iter(alone + shared), None)


def _sizes_with_batch(sizes: np.ndarray, place: int, axis: int, tensor: tf.Tensor) -> tf.Tensor:
    items = list(sizes)
    items[place] = tf.shape(tensor, out_type=sizes.dtype)[axis]
    return tf.stack(items)


def _repeated(row: np.ndarray, place: int, axis: int, tensor: tf.Tensor) -> tf.Tensor:
    return tf.tile(row, _sizes_with_batch(np.ones(row.ndim, np.int32), place, axis, tensor))
