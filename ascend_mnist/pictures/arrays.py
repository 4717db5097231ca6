"""Reads a dataset of arrays: finds its files, and pairs the images and labels of each split."""

from __future__ import annotations

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures import formats
from ascend_mnist.pictures.decode import is_picture
from ascend_mnist.pictures.stored import (
    Array,
    Stored,
    check_size,
    left_out,
    listed,
    reading,
    split_of,
    without_split,
)

_ROLES = {
    "labels": re.compile(r"(?<![a-z])(y|labels?|lbls?|targets?)(?![a-z])|标签"),
    "images": re.compile(
        r"(?<![a-z])(x|images?|imgs?|data|features|inputs|pixels)(?![a-z])|图[片像]"
    ),
}
_FORMATS = ("sprite", "idx", "numpy", "csv")  # a folder that has several is read in the first


def format_of(path: Path) -> str | None:
    """Returns the format of a file that holds arrays, or None for any other file."""
    if path.name in (formats.SPRITE_IMAGES, formats.SPRITE_LABELS):
        return "sprite"
    if path.name.startswith(".") or is_picture(path) or not path.is_file():
        return None
    if path.suffix.lower() in (".npz", ".npy"):
        return "numpy"
    if path.suffix.lower() in (".csv", ".tsv"):
        return "csv" if formats.is_pixel_table(path) else None
    # By its name too, so that a damaged download is reported as such.
    return "idx" if formats.idx_rank(path) or re.search(r"idx\d.ubyte", path.name) else None


def find_main_file(top: Path, files: Sequence[Path]) -> Path | None:
    """Returns the file with the training images, or asks if a folder holds several datasets."""
    found = {path: format_of(path) for path in sorted(files)}
    first = next((each for each in _FORMATS if each in found.values()), None)
    candidates = [path for path in found if first and found[path] == first]
    if first == "sprite" or not candidates:
        return next(iter(candidates), None)
    candidates = [path for path in candidates if _role_of_file(path) != "labels"] or candidates
    for split in ("train", None):
        chosen = [path for path in candidates if _split_of_file(top, path) == split]
        if chosen:
            candidates = chosen
            break
    # torchvision keeps each file both gzipped and unpacked.
    candidates = [path for path in candidates if path.with_name(f"{path.name}.gz") not in found]
    if len(candidates) > 1:
        choices = "".join(f"\n  --data {shlex.quote(str(path))}" for path in candidates[:20])
        raise InputError(f"{top} holds several datasets. Choose one:{choices}")
    return candidates[0]


def read_arrays(
    top: Path, main: Path, files: Sequence[Path], labels: Path | None
) -> tuple[Stored, list[Path]]:
    """Reads the dataset that the file `main` belongs to, and returns the files that it used."""
    end = labels.name if labels and labels.name in formats.ENDS and not labels.is_file() else None
    if format_of(main) == "sprite":
        sprite, one_hot = formats.open_sprite(main.parent)
        return _paired({"train": (sprite, one_hot)}), [sprite.path, one_hot.path]

    family = _family(top, main, files)
    arrays = [array for path in family if format_of(path) for array in _open(path, end)]
    by_split: dict[str, list[Array]] = {}
    for array in arrays:
        split = split_of(array.key) or _split_of_file(top, array.path) or "train"
        by_split.setdefault(split, []).append(array)
    if len(by_split) == 1:  # whatever it is called, it is all that there is to train on
        by_split = {"train": arrays}
    only_split = _split_of_file(top, main) if len(by_split) == 1 else None

    pairs = {}
    for split, own in {"train": [], **by_split}.items():
        images, found = _choose(own, "images"), _choose(own, "labels")
        if images and labels and not end and split == "train":
            found = _open_labels(labels, images.shape[0])
        elif images and not found:
            tables = [
                path for path in files if _is_label_file(top, path, only_split or split, main)
            ]
            found = _open_labels(tables[0], images.shape[0]) if len(tables) == 1 else None
        if images and found and images.shape[0]:
            pairs[split] = (images, found)
        elif split == "train":
            raise _incomplete(main, images, arrays)

    used = [array for pair in pairs.values() for array in pair]
    paths = [array.path for array in used]
    unused = [array.key for array in arrays if array not in used and array.path in paths]
    stored = replace(_paired(pairs), left_out=left_out(f"{len(unused)} array(s)", unused))
    return _as_emnist(main, stored, paths) if main.name.startswith("emnist-") else (stored, paths)


