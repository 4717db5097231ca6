"""The proof that several ranks train one model.

Before a training step runs, each weight's gradient must pass through an all-reduce, and all of the
step's state must have been broadcast. At the end, the ranks compare checksums of their weights.
"""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator

from ascend_mnist.graph.ops import SHAPE_READERS, VARIABLES
from ascend_mnist.npu.calls import (
    BATCH_SOURCE,
    OPTIMISER_OP,
    WRITE_OP,
    Call,
    computed_from,
    nodes_inside,
    ops_behind,
    variables_in,
    written_from,
    written_variable,
)

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

_NAMES_SHOWN = 5
_CHECKSUM_BYTES = 4
_HCCL_OP = re.compile("Hcom(AllReduce|AllGather|Broadcast)")
_REHEARSED_NAME = re.compile(rf"(?:^|/)Rehearsed{_HCCL_OP.pattern}(_\d+)?$")  # see hccl.py


class SharedCall:
    """What one call does to the state that the ranks must keep equal."""

    def __init__(self, call: Call, is_rehearsal: bool) -> None:
        self._call = call
        self._is_rehearsal = is_rehearsal
        used = {op.name for op in call.ops}
        variables = variables_in(call.graph, "variables")
        state = {name: variable for name, variable in variables.items() if name in used}
        # Variable.load feeds the initialiser, and so it restores a value.
        self.initialised = {
            name
            for name, variable in state.items()
            if variable.initializer.name in used
            and not any(map(call.is_fed, variable.initializer.inputs))
        }
        self.broadcast = set(self._broadcast_names())
        self.state: list[str] = []  # what must have been broadcast before this call
        self.weights: dict[str, tf.Variable] = {}  # what it trains
        self.unshared: list[str] = []  # the weights whose gradients miss the all-reduce
        if call.is_training_step:
            self.state = [name for name in state if state[name].dtype.base_dtype.name != "string"]
            self._check_gradients(state)

    def _collective(self, name: str, op_type: str) -> str:
        """Returns AllReduce, AllGather, Broadcast or ""."""
        match = _HCCL_OP.match(op_type) or (self._is_rehearsal and _REHEARSED_NAME.search(name))
        return match[1] if match else ""

    def _reduces(self, name: str, op_type: str) -> bool:
        return self._collective(name, op_type) in ("AllReduce", "AllGather")  # sparse ones gather

    def _broadcast_names(self) -> Iterator[str]:
        ops = self._call.ops
        broadcasts = {op for op in ops if self._collective(op.name, op.type) == "Broadcast"}
        for op in ops if broadcasts else ():
            if WRITE_OP.match(op.type) and broadcasts & written_from(op):
                yield written_variable(op).name

    def _check_gradients(self, state: dict[str, tf.Variable]) -> None:
        trainable = variables_in(self._call.graph, "trainable_variables")
        updates: dict[str, list[tf.Operation]] = defaultdict(list)
        for update in self._call.updates():
            name = written_variable(update).name if update.inputs else ""
            if OPTIMISER_OP.match(update.type) and name in state:
                updates[name].append(update)
            elif WRITE_OP.match(update.type):
                if name in trainable:
                    updates[name].append(update)
            else:  # a function, which takes the weights as arguments
                for name in trainable.keys() & {op.name for op in computed_from(update.inputs)}:
                    updates[name].append(update)
        variables = {**trainable, **state}
        self.weights = {name: variables[name] for name in updates}

        writes: dict[tf.Operation, list[tf.Operation]] = defaultdict(list)
        for op in self._call.graph.get_operations():
            if WRITE_OP.match(op.type) and written_variable(op).name not in updates:
                writes[written_variable(op)].append(op)
        self.unshared = [
            name
            for name in updates
            if not self._is_shared(self.weights[name], updates[name], writes)
        ]
        if not updates and not self._reduces_anything(self._call.ops):  # in a tf.function's graph
            self.unshared = [self._call.update.name]

    def _is_shared(
        self,
        weight: tf.Variable,
        updates: list[tf.Operation],
        writes: dict[tf.Operation, list[tf.Operation]],
    ) -> bool:
        """Whether an all-reduce feeds the updates, and the batch has no other path to them."""
        if self._reduces_anything(updates):  # inside a function, where only the checksum can judge
            return True

        def passes_values_on(op: tf.Operation) -> bool:
            return op.type not in SHAPE_READERS and not self._collective(op.name, op.type)

        def sources(op: tf.Operation) -> list[tf.Operation]:
            if op.type in VARIABLES:  # such as a sum of gradients, which another call may add to
                return writes.get(op, [])
            return [tensor.op for tensor in self._call.inputs_of(op) if passes_values_on(op)]

        behind = ops_behind(updates, sources)
        for op in filter(passes_values_on, behind):
            # A fed scalar is a setting, such as the learning rate.
            is_fed_rows = any(self._call.is_fed(t) and t.shape.ndims for t in op.inputs)
            if is_fed_rows or BATCH_SOURCE.match(op.type):
                return False
        # An all-reduce that is smaller than the weight carries something else, such as the loss.
        size = weight.shape.num_elements() or 0
        return any(
            self._collective(op.name, op.type) == "AllGather"
            or (op.outputs[0].shape.num_elements() or size) >= size
            for op in behind
            if self._reduces(op.name, op.type)
        )

    def _reduces_anything(self, ops: Iterable[tf.Operation]) -> bool:
        return any(
            self._reduces(op.name, op.type)
            or any(self._reduces(node.name, node.op) for node in nodes_inside(op))
            for op in ops
        )


