"""The limits on a model's size and time. Each is above what real models need."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterable, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.nodes import attribute, const_size, dtype_of
from ascend_mnist.graph.ops import (
    IDENTITIES,
    LOOPS,
    PLACEHOLDERS,
    RESHAPES,
    V1_CONTROL_FLOW,
    VARIABLES,
)
from ascend_mnist.graph.safety import with_functions

MB = 2**20
MOST_UNPACKED_BYTES = 256 * MB  # what a file may declare beyond what it holds
MOST_REPEATED_BYTES = 128 * MB  # constants that give one value for all their elements
MOST_INPUT_BYTES = 256 * MB  # for one call, and for its outputs. A 4K picture in float32 has 95 MB
MOST_TENSOR_BYTES = 2048 * MB  # all that one run holds at the same time, without the weights
MOST_SECONDS = 60  # for one run
MOST_MULTIPLY_ADDS = MOST_SECONDS * 5 * 10**10  # what a CPU can do in that time
# A loop may never end on made-up inputs. The larger the graph, the longer we wait for it.
MOST_SECONDS_WITH_A_LOOP = 20
_LEAST_SECONDS, _NODES_A_SECOND = 3, 25

SMALLER_SHAPE = "If you can, give a smaller --input_shape."

_SHARES_MEMORY = (
    *("Const", "ReadVariableOp", *PLACEHOLDERS, *VARIABLES),
    *(*IDENTITIES, *RESHAPES, *V1_CONTROL_FLOW),
)


class LimitError(InputError):
    """The model is past one of the limits above."""


def require_at_most(size: float, limit: int, what: str, advice: str = "") -> None:
    """Raises LimitError if `size` is past `limit`. Both are in bytes."""
    if size > limit:
        message = f"{what} would take {size / MB:,.0f} MB, past the limit of {limit // MB:,} MB."
        raise LimitError(f"{message}\n{advice}".strip())


def require_small_constants(nodes: Iterable[tf.NodeDef], library: Any) -> None:
    """Refuses huge constants that a tiny file declares, by giving one value for all elements."""
    constants = [node for node in with_functions(nodes, library) if node.op == "Const"]
    growth = [(_unpacked_bytes(node), node.name) for node in constants]
    if growth:
        what = f"The constants that repeat one value, such as {max(growth)[1]},"
        require_at_most(sum(size for size, _ in growth), MOST_REPEATED_BYTES, what)


def require_small_tensors(fetches: Sequence[tf.Tensor]) -> None:
    peak, largest = peak_memory(fetches)
    what = f"The tensors of one run, such as {largest},"
    require_at_most(peak, MOST_TENSOR_BYTES, what, SMALLER_SHAPE)


def peak_memory(fetches: Sequence[tf.Tensor]) -> tuple[int, str]:
    """Estimates the bytes that a run holds at once, and names its largest tensor's node.

    Each op is taken to start as soon as its inputs are ready. A dynamic dimension counts as 1.
    """
    if not fetches:
        return 0, ""
    start = _start_times(fetches)
    end = {tensor.name: len(start) for tensor in fetches}
    for op, time in start.items():
        for tensor in op.inputs:
            end[tensor.name] = max(end.get(tensor.name, 0), time)
    change: Counter[int] = Counter()
    largest = (0, "")
    for op, time in start.items():
        for tensor in () if op.type in _SHARES_MEMORY else op.outputs:
            size = tensor_bytes(tensor)
            change[time] += size
            change[end.get(tensor.name, time) + 1] -= size
            largest = max(largest, (size, op.name))
    held = peak = 0
    for time in sorted(change):
        held += change[time]
        peak = max(peak, held)
    return peak, largest[1]


def has_loop(nodes: Iterable[tf.NodeDef], library: Any) -> bool:
    return any(node.op in LOOPS for node in with_functions(nodes, library))


def seconds_allowed(nodes: Iterable[tf.NodeDef], library: Any) -> int:
    every_node = list(with_functions(nodes, library))
    if not has_loop(every_node, library):
        return MOST_SECONDS
    return min(_LEAST_SECONDS + len(every_node) // _NODES_A_SECOND, MOST_SECONDS_WITH_A_LOOP)


def _unpacked_bytes(node: tf.NodeDef) -> int:
    stored = attribute(node, "value").tensor.ByteSize()
    return int(max(0, const_size(node) * dtype_of(node).size - stored))


def _start_times(fetches: Sequence[tf.Tensor]) -> dict[tf.Operation, int]:
    """Counts, for each op that the fetches need, the ops in the longest chain before it."""
    needed, waiting = set(), [tensor.op for tensor in fetches]
    while waiting:
        op = waiting.pop()
        if op not in needed:
            needed.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    start: dict[tf.Operation, int] = {}
    for op in fetches[0].graph.get_operations():  # producers come first
        if op in needed:
            start[op] = 1 + max((start.get(tensor.op, 0) for tensor in op.inputs), default=0)
    return start


def tensor_bytes(tensor: tf.Tensor) -> int:
    size = int(tensor.dtype.size)
    for length in tensor.shape.as_list() if tensor.shape.rank else ():
        size *= 1 if length is None else length
    return size