def _name(top: Path, path: Path) -> str:
    return path.relative_to(top).as_posix()


def _split_of_file(top: Path, path: Path) -> str | None:
    return split_of(_name(top, path))


def _role(name: str) -> str | None:
    words = re.sub(r"\d+x\d+", "", without_split(re.sub("(?i)^([xy])(?=t|v)", r"\1_", name)))
    return next((role for role, pattern in _ROLES.items() if pattern.search(words)), None)


def _role_of_file(path: Path) -> str | None:
    rank = formats.idx_rank(path)
    return ("labels" if rank == 1 else "images") if rank else _role(path.stem)


def _dataset_name(top: Path, path: Path) -> str:
    """Returns a name without its split, role and counts: "mnist" of mnist_train_40.csv."""
    name = re.sub(r"idx\d|ubyte|(\.[a-z]{1,3})+$", " ", without_split(_name(top, path)))
    for pattern in _ROLES.values():
        name = pattern.sub(" ", name)
    return re.sub(r"[\W\d_]", "", name)


def _family(top: Path, main: Path, files: Sequence[Path]) -> list[Path]:
    """Returns the files of the main file's dataset: at most one for each split and role."""
    kind, own = format_of(main), (_split_of_file(top, main), _role_of_file(main))
    if own == (None, None):
        return [main]
    places: dict[tuple[str | None, str | None], list[Path]] = {own: [main]}
    for path in sorted(files, reverse=True):
        if _dataset_name(top, path) == _dataset_name(top, main) and format_of(path) == kind:
            split, role = _split_of_file(top, path), _role_of_file(path)
            # Any one IDX file stands for its set. Otherwise only a training file brings the rest.
            is_related = split == own[0] or (split and (kind == "idx" or own[0] in ("train", None)))
            if is_related and (role is None) == (own[1] is None) and (split, role) != own:
                places.setdefault((split, role), []).append(path)

    def numbers(path: Path) -> list[str]:
        return re.findall(r"\d+", re.sub(r"idx\d|t10k", "", _name(top, path)))

    # Of data_test_1 and data_test_2, data_train_1 takes the first. data_train takes neither.
    alike = [
        [path for path in paths if numbers(path) == numbers(main)] for paths in places.values()
    ]
    return [
        (same or paths)[0] for same, paths in zip(alike, places.values()) if same or len(paths) == 1
    ]


def _is_label_file(top: Path, path: Path, split: str, main: Path) -> bool:
    return (
        path.suffix.lower() in (".csv", ".tsv", ".txt", ".npy")
        and _role(path.stem) == "labels"
        and (_split_of_file(top, path) or "train") == split
        and _dataset_name(top, path) == _dataset_name(top, main)
    )


def _open(path: Path, label_end: str | None) -> list[Array]:
    kind = format_of(path)
    if kind == "csv":
        return formats.open_pixel_table(path, label_end)
    return formats.open_idx(path) if kind == "idx" else formats.open_numpy(path)


def _open_labels(path: Path, rows: int) -> Array:
    if format_of(path) not in ("idx", "numpy"):
        return formats.open_label_table(path, rows)
    found = _open(path, None)
    labels = found[0] if len(found) == 1 and found[0].shape else _choose(found, "labels")
    if labels is None:
        raise InputError(f"{path} has no array called labels.")
    return labels


def read_labels(path: Path, rows: int) -> np.ndarray:
    """Reads the labels of `rows` rows from a table, a NumPy file or an IDX file."""
    labels = _load_labels(_open_labels(path, rows))
    if len(labels) != rows:
        raise InputError(f"{path} holds {len(labels):,} labels, for {rows:,} rows.")
    return labels


def _choose(arrays: list[Array], role: str) -> Array | None:
    """Returns the array that its name gives this role or, failing that, its rank."""
    found = [each for each in arrays if each.shape and _role(each.key) == role]
    found = found or [each for each in arrays if _unnamed_role(each) == role]
    if len(found) > 1:
        raise InputError(
            f"Which are the {role}: {listed(found)}? Keep one, as x_train for the images and "
            "y_train for the labels."
        )
    return found[0] if found else None


def _unnamed_role(array: Array) -> str | None:
    """Returns the role of an array that has no key, or only NumPy's own, such as arr_0."""
    if not array.shape or not re.fullmatch(r"|arr_\d", array.key):
        return None
    is_labels = array.shape[1:] in ((), (1,)) or _role(array.path.stem) == "labels"
    return "labels" if is_labels else "images"


