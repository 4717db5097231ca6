"""Runs a training script unchanged: on the NPU with proof, or as a rehearsal on the CPU."""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import os
import sys
import traceback
import types
from typing import Any

from ascend_mnist.commands.command import new_parser, positive_int, report
from ascend_mnist.commands.flags import add_device_flags
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.npu import ranks
from ascend_mnist.npu.api import training_device, watch_sessions
from ascend_mnist.npu.rehearsal import own_line


def main(argv: list[str]) -> int:
    parser = new_parser("run", __doc__)
    add_device_flags(parser)
    parser.add_argument(
        "--steps", type=positive_int, metavar="N", help="stop after N training steps"
    )
    parser.add_argument(
        "--cards",
        type=positive_int,
        metavar="N",
        help="start one process for each of N cards. With no adapter, rehearse rank 0 of N",
    )
    parser.add_argument(
        "script",
        nargs=argparse.PARSER,
        metavar="SCRIPT",
        help="a Python file. All that follows it goes to the script",
    )
    flags = parser.parse_args(argv)
    script = flags.script[0]
    if not os.path.isfile(script):
        raise InputError(f"{script} is not a file. Give the path of your training script.")

    device = training_device(flags.device, flags.precision_mode, flags.allow_unproven_npu)
    if device.adapter is not None:
        ranks.start_ranks(flags.cards)
    elif flags.cards:
        ranks.become_first_rank(flags.cards)

    sys.argv = flags.script
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    watcher = watch_sessions(device, flags.device, flags.steps, owns_process=True)
    status: Any = 0
    try:
        status = _run_as_main(script)
    except SystemExit as stop:
        status = stop.code
    watcher.script_failed = bool(status) and not watcher.is_stopped
    if watcher.is_stopped:
        watcher.end_process()
    raise SystemExit(status)  # which may be a message


def _run_as_main(script: str) -> int:
    """Runs a script as Python does. runpy would take `__main__` from threads that outlive it."""
    path = os.path.join(os.getcwd(), script) if sys.version_info >= (3, 9) else script
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    module = types.ModuleType("__main__")
    vars(module).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__main__"] = module
    source = loader.get_data(path)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SystemExit:
        raise
    except CommandError as error:  # from the toolkit, which the script called
        file, line = own_line(traceback.extract_tb(error.__traceback__))
        report(f"{file}:{line}: {error}")
        return error.exit_status
    except BaseException as error:
        own_frames = error.__traceback__ and error.__traceback__.tb_next
        sys.last_value = error.with_traceback(own_frames)
        sys.excepthook(type(error), error, own_frames)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0
