"""Watches a script on the CPU, and reports at the end what would go wrong on a card."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import sysconfig
import textwrap
import traceback
import weakref
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence, Tuple

from ascend_mnist.chips import is_on_adapter_list
from ascend_mnist.errors import CommandError
from ascend_mnist.findings import Finding
from ascend_mnist.graph.ops import ENTERS, MERGES, SWITCHES, VARIABLES
from ascend_mnist.npu import ranks, restrictions
from ascend_mnist.npu.calls import (
    BATCH_SOURCE,
    GRADIENT_NAME,
    OPTIMISER_OP,
    Call,
    computed_from,
    is_function,
    op_types,
    ops_behind,
    variables_in,
)
from ascend_mnist.npu.restrictions import Restriction, restriction_on_op
from ascend_mnist.npu.watcher import EAGER, NO_SESSION, Watcher, count
from ascend_mnist.runtime.device import HEAVY_OP, Device, say

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

Shape = Tuple[int, ...]

_LEVELS = ("error", "warning", "note")
_PLACES_SHOWN = 12
_SHAPES_SHOWN = 6
_UNSUPPORTED_TYPES = ("float64", "complex64", "complex128")
_CONTROL_FLOW_CALLS = (
    "cond",
    "case",
    "switch_case",
    "while_loop",
    "map_fn",
    "scan",
    "foldl",
    "foldr",
)
_DECORATORS = ("new_func", "wrapper", "error_handler", "op_dispatch_handler")  # TensorFlow's
# Inputs and constants, tf.data, which has a pass of its own, and what stays on the host by design.
_NEEDS_NO_LISTING = re.compile("^(Placeholder|Const$|Queue|Hcom)|Iterator|Dataset|Summary")
_OP_LIST = "tensorflow/npu_supported_ops.json"
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "npu_bridge", "npu_device"}
_START = os.path.join(os.getcwd(), "")  # a script may change its folder later
_PYTHON = Path(sysconfig.get_path("stdlib")).resolve()
_TOOLKIT = Path(__file__).resolve().parents[1]


@dataclass
class _Feed:
    """A fed tensor with a dynamic dimension, and the shapes that it really had."""

    finding: Finding
    shapes: dict[Shape, None] = field(default_factory=dict)  # a set, in the order seen
    control_flow: list[Finding] = field(default_factory=list)  # in the calls that take it

    def findings(self) -> list[Finding]:
        if len(self.shapes) < 2:
            return []
        shapes = ", ".join(str(list(shape)) for shape in list(self.shapes)[:_SHAPES_SHOWN])
        hidden = len(self.shapes) - _SHAPES_SHOWN
        more = f" and {hidden:,} more" if hidden > 0 else ""
        name = f"{self.finding.name} had the shapes {shapes}{more}"
        return [replace(self.finding, name=name), *self.control_flow]


class Rehearsal(Watcher):
    def __init__(self, device: Device, step_limit: int | None, owns_process: bool) -> None:
        super().__init__(device, step_limit, owns_process)
        self._is_supported, self._op_list = _supported_ops()
        self._has_trained_eagerly = False
        # Nothing here may keep a graph or a session alive: a script can make thousands.
        self._findings: dict[Finding, None] = {}  # a set, in the order seen
        self._feeds: list[_Feed] = []
        self._feeds_by_graph: weakref.WeakKeyDictionary[Any, dict[str, _Feed]]
        self._feeds_by_graph = weakref.WeakKeyDictionary()
        self._open_sessions: dict[int, Finding] = {}  # by the session's id

    def session_opened(self, session: Any) -> None:
        stack = traceback.extract_stack()
        # Keras keeps its session for good, and gives a script no reason to close it.
        if not any(f.name == "get_session" and not _is_own_file(f.filename) for f in stack):
            what = "this session was never closed"
            self._open_sessions[id(session)] = restrictions.OPEN_SESSION.finding(
                what, *own_line(stack)
            )

    def session_closed(self, session: Any) -> None:
        self._open_sessions.pop(id(session), None)

    def session_dropped(self, session: Any) -> None:
        finding = self._open_sessions.pop(id(session), None)
        if finding is not None and not self.is_stopped:
            self._add([finding])

    def session_failed(self, session: Any) -> None:
        """It matters only if the script then fails too."""

    def step_in_partial_run(self, call: Call) -> None:
        self._add([_at(call.update, restrictions.PARTIAL_RUN)])

    def compare_ranks(self) -> None:
        """A rehearsal has no other rank."""

    def trains_eagerly(self) -> None:
        if "npu_device" in sys.modules:  # Huawei's mode for TensorFlow 2, which is eager
            return
        if self.owns_process or self.step_limit:
            super().trains_eagerly()
        elif not self._has_trained_eagerly:  # use_npu() must not break a script that worked
            self._has_trained_eagerly = True
            say(EAGER)

    def new_call(self, call: Call, config: Any) -> Callable[[Sequence[Any]], None] | None:
        self._add(_queues(call))
        self._add(_state_in_datasets(call, _mixes_host_and_card(config)))
        self._add(_grouped_initialisers(call))
        is_heavy = any(HEAVY_OP.search(kind) for op in call.ops for kind in op_types(op))
        if not is_heavy and not call.is_training_step:  # an initialiser, a saver or data loading
            return None
        self._add(self._unsupported_ops(call))
        self._add(_unsupported_types(call))

        used = {id(tensor) for op in call.ops for tensor in (*op.inputs, *call.inputs_of(op))}

        def is_dynamic(tensor: tf.Tensor) -> bool:
            return id(tensor) in used and not tensor.shape.is_fully_defined()

        control_flow = _v1_control_flow(call)
        for op in call.model_ops:
            batches = filter(is_dynamic, op.outputs) if op.type.endswith("GetNext") else ()
            for batch in [tensor for tensor in batches if not call.is_fed(tensor)][:1]:
                what = f"{batch.name} has the shape {batch.shape}"
                self._add([_at(op, restrictions.LAST_BATCH, what)])
                self._add(_at(each, restrictions.CONTROL_FLOW_ON_BATCHES) for each in control_flow)
        feeds = [(index, self._feed(t)) for index, t in enumerate(call.feeds) if is_dynamic(t)]
        for _, feed in feeds:
            feed.control_flow += [_at(op, restrictions.CONTROL_FLOW) for op in control_flow]

        def keep_shapes(fed: Sequence[Any]) -> None:
            for index, feed in feeds:
                feed.shapes[_shape_of(fed[index])] = None

        return keep_shapes if feeds else None

    def _feed(self, tensor: tf.Tensor) -> _Feed:
        """Returns one record for each tensor, whichever calls and sessions feed it."""
        feeds = self._feeds_by_graph.setdefault(tensor.graph, {})
        if tensor.name not in feeds:
            feeds[tensor.name] = _Feed(_at(tensor.op, restrictions.CHANGED_SHAPE, tensor.name))
            self._feeds.append(feeds[tensor.name])
        return feeds[tensor.name]

    def _unsupported_ops(self, call: Call) -> Iterator[Finding]:
        for op in call.model_ops:
            for op_type in op_types(op):
                restriction = restriction_on_op(op_type)
                if restriction is restrictions.NAN_TEST:
                    # Huawei supports functions that use one inside, such as clip_by_global_norm.
                    if _function_called(op).startswith("is_"):
                        yield _at(op, restriction, op_type)
                elif restriction is not None:
                    if restriction is not restrictions.QUEUE:  # which _queues reports
                        yield _at(op, restriction, op_type)
                elif not (
                    self._is_supported(op_type)
                    or _NEEDS_NO_LISTING.search(op_type)
                    or is_function(op.graph, op_type)
                ):
                    is_heavy = HEAVY_OP.search(op_type)
                    restriction = restrictions.HEAVY_HOST_OP if is_heavy else restrictions.HOST_OP
                    advice = f"{restriction.advice} The supported ops come from {self._op_list}."
                    yield _at(op, replace(restriction, advice=advice), op_type)

    def _add(self, findings: Iterable[Finding]) -> None:
        self._findings.update(dict.fromkeys(findings))

    def summarise(self) -> None:
        if not self.is_stopped and not self.script_failed:  # or it might yet have closed them
            self._add(list(self._open_sessions.values()))
        for feed in self._feeds:
            self._add(feed.findings())
        has_error = any(finding.level == "error" for finding in self._findings)
        # With use_npu() alone, the script may be one that only predicts.
        lacks_steps = not self.steps and (self.owns_process or bool(self.step_limit))

        if has_error:
            verdict = "It would fail on a card."
        elif self.exit_status or self._has_trained_eagerly:
            verdict = "The rehearsal is not complete."  # and we have said why
        elif self.script_failed:
            verdict = "Then the script failed, so the rehearsal is not complete."
        elif not self.steps and not self.has_run_session:
            verdict = NO_SESSION
        elif lacks_steps:
            verdict = "No call of a session trained a weight, so the rehearsal shows nothing."
        else:
            verdict = "Found no error." if self._findings else "Nothing to report."
        as_rank = f", as rank {ranks.rank()} of {ranks.size()}" if ranks.size() > 1 else ""
        summary = f"Rehearsed {count(self.steps, 'training step')} on the CPU{as_rank}. {verdict}"
        say("\n\n".join([summary, *_sections(self._findings)]))
        if (has_error or lacks_steps) and not self.script_failed:
            self.exit_status = self.exit_status or CommandError.exit_status


def _sections(findings: Iterable[Finding]) -> Iterator[str]:
    """Yields the report's text for each restriction that was found, errors first."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for each in sorted(findings, key=lambda finding: _LEVELS.index(finding.level)):
        place = f"{each.file}:{each.line}" if each.file else each.node or "in a library"
        groups.setdefault((each.level, each.reason, each.advice), []).append(
            f"{place}: {each.name}"
        )
    for (level, reason, advice), places in groups.items():
        lines = places[:_PLACES_SHOWN]
        if len(places) > _PLACES_SHOWN:
            lines.append(f"and {len(places) - _PLACES_SHOWN:,} more places")
        details = "\n".join([*lines, f"What to do: {advice}"])
        yield f"{level}: {reason}\n{textwrap.indent(details, '  ')}"