class SharedSession:
    """Which variables of one session have been broadcast, and which have been trained."""

    def __init__(self) -> None:
        self.weights: dict[str, tf.Variable] = {}
        self._broadcast: set[str] = set()
        self._checked: set[SharedCall] = set()

    def begin(self, call: SharedCall) -> str | None:
        """Notes a call that is about to run. Returns why it would let the ranks drift apart."""
        if call.initialised or call.broadcast:
            self._broadcast = (self._broadcast - call.initialised) | call.broadcast
            self._checked.clear()
        self.weights.update(call.weights)
        if call in self._checked:
            return None
        self._checked.add(call)
        problems = []
        if call.unshared:
            problems.append(
                f"No all-reduce shares the gradient of: {_listed(call.unshared)}\n"
                "  Wrap the optimiser in hvd.DistributedOptimizer, or call hvd.allreduce on each "
                "gradient."
            )
        missing = [name for name in call.state if name not in self._broadcast]
        if missing:
            problems.append(
                f"This state was not broadcast before the first step: {_listed(missing)}\n"
                "  Run hvd.broadcast_global_variables(0) after initialising or restoring, or use "
                "its hook or callback.\n  Huawei's own hook sends only the trainable variables."
            )
        return "\n".join(problems) or None


def shared_session(session: Any) -> SharedSession:
    """Returns a session's record, which is kept in the session so that it is freed with it."""
    shared: SharedSession = vars(session).setdefault("_shared_session", SharedSession())
    return shared


class Checksums:
    """A CRC-32 of each trained weight, over all of the sessions that trained it."""

    def __init__(self) -> None:
        self._by_name: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._by_name)

    def add(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self._by_name[name] = zlib.crc32(value.tobytes(), self._by_name.get(name, 0))

    def compare(self, exchange: Callable[[bytes], list[bytes]]) -> str | None:
        """Returns what differs between the ranks, or None. Every rank must call it."""
        names = sorted(self._by_name)
        own = b"".join(self._by_name.pop(name).to_bytes(_CHECKSUM_BYTES, "big") for name in names)
        first, *others = exchange(own)
        for rank, other in enumerate(others, start=1):
            positions = [index for index in range(len(own)) if first[index] != other[index]]
            differing = dict.fromkeys(names[index // _CHECKSUM_BYTES] for index in positions)
            if differing:
                return f"Ranks 0 and {rank} ended with different values of: {_listed(differing)}"
        return None


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    hidden = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {hidden:,} more" if hidden > 0 else "")
