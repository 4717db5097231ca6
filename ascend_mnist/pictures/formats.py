"""Opens the files that hold arrays of images or labels: .npz, .npy, IDX, CSV and the sprite."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
import re
import zipfile
from functools import partial
from pathlib import Path
from typing import IO, Iterator

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from ascend_mnist.errors import InputError
from ascend_mnist.pictures.preparation import DIGITS, MNIST_SIDE
from ascend_mnist.pictures.stored import (
    LABEL_COLUMNS,
    ROW_NUMBERS,
    TABLE,
    Array,
    as_labels,
    check_size,
    delimiter_of,
    listed,
    read_table,
    reading,
)

SPRITE_IMAGES, SPRITE_LABELS = "mnist_images.png", "mnist_labels_uint8"
ENDS = ("first", "last")  # values of --labels that say which column of a CSV holds them
_PIXELS, _CLASSES = MNIST_SIDE**2, len(DIGITS)
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_FEWEST_PIXELS = 64  # 8x8. A narrower table is a list of files or of labels
_ROWS_AT_ONCE = 512  # so that only the result takes much memory


def open_numpy(path: Path) -> list[Array]:
    """Opens an .npz or an .npy, and reads only the headers."""

    def load(key: str) -> np.ndarray:
        with reading(path, "a NumPy file of numbers"), path.open("rb") as file:
            return np.asarray(np.load(file)[key] if key else np.load(file))

    with reading(path, "a NumPy file"):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return [Array(path, "", _numpy_shape(file), partial(load, ""))]
        with zipfile.ZipFile(path) as archive:
            keys = {name: re.sub(r"\.npy$", "", name) for name in archive.namelist()}
            return [
                Array(path, key, _numpy_shape(archive.open(name)), partial(load, key))
                for name, key in keys.items()
            ]


def _numpy_shape(file: IO[bytes]) -> tuple[int, ...]:
    np.lib.format.read_magic(file)
    return tuple(np.lib.format.read_array_header_1_0(file)[0])


def idx_rank(path: Path) -> int:
    """Returns the rank of an IDX file, from its magic number, or 0 for any other file."""
    try:
        with _unpacked(path) as file:
            magic = file.read(4)
    except Exception:  # gzip raises several kinds on damaged bytes
        return 0
    is_idx = len(magic) == 4 and magic[:2] == b"\0\0" and magic[2] in _IDX_TYPES
    return magic[3] if is_idx and magic[3] <= 4 else 0


def open_idx(path: Path) -> list[Array]:
    """Opens an IDX file, gzipped or not, as MNIST, Fashion-MNIST and EMNIST are published."""
    with reading(path, "an IDX file"), _unpacked(path) as file:
        if not idx_rank(path):
            raise ValueError("it does not start with the magic number")
        _, _, code, rank = file.read(4)
        shape = tuple(np.frombuffer(file.read(4 * rank), ">u4", rank).tolist())
    check_size(path, shape)

    def load() -> np.ndarray:
        values = np.empty(shape, _IDX_TYPES[code])
        with reading(path, "an IDX file"), _unpacked(path) as file:
            file.seek(4 + 4 * rank)
            blocks = np.array_split(values.reshape(-1).view(np.uint8), 1 + values.size // 2**20)
            if sum(file.readinto(block.data) for block in blocks) < values.nbytes or file.read(1):
                raise ValueError(f"it does not hold the {values.size:,} values that it promises")
        return values

    return [Array(path, "", shape, load)]


def _unpacked(path: Path) -> io.BufferedIOBase:
    """Goes by content, as a browser may unpack a download and leave its name ending in .gz."""
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzipped else path.open("rb")


def is_pixel_table(path: Path) -> bool:
    with path.open("rb") as file:
        lines = itertools.islice(iter(lambda: file.readline(2**20), b""), 10)
        return any(len(re.findall(b"[,;\t|]", line)) >= _FEWEST_PIXELS - 1 for line in lines)


def open_label_table(path: Path, rows: int) -> Array:
    """Opens a table of labels for `rows` images, in their order."""
    table = read_table(path)
    header = [cell.lower() for cell in table.pop(0)] if len(table) == rows + 1 else []
    if len(table) != rows:
        raise InputError(
            f"{path} has {len(table):,} lines, for {rows:,} images. It needs one for each, and may "
            "have one line of column names, but no title or totals."
        )
    columns = [as_labels(cells) for cells in zip(*table)]
    named = [each for each, name in zip(columns, header) if LABEL_COLUMNS.fullmatch(name)]
    if len(columns) > 1 and columns[0].dtype.kind == "f" and len(set(columns[0])) == len(table):
        if (np.diff(columns[0]) < 0).any():
            raise InputError(f"{path} is not in the order of the images. Sort it by row number.")
        columns = columns[1:]
    columns = named[:1] or columns or [np.zeros(0)]
    values = np.stack(columns, axis=1)  # several are one-hot
    return Array(path, "", values.shape, lambda: values)


def open_pixel_table(path: Path, label_end: str | None) -> list[Array]:
    """Opens a CSV with the pixels of one grey square in each line, and perhaps its label."""
    with reading(path, TABLE), path.open(encoding="utf-8-sig") as file:
        delimiter = delimiter_of("".join(itertools.islice(file, 10)))
        file.seek(0)
        lines = _plain_lines(file, delimiter)
        first = next(lines)
        names = [name.strip().lower() for name in first[1].split(",")]
        if len(names) < _FEWEST_PIXELS:
            raise InputError(
                f"{path} starts with {first[1][:40]!r}. Each line needs the pixels of one image, "
                "and only the names of the columns may come before."
            )
        if not _is_header(names):
            names, lines = ["0"] * len(names), itertools.chain([first], lines)
        label, pixels = _columns(path, names)
        blocks, labels = [], []
        for block in iter(lambda: list(itertools.islice(lines, _ROWS_AT_ONCE)), []):
            for number, line in block:
                if line.count(",") + 1 != len(names):
                    raise InputError(
                        f"{path}: line {number} has {line.count(',') + 1} values, "
                        f"and the first line has {len(names)}."
                    )
                if label is not None:
                    labels.append(line.split(",", label + 1)[label].strip())
            texts = [line for _, line in block]
            values = np.loadtxt(texts, np.float32, None, ",", usecols=pixels, ndmin=2)
            blocks.append(_narrowed(values))
            check_size(path, ((len(blocks) - 1) * _ROWS_AT_ONCE, len(pixels)))
        if not blocks:
            raise InputError(f"{path} has the names of its columns, and no images.")
        images = np.concatenate(blocks)

    if label is None and (images.shape[1] - 1) ** 0.5 % 1 == 0:
        is_first = (label_end or _label_end(path, images)) == "first"
        labels = images[:, 0 if is_first else -1].tolist()
        images = images[:, 1:] if is_first else images[:, :-1]
    found = [Array(path, "", images.shape, lambda: images)]
    if len(labels):
        found.append(Array(path, "labels", (len(labels),), lambda: as_labels(labels)))
    return found


def _plain_lines(file: IO[str], delimiter: str) -> Iterator[tuple[int, str]]:
    """Yields each line with its number, as plain CSV, which NumPy reads faster than `csv` does."""
    for number, line in enumerate(file, 1):
        if delimiter != "," or '"' in line:  # then a comma in a cell is a decimal point
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            line = ",".join(cell.replace(",", ".") for cell in cells)
        if line.rstrip(", \n"):
            yield number, line.rstrip(", \n")


def _narrowed(values: np.ndarray) -> np.ndarray:
    fits = values.min() >= 0 and values.max() <= 255 and (values == np.rint(values)).all()
    return values.astype(np.uint8) if fits else values


def _is_header(cells: list[str]) -> bool:
    """Whether the pixel columns have names, or the rising numbers that pandas gives them."""
    values = as_labels(cells[2:-1])
    return values.dtype.kind != "f" or bool((np.diff(values) == 1).all())


def _columns(path: Path, names: list[str]) -> tuple[int | None, list[int]]:
    """Returns the column that is named as the label, and those with a number, as in pixel7."""
    columns = [place for place, name in enumerate(names) if not ROW_NUMBERS.fullmatch(name)]
    pixels = [place for place in columns if re.search(r"\d", names[place])]
    numbers = {place: re.findall(r"\d+", names[place]) for place in pixels}
    if all(len(each) == 1 for each in numbers.values()):  # sorted by name, pixel10 precedes pixel2
        pixels.sort(key=lambda place: int(numbers[place][0]))
    words = [names[place] for place in columns if not re.search(r"\d", names[place])]
    named = [word for word in words if LABEL_COLUMNS.fullmatch(word)] or words
    if len(named) > 1 and "label" not in named:
        raise InputError(f"{path} has the columns {listed(words)}. Call one of them label.")
    return names.index("label" if "label" in named else named[0]) if named else None, pixels


def _label_end(path: Path, table: np.ndarray) -> str:
    """Checks the convention that an unnamed label comes first, and asks if the values deny it.

    A pixel is distributed much as its neighbour is, and a label is not.
    """

    def distance(column: int, neighbour: int) -> float:  # Kolmogorov and Smirnov's, in rows
        first, second = np.sort(table[:, [column, neighbour]], axis=0).T
        values = np.union1d(first, second)
        return float(np.abs(first.searchsorted(values) - second.searchsorted(values)).max())

    if distance(0, 1) > 1.5 * distance(-1, -2):
        return "first"
    first, last = (len(np.unique(table[:, column])) for column in (0, -1))
    raise InputError(
        f"Which column of {path} holds the labels? Run the command again with one of:\n"
        f"  --labels first    {first:,} different values\n"
        f"  --labels last     {last:,} different values"
    )


def open_sprite(folder: Path) -> list[Array]:
    """Opens a grey PNG with one image in each row, and its file of 10 one-hot bytes a row."""
    path, labels = folder / SPRITE_IMAGES, folder / SPRITE_LABELS
    # Not Image.open: it takes a tall sprite for a decompression bomb. We have our own limit.
    with reading(path, "a PNG"), PngImageFile(str(path)) as sprite:
        width, rows = sprite.size
        if width != _PIXELS:
            raise InputError(f"{path} is {width} pixels wide, and a sprite is {_PIXELS}.")
        check_size(path, (rows, _PIXELS))
        sprite.verify()  # decoding alone skips the checksums
    with reading(labels, "a label file"):
        one_hot = np.fromfile(str(labels), np.uint8).reshape(-1, _CLASSES)

    def load() -> np.ndarray:
        """Converts strip by strip, which saves two whole copies of the pixels."""
        with reading(path, "a PNG"), PngImageFile(str(path)) as sprite:
            is_deep = sprite.mode.startswith("I")  # 16 bits, which convert("L") would clip
            values = np.empty((rows, _PIXELS), np.uint16 if is_deep else np.uint8)
            for top in range(0, rows, _ROWS_AT_ONCE):
                strip = sprite.crop((0, top, _PIXELS, min(top + _ROWS_AT_ONCE, rows)))
                values[top : top + strip.height] = np.asarray(strip) if is_deep else _ink(strip)
        return values

    return [Array(path, "", (rows, _PIXELS), load), Array(labels, "", one_hot.shape, one_hot.view)]


def _ink(strip: Image.Image) -> np.ndarray:
    if "A" not in strip.getbands() and "transparency" not in strip.info:
        return np.asarray(strip.convert("L"))
    grey, opacity = np.moveaxis(np.asarray(strip.convert("RGBA").convert("LA")), -1, 0)
    if opacity.min() < opacity.max() and np.ptp(grey[opacity > 0]) == 0:
        return np.asarray(opacity)  # one colour on a clear sheet
    return np.asarray(np.rint(grey * (opacity / np.float32(255))))


def write_sprite(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(images.reshape(-1, _PIXELS)).save(folder / SPRITE_IMAGES, optimize=True)
    (folder / SPRITE_LABELS).write_bytes(np.eye(_CLASSES, dtype=np.uint8)[labels].tobytes())