def _queues(call: Call) -> Iterator[Finding]:
    for op in call.model_ops:
        if restriction_on_op(op.type) is restrictions.QUEUE:
            if _function_called(op) == "batch":
                yield _at(op, restrictions.BATCH_QUEUE)
            elif "enqueue_input/" not in op.inputs[0].name:  # the scope of numpy_input_fn's queue
                yield _at(op, restrictions.QUEUE)


def _state_in_datasets(call: Call, mixes_host_and_card: bool) -> Iterator[Finding]:
    for op in call.ops:
        if "Dataset" in op.type:
            settings = [tensor for tensor in op.inputs if tensor.dtype.name != "variant"]
            for source in sorted(computed_from(settings), key=lambda source: source.name):
                if source.type in VARIABLES:
                    yield _at(op, restrictions.VARIABLE_IN_DATASET, source.name)
                elif "HashTable" in source.type and not mixes_host_and_card:
                    yield _at(op, restrictions.TABLE_IN_DATASET, source.name)


def _mixes_host_and_card(config: Any) -> bool:
    entries = config.graph_options.rewrite_options.custom_optimizers if config else ()
    maps = (entry.parameter_map for entry in entries if entry.name == "NpuOptimizer")
    return any("mix_compile_mode" in each and each["mix_compile_mode"].b for each in maps)


