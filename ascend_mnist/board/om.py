"""Opens an .om with the runner, and turns its failures into the toolkit's errors."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

import numpy as np

from ascend_mnist.errors import CommandError, InputError

if TYPE_CHECKING:
    from ascend_mnist.board.runner import Model

device = contextlib.ExitStack()  # pyACL can start only once in a process, so this stays open


def is_om(path: Path) -> bool:
    return path.suffix.lower() == ".om"


@contextlib.contextmanager
def opened_om(path: Path) -> Iterator[tuple[Model, str]]:
    """Yields the model, and the name of the chip that it runs on."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Convert the graph first, with make atc.")
    try:
        from ascend_mnist.board.runner import RunnerError, opened_model
    except ImportError as error:
        raise InputError(
            f"An .om runs only on an Ascend chip, and {sys.executable} cannot import pyACL: "
            f"{error}\nOn a board, first source CANN's set_env.sh, such as "
            "/usr/local/Ascend/ascend-toolkit/set_env.sh"
        ) from error
    try:
        chip = _open_device()
        with opened_model(str(path)) as model:
            yield model, chip
    except RunnerError as error:
        raise CommandError(str(error)) from error


def call_om(model: Model, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Runs one batch of a model that stays open after a failure."""
    from ascend_mnist.board.runner import RunnerError

    try:
        return model(inputs)
    except RunnerError as error:
        raise CommandError(str(error)) from error


@functools.lru_cache(maxsize=None)
def _open_device() -> str:
    from ascend_mnist.board.runner import opened_device

    chip = device.enter_context(opened_device())
    device.callback(_open_device.cache_clear)
    weakref.finalize(device, device.close)  # at exit these run newest first, so models go before
    return chip
