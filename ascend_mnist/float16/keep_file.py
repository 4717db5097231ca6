"""The file for atc's --keep_dtype: one node name a line.

That format has no room for a mark of ours, so a record beside the file says who wrote it.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Sequence

from ascend_mnist.files.writing import replace_file, require_replaceable


def keep_file_text(nodes: Sequence[str]) -> str:
    return "".join(f"{name}\n" for name in nodes)


def require_keep_file_replaceable(path: Path) -> None:
    recorded = _recorded_text(_record_of(path))

    def is_ours(file: Path) -> bool:
        return recorded is not None and (file != path or file.read_bytes() == recorded.encode())

    for file in [path, _record_of(path)]:
        require_replaceable(file, is_ours)


def write_keep_file(path: Path, nodes: Sequence[str]) -> None:
    with replace_file(_record_of(path), Path.is_file) as record, replace_file(
        path, Path.is_file
    ) as partial:
        partial.write_bytes(keep_file_text(nodes).encode())
        record.write_text(json.dumps({"written_by": "precision", "keep": list(nodes)}) + "\n")


def _record_of(path: Path) -> Path:
    return Path(f"{path}.json")


def _recorded_text(record: Path) -> str | None:
    try:
        fields = json.loads(record.read_bytes())
        return keep_file_text(fields["keep"]) if fields["written_by"] == "precision" else None
    except (KeyError, OSError, TypeError, ValueError):
        return None
