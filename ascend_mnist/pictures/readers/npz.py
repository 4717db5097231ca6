"""An .npz with Keras's names: x_train and y_train, and perhaps x_test and y_test."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import IO, Iterator

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.readers.arrays import CHUNK, Array, from_arrays
from ascend_mnist.pictures.readers.files import Stored, check_size, reading

_KIND = "an .npz file"
_SPLITS = {"train": "train", "val": "validation", "test": "test"}


def read_npz(path: Path) -> Stored:
    with reading(path, _KIND), zipfile.ZipFile(path) as archive:
        members = {Path(name).stem.lower(): name for name in archive.namelist()}
        splits = {}
        for suffix, split in _SPLITS.items():
            names = [f"x_{suffix}", f"y_{suffix}"]
            missing = [name for name in names if name not in members]
            if missing == names and split != "train":
                continue
            if missing:
                raise InputError(
                    f"{path} has no {missing[0]}. It needs x_train and y_train, and may have "
                    f"x_test and y_test. It has: {', '.join(members)}"
                )
            with archive.open(members[names[0]]) as x, archive.open(members[names[1]]) as y:
                splits[split] = _array(path, x, y)
    return from_arrays(splits)


def _array(path: Path, images_file: IO[bytes], labels_file: IO[bytes]) -> Array:
    shape, is_column_major, dtype = _read_header(path, images_file, kinds="biuf")
    start = images_file.tell()

    def chunks() -> Iterator[np.ndarray]:
        with zipfile.ZipFile(path) as archive, archive.open(images_file.name) as file:
            file.seek(start)
            for content in iter(lambda: file.read(CHUNK * dtype.itemsize), b""):
                yield np.frombuffer(content, dtype)

    return Array(path, _KIND, shape, _read_labels(path, labels_file), chunks, is_column_major)


def _read_labels(path: Path, file: IO[bytes]) -> np.ndarray:
    shape, _, _ = _read_header(path, file, kinds="biufU")
    file.seek(0)
    labels: np.ndarray = np.lib.format.read_array(file, allow_pickle=False)
    if shape[1:] in ((), (1,)):
        return labels.ravel()
    if len(shape) > 2 or not np.isin(labels, (0, 1)).all() or (labels.sum(axis=1) != 1).any():
        raise InputError(f"{path} has labels of shape {list(shape)}, and they are not one-hot.")
    return np.asarray(labels.argmax(axis=1))


def _read_header(path: Path, file: IO[bytes], kinds: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    np.lib.format.read_magic(file)
    shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(file)
    if not shape or dtype.kind not in kinds:
        name = Path(file.name).stem
        raise InputError(f"{path}: {name} is {dtype} {list(shape)}. Save an array of numbers.")
    check_size(path, shape)
    return shape, is_column_major, dtype
