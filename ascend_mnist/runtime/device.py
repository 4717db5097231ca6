"""Chooses between the CPU and the NPU, and loads the NPU's adapter."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import importlib.util
import io
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from typing import Any

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.runtime.startup import installed_version, load_tensorflow

DEVICES = ("auto", "cpu", "npu")
PRECISION_MODES = (
    "allow_fp32_to_fp16",
    "allow_mix_precision",
    "allow_mix_precision_fp16",
    "force_fp16",
    "allow_fp32_to_bf16",
    "allow_mix_precision_bf16",
    "cube_fp16in_fp32out",
    "force_fp32",
    "must_keep_origin_dtype",
)
ADAPTERS = ("npu_bridge", "npu_device")
REHEARSED = "rehearsal"  # the origin of the CPU equivalents, which have the adapters' names
ADAPTER_VERSIONS = (
    "npu_bridge needs TensorFlow 1.15 on Python 3.7, "
    "and npu_device needs TensorFlow 2.6.5 on Python 3.7 to 3.9"
)
# The ops that must not stay on the host, whose kernels also have names such as _FusedConv2D.
HEAVY_OP = re.compile("Conv[23]D|DepthwiseConv|MatMul|Einsum|Apply")
_ABORT_HINT = (
    "The process was cut short before any step was proved on the NPU. "
    "The adapter aborts it when there is no usable card.\n"
    "Check the card with `npu-smi info`, and its number in ASCEND_DEVICE_ID. "
    "To work without the NPU, pass --device cpu."
)
_hint_shells: list[subprocess.Popen[bytes]] = []


@dataclass(frozen=True)
class Device:
    adapter: str | None = None  # None is the CPU
    precision_mode: str | None = None  # None leaves the choice to the chip
    allow_unproven: bool = False

    @property
    def may_use_float16(self) -> bool:
        """Even force_fp32 gives float16 inputs to convolutions and matrix products."""
        return self.adapter is not None and self.precision_mode != "must_keep_origin_dtype"

    def load(self) -> None:
        """Imports TensorFlow and the adapter. On an NPU the logs stay: the vendor writes there."""
        load_tensorflow(quiet=self.adapter is None)
        if self.adapter is not None:
            import_adapter(self.adapter)


CPU = Device()


def choose_device(
    wanted: str,
    precision_mode: str | None = None,
    allow_unproven: bool = False,
    training: bool = False,
) -> Device:
    """Picks the device with no import, and refuses values on which the adapter would abort."""
    if wanted not in DEVICES:
        raise InputError(f"The device is {wanted!r}. It takes one of: {', '.join(DEVICES)}")
    require_precision_mode(precision_mode, training)
    adapter = None if wanted == "cpu" else _installed_adapter()
    if adapter is None:
        if wanted == "npu":
            raise InputError(
                "--device npu needs Huawei's TensorFlow adapter, and none is installed.\n"
                f"{ADAPTER_VERSIONS}. Each must match your CANN version."
            )
        if precision_mode is not None:
            raise InputError("--precision_mode applies to an NPU, and this run is on the CPU.")
        return CPU

    variable = "ASCEND_DEVICE_ID" if "ASCEND_DEVICE_ID" in os.environ else "DEVICE_ID"
    device_id = os.environ.get(variable, "0")
    if not re.fullmatch("[0-9]{1,9}", device_id):
        raise InputError(f"{variable} is {device_id!r}. Set it to a card's number, such as 0.")
    return Device(adapter, precision_mode, allow_unproven)


def require_precision_mode(precision_mode: str | None, training: bool) -> None:
    if precision_mode not in (None, *PRECISION_MODES):
        raise InputError(f"--precision_mode takes one of: {', '.join(PRECISION_MODES)}")
    if training and precision_mode == "force_fp16":
        raise InputError(
            "--precision_mode force_fp16 is for inference only. Train with allow_mix_precision."
        )


def _installed_adapter() -> str | None:
    # CANN can put both on the path.
    adapters = reversed(ADAPTERS) if installed_version() >= (2,) else ADAPTERS
    specs = filter(None, map(importlib.util.find_spec, adapters))
    return next((spec.name for spec in specs if spec.origin != REHEARSED), None)


@functools.lru_cache(maxsize=None)
def import_adapter(adapter: str) -> None:
    """Imports the adapter once, in the order that Huawei documents."""
    _arm_abort_hint()
    # When its native library fails to load, the adapter prints the cause and raises another.
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            package = importlib.import_module(adapter)
            if adapter == "npu_bridge":
                importlib.import_module("npu_bridge.npu_init")
            else:
                # `compat` is both this attribute and a folder, and only the attribute has it.
                enable_v1 = package.compat.enable_v1
                importlib.import_module("npu_device.compat.v1.npu_init")
                enable_v1()
    except Exception as error:
        raise CommandError(
            f"{adapter} is installed, but does not load:\n"
            f"{printed.getvalue()}{type(error).__name__}: {error}\n"
            f"Source CANN's set_env.sh first. {ADAPTER_VERSIONS}.\n"
            "To work without the NPU, pass --device cpu."
        ) from error


def _arm_abort_hint() -> None:
    """Starts a shell that prints the hint if its pipe closes empty, as after an abort."""
    words = ["/bin/sh", "-c", 'read -r line || echo "$0" >&2', _ABORT_HINT]
    _hint_shells.append(subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL))
    atexit.register(cancel_abort_hint)


def cancel_abort_hint() -> None:
    """Ends that shell. Call it once the card has answered."""
    while _hint_shells:
        _hint_shells.pop().communicate(b"\n")


def say(message: str) -> None:
    """Prints to stderr, so that a script's own output stays as it is."""
    stream: Any = sys.__stderr__ if getattr(sys.stderr, "closed", False) else sys.stderr
    stream.write(f"ascend-mnist: {message}\n")
    stream.flush()


def explanation(failure: str) -> str:
    """Returns the known causes of the errors in a failure's text, or ""."""
    from ascend_mnist.logs.explain import explain_text  # late, as every command imports this file

    return explain_text(failure, "training")
