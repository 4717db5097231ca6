"""Symbolic shape inference: each tensor's type, its shape, and its value if that is small.

TensorFlow forgets that two dynamic sizes are the same one. Here they have names, so that
Reshape(x, [Shape(x)[0], -1]) has a known shape, and a loop's count can be followed.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter
from dataclasses import dataclass
from typing import Any, Iterable, Mapping, NamedTuple, Sequence, Union

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import declared_shape
from ascend_mnist.graph.nodes import (
    attribute,
    const_shape,
    const_value,
    data_inputs,
    dtype_of,
    node_name,
    port,
    shape_from,
)
from ascend_mnist.graph.ops import GATHERS, RESHAPES, SHAPE_OPS
from ascend_mnist.graph.runner import OP_ERRORS, OpRunner, add_op, op_signature
from ascend_mnist.runtime.internals import op_definition
from ascend_mnist.tensors import Shape

# Only values that can decide a shape, an index or a count are followed.
_MOST_INTEGERS = 2**16
_MOST_FLOATS = 16
# Markers stand for dynamic sizes. They are so large, and so far apart, that no real slice, padding
# or stride turns one into another.
_FIRST_MARKER, _MARKER_STEP = 1_000_003, 30_011
# Every step of every loop has these, and a session takes far longer for them than NumPy.
_COUNTING = {"Add": np.add, "AddV2": np.add, "Less": np.less, "LogicalAnd": np.logical_and}
# Ops that only move numbers about, each with the inputs whose numbers it moves.
_MOVED_INPUTS = {
    "Pack": slice(None),
    "ConcatV2": slice(0, -1),
    "Split": slice(1, 2),
    **dict.fromkeys((*RESHAPES, *GATHERS, "ReverseV2"), slice(0, 1)),
    **dict.fromkeys(("Slice", "SplitV", "StridedSlice", "Unpack"), slice(0, 1)),
}


@dataclass(frozen=True)
class DynamicSize:
    """factor * a * b * ..., where a, b, ... name sizes that are unknown until the graph runs.

    Two dynamic sizes are equal only if they come from the same axis of the same tensor.
    """

    unknowns: tuple[str, ...]
    factor: int = 1

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, DynamicSize):
            unknowns = tuple(sorted(self.unknowns + other.unknowns))
            return DynamicSize(unknowns, self.factor * other.factor)
        return DynamicSize(self.unknowns, self.factor * int(other)) if other else 0

    __rmul__ = __mul__


Size = Union[int, DynamicSize]


def _product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def _quotient(total: Size, part: Size) -> Size | None:
    """Divides two sizes. Returns None unless that is exact for every value of the unknowns."""
    total, part = (s if isinstance(s, DynamicSize) else DynamicSize((), s) for s in (total, part))
    if not part.factor or total.factor % part.factor:
        return None
    if Counter(part.unknowns) - Counter(total.unknowns):
        return None
    rest = tuple(sorted((Counter(total.unknowns) - Counter(part.unknowns)).elements()))
    factor = total.factor // part.factor
    return DynamicSize(rest, factor) if rest else factor


@dataclass(frozen=True)
class Inferred:
    """A tensor's type, shape and value, as far as they are known before any input is given."""

    dtype: tf.DType | None = None
    shape: tuple[Size, ...] | None = None
    value: np.ndarray | None = None
    # Integers of which only some are known: each is an int, a DynamicSize or None.
    partial_value: np.ndarray | None = None

    @classmethod
    def of_integers(cls, dtype: tf.DType, integers: np.ndarray) -> Inferred:
        if any(item is None or isinstance(item, DynamicSize) for item in integers.flat):
            return cls(dtype, integers.shape, partial_value=integers)
        if any(abs(item) > dtype.max for item in integers.flat):
            return cls(dtype, integers.shape)
        return cls(dtype, integers.shape, integers.astype(dtype.as_numpy_dtype))

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if not isinstance(size, DynamicSize))
        return sizes if sizes == self.shape else None

    @property
    def count(self) -> int | None:
        """The number of its elements."""
        count = None if self.shape is None else _product(self.shape)
        return count if isinstance(count, int) else None

    @property
    def is_integer(self) -> bool:
        return self.dtype is not None and bool(self.dtype.is_integer)

    @property
    def is_small(self) -> bool:
        count = self.count
        if self.dtype is None or count is None or self.fixed_shape is None:
            return False
        if self.dtype.is_floating:
            return bool(count <= _MOST_FLOATS)
        return bool((self.is_integer or self.dtype.is_bool) and count <= _MOST_INTEGERS)

    @property
    def tensor_shape(self) -> tf.TensorShape:
        sizes = [None if isinstance(size, DynamicSize) else size for size in self.shape or ()]
        return tf.TensorShape(None if self.shape is None else sizes)

    def integers(self) -> np.ndarray | None:
        """Returns any small tensor of integers in the form of `partial_value`."""
        if self.dtype not in (tf.int32, tf.int64) or not self.is_small:
            return None
        if self.value is not None:
            return self.value.astype(object)
        if self.partial_value is not None:
            return self.partial_value
        return np.full(self.fixed_shape or (), None, object)


