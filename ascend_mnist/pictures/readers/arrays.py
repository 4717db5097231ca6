"""Brings arrays of pixels, of any type, scale and layout, to uint8 with the channels last."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.readers.files import Stored, reading

CHUNK = 2**19  # values to decode at a time, so that wide numbers never fill the memory
_WHITES = (1, 255, 1023, 4095, 65535)  # fractions or a mask, and 8, 10, 12 or 16 bits
_OVERSHOOT = 1.2  # resizing in floats can end this far past white


@dataclass(frozen=True)
class Array:
    """One split's images, as a file holds them."""

    path: Path
    kind: str  # of file, for messages
    shape: Sequence[int]
    labels: np.ndarray
    chunks: Callable[[], Iterator[np.ndarray]]
    is_column_major: bool = False

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


def from_arrays(splits: dict[str, Array]) -> Stored:
    arrays, image_shape = list(splits.values()), _image_shape(splits["train"])
    for name, array in splits.items():
        if array.shape[0] != len(array.labels):
            raise InputError(
                f"{array.path} holds {array.shape[0]:,} images, but {len(array.labels):,} labels."
            )
        if _image_shape(array) != image_shape:
            raise InputError(
                f"{array.path}: the {name} images have the shape {list(_image_shape(array))}, "
                f"but the training images have {list(image_shape)}."
            )

    def read_images() -> list[np.ndarray]:
        ends = np.cumsum([array.size for array in arrays])
        pixels = np.empty(ends[-1], np.uint8)
        _fill(pixels, arrays, white=1)
        return list(map(_as_images, arrays, np.split(pixels, ends[:-1])))

    return Stored(image_shape, {name: array.labels for name, array in splits.items()}, read_images)


def _image_shape(array: Array) -> tuple[int, ...]:
    sizes = list(array.shape[1:])
    side = round(sizes[0] ** 0.5) if sizes else 0
    if sizes == [side * side]:
        return side, side, 1
    if len(sizes) == 2:
        return (*sizes, 1)
    if len(sizes) == 3 and sizes[2] in (1, 3):
        return tuple(sizes)
    if len(sizes) == 3 and sizes[0] in (1, 3):
        return (*sizes[1:], sizes[0])
    raise InputError(
        f"{array.path} holds images of shape {sizes}. Save each as [height, width] for grey, or as "
        "[height, width, 3] for colour. A flat row must be a grey square."
    )


def _as_images(array: Array, pixels: np.ndarray) -> np.ndarray:
    pixels = pixels.reshape(array.shape, order="F" if array.is_column_major else "C")
    if pixels.ndim == 4 and pixels.shape[1:] != _image_shape(array):
        return np.moveaxis(pixels, 1, 3)
    return pixels.reshape(len(pixels), *_image_shape(array))


def _fill(pixels: np.ndarray, arrays: list[Array], white: int) -> None:
    """The largest value of all splits shows what white is. The first chunk nearly always has it."""
    done = 0
    for array in arrays:
        end = done + array.size
        with reading(array.path, array.kind):
            for chunk in array.chunks():
                needed = _white_for(array.path, chunk)
                if needed > white and done:
                    return _fill(pixels, arrays, needed)
                white = max(white, needed)
                pixels[done : done + chunk.size] = _in_eight_bits(chunk, white).ravel()
                done += chunk.size
            if done != end:
                raise ValueError(f"it does not hold the {array.size:,} values that it promises")


def _white_for(path: Path, values: np.ndarray) -> int:
    low, high = float(values.min()), float(values.max())
    whites = [white for white in _WHITES if high <= white * _OVERSHOOT]
    if not (low >= 0 and whites):
        raise InputError(
            f"{path} has the pixel value {high if low >= 0 else low:g}. Save the images before "
            "you standardise them: from 0 to 255, or from 0 to 1."
        )
    return whites[0]


def _in_eight_bits(values: np.ndarray, white: int) -> np.ndarray:
    if white == 255 and values.dtype == np.uint8:
        return values
    values = np.minimum(values.astype(np.float32), white)
    if white > 255:
        return values // ((white + 1) // 256)  # the highest 8 bits
    return np.asarray(np.rint(values * (255 / white)))