def _grouped_initialisers(call: Call) -> Iterator[Finding]:
    for op in call.ops:
        if op.type == "NoOp" and any(each.type == "MakeIterator" for each in op.control_inputs):
            grouped = {each.name for each in ops_behind([op], call.sources)}
            variables = variables_in(call.graph, "variables").values()
            if any(variable.initializer.name in grouped for variable in variables):
                yield _at(op, restrictions.GROUPED_INITIALISERS, op.name)


def _unsupported_types(call: Call) -> Iterator[Finding]:
    """Yields only the places where such a type begins, since all that follows has it too."""

    def is_unsupported(tensor: tf.Tensor) -> bool:
        return tensor.dtype.base_dtype.name in _UNSUPPORTED_TYPES

    for op in (*(tensor.op for tensor in call.feeds), *call.model_ops):
        if not any(map(is_unsupported, op.inputs)):
            for tensor in filter(is_unsupported, op.outputs):
                is_only_cast = _is_only_cast(tensor)
                if is_only_cast and BATCH_SOURCE.match(op.type):
                    yield _at(op, restrictions.FLOAT64_BATCH, tensor.dtype.base_dtype.name)
                elif not is_only_cast or op.type != "Const":  # TensorFlow folds that cast first
                    yield _at(op, restrictions.FLOAT64, tensor.dtype.base_dtype.name)