class Inference:
    """Infers the tensors of a graph one node at a time. Use it in `with`, as it runs some ops."""

    def __init__(self, graph: Graph) -> None:
        self.run_op = OpRunner()
        self._graph = graph
        self._shapes = _OpShapes()
        self._results: dict[str, list[Inferred]] = {}
        self.refused: set[str] = set()  # the nodes whose inputs TensorFlow does not accept

    def __enter__(self) -> Inference:
        return self

    def __exit__(self, *_: object) -> None:
        self.run_op.close()

    def __getitem__(self, edge: str) -> Inferred:
        results = self.results(node_name(edge))
        return results[port(edge)] if 0 <= port(edge) < len(results) else Inferred()

    def results(self, name: str) -> list[Inferred]:
        return self._results.get(name, [])

    def add(self, node: tf.NodeDef) -> None:
        """Infers a node's outputs. Its producers must have been added before."""
        self._results[node.name] = self._learn(node, [self[edge] for edge in data_inputs(node)])

    def _learn(self, node: tf.NodeDef, inputs: list[Inferred]) -> list[Inferred]:
        if node.op == "Const":
            shape = const_shape(node)
            known = Inferred(dtype_of(node), shape)
            return [Inferred(known.dtype, shape, const_value(node)) if known.is_small else known]
        if node.op == "Placeholder":
            declared = declared_shape(self._graph, node)
            return [Inferred(dtype_of(node), _with_dynamic_sizes(node.name, declared))]
        if node.op in ("Identity", "IdentityN", "Enter", "Exit"):
            return inputs
        if node.op == "Switch":
            return inputs[:1] * 2
        if any(each.dtype is None for each in inputs) or op_definition(node.op) is None:
            is_loop_variable = node.op == "Merge"  # whose shape may change from step to step
            return [Inferred(inputs[0].dtype)] if is_loop_variable else []
        results = self._fixed_shapes(node, inputs) or _result_shapes(self._shapes, node, inputs)
        if results is None:
            self.refused.add(node.name)
            return []
        return _with_values(self.run_op, node, inputs, results)

    def _fixed_shapes(self, node: tf.NodeDef, inputs: list[Inferred]) -> list[Inferred] | None:
        """Returns shapes that hold for any value, so that a loop's counter hits the cache."""
        if any(each.value is None for each in inputs):
            return None
        results = self._shapes(node, [_Operand(f.dtype, f.fixed_shape) for f in inputs]) or []
        fixed = [
            Inferred(dtype, _with_dynamic_sizes(node.name, shape))
            for dtype, shape in results
            if shape is not None and None not in shape
        ]
        return fixed if len(fixed) == len(results) else None


def infer(graph: Graph) -> Inference:
    with Inference(graph) as inferred:
        for node in graph:
            inferred.add(node)
    return inferred


class _Operand(NamedTuple):
    dtype: tf.DType
    shape: Shape | None = None
    items: tuple[Any, ...] | None = None  # its flat value, with None for an unknown item


