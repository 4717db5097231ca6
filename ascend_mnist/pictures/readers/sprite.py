"""A sprite is a grey PNG with one image a row. Its label file has 10 one-hot bytes a row."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from ascend_mnist.errors import InputError
from ascend_mnist.pictures import mnist
from ascend_mnist.pictures.readers.arrays import CHUNK, Array, from_arrays
from ascend_mnist.pictures.readers.files import Stored, check_size, reading

IMAGES_NAME = "mnist_images.png"
LABELS_NAME = "mnist_labels_uint8"
PIXELS, CLASSES = mnist.SIDE**2, len(mnist.DIGITS)


def read_sprite(folder: Path) -> Stored:
    path = folder / IMAGES_NAME
    # Not Image.open: it takes a tall sprite for a decompression bomb. We have our own limit.
    with reading(path, "a PNG"), PngImageFile(str(path)) as sprite:
        width, rows = sprite.size
        if width != PIXELS:
            raise InputError(f"{path} is {width} pixels wide, and a sprite is {PIXELS}.")
        check_size(path, (rows, PIXELS))
        labels = _read_labels(folder / LABELS_NAME, path, rows)
        sprite.verify()  # decoding alone skips the checksums
    return from_arrays(
        {"train": Array(path, "a PNG", (rows, PIXELS), labels, lambda: _strips(path))}
    )


def write_sprite(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(images.reshape(-1, PIXELS)).save(folder / IMAGES_NAME, optimize=True)
    (folder / LABELS_NAME).write_bytes(np.eye(CLASSES, dtype=np.uint8)[labels].tobytes())


def _strips(path: Path) -> Iterator[np.ndarray]:
    """Converting strip by strip saves two whole copies of the pixels."""
    rows = CHUNK // PIXELS
    with PngImageFile(str(path)) as sprite:
        for top in range(0, sprite.height, rows):
            yield _ink(sprite.crop((0, top, PIXELS, min(top + rows, sprite.height))))


def _ink(strip: Image.Image) -> np.ndarray:
    if strip.mode.startswith("I"):  # 16 bits, which convert("L") would clip
        return np.asarray(strip)
    if "A" not in strip.getbands() and "transparency" not in strip.info:
        return np.asarray(strip.convert("L"))
    grey, opacity = np.moveaxis(np.asarray(strip.convert("RGBA").convert("LA")), -1, 0)
    if opacity.min() < opacity.max() and np.ptp(grey[opacity > 0]) == 0:
        return np.asarray(opacity)  # one colour on a clear sheet
    return np.asarray(grey * (opacity / np.float32(255)))


def _read_labels(path: Path, sprite: Path, rows: int) -> np.ndarray:
    with reading(path, "a label file"):
        size = path.stat().st_size
        if size != rows * CLASSES:
            found = f"{size:,} bytes" if size % CLASSES else f"{size // CLASSES:,} labels"
            raise InputError(
                f"{path} holds {found}, but {sprite} holds {rows:,} images, "
                f"which need {CLASSES} bytes each."
            )
        one_hot = np.fromfile(str(path), np.uint8).reshape(rows, CLASSES)
    wrong = np.flatnonzero(one_hot.sum(axis=1) != 1)
    if wrong.size:
        raise InputError(f"{path}: row {wrong[0]} is not one-hot: {one_hot[wrong[0]].tolist()}")
    return one_hot.argmax(axis=1)
