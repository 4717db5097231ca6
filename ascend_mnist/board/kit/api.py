"""`ascend_mnist.kit`, which the command calls too. It checks its arguments before any long work."""

from __future__ import annotations

import contextlib
import os
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Mapping, Sequence, Union

import numpy as np

from ascend_mnist.board.bins import FILE_DTYPES, Encoding
from ascend_mnist.board.classifier import read_class_names
from ascend_mnist.board.kit import record
from ascend_mnist.chips import find_chip
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import recover_folder, replace_folder
from ascend_mnist.metadata.manifest import model_of
from ascend_mnist.pictures.preparation import FITS, RESIZES
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow, quietly

if TYPE_CHECKING:
    from ascend_mnist.board.kit.contents import KitReport

AnyPath = Union[str, "os.PathLike[str]"]
_MOST_BATCH_SIZES = 100  # atc's limit


def kit(
    model: Any,
    output_dir: AnyPath,
    *,
    soc_version: str,
    source: AnyPath | np.ndarray | Mapping[str, np.ndarray] | None = None,
    data: AnyPath | None = None,
    labels: AnyPath | None = None,
    class_names: AnyPath | Sequence[str] | None = None,
    count: int | None = None,
    batch_size: int | str | Sequence[int] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    dtype: str | None = None,
    resize: str | None = None,
    fit: str | None = None,
    progress: Callable[[str], None] = lambda step: None,
    around_fix: ContextManager[None] | None = None,
    **for_fix: Any,
) -> KitReport:
    """Writes one folder that converts a model on a board, checks it there, and runs it.

    `model` is anything that `fix` takes, such as a path or a live Keras model. The keywords are
    the command's flags, and those that are not named here go to `fix`. `source` may also be an
    array or a dict of arrays, and `class_names` a list. `progress` is called with each step,
    and `around_fix` is entered while the model is frozen: the command limits its memory there.

    Raises InputError if the call or the model is unusable, and CommandError if atc would refuse
    the model or float16 would ruin its answers. An earlier kit then stays as it was.
    """
    folder, chip = Path(output_dir), find_chip(soc_version)
    chosen = {"soc_version": chip.name, "source": source, "data": data, "labels": labels}
    chosen.update(class_names=class_names, count=count, batch_size=batch_size, mean=mean, std=std)
    chosen.update(bgr=bgr or None, dtype=dtype, resize=resize, fit=fit)
    _require_usable(chosen)
    encoding = Encoding(dtype, _numbers("mean", mean), _numbers("std", std), bgr)
    batch_sizes = _batch_sizes(batch_size)
    if isinstance(class_names, (str, os.PathLike)):
        class_names = read_class_names(Path(class_names))
    if source is None and data is None:
        source = for_fix.get("inputs")
        if source is None and not (_is_path(model) and model_of(Path(model))):
            raise InputError("Give --source, with inputs for the model: pictures, .npy or .npz.")

    # A file of an earlier kit that has been changed is in the way, and so is any other folder's.
    recover_folder(folder)
    names, is_new = list(record.listed_files(folder)), not record.is_kit(folder)
    with replace_folder(
        folder, record.own_files, names=names, exclusive=is_new
    ) as staging, tempfile.TemporaryDirectory(dir=staging.parent) as scratch:
        progress("Starting TensorFlow")
        expect_single_runs()
        load_tensorflow()
        from ascend_mnist.board.kit.contents import Request, write_contents

        request = Request(
            model=model,
            folder=folder,
            chip=chip,
            source=_as_file(source, Path(scratch)),
            data=None if data is None else Path(data),
            for_source={"labels": labels and Path(labels), "resize": resize, "fit": fit},
            class_names=[str(name) for name in (() if class_names is None else class_names)],
            count=count,
            batch_sizes=batch_sizes,
            encoding=encoding,
            for_fix=for_fix,
            around_fix=around_fix or contextlib.nullcontext(),
            call=_start_of_call(model, folder, chosen),
        )
        with quietly():
            return write_contents(request, staging, Path(scratch), progress)


def _require_usable(chosen: Mapping[str, Any]) -> None:
    if chosen["source"] is not None and chosen["data"] is not None:
        raise InputError("Give either --source or --data, not both.")
    if _is_path(chosen["source"]) and not os.path.exists(chosen["source"]):
        raise InputError(f"--source: {chosen['source']} does not exist.")
    for name, choices in (("dtype", FILE_DTYPES), ("resize", RESIZES), ("fit", FITS)):
        if chosen[name] not in (None, *choices):
            raise InputError(f"{name} is one of {', '.join(choices)}, not {chosen[name]!r}.")
    count = chosen["count"]
    if count is not None and not (isinstance(count, int) and count > 0):
        raise InputError(f"count is an integer above 0, not {count!r}.")


def _numbers(name: str, given: float | Sequence[float] | None) -> tuple[float, ...] | None:
    if given is None:
        return None
    values = np.ravel(given)
    is_usable = values.size and values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not is_usable or (name == "std" and values.min() <= 0):
        above = " above 0" if name == "std" else ""
        raise InputError(f"{name} is a number{above}, or one for each channel, not {given!r}.")
    return tuple(map(float, values))


def _batch_sizes(given: int | str | Sequence[int] | None) -> list[int]:
    words = [] if given is None else _flag_text(given).split(",")
    if len(words) > _MOST_BATCH_SIZES or not all(
        word.strip().isdecimal() and len(word) < 10 and int(word) for word in words
    ):
        raise InputError(
            f"--batch_size is one size, or a list of up to {_MOST_BATCH_SIZES} such as 1,4,8. "
            f"{given!r} is neither."
        )
    return sorted(set(map(int, words)))


def _as_file(source: Any, scratch: Path) -> Path | None:
    """Saves arrays from memory, so that they are read as those of a file are."""
    if source is None or _is_path(source):
        return None if source is None else Path(source)
    if isinstance(source, Mapping):
        np.savez(scratch / "source.npz", **source)
        return scratch / "source.npz"
    np.save(scratch / "source.npy", source)
    return scratch / "source.npy"


def _start_of_call(model: Any, folder: Path, chosen: Mapping[str, Any]) -> str:
    """Spells this call without fix's keywords, for a question to complete."""
    given = {name: value for name, value in chosen.items() if value is not None}
    if not _is_path(model):
        return f"kit(model, {str(folder)!r}" + "".join(
            f", {name}={_python_text(name, value)}" for name, value in given.items()
        )
    words = ["kit", os.fspath(model), "--output_dir", str(folder)]
    for name, value in given.items():
        words.append("--bgr" if name == "bgr" else f"--{name}={_flag_text(value)}")
    return " ".join(map(shlex.quote, words))


def _flag_text(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return ",".join(map(str, value))
    return "FILE" if isinstance(value, (np.ndarray, Mapping)) else str(value)


def _python_text(name: str, value: Any) -> str:
    if isinstance(value, (np.ndarray, Mapping)):
        return name
    return repr(os.fspath(value) if _is_path(value) else value)


def _is_path(value: Any) -> bool:
    return isinstance(value, (str, os.PathLike))
