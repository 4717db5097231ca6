"""The one loader. The image size, the channels and the classes all come from the data."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.files.layout import MNIST_FOLDER
from ascend_mnist.pictures.pixels import looks_like_handwriting, resized
from ascend_mnist.pictures.readers.files import check_size
from ascend_mnist.pictures.readers.sources import read_stored

# MNIST's usual split. Smaller data gives a sixth to testing, and a tenth of the rest to validation.
_TEST_ROWS, _VALIDATION_ROWS = 10_000, 5_000
_MIN_SIDE, _MAX_SIDE = 16, 256
_LEAST_CONTRAST = 8  # of 255. Data with less was stored on a scale that we do not know
_MAX_CLASSES = 10_000  # above the 7,000 characters of Chinese handwriting sets


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # uint8 [rows, height, width, channels]
    labels: np.ndarray  # [rows]: places in `class_names`

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> Split:
        return Split(self.images[rows], self.labels[rows])

    def accuracy(self, scores: np.ndarray) -> float:
        return float(np.mean(scores.argmax(axis=1) == self.labels))


@dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]

    @property
    def image_shape(self) -> tuple[int, int, int]:
        _, height, width, channels = self.train.images.shape
        return height, width, channels

    @property
    def is_handwriting(self) -> bool:
        return looks_like_handwriting(self.train.images)

    def __str__(self) -> str:
        sizes = len(self.train), len(self.validation), len(self.test)
        return "{:,} train, {:,} validation, {:,} test".format(*sizes)

    def checksum(self) -> str:
        """Tells one dataset from another, wherever and in whichever format it is stored."""
        crc = 0
        for split in (self.train, self.validation, self.test):
            crc = zlib.crc32(split.labels.data, zlib.crc32(split.images.data, crc))
        return f"{crc:08x}"


def to_float(images: np.ndarray) -> np.ndarray:
    """The whole of the preprocessing. In MNIST, ink is then 1 and paper 0."""
    return np.divide(images, 255, dtype=np.float32)


def load_dataset(
    path: Path | None = None,
    image_size: tuple[int, int] | None = None,
    class_names: Sequence[str] | None = None,
) -> Dataset:
    """Loads the MNIST that comes with the project, or the file or folder given.

    To score a trained model, give its `image_size` (height, width) and its `class_names`.
    """
    path = Path(path or MNIST_FOLDER)
    stored = read_stored(path, image_size)
    height, width = image_size or stored.image_shape[:2]
    rows = sum(map(len, stored.labels.values()))
    _check_sides(path, height, width)
    for shape in (stored.image_shape, (height, width, stored.image_shape[2])):  # and once resized
        check_size(path, (rows, *shape))
    classes = tuple(class_names or _find_classes(path, stored.labels["train"]))
    labels = {name: _places(path, found, classes) for name, found in stored.labels.items()}

    splits = {}
    for name, images in zip(labels, stored.read_images()):
        split = Split(np.ascontiguousarray(resized(images, height, width)), labels[name])
        splits[name] = split if stored.is_shuffled else _shuffled_if_sorted(split)
    dataset = Dataset(*_three_ways(path, splits), classes)
    if np.ptp(dataset.train.images) < _LEAST_CONTRAST:
        raise InputError(
            f"The images in {path} are blank, or nearly so. Pixels run from 0 to 255, or 0 to 1."
        )
    return dataset


def _three_ways(path: Path, splits: dict[str, Split]) -> tuple[Split, Split, Split]:
    train = splits["train"]
    if "test" not in splits:
        rows = max(1, min(_TEST_ROWS, len(train) // 6))
        train, splits["test"] = train[:-rows], train[-rows:]
    if "validation" not in splits:
        rows = min(_VALIDATION_ROWS, len(train) // 10)
        train, splits["validation"] = train[rows:], train[:rows]
    if not all(map(len, (train, *splits.values()))):
        raise InputError(f"{path} has too few images: we need 10 to train on, and 1 to test on.")
    return train, splits["validation"], splits["test"]


def _check_sides(path: Path, height: int, width: int) -> None:
    if min(height, width) < _MIN_SIDE or max(height, width) > _MAX_SIDE:
        raise InputError(
            f"The images of {path} would be {height}x{width}, and the limit is {_MIN_SIDE} to "
            f"{_MAX_SIDE} pixels a side. Resize them with --image_size, such as --image_size 64."
        )


def _class_name(label: object) -> str:
    """3 and 3.0 are one class."""
    return f"{label:.15g}" if isinstance(label, np.floating) else str(label)


def _find_classes(path: Path, labels: np.ndarray) -> list[str]:
    """Numbers by size, and names by alphabet."""
    labels = np.unique(labels)
    if labels.dtype.kind == "f" and (labels % 1).any():
        raise InputError(f"{path} has labels that are not whole numbers. A label names a class.")
    names = sorted(set(map(_class_name, labels)))
    if "" in names:
        raise InputError(f"An image in {path} has an empty label.")
    if not 2 <= len(names) <= _MAX_CLASSES:
        raise InputError(
            f"The number of classes in {path} is {len(names):,}. "
            f"Training needs at least 2, and the limit is {_MAX_CLASSES:,}."
        )
    return sorted(names, key=int) if all(re.fullmatch(r"-?\d+", n) for n in names) else names


def _places(path: Path, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    place_of = {name: place for place, name in enumerate(classes)}
    distinct, rows = np.unique(labels, return_inverse=True)
    names = [_class_name(label) for label in distinct]
    unknown = [name for name in names if name not in place_of]
    if unknown:
        raise InputError(f"{path} has the label {unknown[0]}, which no training image has.")
    return np.array([place_of[name] for name in names], np.min_scalar_type(len(classes)))[rows]


def _shuffled_if_sorted(rows: Split) -> Split:
    """Rows that are stored class by class would leave whole classes out of a split."""
    changes = np.count_nonzero(rows.labels[1:] != rows.labels[:-1])
    classes = max(10, len(np.unique(rows.labels)))
    if changes < min(len(rows) // 2, 10 * classes):  # a class may come in several runs
        return rows[np.random.RandomState(0).permutation(len(rows))]
    return rows