def _is_only_cast(tensor: tf.Tensor) -> bool:
    return all(
        _is_only_cast(user.outputs[0]) if user.type == "StopGradient" else user.type == "Cast"
        for user in tensor.consumers()
    )


def _v1_control_flow(call: Call) -> list[tf.Operation]:
    """Lists the branches and loops that the script wrote, and those between the model's layers.

    TensorFlow adds others for assertions, metrics and the global step, and Huawei lists those
    functions as supported. A gradient's control flow only mirrors the model's.
    """
    forward = [op for op in call.model_ops if not GRADIENT_NAME.search(op.name)]
    layers = [op for op in forward if HEAVY_OP.search(op.type) and not OPTIMISER_OP.match(op.type)]
    in_model = computed_from(tensor for op in layers for tensor in op.inputs)
    places = {
        own_line(op.traceback or ()): op
        for op in reversed(forward)
        if op.type in (*SWITCHES, *MERGES, *ENTERS)
        and (op in in_model or _function_called(op) in _CONTROL_FLOW_CALLS)
    }
    return list(places.values())


def _supported_ops() -> tuple[Callable[[str], bool], str]:
    """Returns a test for the ops that the adapter offloads, and the name of the list behind it."""

    def read(folder: Path) -> set[str]:
        try:
            return set(json.loads((folder / _OP_LIST).read_bytes()))
        except (OSError, TypeError, ValueError):
            return set()

    opp = Path(os.environ.get("ASCEND_OPP_PATH") or "/usr/local/Ascend/opp")
    for folder in (opp / "built-in/framework", opp / "framework/built-in"):  # new, then old
        names = read(folder)
        if names:
            names.update(*map(read, [opp / "framework/custom", *opp.glob("vendors/*/framework")]))
            return names.__contains__, f"CANN's own list, {folder / _OP_LIST}"
    return is_on_adapter_list, "our copy of the list of CANN 8.1"


def _shape_of(value: Any) -> Shape:
    """Returns a fed value's shape. np.shape would take as long as the step on a nested list."""
    if hasattr(value, "shape"):
        return tuple(value.shape)
    if isinstance(value, (list, tuple, range)):
        return (len(value), *_shape_of(value[0])) if len(value) else (0,)
    return ()


def _at(op: tf.Operation, restriction: Restriction, name: str = "") -> Finding:
    """Returns a finding at the script's line that made an op, or else at the op's name."""
    finding = restriction.finding(name or op.type, *own_line(op.traceback or ()))
    return finding if finding.file else replace(finding, nodes=(op.name,))


def own_line(stack: Iterable[Any]) -> tuple[str, int]:
    """Returns the innermost file and line of a stack that is the user's own code, or ("", 0)."""
    for file, line, *_ in reversed(list(stack)):
        if _is_own_file(file):
            return file[len(_START) :] if file.startswith(_START) else file, line
    return "", 0


def _function_called(op: tf.Operation) -> str:
    """Returns the name of the library function that the user's code called to make an op."""
    called = ""
    for file, _, function, *_ in reversed(list(op.traceback or ())):
        if _is_own_file(file):
            break
        if function not in _DECORATORS:
            called = function
    return called


@functools.lru_cache(maxsize=None)
def _is_own_file(file: str) -> bool:
    path = Path(_START, file).resolve()
    is_library = _LIBRARY_FOLDERS & set(path.parts) or {_PYTHON, _TOOLKIT} & set(path.parents)
    return not is_library and not file.startswith("<frozen")
