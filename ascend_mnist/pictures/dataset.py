"""Loads a dataset to train on. Its image size, channels, scale and classes come from the data."""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Dict, Iterable, Mapping, Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.files.layout import MNIST_FOLDER
from ascend_mnist.pictures import arrays, decode
from ascend_mnist.pictures.folders import find_list, read_pictures, unused_files
from ascend_mnist.pictures.preparation import MNIST_SHAPE, MNIST_SIDE, Preparation
from ascend_mnist.pictures.stored import (
    TABLE_SUFFIXES,
    Stored,
    check_size,
    class_name,
    left_out,
    refuse_other_format,
    rows_by_class,
    split_of,
)

Images = Dict[str, np.ndarray]  # of each split

# MNIST's usual split. Smaller data gives a sixth to testing, and a tenth of the rest to validation.
_TEST_ROWS, _VALIDATION_ROWS = 10_000, 5_000
_MIN_SIDE, _MAX_SIDE = 16, 256
_MAX_CLASSES = 10_000  # above the 7,000 characters of Chinese handwriting sets
_LEAST_CONTRAST = 8  # of 255. Data with less was stored on a scale that we do not know
_SCALE_STEP = 3  # the usual whites are at least 4 times apart, and the means of splits far less


@dataclass(frozen=True)
class Split:
    images: np.ndarray  # uint8 [rows, height, width, channels]
    labels: np.ndarray  # [rows]: indices into `class_names`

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
    test: Split  # the validation split itself, if the data has one of those and no test split
    class_names: tuple[str, ...]
    preparation: Preparation  # record it with the model
    left_out: Sequence[str] = ()  # sentences that name what was not used
    class_folders: Sequence[str] = ()  # as Keras numbers them, if the classes are folders

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.preparation.shape

    @property
    def is_handwriting(self) -> bool:
        return self.preparation.fit == "handwriting"

    @property
    def has_test(self) -> bool:
        """False means that a score on `test` is the validation accuracy."""
        return self.test is not self.validation

    def __str__(self) -> str:
        test = f"{len(self.test):,} test" if self.has_test else "no test split"
        return f"{len(self.train):,} train, {len(self.validation):,} validation, {test}"

    def checksum(self) -> str:
        """Identifies the data, wherever and in whichever format it is stored."""
        crc = 0
        for split in (self.train, self.validation, self.test):
            crc = zlib.crc32(split.labels.data, zlib.crc32(split.images.data, crc))
        return f"{crc:08x}"


def to_float(images: np.ndarray) -> np.ndarray:
    """Divides pixels by 255, which is all that the reference does to them."""
    return np.divide(images, 255, dtype=np.float32)


def load_dataset(
    path: Path | str | None = None,
    image_size: tuple[int, int] | None = None,
    class_names: Sequence[str] | None = None,
    *,
    labels: Path | str | None = None,
    resize: str | None = None,
    fit: str | None = None,
    preparation: Preparation | None = None,
    default_size: tuple[int, int] | None = None,
) -> Dataset:
    """Loads the file or folder given, or else the MNIST that comes with the project.

    `image_size` (height, width), `labels`, `resize` and `fit` are train's flags. `default_size` is
    for data whose own size is mixed or past the limits. To load data for a trained model, give its
    `class_names` and its `preparation`, which then decides the size, `resize` and `fit`.
    """
    path = Path(path or MNIST_FOLDER)
    stored = _read(path, Path(labels) if labels else None, class_names or ())
    origin = Path(labels) if labels and Path(labels).is_file() else path  # of the labels
    classes = tuple(class_names or _find_classes(origin, stored))
    numbers = {name: _class_numbers(origin, own, classes) for name, own in stored.labels.items()}
    rows = sum(map(len, numbers.values()))
    check_size(path, [rows])
    pictures = [] if preparation else [each for own in stored.pictures.values() for each in own]
    headers = {each: decode.read_header(each) for each in pictures}
    if fit == "handwriting":
        image_size = image_size or (MNIST_SIDE, MNIST_SIDE)
    steps = preparation or Preparation(
        *_find_shape(path, stored, headers, image_size, default_size),
        resize=resize or "smooth",  # it keeps fine detail from turning into noise
        fit=fit or "stretch",
        white=255,
        blend_alpha=True,
    )
    check_size(path, (rows, *steps.shape))

    # Data that is already drawn as MNIST is stays as it is: a second drawing would only blur it.
    wants_handwriting = steps.fit == "handwriting"
    steps = replace(steps, fit="stretch") if wants_handwriting else steps
    if stored.arrays:
        images, white = _load_arrays(path, stored, steps)
        steps = steps if preparation else replace(steps, white=white)
    else:
        images = _load_pictures(stored, steps)
        if not preparation:
            images, steps = _fitted_to_values(path, stored, headers, images, steps)
    splits = _three_ways(path, images, numbers, stored, steps)

    empty = sorted(set(stored.class_folders) - set(classes))
    notes = [*stored.left_out, *left_out(f"{len(empty):,} folder(s) with no pictures", empty)]
    notes += _twin_classes(classes)
    is_drawn = looks_like_handwriting(splits[0].images)
    if wants_handwriting or (is_drawn and not fit and not preparation):
        steps = replace(steps, fit="handwriting", channels=steps.channels if preparation else 1)
    if wants_handwriting and not is_drawn and not steps.is_before_format_3:
        images = (
            _load_arrays(path, stored, steps)[0] if stored.arrays else _load_pictures(stored, steps)
        )
        splits = _three_ways(path, images, numbers, stored, steps)
        blank = sum(np.sum(~each.any(axis=(1, 2, 3))) for each in images.values())
        if blank:
            notes.append(f"No writing was found in {blank:,} picture(s). They count as blank.")

    if np.ptp(splits[0].images) < _LEAST_CONTRAST:
        raise InputError(
            f"The images in {path} are blank, or nearly so. Pixels run from 0 to 255, or 0 to 1."
        )
    notes = [] if path == MNIST_FOLDER else notes
    return Dataset(*splits, classes, steps, notes, stored.class_folders)


