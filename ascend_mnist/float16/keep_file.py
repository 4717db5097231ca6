"""Writes the file for atc's --keep_dtype, which has one node name on each line.

That format has no room for a mark of ours, so a record beside the file says who wrote it.
"""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Sequence

from ascend_mnist.errors import InputError
from ascend_mnist.files.records import read_record, write_record
from ascend_mnist.files.writing import replace_file, require_replaceable

_VERSION = 1
_SCHEMA = {"written_by": "precision", "keep": [str]}


def keep_file_text(nodes: Sequence[str]) -> str:
    return "".join(f"{name}\n" for name in nodes)


def require_keep_file_replaceable(path: Path) -> None:
    is_own = _own_test(path)
    require_replaceable(path, is_own)
    require_replaceable(_record_of(path), is_own)


def write_keep_file(path: Path, nodes: Sequence[str]) -> None:
    is_own = _own_test(path)
    with replace_file(_record_of(path), is_own) as record, replace_file(path, is_own) as partial:
        partial.write_bytes(keep_file_text(nodes).encode())
        write_record(record, {"written_by": "precision", "keep": list(nodes)}, _VERSION)


def _record_of(path: Path) -> Path:
    return Path(f"{path}.json")


def _own_test(path: Path) -> Callable[[Path], bool]:
    """Returns a test for our record, and for the unchanged file that it describes."""
    try:
        text = keep_file_text(read_record(_record_of(path), _SCHEMA, _VERSION)["keep"])
    except (InputError, OSError):
        return lambda _: False
    return lambda file: file != path or file.read_bytes() == text.encode()
