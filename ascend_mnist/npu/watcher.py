"""What a run on a card and a rehearsal have in common: counting steps, stopping, and the exit."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import multiprocessing
import os
import re
import sys
import threading
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Callable, NoReturn, Sequence

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.npu import ranks
from ascend_mnist.runtime.device import Device, explanation, say

if TYPE_CHECKING:
    from ascend_mnist.npu.calls import Call

EAGER = (
    "This script trains eagerly, with no session, so its training can be neither rehearsed nor "
    "proved to run on the NPU.\n"
    "That needs TensorFlow 1.15, or 2.6.5 in its compat.v1 mode. For `compile` and `fit` on "
    "2.6.5, call tf.compat.v1.disable_v2_behavior() first.\n"
    "For a GradientTape loop, Huawei's own way is npu_device.open().as_default()."
)
NO_SESSION = (
    "The script ran no session. Training needs Session.run, an Estimator, or Keras in graph mode. "
    "If another process trains, call ascend_mnist.use_npu() there."
)
_NEEDS_TENSORFLOW_1 = re.compile(
    r"module '(tensorflow|keras)[\w.]*' has no attribute|No module named 'tensorflow\."
    r"|cannot import name .* from 'tensorflow|with Keras 3|eager execution"
)
_SECONDS_FOR_EXIT_HANDLERS = 5  # a thread pool's handler waits for the very thread that stopped


class Watcher(ABC):
    """Is told of every session and every call. Each subclass overrides what it needs."""

    def __init__(self, device: Device, step_limit: int | None, owns_process: bool) -> None:
        self.device = device
        self.step_limit = step_limit
        self.owns_process = owns_process  # true under `run`
        self.steps = 0
        self.has_run_session = False
        self.has_used_tape = False
        self.is_stopped = False  # by us
        self.script_failed = False
        self.exit_status = 0  # if not 0, it replaces the script's
        self.lock = threading.RLock()
        self._has_finished = False

    @abstractmethod
    def session_opened(self, session: Any) -> None: ...

    @abstractmethod
    def session_closed(self, session: Any) -> None: ...

    @abstractmethod
    def session_dropped(self, session: Any) -> None:
        """Python is about to collect the session, whether it was closed or not."""

    @abstractmethod
    def session_failed(self, session: Any) -> None:
        """An exception is leaving the session's `with` block."""

    @abstractmethod
    def step_in_partial_run(self, call: Call) -> None: ...

    @abstractmethod
    def compare_ranks(self) -> None: ...

    @abstractmethod
    def summarise(self) -> None:
        """Prints the result, and sets `exit_status`."""

    def new_call(self, call: Call, config: Any) -> Callable[[Sequence[Any]], None] | None:
        """May return a function, which gets the fed values each time that the call has run."""
        return None

    def needs_proof(self, call: Call) -> bool:
        return False

    def prove(self, call: Call, problem: str | None) -> None:
        """Judges a traced step. `problem` says why it did not run on the NPU, or is None."""
        raise NotImplementedError("Only a watcher that needs a proof is given one.")

    def trains_eagerly(self) -> None:
        self.stop(InputError.exit_status, EAGER)

    def ranks_would_differ(self, problem: str) -> None:
        message = (
            f"The {ranks.size()} ranks would train different models.\n{problem}\n"
            "hvd is ascend_mnist.distributed."
        )
        if not self.device.allow_unproven:
            hint = "If the ranks are kept equal in another way, pass --allow_unproven_npu."
            self.stop(CommandError.exit_status, f"{message} {hint}")
        say(f"{message} Carrying on, as allowed.")

    def stop(self, status: int, reason: str = "") -> NoReturn:
        """Raises SystemExit, which `except Exception` lets through. Later calls raise it again."""
        with self.lock:
            is_first = not self.is_stopped
            if is_first:
                self.is_stopped, self.exit_status = True, status
                say(reason)
            # SystemExit would end only this thread, or the script has already caught it once.
            in_main_thread = threading.current_thread() is threading.main_thread()
            if self.owns_process and not (is_first and in_main_thread):
                self.end_process()
        raise SystemExit(self.exit_status)

    def finish(self) -> None:
        """Runs at exit."""
        if self._has_finished:
            return
        self._has_finished = True
        crash = getattr(sys, "last_value", None)
        if crash is not None:
            self.script_failed = True
            _explain(crash)
        self.summarise()

    def end_process(self) -> NoReturn:
        """Exits without waiting for the script's threads, which may wait for the next step."""
        with self.lock:
            self.finish()
            for worker in multiprocessing.active_children():
                worker.terminate()
            handlers = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
            handlers.start()
            handlers.join(_SECONDS_FOR_EXIT_HANDLERS)
            exit_now(self.exit_status)


def _explain(crash: BaseException) -> None:
    text = f"{type(crash).__name__}: {crash}"
    version = getattr(sys.modules.get("tensorflow"), "__version__", "1")
    if not version.startswith("1") and _NEEDS_TENSORFLOW_1.search(text):
        say(
            f"This is TensorFlow {version}, and the script seems to be written for TensorFlow 1.\n"
            "Run it with TensorFlow 1.15 on Python 3.7, which is what npu_bridge needs on a card.\n"
            "Or use 2.6.5, with `import tensorflow.compat.v1 as tf` and tf.disable_v2_behavior()."
        )
        return
    causes = explanation(text)
    if causes:
        say(causes)


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def exit_now(status: int) -> NoReturn:
    """Exits with a status, which an exit handler has no other way to set."""
    try:
        # Python would flush the files that the script left open.
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        files = [each for each in gc.get_objects() if type(each) in kinds]
        for file in (sys.stdout, sys.stderr, *files):
            with contextlib.suppress(OSError, ValueError):
                file.flush()
    finally:
        os._exit(status)
