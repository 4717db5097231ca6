"""Watches a script on a card. It proves each training step once, and closes every session."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any, NoReturn

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.npu import hccl, ranks
from ascend_mnist.npu.calls import Call
from ascend_mnist.npu.sharing import Checksums, shared_session
from ascend_mnist.npu.watcher import EAGER, NO_SESSION, Watcher, count
from ascend_mnist.runtime.device import Device, say
from ascend_mnist.runtime.proof import judge_offload
from ascend_mnist.runtime.session import ToolkitSession

_AS_KEYWORDS = 'In a script, these are use_npu(allow_unproven_npu=True) and use_npu(device="cpu").'
_NATIVE_MODE = (
    "This script calls npu_device.open(), which puts TensorFlow 2 code on the NPU by itself.\n"
    "That cannot be mixed with the sessions that we prove. Start the script with plain python, "
    "and without use_npu()."
)


class CardRun(Watcher):
    def __init__(self, device: Device, step_limit: int | None, owns_process: bool) -> None:
        super().__init__(device, step_limit, owns_process)
        self._open_sessions: weakref.WeakSet[Any] = weakref.WeakSet()
        self._judged_updates: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
        self._trained_on = "npu"
        self._checksums = Checksums()
        if device.adapter == "npu_device":
            vars(sys.modules["npu_device"])["open"] = self._refuse_native_mode

    def _refuse_native_mode(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.stop(InputError.exit_status, _NATIVE_MODE)

    def session_opened(self, session: Any) -> None:
        self._open_sessions.add(session)

    def session_closed(self, session: Any) -> None:
        self._open_sessions.discard(session)
        self._take_checksums(session)

    def session_failed(self, session: Any) -> None:
        """Forgets the checksums: a failed rank must not wait for ranks that wait for it."""
        shared_session(session).weights.clear()
        self._checksums = Checksums()

    def session_dropped(self, session: Any) -> None:
        session.close()

    def needs_proof(self, call: Call) -> bool:
        judged = self._judged_updates.get(call.graph, ())
        return call.update is not None and call.update.name not in judged

    def prove(self, call: Call, problem: str | None) -> None:
        try:
            device_used = judge_offload(problem, self.device)
        except CommandError as error:
            self.stop(error.exit_status, f"{error}\n{_AS_KEYWORDS}")
        self._judged_updates.setdefault(call.graph, set()).add(call.update.name)
        if problem is None:
            say("Proved: the training step ran on the NPU.")
        else:
            self._trained_on = device_used
            say(f"The training step is unproven: {problem}. Carrying on, as allowed.")

    def step_in_partial_run(self, call: Call) -> None:
        if self.needs_proof(call):
            self.prove(call, "it is a partial_run, which cannot be traced. Use Session.run")

    def _take_checksums(self, session: Any) -> None:
        shared = shared_session(session)
        weights, shared.weights = shared.weights, {}
        if weights:
            try:
                self._checksums.add(ToolkitSession.run(session, weights))  # with no hook
            except tf.errors.OpError:
                self.session_failed(session)

    def compare_ranks(self) -> None:
        for session in list(self._open_sessions):
            self._take_checksums(session)
        problem = self._compare_checksums()
        if problem is not None:
            self.stop(CommandError.exit_status, problem)

    def _compare_checksums(self) -> str | None:
        """Returns the reason to fail, if there is one."""
        weights = len(self._checksums)
        if not weights:
            return None
        try:
            problem = self._checksums.compare(lambda own: hccl.exchange(own, self.device))
        except tf.errors.OpError as error:
            problem = f"The ranks could not compare their weights:\n{error.message}"
        if problem is None:
            say(f"All {ranks.size()} ranks ended with equal values of {count(weights, 'weight')}.")
            return None
        if self.device.allow_unproven:
            self._trained_on = "npu-unproven"
            say(f"{problem}\nCarrying on, as allowed.")
            return None
        return (
            f"{problem}\nLook for an update that uses one rank's own data or random numbers. "
            "To accept the result, pass --allow_unproven_npu."
        )

    def summarise(self) -> None:
        for session in list(self._open_sessions):
            # An InteractiveSession closes, and then complains if another thread opened it.
            with contextlib.suppress(ValueError):
                session.close()
        if self.exit_status:
            return
        problem = None if self.script_failed else self._compare_checksums()
        if problem is not None:
            say(problem)
            self.exit_status = CommandError.exit_status
        elif self.steps:
            say(f"Trained on: {self._trained_on}, for {count(self.steps, 'step')}.")
        elif self.has_used_tape and not self.has_run_session:
            # The adapter turned eager execution off, so the script only built a graph.
            say(EAGER)
            self.exit_status = InputError.exit_status
        else:
            why = (
                "No training step ran."
                if self.has_run_session or self.script_failed
                else NO_SESSION
            )
            say(f"Nothing is proved to have run on the NPU. {why}")
