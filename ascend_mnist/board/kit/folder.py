"""A kit's folder, and its record: the chip, atc's flags, and the files that `kit` wrote."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Iterator

from ascend_mnist.board.folders import files_under
from ascend_mnist.board.kit.layout import RECORD, RUN_SCRIPT
from ascend_mnist.errors import InputError
from ascend_mnist.files.records import is_inside, is_unchanged, sha256
from ascend_mnist.files.writing import replace_file, require_replaceable

_FORMAT = {"written_by": "kit", "format_version": 1}


@dataclass(frozen=True)
class KitRecord:
    soc_version: str
    atc_flags: list[str]  # kept as data, so that no name from a graph is ever read as a command
    files: dict[str, str]  # the SHA-256 of each


def read_kit(folder: Path) -> KitRecord:
    try:
        fields = json.loads((folder / RECORD).read_bytes())
        if not _FORMAT.items() <= fields.items() or not all(map(is_inside, fields["files"].keys())):
            raise ValueError("it is not a kit's record")
        return KitRecord(
            fields["soc_version"], list(map(str, fields["atc_flags"])), fields["files"]
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / RECORD} is damaged, or kit did not write it. "
            "Copy the kit again, or write it to another --output_dir."
        ) from error


def require_kit_replaceable(folder: Path) -> list[str]:
    """The folder must be empty or an earlier kit, unchanged. Returns that kit's files."""
    if not (folder / RECORD).is_file():
        _require_absent(folder, [*files_under(folder)[:1], RECORD])
        return []
    files = read_kit(folder).files
    changed = [name for name, digest in files.items() if not is_unchanged(folder / name, digest)]
    _require_absent(folder, changed)
    return [name for name in files if (folder / name).exists()]


@contextlib.contextmanager
def staging_for(folder: Path) -> Iterator[Path]:
    """A hidden folder on the same disk, in which to build the kit."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=nearest) as staging:
        yield Path(staging)


def publish_kit(staging: Path, folder: Path, soc_version: str, atc_flags: list[str]) -> None:
    """Wherever this is interrupted, the record on disk lists every file that we wrote."""
    names = files_under(staging)
    record = KitRecord(soc_version, atc_flags, {name: sha256(staging / name) for name in names})
    earlier = require_kit_replaceable(folder)
    _require_absent(folder, sorted(set(names) - set(earlier)) if earlier else [])
    for name in sorted(earlier, key=lambda name: name != RUN_SCRIPT):  # half a kit must not start
        (folder / name).unlink()
    with replace_file(folder / RECORD, Path.is_file) as partial:
        partial.write_text(json.dumps({**_FORMAT, **asdict(record)}, indent=2) + "\n")
    _move(staging, folder)


def _move(source: Path, target: Path) -> None:
    """A folder that is new moves whole, which is far quicker than its thousands of files."""
    if target.is_dir():
        for name in sorted(os.listdir(source), key=lambda name: name == RUN_SCRIPT):
            _move(source / name, target / name)
    else:
        source.replace(target)


def _require_absent(folder: Path, names: list[str]) -> None:
    for each in [folder / name for name in names]:
        require_replaceable(each, lambda _: False)
