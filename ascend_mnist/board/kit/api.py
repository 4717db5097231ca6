"""`ascend_mnist.kit`, and the request that it and the command check before any long work."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ContextManager, Mapping, Sequence

import numpy as np

from ascend_mnist.board.bins import Encoding
from ascend_mnist.board.folders import Show, show_nothing
from ascend_mnist.board.kit import record
from ascend_mnist.chips import find_chip
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import recover_folder, replace_folder
from ascend_mnist.metadata.manifest import model_of
from ascend_mnist.pictures.preparation import FITS, RESIZES
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow, quietly

if TYPE_CHECKING:
    from ascend_mnist.board.kit.contents import KitReport

_FIX_KEYWORDS = ("outputs", "input_shape", "set", "signature", "inputs")


def kit(
    model: Any, output_dir: str | os.PathLike[str], *, soc_version: str, **flags: Any
) -> KitReport:
    """Writes one folder that converts a model on a board, checks it there, and runs it.

        kit(model, "kit", soc_version="Ascend310B4", source="photos", mean=0, std=255)

    `model` is anything that `fix` takes, such as a path or a live Keras model. The keywords are
    the command's flags, and `progress`, which is called with the name of each step. `source` may
    also be an array or a dict of arrays, and `class_names` a list.

    Raises InputError if the call or the model is unusable, and CommandError if atc would refuse
    the model or float16 would ruin its answers. An earlier kit then stays as it was.
    """
    for_fix = {name: flags.pop(name) for name in _FIX_KEYWORDS if name in flags}
    return write_kit(Request(model, Path(output_dir), soc_version, for_fix=for_fix, **flags))


@dataclass
class Request:
    """What the user asks of `kit`. The fields from `model` to `fit` are the command's flags."""

    model: Any
    output_dir: Path
    soc_version: str
    source: Any = None  # a path, an array, or arrays by input name. None is the test split
    data: str | Path | None = None
    labels: str | Path | None = None
    class_names: str | Path | Sequence[str] | None = None
    count: int | None = None
    batch_size: int | str | Sequence[int] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    dtype: str | None = None
    resize: str | None = None
    fit: str | None = None
    for_fix: Mapping[str, Any] = field(default_factory=dict)
    progress: Show = show_nothing
    command: str = "kit(model, ..."  # how the user's call starts, for a question to repeat it
    around_fix: ContextManager[None] = field(default_factory=contextlib.nullcontext)

    def __post_init__(self) -> None:
        self.chip = find_chip(self.soc_version)
        mean, std = _numbers("mean", self.mean), _numbers("std", self.std)
        self.encoding = Encoding(self.dtype, mean, std, self.bgr)
        self.batch_sizes = _batch_sizes(self.batch_size)
        for name, choices in (("resize", RESIZES), ("fit", FITS)):
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"--{name} is one of {', '.join(choices)}.")
        if self.count is not None and not (isinstance(self.count, int) and self.count > 0):
            raise InputError(f"--count is an integer above 0, not {self.count!r}.")
        if self.source is not None and self.data:
            raise InputError("Give either --source or --data, not both.")
        if self.source is None and not self.data:
            self.source = self.for_fix.get("inputs")
        if _is_path(self.source) and not os.path.exists(self.source):
            raise InputError(f"--source: {self.source} does not exist.")
        is_ours = _is_path(self.model) and model_of(Path(self.model))
        if self.source is None and not (self.data or is_ours or self.encoding.has_scale):
            raise InputError("Give --source, with inputs for the model: pictures, .npy or .npz.")


def write_kit(request: Request) -> KitReport:
    """Writes the kit aside, and then puts it in the place of an earlier one."""
    folder = request.output_dir
    recover_folder(folder)
    # A file of an earlier kit that has been changed is in the way, and so is any other folder's.
    names, is_new = list(record.listed_files(folder)), not record.is_kit(folder)
    with replace_folder(folder, record.own_files, names=names, exclusive=is_new) as staging:
        request.progress("Starting TensorFlow")
        if "tensorflow" not in sys.modules:  # a live model has settled oneDNN already
            expect_single_runs()
        load_tensorflow()
        from ascend_mnist.board.kit.contents import KitWriter

        with tempfile.TemporaryDirectory(dir=staging.parent) as scratch, quietly():
            return KitWriter(request, staging, Path(scratch)).write()


def _numbers(name: str, given: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if given is None:
        return None
    values = np.ravel(given)
    if not (values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()):
        raise InputError(f"--{name} is a number, or one for each channel, not {given!r}.")
    return tuple(map(float, values))


def _batch_sizes(given: int | str | Sequence[int] | None) -> list[int]:
    """Returns the sizes from the smallest up. With none, the graph's own applies."""
    if given is None:
        return []
    text = ",".join(map(str, np.ravel(given))).replace(" ", "")
    if not re.fullmatch(r"[1-9]\d{0,8}(,[1-9]\d{0,8}){0,99}", text):  # 100 is atc's limit
        raise InputError(f"--batch_size is one size, or up to 100 such as 1,4,8, not {given!r}.")
    return sorted(set(map(int, text.split(","))))


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))
