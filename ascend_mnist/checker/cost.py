"""A model's size, and its arithmetic."""

from __future__ import annotations

import functools
import operator

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph, function_calls
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.loops import find_loops
from ascend_mnist.graph.nodes import attribute, const_size, data_inputs, dtype_of
from ascend_mnist.graph.ops import TRANSPOSED_CONVOLUTIONS

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2")
_NO_WEIGHTS = (tf.int32, tf.int64, tf.bool, tf.string)  # these hold shapes, indices and settings


class _UnknownSize(Exception):
    pass


def count_weights(graph: Graph) -> tuple[int, int]:
    """How many numbers the constants hold, and their bytes. Quantised weights count too."""
    constants = [node for node in graph.of_type("Const") if dtype_of(node) not in _NO_WEIGHTS]
    count = sum(const_size(node) for node in constants)
    return count, sum(const_size(node) * dtype_of(node).size for node in constants)


def count_multiply_adds(graph: Graph, imported: Imported) -> int | None:
    """Those of the convolutions and matrix products. None if they cannot be counted."""
    if find_loops(graph) or function_calls(graph):
        return None
    layers = graph.of_type(*_CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, *_MATRIX_PRODUCTS, "Einsum")
    try:
        return sum(_multiply_adds(node, imported) for node in layers)
    except _UnknownSize:
        return None


def _multiply_adds(node: tf.NodeDef, imported: Imported) -> int:
    result = _sizes(imported, node.name)
    operands = [_sizes(imported, edge) for edge in data_inputs(node)]
    if node.op == "DepthwiseConv2dNative":  # the filter is [height, width, channels, multiplier]
        return _product(result) * _product(operands[1][:2])
    if node.op in _CONVOLUTIONS:  # the filter is [..., input channels, output channels]
        return _product(result) * _product(operands[1][:-1])
    if node.op in TRANSPOSED_CONVOLUTIONS:  # each value of the input is spread over the filter
        return _product(operands[2]) * _product(operands[1][:-1])
    if node.op in _MATRIX_PRODUCTS:
        is_transposed = attribute(node, "transpose_a").b or attribute(node, "adj_x").b
        return _product(result) * operands[0][-2 if is_transposed else -1]
    if len(operands) != 2:  # an Einsum that only moves or adds values
        return 0
    return _product(result) * _summed_size(attribute(node, "equation").s.decode(), operands)


def _summed_size(equation: str, operands: list[list[int]]) -> int:
    """How many products an Einsum adds up for each value of its result."""
    terms, _, kept = equation.partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms.split(","), operands):
        before, _, after = term.partition("...")
        sizes.update(zip(before, shape))
        sizes.update(zip(reversed(after), reversed(shape)))
    return _product([size for label, size in sizes.items() if label not in kept])


def _sizes(imported: Imported, edge: str) -> list[int]:
    shape = imported.shape(edge)
    if shape is None or None in shape:
        raise _UnknownSize
    return [size or 0 for size in shape]


def _product(sizes: list[int]) -> int:
    return functools.reduce(operator.mul, sizes, 1)  # unlike NumPy's, this cannot overflow
