"""What the dataset readers share: what they return, the limits, and the refusal of a bad file."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterator, Sequence

import numpy as np

from ascend_mnist.errors import InputError

MAX_IMAGES = 2_000_000  # over twice the size of EMNIST
MAX_PIXEL_BYTES = 4 * 10**9  # all pixels stay in memory. This is 80,000 colour images of 128x128


@dataclass(frozen=True)
class Stored:
    """A dataset before its images are decoded, so that a refusal comes at once."""

    image_shape: tuple[int, ...]  # height, width, channels
    labels: dict[str, np.ndarray]  # of "train", and of "validation" and "test" if they exist
    read_images: Callable[[], list[np.ndarray]]  # uint8 [rows, *image_shape] for each of those
    is_shuffled: bool = False


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Call it with the shape from a header, before anything is decoded."""
    if shape[0] > MAX_IMAGES:
        raise InputError(f"{path} holds {shape[0]:,} rows, and the limit is {MAX_IMAGES:,}.")
    size = np.prod(shape, dtype=float)
    if size > MAX_PIXEL_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.1f} GB of pixels, and the limit is "
            f"{MAX_PIXEL_BYTES / 1e9:.0f} GB. Use fewer or smaller images."
        )


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Names the file and the cause, whatever a decoder raises on damaged bytes."""
    if not path.is_file():
        raise InputError(f"{path} does not exist.")
    with path.open("rb") as file:
        start = file.read(64).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise InputError(f"{path} is an HTML page, not {kind}. Download it again.")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not {kind}. Run: git lfs pull")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} is damaged, cut short or not {kind}: {error}") from error
