"""The entry points: `use_npu`, `session_config`, and the start and end of several ranks."""

from __future__ import annotations

import atexit
import importlib
import importlib.util
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Callable

from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.npu import ported, ranks
from ascend_mnist.npu.watcher import Watcher, exit_now
from ascend_mnist.runtime.device import (
    Device,
    choose_device,
    import_adapter,
    require_precision_mode,
    say,
)

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

_watcher: Watcher | None = None


def use_npu(
    *,
    device: str = "auto",
    precision_mode: str | None = None,
    allow_unproven_npu: bool = False,
    steps: int | None = None,
) -> None:
    """From here on, this process's sessions run on the NPU, with proof.

    With no adapter, or with device="cpu", they rehearse on the CPU, and a report follows at exit.
    `steps` ends the script after that many training steps. Call it before the script opens a
    session. A second call, or one under `run`, adds only the settings that are not yet given.
    """
    if steps is not None and steps < 1:
        raise InputError(f"steps is {steps}. It takes an integer above 0.")
    watch_sessions(training_device(device, precision_mode, allow_unproven_npu), device, steps)


def session_config(
    config: tf.ConfigProto | None = None,
    *,
    device: str = "auto",
    precision_mode: str | None = None,
    training: bool = True,
) -> tf.ConfigProto:
    """Returns a copy of `config` that selects the NPU, for people who open their own session.

    It loads the adapter, and with none it selects the CPU. Only `use_npu` gives a proof.
    """
    chosen = _choose(device, precision_mode, training)
    if chosen.adapter is not None:
        import_adapter(chosen.adapter)
    importlib.import_module("tensorflow")  # first, as that may install hooks that need the next
    from ascend_mnist.runtime.session import config_for

    return config_for(chosen, training, config)


def init() -> None:
    """With several ranks, loads the adapter and starts the proof, as `use_npu` does."""
    if ranks.size() > 1:
        use_npu()


def shutdown() -> None:
    """Compares the ranks' weights now, and not at exit. It stops the run if they differ."""
    if _watcher is not None:
        _watcher.compare_ranks()


def launch(cards: int | None, device: Device) -> None:
    """Starts one process for each card, for `train --cards`. It returns only in those."""
    is_rehearsal = _watcher is not None and _watcher.device.adapter is None
    if device.adapter is not None or cards == 1:
        ranks.start_ranks(cards)
    elif is_rehearsal and cards:
        ranks.become_first_rank(cards)
    size = max(cards or 1, ranks.size())
    if size > 1 and device.adapter is None and not is_rehearsal:
        raise InputError(
            f"This job has {size} ranks, and several ranks need NPUs and Huawei's adapter.\n"
            f"To rehearse rank 0 on the CPU, run: {COMMAND} run --cards {size} train.py"
        )
    if size > 1:
        watch_sessions(device)


def device_of_rank() -> Device:
    """Returns the device for a collective op, for a script that may not have called `init`."""
    return (_watcher or watch_sessions(choose_device("auto"))).device


def training_device(wanted: str, precision_mode: str | None, allow_unproven: bool) -> Device:
    device = _choose(wanted, precision_mode, training=True)
    return replace(device, allow_unproven=device.allow_unproven or allow_unproven)


def _choose(wanted: str, precision_mode: str | None, training: bool) -> Device:
    """Chooses the device once. The CPU ignores a precision mode, so a script runs anywhere."""
    require_precision_mode(precision_mode, training)
    device = choose_device(wanted) if _watcher is None else _watcher.device
    return replace(device, precision_mode=device.precision_mode or precision_mode)


def watch_sessions(
    device: Device, wanted: str = "auto", steps: int | None = None, owns_process: bool = False
) -> Watcher:
    """Starts this process's watcher, or adds the new settings to the one that it has."""
    global _watcher
    if _watcher is not None:
        _watcher.device = replace(
            _watcher.device,
            precision_mode=_watcher.device.precision_mode or device.precision_mode,
            allow_unproven=_watcher.device.allow_unproven or device.allow_unproven,
        )
        _watcher.step_limit = _watcher.step_limit or steps
        return _watcher

    size = ranks.size()
    # Exit handlers run in reverse order. So this one follows the adapter's, and `finish` leads.
    atexit.register(_exit_with_our_status)
    if device.adapter is None:
        from ascend_mnist.npu.rehearsal import Rehearsal

        why = "the CPU was asked for" if wanted == "cpu" else "no NPU adapter is installed"
        say(f"This is a rehearsal on the CPU, as {why}.")
        ported.install()
        watcher: Watcher = Rehearsal(device, steps, owns_process)
    else:
        if size > 1:
            ranks.prepare_hccl()
        say(f"Using the NPU, through {device.adapter}.")
        import_adapter(device.adapter)
        from ascend_mnist.npu.card_run import CardRun
        from ascend_mnist.npu.hccl import ask_for_rank

        if size > 1 and not ranks.is_given():
            ask_for_rank(device)
        watcher = CardRun(device, steps, owns_process)
    _watcher = watcher
    atexit.register(watcher.finish)
    if "tensorflow" in sys.modules:
        _install_hooks(watcher)
    else:
        sys.meta_path.insert(0, _AfterTensorFlow(lambda: _install_hooks(watcher)))
    return watcher


def _exit_with_our_status() -> None:
    """Exits with our status, even if the script caught our stop, or met it in a thread."""
    if _watcher is not None and _watcher.exit_status:
        exit_now(_watcher.exit_status)


def _install_hooks(watcher: Watcher) -> None:
    from ascend_mnist.npu.hooks import SessionHooks

    SessionHooks(watcher).install()


class _AfterTensorFlow:
    """An import finder that runs an action once the script itself has imported TensorFlow.

    Many scripts set environment variables or seeds first, so importing TensorFlow ahead of them
    could change their results.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """Returns the spec that the other finders give, with a loader that also runs the action."""
        if name != "tensorflow" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.origin is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_act(module: Any) -> None:
            execute(module)
            sys.meta_path.remove(self)
            self._action()

        spec.loader.exec_module = execute_then_act
        return spec
