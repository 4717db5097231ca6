"""The record beside a folder of headerless .bin files, which says what they hold.

It lies outside the folder because msame reads every file inside. docs/board-files.md has its keys.
"""

from __future__ import annotations

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Callable

from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import replace_file
from ascend_mnist.pictures.normalisation import ZERO_TO_ONE, Normalisation

FORMAT_VERSION = 2
DTYPES = (
    *("float32", "float16", "float64", "bool"),
    *("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
)


@dataclass(frozen=True)
class Record:
    """`dtypes`, `shapes`, `names` and `preprocessing` have an entry for each input or output."""

    written_by: str  # the verb
    dtypes: list[str]
    shapes: list[list[int]]  # of one file
    batch_size: int
    rows: int | None = None  # without those that pad the last batch
    names: list[str] = field(default_factory=list)  # in the graph, where known
    # What was done to the pixels, or for uint8 files what is still to do. None for other data.
    preprocessing: list[Normalisation | None] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # the picture in each row
    files: list[str] = field(default_factory=list)  # those of the first batch, then the second...
    checksums: list[int] = field(default_factory=list)  # CRC-32 of each file

    def __str__(self) -> str:
        kinds = ", ".join(f"{dtype} {shape}" for dtype, shape in zip(self.dtypes, self.shapes))
        return f"{len(self.files):,} files of {kinds}"

    @property
    def batches(self) -> list[list[str]]:
        """For each batch, the file of each input or output."""
        step = len(self.dtypes)
        return [self.files[start : start + step] for start in range(0, len(self.files), step)]

    def aipp_config(self) -> str:
        """For atc's --insert_op_conf. Empty unless some input's files hold raw pixels."""
        blocks = []
        for index, steps in enumerate(self.preprocessing):
            if steps and self.dtypes[index] == "uint8":
                _, height, width, channels = self.shapes[index]
                blocks.append(steps.aipp_config(height, width, channels, index))
        return "".join(blocks)


def record_path(folder: Path) -> Path:
    """A link to a folder has that folder's record, unless only the link has one beside it."""
    real, as_named = Path(f"{folder.resolve()}.json"), Path(f"{os.path.abspath(folder)}.json")
    return as_named if as_named.exists() and not real.exists() else real


def write_record(path: Path, record: Record) -> None:
    fields = {**vars(record), "preprocessing": [p and asdict(p) for p in record.preprocessing]}
    with replace_file(path, Path.is_file) as partial:
        text = json.dumps({"format_version": FORMAT_VERSION, **fields})
        partial.write_text(text + "\n", encoding="utf-8")


def read_record(path: Path) -> Record | None:
    """None if the file is absent, or is plainly someone else's. Unknown keys are ignored."""
    if not path.is_file():
        return None
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict):
            raise ValueError("it is not a JSON object")
        if not fields.keys() & {"files", "dtypes", "shapes"}:
            return None
        return _record_from(fields, path)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The record {path} is damaged: {error}.\n"
            "Copy it again, or write its folder again under another name."
        ) from error


def _record_from(fields: dict[str, Any], path: Path) -> Record:
    fields = {"format_version": 1, "rows": None, **fields}
    _require(fields, "format_version", _is_count)
    if fields["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} is from a later ascend-mnist. Upgrade to open it.")
    _require(fields, "rows", lambda rows: rows is None or _is_count(rows))
    for key, is_valid in _LISTS.items():
        _require(fields, key, _list_of(is_valid), default=[])
    for key in ("files", "dtypes"):
        _require(fields, key, bool)
    if fields["format_version"] == 1:
        fields.update(_added_since_format_1(fields))
    _require(fields, "written_by", _is_text)
    _require(fields, "batch_size", _is_count)

    tensors, files = len(fields["dtypes"]), len(fields["files"])
    capacity = files // tensors * fields["batch_size"]
    _require(fields, "shapes", lambda shapes: len(shapes) == tensors)
    _require(fields, "files", lambda names: len(set(names)) == files and files % tensors == 0)
    _require(fields, "names", lambda names: len(names) in (0, tensors))
    _require(fields, "preprocessing", lambda steps: len(steps) in (0, tensors))
    _require(fields, "labels", lambda labels: len(labels) in (0, fields["rows"] or capacity))
    if fields["format_version"] > 1:
        _require(
            fields, "rows", lambda rows: 0 <= capacity - (rows or capacity) < fields["batch_size"]
        )
    for dtype, shape, steps in zip(fields["dtypes"], fields["shapes"], fields["preprocessing"]):
        if steps and dtype == "uint8" and not _fits_aipp(shape, steps):
            raise ValueError('"preprocessing" does not fit "shapes"')
    fields["preprocessing"] = [
        steps and Normalisation(**{key: steps[key] for key in vars(ZERO_TO_ONE)})
        for steps in fields["preprocessing"]
    ]
    return Record(**{key: fields[key] for key in Record.__annotations__})


def _added_since_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Then `bins` wrote one input, which was always pixels divided by 255."""
    is_input = not fields["files"][0].endswith("_output_0.bin")
    return {
        "written_by": "bins" if is_input else "infer",
        "batch_size": next((shape[0] for shape in fields["shapes"] if shape), 1),
        "preprocessing": [asdict(ZERO_TO_ONE)] if is_input else [],
    }


def _require(
    fields: dict[str, Any], key: str, is_valid: Callable[[Any], bool], default: Any = None
) -> None:
    if not is_valid(fields.setdefault(key, default)):
        raise ValueError(f'"{key}" is missing or has a wrong value')


def _list_of(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, list) and all(map(is_valid, values))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_whole(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_count(value: Any) -> bool:
    return _is_whole(value) and value > 0


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _is_inside(name: Any) -> bool:
    return _is_text(name) and not name.startswith("/") and ".." not in name.split("/")


def _is_preprocessing(steps: Any) -> bool:
    return steps is None or (
        isinstance(steps, dict)
        and all(steps.get(key) and _list_of(_is_number)(steps[key]) for key in ("mean", "std"))
        and all(isinstance(steps.get(key), bool) for key in ("bgr", "channels_first"))
        and 0 not in steps["std"]
    )


def _fits_aipp(shape: list[int], steps: dict[str, Any]) -> bool:
    counts = {len(steps["mean"]), len(steps["std"])}
    return shape[3:] in ([1], [3]) and counts <= {1, shape[3]}


_LISTS: dict[str, Callable[[Any], bool]] = {
    "files": _is_inside,
    "dtypes": lambda dtype: dtype in DTYPES,
    "shapes": _list_of(_is_whole),
    "names": _is_text,
    "preprocessing": _is_preprocessing,
    "labels": _is_whole,
    "class_names": _is_text,
    "sources": _is_text,
    "checksums": _is_whole,
}
