"""Finds out which form a dataset is stored in, and calls its reader."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.decode import find_pictures
from ascend_mnist.pictures.readers.class_folders import read_class_folders
from ascend_mnist.pictures.readers.csv_table import is_pixel_table, read_csv
from ascend_mnist.pictures.readers.files import Stored, reading
from ascend_mnist.pictures.readers.idx import is_idx, read_idx, set_name
from ascend_mnist.pictures.readers.npz import read_npz
from ascend_mnist.pictures.readers.sprite import IMAGES_NAME, LABELS_NAME, read_sprite


def read_stored(path: Path, image_size: tuple[int, int] | None) -> Stored:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        files = _dataset_files(path)
        if len(files) > 1:
            names = ", ".join(file.name for file in files)
            raise InputError(f"{path} holds several datasets. Give --data one of: {names}")
        if not files:
            return read_class_folders(path, _pictures(path), image_size)
        path = files[0]

    if path.name in (IMAGES_NAME, LABELS_NAME):
        return read_sprite(path.parent)
    if is_idx(path):
        stored = read_idx(path)
    elif path.suffix.lower() == ".csv":
        stored = read_csv(path)
    else:
        return read_npz(path)
    return _upright_and_named(path, stored) if path.name.startswith("emnist-") else stored


def _pictures(folder: Path) -> list[Path]:
    try:
        return find_pictures([folder])
    except InputError:
        raise InputError(
            f"{folder} holds no dataset. --data takes folders of pictures, one for each class, "
            f"an .npz file, a CSV file, IDX files, or {IMAGES_NAME} with {LABELS_NAME}."
        ) from None


def _dataset_files(folder: Path) -> list[Path]:
    """One file of each dataset, in the first form that the folder has."""
    files = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    tables = [file for file in files if is_pixel_table(file)]
    return (
        [file for file in files if file.name in (IMAGES_NAME, LABELS_NAME)][:1]
        or list({set_name(file): file for file in files if is_idx(file)}.values())
        or [file for file in files if file.suffix == ".npz"]
        or [file for file in tables if "train" in file.name.lower()]
        or tables
    )


def _upright_and_named(path: Path, stored: Stored) -> Stored:
    """EMNIST stores an image column by column, and lists each label's character in another file."""
    mapping = path.with_name(f"emnist-{path.name.split('-')[1]}-mapping.txt")
    labels = stored.labels
    if mapping.is_file():
        with reading(mapping, "EMNIST's list of characters"):
            codes = dict(np.loadtxt(mapping, int, usecols=(0, 1)))
            labels = {
                split: np.array([chr(codes[number]) for number in numbers])
                for split, numbers in labels.items()
            }
    return replace(
        stored,
        labels=labels,
        read_images=lambda: [images.swapaxes(1, 2) for images in stored.read_images()],
    )
