"""The limits on a model's size and time. Each is above what real models need."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterable, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.nodes import attribute, const_size, dtype_of
from ascend_mnist.graph.ops import LOOPS
from ascend_mnist.graph.safety import with_functions

MB = 2**20
MOST_UNPACKED_BYTES = 256 * MB  # what a file may declare beyond what it holds
MOST_REPEATED_BYTES = 128 * MB  # constants that give one value for all their elements
MOST_INPUT_BYTES = 256 * MB  # for one call. A 4K picture in float32 has 95 MB
MOST_TENSOR_BYTES = 2048 * MB  # for one run, without the weights
MOST_SECONDS = 60  # for one run
# A loop may never end on made-up inputs. The larger the graph, the longer we wait for it.
MOST_SECONDS_WITH_A_LOOP = 20
_LEAST_SECONDS, _NODES_A_SECOND = 3, 25

SMALLER_SHAPE = "If you can, give a smaller --input_shape."


class LimitError(InputError):
    """The model is past one of the limits above."""


def require_at_most(size: float, limit: int, what: str, advice: str = "") -> None:
    """Raises LimitError if `size` is past `limit`. Both are in bytes."""
    if size > limit:
        message = f"{what} would take {size / MB:,.0f} MB, past the limit of {limit // MB:,} MB."
        raise LimitError(f"{message}\n{advice}".strip())


def require_stored(size: float, path: Path, stored: int) -> None:
    """Refuses a file of `stored` bytes that declares far more data, as a zip bomb does."""
    what = f"The data that {path} declares but does not hold"
    require_at_most(size - stored, MOST_UNPACKED_BYTES, what)


def require_small_constants(nodes: Iterable[tf.NodeDef], library: Any) -> None:
    """Refuses huge constants that a tiny file declares, by giving one value for all elements."""
    constants = [node for node in with_functions(nodes, library) if node.op == "Const"]
    growth = [(_unpacked_bytes(node), node.name) for node in constants]
    if growth:
        what = f"The constants that repeat one value, such as {max(growth)[1]},"
        require_at_most(sum(size for size, _ in growth), MOST_REPEATED_BYTES, what)


def require_small_tensors(fetches: Sequence[tf.Tensor]) -> None:
    """Refuses a run whose shapes show a huge tensor. A command also watches its real memory."""
    needed, waiting = set(), [tensor.op for tensor in fetches]
    while waiting:
        op = waiting.pop()
        if op not in needed:
            needed.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    sizes = ((tensor_bytes(tensor), tensor.name) for op in needed for tensor in op.outputs)
    size, name = max(sizes, default=(0, ""))
    require_at_most(size, MOST_TENSOR_BYTES, f"The tensor {name}", SMALLER_SHAPE)


def has_loop(nodes: Iterable[tf.NodeDef], library: Any) -> bool:
    return any(node.op in LOOPS for node in with_functions(nodes, library))


def seconds_allowed(nodes: Iterable[tf.NodeDef], library: Any) -> int:
    """Returns how long one run on made-up inputs may take."""
    every_node = list(with_functions(nodes, library))
    if not has_loop(every_node, library):
        return MOST_SECONDS
    return min(_LEAST_SECONDS + len(every_node) // _NODES_A_SECOND, MOST_SECONDS_WITH_A_LOOP)


def _unpacked_bytes(node: tf.NodeDef) -> int:
    stored = attribute(node, "value").tensor.ByteSize()
    return int(max(0, const_size(node) * dtype_of(node).size - stored))


def tensor_bytes(tensor: tf.Tensor) -> int:
    """Returns the size that the shape shows. A dynamic dimension counts as 1."""
    size = int(tensor.dtype.size)
    for length in tensor.shape.as_list() if tensor.shape.rank else ():
        size *= 1 if length is None else length
    return size
