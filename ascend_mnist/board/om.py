"""Opens an .om with the runner, and turns its failures into the toolkit's errors."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

import numpy as np

from ascend_mnist.board.folders import Latency, open_inputs, run_folder
from ascend_mnist.errors import CommandError, InputError

if TYPE_CHECKING:
    from ascend_mnist.board.runner import Model

# pyACL is initialised once in a process, so all open models share the device.
_device = contextlib.ExitStack()
_chip_of_each_model: list[str] = []


def is_om(path: Path) -> bool:
    return path.suffix.lower() == ".om"


def has_pyacl() -> bool:
    try:
        import acl  # noqa: F401
    except ImportError:
        return False
    return True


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
        with _shared_device() as chip, opened_model(str(path)) as model:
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


@contextlib.contextmanager
def _shared_device() -> Iterator[str]:
    from ascend_mnist.board.runner import opened_device

    chip = _chip_of_each_model[0] if _chip_of_each_model else _device.enter_context(opened_device())
    _chip_of_each_model.append(chip)
    try:
        yield chip
    finally:
        _chip_of_each_model.pop()
        if not _chip_of_each_model:
            _device.close()


def run_om(path: Path, input_dir: Path, output_dir: Path, verb: str) -> tuple[Latency, str]:
    """Writes the outputs for every file that `bins` wrote. Also returns the chip's name."""
    inputs = open_inputs(input_dir)
    with opened_om(path) as (model, chip):
        return run_folder(model, inputs, output_dir, verb), chip
