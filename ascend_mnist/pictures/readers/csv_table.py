"""Kaggle's CSV: a label and the pixels of one grey square in each line."""

from __future__ import annotations

import contextlib
import itertools
import re
from pathlib import Path
from typing import Iterator

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.readers.arrays import CHUNK, Array, from_arrays
from ascend_mnist.pictures.readers.files import Stored, reading

_KIND = "a CSV file in UTF-8"
_ROW_NUMBERS = re.compile(r"|index|unnamed: 0|(image|row)?[ _]?id")  # of pandas and Kaggle
_FEWEST_COLUMNS = 64  # 8x8 pixels. A narrower table is a list of files or of answers


def is_pixel_table(path: Path) -> bool:
    if path.suffix.lower() != ".csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        return len(re.findall(b"[,;\t]", file.readline(2**20))) >= _FEWEST_COLUMNS


def read_csv(path: Path) -> Stored:
    """With the test file beside it, unless that has no labels, as in Kaggle's competitions."""
    with reading(path, _KIND):
        train = _array(path)
    if train is None:
        raise InputError(f"{path} has no column called label. Give --data the training file.")
    splits = {"train": train}
    name = path.name.replace("train", "test").replace("Train", "Test")
    if name != path.name and path.with_name(name).is_file():
        with reading(path.with_name(name), _KIND):
            test = _array(path.with_name(name))
        if test:
            splits["test"] = test
    return from_arrays(splits)


def _array(path: Path) -> Array | None:
    """None if it has no labels."""
    _, first_line = next(_lines(path), (0, ""))
    names = [name.strip().lower() for name in first_line.split(",")]
    if len(names) < _FEWEST_COLUMNS:
        raise InputError(
            f"{path} starts with {first_line[:40]!r}. Each line needs a label and the pixels of "
            "one image, and only the names of the columns may come before."
        )
    first_row = 1 if _is_header(names) else 0
    label, pixels = _columns(path, names if first_row else ["0"] * len(names))
    if label is None:
        return None

    labels = []
    for number, line in itertools.islice(_lines(path), first_row, None):
        if line.count(",") + 1 != len(names):
            raise InputError(
                f"{path}: line {number} has {line.count(',') + 1} values, "
                f"and the first line has {len(names)}."
            )
        labels.append(line.split(",", label + 1)[label].strip())

    def chunks() -> Iterator[np.ndarray]:
        lines = (line for _, line in itertools.islice(_lines(path), first_row, None))
        for some in iter(lambda: list(itertools.islice(lines, 1 + CHUNK // len(names))), []):
            yield np.loadtxt(some, np.float32, comments=None, delimiter=",", usecols=pixels)

    return Array(path, _KIND, (len(labels), len(pixels)), _numbers_if_all_are(labels), chunks)


def _is_header(cells: list[str]) -> bool:
    """Its pixel columns have names, or the rising numbers that pandas gives them."""
    values = _numbers_if_all_are(cells[2:-1])
    return values.dtype.kind != "f" or bool((np.diff(values) == 1).all())


def _columns(path: Path, names: list[str]) -> tuple[int | None, list[int]]:
    """The label's, and the pixels'. A pixel's name has a number in it, as `pixel7` and `1x7` do."""
    columns = [place for place, name in enumerate(names) if not _ROW_NUMBERS.fullmatch(name)]
    pixels = [place for place in columns if re.search(r"\d", names[place])]
    words = [names[place] for place in columns if not re.search(r"\d", names[place])]
    if "label" in words or len(words) == 1:
        return names.index("label" if "label" in words else words[0]), pixels
    if words:
        raise InputError(f"{path} has the columns {', '.join(words[:5])}. Call one of them label.")
    is_square = len(pixels) ** 0.5 % 1 == 0
    return (None, pixels) if is_square else (pixels[0], pixels[1:])


def _numbers_if_all_are(cells: list[str]) -> np.ndarray:
    with contextlib.suppress(ValueError):
        return np.array(cells, float)
    return np.array(cells)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """With their numbers, and without the quotes, separators and empty cells of a spreadsheet."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if ";" in line or "\t" in line:  # then a comma is a decimal point
                line = line.replace(",", ".").replace(";", ",").replace("\t", ",")
            line = line.replace('"', "").rstrip(", \n")
            if line:
                yield number, line
