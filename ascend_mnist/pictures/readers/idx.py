"""IDX files, gzipped or not, as MNIST, Fashion-MNIST and EMNIST are published."""

from __future__ import annotations

import gzip
import io
import re
from pathlib import Path
from typing import Iterator

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.readers.arrays import CHUNK, Array, from_arrays
from ascend_mnist.pictures.readers.files import Stored, check_size, reading

# Mirrors vary the spelling, and EMNIST puts the name of its set first.
_NAME = re.compile(
    r"(?P<set>.*?)(?P<split>train|t10k|test)-(?P<content>images|labels)[-.]idx\d-ubyte(\.gz)?"
)
_KIND = "an IDX file"
_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name)) and path.is_file()


def read_idx(path: Path) -> Stored:
    """`path` is any one file of a set."""
    files = {}
    for file in sorted(filter(is_idx, path.parent.iterdir()), reverse=True):
        name = _NAME.fullmatch(file.name)
        if name and name["set"] == set_name(path):
            files[name["split"].replace("t10k", "test"), name["content"]] = file
    for split, spelt in (("train", "train"), ("test", "t10k")):
        for content, rank in (("images", 3), ("labels", 1)):
            if (split, content) not in files:
                missing = f"{set_name(path)}{spelt}-{content}-idx{rank}-ubyte"
                raise InputError(f"{path.parent} has no {missing}, gzipped or not.")
    return from_arrays(
        {
            split: _array(files[split, "images"], files[split, "labels"])
            for split in ("train", "test")
        }
    )


def set_name(path: Path) -> str:
    """Such as `emnist-letters-`. MNIST's files have none."""
    return _NAME.sub(r"\g<set>", path.name)


def _array(images_path: Path, labels_path: Path) -> Array:
    with reading(labels_path, _KIND), _open(labels_path) as file:
        (count,) = _read_shape(labels_path, file, ranks=[1])
        labels = np.frombuffer(file.read(count + 1), np.uint8)
        if len(labels) != count:
            raise ValueError(f"it does not hold the {count:,} labels that its header promises")

    with reading(images_path, _KIND), _open(images_path) as file:
        shape = _read_shape(images_path, file, ranks=[3, 4])
        start = file.tell()

    def chunks() -> Iterator[np.ndarray]:
        with _open(images_path) as file:
            file.seek(start)
            for content in iter(lambda: file.read(CHUNK), b""):
                yield np.frombuffer(content, np.uint8)

    return Array(images_path, _KIND, shape, labels, chunks)


def _open(path: Path) -> io.BufferedIOBase:
    """By content: browsers unpack a download and leave its name ending in .gz."""
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


def _read_shape(path: Path, file: io.BufferedIOBase, ranks: list[int]) -> list[int]:
    header = file.read(4)
    if header not in [_UNSIGNED_BYTES + bytes([rank]) for rank in ranks]:
        raise ValueError(f"its header does not announce a {ranks[0]}-D array of bytes")
    shape: list[int] = np.frombuffer(file.read(4 * header[3]), ">u4", header[3]).tolist()
    check_size(path, shape)
    return shape