class _OpShapes:
    """Asks TensorFlow for the output shapes of one op. It caches them, as loops repeat ops."""

    def __init__(self) -> None:
        self._scratch = tf.Graph()
        self._tensors: dict[_Operand, tf.Tensor] = {}
        self._cache: dict[tuple[Any, ...], list[tuple[tf.DType, Shape | None]] | None] = {}

    def __call__(
        self, node: tf.NodeDef, operands: Sequence[_Operand]
    ) -> list[tuple[tf.DType, Shape | None]] | None:
        """Returns each output's type and shape, or None if TensorFlow refuses these operands."""
        key = (op_signature(node), *operands)
        if key not in self._cache:
            try:
                with self._scratch.as_default():
                    op = add_op(node, [self._tensor(operand) for operand in operands])
                self._cache[key] = [(t.dtype.base_dtype, shape_from(t.shape)) for t in op.outputs]
            except OP_ERRORS:
                self._cache[key] = None
        return self._cache[key]

    def _tensor(self, operand: _Operand) -> tf.Tensor:
        if operand not in self._tensors:
            dtype, shape, items = operand
            if items is not None and None not in items:
                tensor = tf.constant(np.array(items, dtype.as_numpy_dtype), shape=shape)
            elif items is not None and shape == (len(items),):
                # Shape inference reads the known items of a Pack.
                scalars = [_Operand(dtype, (), None if i is None else (i,)) for i in items]
                tensor = tf.raw_ops.Pack(values=[self._tensor(scalar) for scalar in scalars])
            else:
                tensor = tf.placeholder(dtype, shape)
            self._tensors[operand] = tensor
        return self._tensors[operand]


def _result_shapes(
    shapes_of: _OpShapes, node: tf.NodeDef, inputs: Sequence[Inferred]
) -> list[Inferred] | None:
    """Returns the types and shapes of a node's outputs, or None if TensorFlow refuses it.

    A size is fixed only if TensorFlow finds it while the dynamic sizes are unknown. A second try,
    with a marker for each dynamic size, shows which of them pass through unchanged.
    """
    results = shapes_of(node, [_operand(each, {}) for each in inputs])
    if results is None:
        return None
    shapes: list[Sequence[Size | None] | None] = [shape for _, shape in results]
    if node.op == "Reshape":
        shapes = [_reshaped(*inputs)]
    elif any(None in (shape or ()) for shape in shapes):
        markers = dict(zip(_dynamic_sizes(inputs), itertools.count(_FIRST_MARKER, _MARKER_STEP)))
        marked = shapes_of(node, [_operand(each, markers) for each in inputs])
        if marked:
            sizes = {marker: size for size, marker in markers.items()}
            shapes = [_unmarked(a, b, sizes) for (_, a), (_, b) in zip(results, marked)]
    return [
        Inferred(dtype, _with_dynamic_sizes(f"{node.name}:{index}", shape))
        for index, ((dtype, _), shape) in enumerate(zip(results, shapes))
    ]


def _with_dynamic_sizes(
    tensor: str, shape: Sequence[Size | None] | None
) -> tuple[Size, ...] | None:
    """Makes a new DynamicSize of each unknown size."""
    if shape is None:
        return None
    return tuple(
        DynamicSize((f"{tensor}[{axis}]",)) if size is None else size
        for axis, size in enumerate(shape)
    )


def _reshaped(tensor: Inferred, target: Inferred) -> list[Size | None] | None:
    integers = target.integers()
    if integers is None:
        return None
    sizes = list(integers.flat)
    if -1 in sizes:
        others = [size for size in sizes if size != -1]
        rest = None
        if tensor.shape is not None and None not in others:
            rest = _quotient(_product(tensor.shape), _product(others))
        sizes[sizes.index(-1)] = rest
    return sizes


def _dynamic_sizes(inputs: Sequence[Inferred]) -> list[DynamicSize]:
    sizes = [size for each in inputs for size in each.shape or ()]
    for each in inputs:
        sizes += [] if each.partial_value is None else list(each.partial_value.flat)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, DynamicSize)))