def _incomplete(main: Path, images: Array | None, arrays: list[Array]) -> InputError:
    has = listed([f"{each.key or each.path.name} {list(each.shape)}" for each in arrays])
    if images:
        return InputError(
            f"{images} has no labels. Give them with --labels FILE, or keep them beside the "
            f"images, as a column called label or an array called y_train. Found: {has}"
        )
    return InputError(
        f"{main} has no training images. Save them as x_train, and their labels as y_train. "
        f"Found: {has}"
    )


def _paired(pairs: dict[str, tuple[Array, Array]]) -> Stored:
    """Checks that the splits agree, and loads their labels."""
    shape = image_shape(pairs["train"][0])
    for images, labels in pairs.values():
        check_size(images.path, images.shape)
        check_size(labels.path, labels.shape)
        if images.shape[0] != labels.shape[0]:
            raise InputError(
                f"{images} holds {images.shape[0]:,} images, "
                f"but {labels} holds {labels.shape[0]:,} labels."
            )
        if image_shape(images) != shape:
            raise InputError(
                f"{images} holds images of shape {list(image_shape(images))}, "
                f"but the training images have {list(shape)}."
            )
    return Stored(
        labels={split: _load_labels(labels) for split, (_, labels) in pairs.items()},
        arrays={split: images for split, (images, _) in pairs.items()},
    )


def _load_labels(array: Array) -> np.ndarray:
    values = array.load()
    if values.shape[1:] in ((), (1,)):
        return values.ravel().astype(str) if values.dtype.kind == "S" else values.ravel()
    is_binary = values.ndim == 2 and values.dtype.kind in "biuf" and values.min() >= 0
    if not is_binary or (values.sum(axis=1) != 1).any() or (values.max(axis=1) != 1).any():
        raise InputError(
            f"{array} holds labels of shape {list(values.shape)}, and they are not one-hot. "
            "Each image needs exactly one class."
        )
    return np.asarray(values.argmax(axis=1))


def image_shape(array: Array) -> tuple[int, int, int]:
    """Returns the height, width and channels of the images in an array."""
    sizes = list(array.shape[1:])
    side = round(sizes[0] ** 0.5) if sizes else 0
    if sizes == [side * side]:
        return side, side, 1
    if len(sizes) == 2:
        return sizes[0], sizes[1], 1
    if len(sizes) == 3 and sizes[2] in (1, 3):
        return sizes[0], sizes[1], sizes[2]
    if len(sizes) == 3 and sizes[0] in (1, 3):
        return sizes[1], sizes[2], sizes[0]
    raise InputError(
        f"{array} holds images of shape {sizes}. Save each as [height, width] for grey, or as "
        "[height, width, 3] for colour. A flat row must be a grey square."
    )


def load_images(array: Array) -> np.ndarray:
    """Loads an array as [rows, height, width, channels], with the values that it stores."""
    values = array.load()
    if values.dtype.kind not in "biuf":
        raise InputError(f"{array} holds {values.dtype}. Save the images as an array of numbers.")
    if values.ndim == 4 and values.shape[1:] != image_shape(array):
        return np.moveaxis(values, 1, 3)
    return values.reshape(len(values), *image_shape(array))


def _as_emnist(main: Path, stored: Stored, used: list[Path]) -> tuple[Stored, list[Path]]:
    """EMNIST stores an image column by column, and lists each label's character in another file."""

    def upright(array: Array) -> Array:
        height, width, channels = image_shape(array)
        shape = (array.shape[0], width, height, channels)
        return replace(array, shape=shape, load=lambda: load_images(array).swapaxes(1, 2))

    if format_of(main) == "numpy":  # whoever saved it may have turned it
        return stored, used
    mapping = main.with_name(f"emnist-{main.name.split('-')[1]}-mapping.txt")
    labels = stored.labels
    if mapping.is_file():
        with reading(mapping, "EMNIST's list of characters"):
            codes = dict(np.loadtxt(mapping, int, usecols=(0, 1)))
            labels = {split: np.array([chr(codes[n]) for n in labels[split]]) for split in labels}
    arrays = {split: upright(array) for split, array in stored.arrays.items()}
    return replace(stored, labels=labels, arrays=arrays), [*used, mapping]
