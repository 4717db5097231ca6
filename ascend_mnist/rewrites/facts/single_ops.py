"""Asks TensorFlow about one op at a time. It remembers the answers, as loops repeat their ops."""

from __future__ import annotations

from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.constants import is_pure
from ascend_mnist.graph.nodes import shape_from
from ascend_mnist.graph.safety import unsafe_nodes
from ascend_mnist.graph.tensorflow_1 import without_new_defaults
from ascend_mnist.npu.session import open_session
from ascend_mnist.tensors import Shape

# TensorFlow reports a wrong number of inputs with the first two.
TENSORFLOW_ERRORS = (
    AssertionError,
    IndexError,
    TypeError,
    ValueError,
    OverflowError,
    tf.errors.OpError,
)
_IN_THIS_THREAD = tf.RunOptions(inter_op_thread_pool=-1)  # waking another costs more than an op


class Operand(NamedTuple):
    dtype: tf.DType
    shape: Shape | None = None
    items: tuple[Any, ...] | None = None  # its flat value, with None for an unknown item


Results = Optional[List[Tuple[tf.DType, Optional[Shape]]]]
Question = Tuple[bytes, Tuple[Operand, ...]]


class SingleOps:
    """Use it in `with`, which closes its session."""

    def __init__(self) -> None:
        self._scratch = tf.Graph()
        self._tensors: dict[Operand, tf.Tensor] = {}
        self._results: dict[Question, Results] = {}
        self._session = open_session(tf.Graph(), optimise=False)
        self._runnable: dict[Question, tf.Operation] = {}

    def __enter__(self) -> SingleOps:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def results(self, node: tf.NodeDef, operands: Sequence[Operand]) -> Results:
        """The type and shape of each result. None if TensorFlow refuses these operands."""
        question = (_signature(node), tuple(operands))
        if question not in self._results:
            try:
                with self._scratch.as_default():
                    op = add_op(node, [self._tensor(operand) for operand in operands])
                found: Results = [(t.dtype.base_dtype, shape_from(t.shape)) for t in op.outputs]
            except TENSORFLOW_ERRORS:
                found = None
            self._results[question] = found
        return self._results[question]

    def run(self, node: tf.NodeDef, values: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """None if the op fails or may not run. The caller limits the size of the results."""
        operands = tuple(Operand(tf.as_dtype(value.dtype)) for value in values)
        question = (_signature(node), operands)
        try:
            if question not in self._runnable:
                if not may_run(node):
                    return None
                with self._session.graph.as_default():
                    inputs = [tf.placeholder(operand.dtype) for operand in operands]
                    self._runnable[question] = add_op(node, inputs)
            op = self._runnable[question]
            results = self._session.run(op.outputs, dict(zip(op.inputs, values)), _IN_THIS_THREAD)
        except TENSORFLOW_ERRORS:
            return None
        return [np.asarray(result) for result in results]

    def _tensor(self, operand: Operand) -> tf.Tensor:
        if operand not in self._tensors:
            dtype, shape, items = operand
            if items is not None and None not in items:
                tensor = tf.constant(np.array(items, dtype.as_numpy_dtype), shape=shape)
            elif items is not None and shape == (len(items),):
                # Shape inference reads the known items of a Pack.
                scalars = [Operand(dtype, (), None if i is None else (i,)) for i in items]
                tensor = tf.raw_ops.Pack(values=[self._tensor(scalar) for scalar in scalars])
            else:
                tensor = tf.placeholder(dtype, shape)
            self._tensors[operand] = tensor
        return self._tensors[operand]


def may_run(node: tf.NodeDef) -> bool:
    """Whether its inputs alone decide its results, and running it touches nothing else."""
    return is_pure(node) and not any(unsafe_nodes([node], tf.GraphDef().library))


def _signature(node: tf.NodeDef) -> bytes:
    """Equal for nodes that differ only in their names and inputs."""
    return bytes(tf.NodeDef(op=node.op, attr=node.attr).SerializeToString(deterministic=True))


def add_op(node: tf.NodeDef, inputs: list[tf.Tensor]) -> tf.Operation:
    """Adds a copy of the node to the default graph."""
    attrs = without_new_defaults(node).attr
    wanted = {name: value for name, value in attrs.items() if not name.startswith("_")}
    return tf.get_default_graph().create_op(node.op, inputs, name="op", attrs=wanted)
