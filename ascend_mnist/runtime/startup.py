"""Imports TensorFlow quickly and quietly, and is the one place that turns oneDNN on or off."""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import logging
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Iterator

# oneDNN trains several times faster, but is off by default on AMD, and crashes 2.6.5.
_FIRST_VERSION_FOR_ONEDNN = (2, 16)
_TINY_INPUT = 4096  # bytes


def load_tensorflow(quiet: bool = True) -> None:
    """Imports TensorFlow, with the settings that it reads only then. The user's own always win."""
    if "tensorflow" in sys.modules:
        return
    if installed_version() >= _FIRST_VERSION_FOR_ONEDNN:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # no other backend can build into a tf.Graph
    quiet = quiet and os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"

    # The import makes a million objects that live for ever: searching them for garbage is waste.
    gc.disable()
    # Linking each native function at its first call, and not all now, saves a tenth of the time.
    linking = sys.getdlopenflags()
    sys.setdlopenflags(linking & ~os.RTLD_NOW | os.RTLD_LAZY)
    try:
        with _stderr_only_on_failure() if quiet else contextlib.nullcontext():
            import tensorflow as tf
    finally:
        sys.setdlopenflags(linking)
        gc.freeze()
        gc.enable()
    if quiet:
        tf.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module="tensorflow|keras")


def expect_inputs_of(size: int) -> None:
    """Turns oneDNN off for tiny inputs, where it costs more than it gains. Call it first."""
    if size <= _TINY_INPUT:
        expect_single_runs()


def expect_single_runs() -> None:
    """Turns oneDNN off, which pays only for a graph that runs many times. Call it first."""
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def onednn_is_on() -> bool:
    """Says whether oneDNN may be on. Unless it is told, TensorFlow decides by the CPU."""
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def installed_version() -> tuple[int, ...]:
    """Returns TensorFlow's major and minor version without importing it, or () if unknown."""
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        return ()
    # Python 3.7 has no importlib.metadata, and the distribution goes by several names.
    for record in Path(spec.origin).parents[1].glob("tensorflow*.dist-info"):
        match = re.match(r"tensorflow(?:_cpu|_gpu|_aarch64)?-(\d+)\.(\d+)", record.name)
        if match:
            return int(match[1]), int(match[2])
    return ()


@contextlib.contextmanager
def _stderr_only_on_failure() -> Iterator[None]:
    """Hides what native code logs during the import, before it has read its log level.

    Another process holds that text, so that it is still printed if this one aborts.
    """
    relay = "import sys; sys.stderr.buffer.write(sys.stdin.buffer.read())"
    command = [sys.executable, "-I", "-S", "-c", relay]
    # Its own session keeps Ctrl-C from it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as holder:
        assert holder.stdin
        original = os.dup(2)
        os.dup2(holder.stdin.fileno(), 2)
        try:
            yield
            holder.kill()
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hides warnings, which advise whoever builds a model. Afterwards each setting is as it was."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    with warnings.catch_warnings(), contextlib.ExitStack() as stack:
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("tensorflow", "absl")):
            logger.addFilter(is_error)
            stack.callback(logger.removeFilter, is_error)
        yield
