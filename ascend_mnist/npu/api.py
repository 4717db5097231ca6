"""`use_npu` and `session_config`."""

from __future__ import annotations

import atexit
import importlib
from dataclasses import replace
from typing import TYPE_CHECKING

from ascend_mnist.errors import InputError
from ascend_mnist.npu import ranks
from ascend_mnist.npu.after_import import after_import
from ascend_mnist.npu.device import Device, choose_device, import_adapter, require_precision_mode
from ascend_mnist.npu.rehearsal import Rehearsal
from ascend_mnist.npu.watcher import Watcher, exit_now, say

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
        raise InputError(f"steps is {steps}. It takes a whole number above 0.")
    watch_sessions(device, precision_mode, allow_unproven_npu, steps, owns_process=False)


def session_config(
    config: tf.ConfigProto | None = None,
    *,
    device: str = "auto",
    precision_mode: str | None = None,
    training: bool = True,
) -> tf.ConfigProto:
    """A copy of `config` that selects the NPU, for people who open their own session.

    It loads the adapter, and with none it selects the CPU. Only `use_npu` gives a proof.
    """
    chosen = _choose(device, precision_mode, training)
    if chosen.adapter is not None:
        import_adapter(chosen.adapter)
    importlib.import_module("tensorflow")  # first, as that may install hooks that need the next
    from ascend_mnist.npu.session import config_for

    return config_for(chosen, training, config)


def init() -> None:
    """With several ranks, loads the adapter and starts the proof, as `use_npu` does."""
    if ranks.size() > 1:
        use_npu()


def shutdown() -> None:
    """Compares the ranks' weights now, and not at exit."""


def launch(cards: int | None, device: Device) -> None:
    """Starts one process for each card, as `--cards` does, and returns only in those."""
    if device.adapter is not None:
        ranks.start_ranks(cards)
    init()


def device_of_rank() -> Device:
    init()
    assert _watcher is not None
    return _watcher.device


def watch_sessions(
    wanted: str,
    precision_mode: str | None,
    allow_unproven: bool,
    steps: int | None,
    owns_process: bool,
) -> Watcher:
    """`use_npu`, for a caller that may be the `run` command."""
    global _watcher
    device = _choose(wanted, precision_mode, training=True)
    device = replace(device, allow_unproven=device.allow_unproven or allow_unproven)
    if _watcher is not None:
        _watcher.device = device
        _watcher.step_limit = _watcher.step_limit or steps
        return _watcher

    # Exit handlers run in reverse order. So this one follows the adapter's, and `finish` leads.
    atexit.register(_keep_failure_status)
    if device.adapter is None:
        why = "the CPU was asked for" if wanted == "cpu" else "no NPU adapter is installed"
        say(f"This is a rehearsal on the CPU, as {why}.")
        watcher: Watcher = Rehearsal(steps, owns_process)
    else:
        say(f"Using the NPU, through {device.adapter}.")
        import_adapter(device.adapter)
        from ascend_mnist.npu.card_run import CardRun

        watcher = CardRun(device, steps, owns_process)
    _watcher = watcher
    atexit.register(watcher.finish)
    after_import("tensorflow", lambda: _install_hooks(watcher))
    return watcher


def _choose(wanted: str, precision_mode: str | None, training: bool) -> Device:
    """The first choice holds. The CPU ignores a precision mode, so that a script runs anywhere."""
    require_precision_mode(precision_mode, training)
    device = choose_device(wanted) if _watcher is None else _watcher.device
    return replace(device, precision_mode=device.precision_mode or precision_mode)


def _keep_failure_status() -> None:
    """A script that caught our stop, or met it in a thread, must not end as a success."""
    if _watcher is not None and _watcher.stop_status:
        exit_now(_watcher.stop_status)


def _install_hooks(watcher: Watcher) -> None:
    from ascend_mnist.npu.hooks import SessionHooks

    SessionHooks(watcher).install()
