"""Opens a --source: a picture, a folder of pictures, an .npy, or an .npz keyed by input name."""

from __future__ import annotations

import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from ascend_mnist.board.graph_input import GraphInput
from ascend_mnist.errors import InputError
from ascend_mnist.pictures.decode import find_pictures, read_pixels

MOST_NPZ_BYTES = 2**31  # an .npz is unpacked into memory
_LABELS = "labels"
_SPLITS = {"train", "test", "val", "valid", "validation"}


@dataclass(frozen=True)
class Pictures:
    """Stands in for a uint8 array [rows, height, width, channels], and reads rows on demand."""

    paths: list[Path]
    shape: tuple[int, ...]
    dtype: Any = np.dtype(np.uint8)  # noqa: RUF009

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.stack([read_pixels(path, *self.shape[1:]) for path in self.paths[rows]])


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    values: Sequence[np.ndarray | Pictures]  # for each input
    labels: list[int] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    pictures: list[str] = field(default_factory=list)


def open_source(
    path: Path, inputs: Sequence[GraphInput], class_names: Sequence[str] = ()
) -> Source:
    """`class_names` are the model's own, where they are known."""
    if not path.exists():
        raise InputError(f"--source: {path} does not exist.")
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix != ".npz" and len(inputs) > 1:
        raise InputError(
            f"The graph has {len(inputs)} inputs, so --source must be an .npz with these keys: "
            f"{', '.join(map(str, inputs))}"
        )
    if suffix not in (".npy", ".npz"):
        return _pictures(path, inputs[0], class_names)
    try:
        if zipfile.is_zipfile(path):
            return _named_arrays(path, inputs)
        return Source(str(path), [np.load(path, mmap_mode="r")] * len(inputs))
    except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged, or holds something other than NumPy arrays of numbers. "
            "Save it with numpy.save or numpy.savez."
        ) from error


def _named_arrays(path: Path, inputs: Sequence[GraphInput]) -> Source:
    with np.load(path) as arrays:
        size = sum(entry.file_size for entry in arrays.zip.infolist())
        if size > MOST_NPZ_BYTES:
            raise InputError(
                f"{path} unpacks to {size >> 20:,} MB, past the limit of {MOST_NPZ_BYTES >> 20:,} "
                "MB. Save fewer rows, or use an .npy, which has no limit."
            )
        keys = {key.partition(":")[0]: key for key in arrays.files}  # x:0 stands for x
        missing = [each for each in inputs if each.name not in keys]
        if missing:
            raise InputError(
                f"{path} has no key for the input {', '.join(map(str, missing))}. "
                f"Its keys are: {', '.join(arrays.files)}"
            )
        values = [np.asarray(arrays[keys.pop(each.name)]) for each in inputs]
        labels = np.ravel(arrays[keys[_LABELS]]) if _LABELS in keys else np.zeros(0, int)
    if labels.dtype.kind not in "iu" or (labels < 0).any():
        raise InputError(f"In {path}, {_LABELS} must be class numbers, as integers from 0 up.")
    return Source(str(path), values, labels.tolist())


def _pictures(path: Path, graph_input: GraphInput, class_names: Sequence[str]) -> Source:
    shape = _picture_shape(graph_input)
    paths = find_pictures([path])
    names = [each.relative_to(path if path.is_dir() else path.parent) for each in paths]
    labels, class_names = _labels(names, class_names)
    pictures = Pictures(paths, (len(paths), *shape))
    return Source(str(path), [pictures], labels, class_names, [n.as_posix() for n in names])


def _picture_shape(graph_input: GraphInput) -> tuple[int, ...]:
    sizes = graph_input.picture_shape or (graph_input.shape or ())[1:]
    if graph_input.shape is None or None in sizes:
        raise InputError(
            f"The input {graph_input} leaves the size of its pictures open. "
            f"Give it, such as: --input_shape {graph_input.name}:1,224,224,3"
        )
    known = tuple(size or 0 for size in sizes)
    if graph_input.picture_shape:
        return known
    if len(known) == 2 and min(known) > 4:  # fewer would be channels
        return (*known, 1)
    if len(known) == 1:  # a square picture in one row, as a dense network takes it
        for channels in (1, 3):
            side = round((known[0] / channels) ** 0.5)
            if side > 4 and side * side * channels == known[0]:
                return side, side, channels
    raise InputError(
        f"The input {graph_input} is not a batch of grey or colour pictures. "
        "Give its values as an .npy."
    )


def _labels(names: list[Path], known: Sequence[str]) -> tuple[list[int], list[str]]:
    """From class folders. There are none unless every picture lies in one."""
    depth = 1 if {name.parts[0].lower() for name in names} <= _SPLITS else 0
    if any(len(name.parts) <= depth + 1 for name in names):
        return [], []
    folders = [name.parts[depth] for name in names]
    if not known and all(folder.isdecimal() and len(folder) < 10 for folder in folders):
        return [int(folder) for folder in folders], []
    numbers = {name: number for number, name in enumerate(known or sorted(set(folders)))}
    if len(numbers) < 2 or not numbers.keys() >= set(folders):
        return [], []
    return [numbers[folder] for folder in folders], list(numbers)
