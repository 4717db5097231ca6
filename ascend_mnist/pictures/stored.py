"""What the dataset readers share: their result, the names of splits, tables, and the limits."""

from __future__ import annotations

import contextlib
import csv
import io
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Iterator, Sequence

import numpy as np

from ascend_mnist.errors import InputError

MAX_IMAGES = 2_000_000  # over twice the size of EMNIST
MAX_PIXEL_BYTES = 4 * 10**9  # all pixels stay in memory. This is 80,000 colour images of 128x128
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE = "a table of text in UTF-8"
LABEL_COLUMNS = re.compile(
    r"(label|class|category|target)(s|es|[ _]?name|[ _]?id)?|y|标签|类别|標籤|類別|分类"
)
ROW_NUMBERS = re.compile(r"|index|unnamed: 0|(image|row)?[ _]?id|序号")  # of pandas and Kaggle

_SPLITS = {
    "train": "train(?:ing)?|训练|訓練",
    "validation": "val(?:id(?:ate|ation)?)?|dev|eval(?:uation)?|验证|驗證|校验|评估|評估|开发",
    "test": "test(?:ing)?|t10k|测试|測試",
}
_CONTENT = "(?:sets?|data|dataset|images?|imgs?|labels?|list|[xy])?"  # as in trainset and xtrain
_SPLIT_WORDS = {
    split: re.compile(f"(?<![a-z])[xy]?(?:{words})集?(?={_CONTENT}(?![a-z]))")
    for split, words in _SPLITS.items()
}
_OTHER_FORMATS = {
    "is an archive. Unpack it, and give the folder": (".zip", ".tar", ".tgz", ".rar", ".7z"),
    "is a pickle, which can run code when it is read. If you trust it, load it in Python, and "
    "save it with numpy.savez(FILE, x_train=images, y_train=labels)": (".pkl", ".pickle", ".p"),
    "is a MATLAB file. Read it with scipy.io.loadmat, and save it with "
    "numpy.savez(FILE, x_train=images, y_train=labels)": (".mat",),
    "is a spreadsheet. Save it as CSV in UTF-8": (".xls", ".xlsx", ".ods"),
}
_MOST_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Array:
    """An array in a file. Its shape is known before it is loaded, so a refusal comes at once."""

    path: Path
    key: str  # empty if the file holds nothing else
    shape: tuple[int, ...]
    load: Callable[[], np.ndarray]

    def __str__(self) -> str:
        return f"{self.key} in {self.path}" if self.key else str(self.path)


@dataclass(frozen=True)
class Stored:
    """A dataset before its images are decoded. The keys are "train", "validation" and "test"."""

    labels: dict[str, np.ndarray]
    pictures: dict[str, list[Path]] = field(default_factory=dict)  # either these,
    arrays: dict[str, Array] = field(default_factory=dict)  # or these
    class_folders: Sequence[str] = ()  # empty ones too
    left_out: Sequence[str] = ()  # sentences for the user


def as_words(name: str) -> str:
    """Spells TrainImages as "train images", so that a word can be matched whole."""
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()


def split_of(name: str) -> str | None:
    """Returns the split that a name such as seg_train, X_valid or 测试集 stands for."""
    found = [split for split, word in _SPLIT_WORDS.items() if word.search(as_words(name))]
    return found[0] if len(found) == 1 else None


def without_split(name: str) -> str:
    """Returns the part of a name that the files of all splits have in common."""
    name = as_words(name)
    for word in _SPLIT_WORDS.values():
        name = word.sub(" ", name)
    return name.strip()


def listed(names: Sequence[object]) -> str:
    more = len(names) - _MOST_NAMES_SHOWN
    shown = ", ".join(map(str, names[:_MOST_NAMES_SHOWN]))
    return f"{shown} and {more:,} more" if more > 0 else shown


def left_out(what: str, names: Sequence[object]) -> list[str]:
    """Returns the sentence that names what is not used, or nothing if there are no names."""
    return [f"Left out {what}: {listed(names)}"] if names else []


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Refuses data that is past the limits. Call it with the shape from a header."""
    if shape[0] > MAX_IMAGES:
        raise InputError(f"{path} holds {shape[0]:,} rows, and the limit is {MAX_IMAGES:,}.")
    size = np.prod(shape, dtype=float)
    if size > MAX_PIXEL_BYTES:
        raise InputError(
            f"{path} holds {size / 1e9:,.1f} GB of pixels, and the limit is "
            f"{MAX_PIXEL_BYTES / 1e9:.0f} GB. Use fewer or smaller images."
        )


def refuse_other_format(path: Path) -> None:
    """Says what to do with an archive, a pickle, a MATLAB file or a spreadsheet."""
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}  # as in .tar.gz
    with path.open("rb") as file:
        if re.match(rb"\x80[\x02-\x05]", file.read(2)):  # CIFAR's pickles have no suffix
            suffixes.add(".pkl")
    for advice, known in _OTHER_FORMATS.items():
        if suffixes.intersection(known):
            raise InputError(f"{path} {advice}.")


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Names the file and the cause, whatever a decoder raises on damaged bytes."""
    if not path.is_file():
        raise InputError(f"{path} does not exist, or is not a file.")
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
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not in UTF-8. Save it again as CSV UTF-8.") from error
    except Exception as error:
        raise InputError(f"{path} is damaged, cut short or not {kind}: {error}") from error


def delimiter_of(text: str) -> str:
    """Returns the separator that the most lines have. A space separates only if nothing else."""
    lines = [line for line in text.splitlines()[:100] if line.strip()]
    counts = {each: sum(each in line for line in lines) for each in "\t;|,"}
    best = max(counts, key=counts.__getitem__)
    return best if 2 * counts[best] >= len(lines) else " "


def read_table(path: Path) -> list[list[str]]:
    """Reads a narrow table as rows of equal length, without its empty rows and columns."""
    with reading(path, TABLE):
        refuse_other_format(path)
        text = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        if "\0" in text:
            raise InputError(f"{path} is not in UTF-8. Save it again as CSV UTF-8.")
        lines = io.StringIO(text)
        reader = csv.reader(lines, delimiter=delimiter_of(text), skipinitialspace=True, strict=True)
        rows = [[cell.strip() for cell in row] for row in reader]
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows if any(row)]
    filled = [column for column in range(width) if any(row[column] for row in rows)]
    return [[row[column] for column in filled] for row in rows]


def as_labels(cells: Sequence[str]) -> np.ndarray:
    """Returns numbers if all cells are numbers, so that 3 and 3.0 are one class."""
    with contextlib.suppress(ValueError):
        return np.array(cells, float)
    return np.array(cells)


def class_name(label: object) -> str:
    return f"{label:.15g}" if isinstance(label, (float, np.floating)) else str(label)


def rows_by_class(labels: Sequence[int]) -> list[list[int]]:
    """Returns the row numbers of each class, with the classes in order of their first row."""
    rows: dict[int, list[int]] = {}
    for row, label in enumerate(labels):
        rows.setdefault(label, []).append(row)
    return list(rows.values())
