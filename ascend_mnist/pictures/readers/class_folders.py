"""Pictures in one folder for each class, with or without train/ and test/ around them."""

from __future__ import annotations

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, List

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.decode import picture_shape, read_pixels
from ascend_mnist.pictures.readers.files import Stored, check_size

Folders = Dict[Path, List[Path]]  # each with the pictures anywhere within it
# How a word in the name of a split's folder starts, as in val, seg_train and TestSet.
_SPLITS = {"train": "train", "val": "validation", "test": "test"}
_MOST_THREADS = 4  # each holds a whole decoded photo


def read_class_folders(
    folder: Path, pictures: list[Path], image_size: tuple[int, int] | None
) -> Stored:
    found = _find_splits(folder, _folders_in(folder, pictures))
    splits = {name: _shuffled(classes) for name, classes in found.items()}
    paths = [path for rows in splits.values() for path, _ in rows]
    check_size(folder, [len(paths)])
    shapes = [picture_shape(path) for path in paths]
    shape = (*(image_size or _common_size(paths, shapes)), max(shape[2] for shape in shapes))

    def read_images() -> list[np.ndarray]:
        images = _read_pictures(paths, shape, are_large=shapes[0][0] * shapes[0][1] > 128 * 128)
        return np.split(images, np.cumsum([len(rows) for rows in splits.values()])[:-1])

    labels = {name: np.array([label for _, label in rows]) for name, rows in splits.items()}
    return Stored(shape, labels, read_images, is_shuffled=True)


def _read_pictures(paths: list[Path], shape: tuple[int, ...], are_large: bool) -> np.ndarray:
    images = np.empty((len(paths), *shape), np.uint8)

    def read(rows: np.ndarray) -> None:
        for row in rows:
            images[row] = read_pixels(paths[row], *shape)

    # Threads help only where decoding outweighs Python's own work for a file.
    with ThreadPoolExecutor(_MOST_THREADS if are_large else 1) as pool:
        list(pool.map(read, np.array_split(np.arange(len(paths)), 1 + len(paths) // 16)))
    if all((image == image[..., :1]).all() for image in images):
        images = images[..., :1]  # grey pictures that were saved as colour
    if images.max() == 1:  # masks
        images *= 255
    return images


def _folders_in(folder: Path, pictures: list[Path]) -> Folders:
    """Looks through a folder that stands alone, as an unpacked archive often has one."""
    depth = len(folder.parts)
    by_name: dict[str, list[Path]] = {}
    for picture in pictures:
        if len(picture.parts) > depth + 1:
            by_name.setdefault(picture.parts[depth], []).append(picture)
    folders = {folder / name: inside for name, inside in by_name.items()}
    if len(folders) == 1:
        return _folders_in(*next(iter(folders.items()))) or folders
    return folders


def _find_splits(top: Path, folders: Folders) -> dict[str, Folders]:
    """Each split's class folders."""
    splits: dict[str, Folders] = {}
    others = []
    for folder in sorted(folders, key=lambda folder: len(folder.name)):  # train before train_old
        named = re.search(f"(?<![a-z])({'|'.join(_SPLITS)})", folder.name.lower())
        if named:
            splits.setdefault(_SPLITS[named[1]], _folders_in(folder, folders[folder]))
        else:
            others.append(folder.name)

    if not splits.get("train"):  # then `train` may be a class, beside `car` and `ship`
        if not folders or ("train" in splits and not others):
            raise InputError(
                f"The pictures in {top} have no class folders. Put each into a folder that has "
                "the name of its class, such as train/cat/1.jpg."
            )
        return {"train": folders}
    if len(splits) == 1 and len(others) > 1:
        raise InputError(
            f"{top} has a training folder beside {others[0]} and {others[1]}. If that folder holds "
            "the classes, give it to --data. If it is a class itself, give it another name."
        )
    return {split: splits[split] for split in _SPLITS.values() if splits.get(split)}


def _shuffled(classes: Folders) -> list[tuple[Path, str]]:
    """So that any run of rows, and so each split, has its share of every class."""
    random = np.random.RandomState(0)
    rows = [(path, folder.name) for folder, paths in classes.items() for path in paths]
    places = [(random.permutation(len(paths)) + 0.5) / len(paths) for paths in classes.values()]
    return [rows[row] for row in np.argsort(np.concatenate(places), kind="stable")]


def _common_size(paths: list[Path], shapes: list[tuple[int, int, int]]) -> tuple[int, int]:
    sizes = [shape[:2] for shape in shapes]
    usual, *others = (size for size, _ in Counter(sizes).most_common())
    if others:
        first, second = (paths[sizes.index(size)] for size in (usual, others[0]))
        raise InputError(
            f"The pictures have different sizes: {first} is {usual[0]}x{usual[1]}, and {second} is "
            f"{others[0][0]}x{others[0][1]}. Choose one for all, such as --image_size 64."
        )
    return usual