def _operand(known: Inferred, markers: Mapping[DynamicSize, int]) -> _Operand:
    def plain(size: Size | None) -> int | None:
        return markers.get(size) if isinstance(size, DynamicSize) else size

    shape = None if known.shape is None else tuple(map(plain, known.shape))
    if known.value is not None:
        return _Operand(known.dtype, shape, tuple(known.value.reshape(-1).tolist()))
    if known.partial_value is not None:
        return _Operand(known.dtype, shape, tuple(map(plain, known.partial_value.flat)))
    return _Operand(known.dtype, shape)


def _unmarked(
    shape: Shape | None, marked: Shape | None, sizes: Mapping[int, DynamicSize]
) -> Sequence[Size | None] | None:
    if shape is None or marked is None or len(shape) != len(marked):
        return shape
    return [sizes.get(mark or 0) if size is None else size for size, mark in zip(shape, marked)]


def _with_values(
    run_op: OpRunner, node: tf.NodeDef, inputs: Sequence[Inferred], results: list[Inferred]
) -> list[Inferred]:
    """Adds values to the types and shapes in `results`, where they are small and known."""
    if node.op in SHAPE_OPS:
        return [_read_shape(node.op, *pair) for pair in zip(inputs, results)]
    if not any(each.value is not None or each.partial_value is not None for each in inputs):
        return results
    if not all(each.is_small for each in results):
        return results
    given = [each.value for each in inputs if each.value is not None]
    if len(given) == len(inputs):
        counting = _COUNTING.get(node.op)
        values = [np.asarray(counting(*given))] if counting else run_op(node, given) or []
        found = [Inferred(each.dtype, value.shape, value) for each, value in zip(results, values)]
    elif all(each.dtype in (tf.int32, tf.int64) for each in results):
        is_move = node.op in _MOVED_INPUTS
        values = _moved(run_op, node, inputs) if is_move else _computed(node, inputs)
        found = [Inferred.of_integers(each.dtype, value) for each, value in zip(results, values)]
    else:
        return results
    return found or results


def _read_shape(op: str, tensor: Inferred, result: Inferred) -> Inferred:
    if tensor.shape is None:
        return result
    value = {"Rank": len(tensor.shape), "Size": _product(tensor.shape)}.get(op, tensor.shape)
    return Inferred.of_integers(result.dtype, np.array(value, object))


def _moved(run_op: OpRunner, node: tf.NodeDef, inputs: Sequence[Inferred]) -> list[np.ndarray]:
    """Moves partly known integers: TensorFlow moves their positions, and we look them up."""
    table: list[Any] = []
    values = []
    moved = range(len(inputs))[_MOVED_INPUTS[node.op]]
    for index, known in enumerate(inputs):
        value = known.integers() if index in moved else known.value
        if value is None or known.dtype is None:
            return []
        if index in moved:
            positions = len(table) + np.arange(value.size).reshape(value.shape)
            table += list(value.flat)
            value = np.asarray(positions, known.dtype.as_numpy_dtype)
        values.append(value)
    results = run_op(node, values)
    items = np.array(table, object)
    return [np.array(items[result], object) for result in results or ()]


def _computed(node: tf.NodeDef, inputs: Sequence[Inferred]) -> list[np.ndarray]:
    operands = [value for value in (each.integers() for each in inputs) if value is not None]
    if len(operands) < len(inputs):
        return []
    if node.op == "Cast":
        return operands
    if node.op == "Mul":
        return [np.array(np.frompyfunc(_times, 2, 1)(*operands), object)]
    if node.op == "Prod" and operands[0].ndim == 1 and operands[1].size == 1:
        total = np.array(_times(*operands[0]), object)
        return [total.reshape(1) if attribute(node, "keep_dims").b else total]
    return []


def _times(*factors: Any) -> Any:
    """Multiplies sizes. A DynamicSize is never negative, so such a product is unknown."""
    if None in factors:
        return None
    total = _product(factors)
    return None if isinstance(total, DynamicSize) and total.factor < 0 else total