def _read(path: Path, labels: Path | None, class_names: Sequence[str]) -> Stored:
    """Finds out in which form the data is stored, and calls its reader."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir() and arrays.format_of(path):
        files = sorted(path.parent.iterdir())
        stored, used = arrays.read_arrays(path.parent, path, files, labels)
        beside = [each for each in files if each.suffix == path.suffix and split_of(each.stem)]
        return replace(
            stored, left_out=[*stored.left_out, *unused_files(path.parent, beside, used)]
        )
    if not path.is_dir():
        refuse_other_format(path)
        if path.suffix.lower() not in TABLE_SUFFIXES:
            raise _no_dataset(path)
        path, labels = path.parent, path  # a list of pictures

    files = list(decode.walk(path))
    has_pictures = any(map(decode.is_picture, files))
    at_top = [each for each in files if each.parent == path]
    if has_pictures:  # then a stray .npy is not the dataset, and --labels speaks of the pictures
        main = arrays.find_main_file(path, [f for f in at_top if f.suffix != ".npy" and not labels])
    else:
        main = arrays.find_main_file(path, at_top) or arrays.find_main_file(path, files)
    if main:
        stored, used = arrays.read_arrays(path, main, files, labels)
        return replace(stored, left_out=[*stored.left_out, *unused_files(path, files, used)])
    if not has_pictures:
        for each in sorted(filter(Path.is_file, files)):
            refuse_other_format(each)
        raise _no_dataset(path)

    stored = read_pictures(path, files, labels, class_names)
    if not labels and len(set(stored.labels.get("train", stored.class_folders))) < 2:
        stored = read_pictures(path, files, find_list(path, files), class_names)
    if len(stored.labels) == 1:  # whatever it is called, it is all that there is to train on
        (labelled,), (pictures,) = stored.labels.values(), stored.pictures.values()
        stored = replace(stored, labels={"train": labelled}, pictures={"train": pictures})
    if not len(stored.labels.get("train", ())):
        raise InputError(
            f"The training pictures in {path} have no class folders. Put each into a folder that "
            "has the name of its class, such as train/cat/1.jpg, or give a list of file names and "
            "labels with --labels FILE."
        )
    return _interleaved(stored)


def _no_dataset(path: Path) -> InputError:
    return InputError(
        f"{path} holds no dataset. --data takes a folder of pictures, an .npz or .npy file, a CSV "
        "file of pixels, IDX files, or a sprite."
    )


def _find_shape(
    path: Path,
    stored: Stored,
    headers: dict[Path, decode.Header],
    size: tuple[int, int] | None,
    default_size: tuple[int, int] | None,
) -> tuple[int, int, int]:
    """Chooses the height, width and channels, before anything is decoded."""
    shapes = [each[:3] for each in headers.values()] or [arrays.image_shape(stored.arrays["train"])]
    sizes = [shape[:2] for shape in shapes]
    usual, *others = (each for each, _ in Counter(sizes).most_common())
    if not size and (others or not _is_within_limits(usual)):
        size = default_size
    if not size and others:
        first, second = (list(headers)[sizes.index(each)] for each in (usual, others[0]))
        raise InputError(
            f"The pictures have different sizes: {first} is {usual[0]}x{usual[1]}, and {second} is "
            f"{others[0][0]}x{others[0][1]}. Choose one for all, such as --image_size 64."
        )
    height, width = size or usual
    if not _is_within_limits((height, width)):
        raise InputError(
            f"The images of {path} would be {height}x{width}, and the limit is {_MIN_SIDE} to "
            f"{_MAX_SIDE} pixels a side. Resize them with --image_size, such as --image_size 64."
        )
    return height, width, max(shape[2] for shape in shapes)


def _is_within_limits(size: tuple[int, int]) -> bool:
    return min(size) >= _MIN_SIDE and max(size) <= _MAX_SIDE


def _load_arrays(path: Path, stored: Stored, steps: Preparation) -> tuple[Images, float]:
    """Returns the prepared images, and the stored value that meant white."""
    values = {name: arrays.load_images(array) for name, array in stored.arrays.items()}
    white: float = _common_white(path, {name: [each] for name, each in values.items()})
    if steps.white and steps.white > 255 and (white > 255 or values["train"].dtype == np.uint16):
        white = steps.white  # darker data must not look brighter to a trained model
    images = {}
    for name, each in values.items():
        pixels = decode.scaled(each, white)
        if pixels.shape[1:] != steps.shape or steps.fit == "handwriting":
            pixels = replace(steps, white=255).stack(pixels)
        images[name] = pixels
    return images, white


def _load_pictures(stored: Stored, steps: Preparation) -> Images:
    images = {name: steps.stack(paths) for name, paths in stored.pictures.items()}
    if steps.is_before_format_3 and max(each.max() for each in images.values()) == 1:  # masks
        return {name: each * 255 for name, each in images.items()}
    return images


def _fitted_to_values(
    path: Path,
    stored: Stored,
    headers: dict[Path, decode.Header],
    images: Images,
    steps: Preparation,
) -> tuple[Images, Preparation]:
    """Settles what only decoding shows: which value is white, and whether there is any colour."""
    values: dict[str, Iterable[np.ndarray]] = {}
    for name, paths in stored.pictures.items():
        deep = [each for each in paths if headers[each].is_deep]
        values[name] = map(decode.stored_values, deep) if deep else [images[name]]
    white = _common_white(path, values)
    if white != steps.white:
        steps = replace(steps, white=white)
        images = _load_pictures(stored, steps)
    every_image = (image for each in images.values() for image in each)
    if steps.channels == 3 and all((image == image[..., :1]).all() for image in every_image):
        return {name: each[..., :1] for name, each in images.items()}, replace(steps, channels=1)
    return images, steps


def _common_white(path: Path, splits: Mapping[str, Iterable[np.ndarray]]) -> int:
    """Returns the stored value that means white, and refuses splits that disagree on it."""
    whites, means, peaks = {}, {}, {}
    for split, blocks in splits.items():
        measured = np.array([_measured(path, split, values) for values in blocks])
        whites[split], peaks[split], _ = measured.max(axis=0)
        means[split] = measured[:, 2].mean()
    dim, bright = min(whites, key=whites.__getitem__), max(whites, key=whites.__getitem__)
    # A split may lack the few brightest pixels, so its mean must differ too.
    if whites[dim] < whites[bright] and means[dim] * _SCALE_STEP < means[bright]:
        raise InputError(
            f"The splits of {path} are on different scales: the {dim} images reach {peaks[dim]:g}, "
            f"and the {bright} images {peaks[bright]:g}. Save them all on one scale."
        )
    return int(whites[bright])


def _measured(path: Path, split: str, values: np.ndarray) -> tuple[int, float, float]:
    """Returns the least white that holds the values, the highest of them, and their mean."""
    low, high = 0 if values.dtype.kind == "u" else float(values.min()), float(values.max())
    if not 0 <= low <= high <= decode.WHITES[-1]:
        raise InputError(
            f"The {split} images of {path} have the pixel value {high if low >= 0 else low:g}. "
            "Save them before you standardise them: from 0 to 255, or from 0 to 1."
        )
    mean = values[:: 1 + len(values) // 256].mean(dtype=float)
    return decode.least_white(high, values.dtype), high, mean


def _three_ways(
    path: Path, images: Images, labels: dict[str, np.ndarray], stored: Stored, steps: Preparation
) -> tuple[Split, Split, Split]:
    """Returns the train, validation and test splits. Those that the data lacks are held out."""
    splits = {name: Split(np.ascontiguousarray(images[name]), labels[name]) for name in images}
    if stored.arrays:
        splits = {name: _shuffled_if_sorted(split) for name, split in splits.items()}
    train, validation, test = splits["train"], splits.get("validation"), splits.get("test")
    if test is None and validation is not None and not steps.is_before_format_3:
        test = validation
    if test is None:
        rows = max(1, min(_TEST_ROWS, len(train) // 6))
        train, test = train[:-rows], train[-rows:]
    if validation is None:
        rows = min(_VALIDATION_ROWS, len(train) // 10)
        train, validation = train[rows:], train[:rows]
    if not (train and validation and test):
        raise InputError(f"{path} has too few images: we need 10 to train on, and 1 to test on.")
    return train, validation, test


def _find_classes(path: Path, stored: Stored) -> list[str]:
    """Returns the class names: numbers in order of size, and names in order of alphabet."""
    labels, counts = np.unique(stored.labels["train"], return_counts=True)
    names = list(map(class_name, labels))
    is_integer = np.array([bool(re.fullmatch(r"-?\d+", name)) for name in names])
    # A rare word among numbers, such as n/a, is a gap in a table and not a class.
    has_gaps = counts[~is_integer].sum() <= 1 + counts.sum() // 50 and not stored.class_folders
    if not is_integer.all() and ((has_gaps and is_integer.any()) or labels.dtype.kind == "f"):
        raise InputError(
            f"The labels of {path} are numbers, but {names[is_integer.argmin()]!r} is not an "
            "integer. Each image needs a class: correct the label, or remove its row."
        )
    if "" in names:
        raise InputError(f"An image in {path} has an empty label.")
    if not 2 <= len(names) <= _MAX_CLASSES:
        raise InputError(
            f"The number of classes in {path} is {len(names):,}. Training needs at least 2, and "
            f"the limit is {_MAX_CLASSES:,}. If a file lists the labels, give it with --labels."
        )
    if counts.max() == 1 and not stored.class_folders:
        raise InputError(f"No two images of {path} have the same label. Are those row numbers?")
    return sorted(names, key=int) if is_integer.all() else sorted(names)


def _twin_classes(names: Sequence[str]) -> list[str]:
    """Warns of words that are probably one class, typed in two ways."""
    by_word: dict[str, list[str]] = {}
    for name in names:
        by_word.setdefault(unicodedata.normalize("NFKC", name).lower().rstrip("."), []).append(name)
    return [
        f"warning: {' and '.join(map(repr, twins))} count as different classes. Is that a mistake?"
        for word, twins in by_word.items()
        if len(twins) > 1 and len(word) > 1
    ]


def _class_numbers(path: Path, labels: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    number_of = {name: number for number, name in enumerate(classes)}
    distinct, rows = np.unique(labels, return_inverse=True)
    names = [class_name(label) for label in distinct]
    unknown = [name for name in names if name not in number_of]
    if unknown:
        raise InputError(f"{path} has the label {unknown[0]}, which no training image has.")
    return np.array([number_of[name] for name in names], np.min_scalar_type(len(classes)))[rows]


def _interleaved(stored: Stored) -> Stored:
    """Shuffles pictures so that any run of them, and so each split, has its share of each class."""
    labels, pictures = {}, {}
    for name, own in stored.labels.items():
        random, places = np.random.RandomState(0), np.empty(len(own))
        for rows in rows_by_class(own.tolist()):
            places[rows] = (random.permutation(len(rows)) + 0.5) / len(rows)
        order = np.argsort(places, kind="stable")
        labels[name], pictures[name] = own[order], [stored.pictures[name][row] for row in order]
    return replace(stored, labels=labels, pictures=pictures)


def _shuffled_if_sorted(split: Split) -> Split:
    """Shuffles rows that are stored class by class, as a split would then lack whole classes."""
    changes = np.count_nonzero(split.labels[1:] != split.labels[:-1])
    classes = max(10, len(np.unique(split.labels)))
    if changes < min(len(split) // 2, 10 * classes):  # a class may come in several runs
        return split[np.random.RandomState(0).permutation(len(split))]
    return split


def looks_like_handwriting(images: np.ndarray) -> bool:
    """Whether images are drawn as MNIST's are: thin bright strokes, centred on 28x28 of black."""
    if images.shape[1:] != MNIST_SHAPE:
        return False
    sample = images[:1000, :, :, 0]
    ink = sample > 127
    if not ink.any() or np.median(sample) > 16:  # the paper is black, even after JPEG
        return False
    # A stroke is about 3 pixels wide, so little ink has more ink 2 pixels away on all sides.
    inside = ink[:, :-4, :-4] & ink[:, :-4, 4:] & ink[:, 4:, :-4] & ink[:, 4:, 4:]
    is_thin = (inside & ink[:, 2:-2, 2:-2]).sum() < 0.15 * ink.sum()
    # EMNIST centres the box around a letter, which leaves its ink a pixel or two off centre.
    from_centre = np.arange(MNIST_SIDE) - (MNIST_SIDE - 1) / 2
    offsets = ink.sum(axis=1) @ from_centre / np.maximum(ink.sum(axis=(1, 2)), 1)
    return bool(is_thin and np.abs(offsets).mean() < 2)
