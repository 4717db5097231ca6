"""Lists a project's files, and writes their copy without touching the original."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Mapping

from ascend_mnist.errors import InputError
from ascend_mnist.files.records import is_inside, read_record, write_record
from ascend_mnist.files.writing import replace_folder, work_folder_of

_NOT_COPIED = (".git", ".hg", ".svn", "__pycache__")
_RECORD_VERSION = 1


def project_files(source: Path, output_dir: Path) -> dict[str, Path]:
    """Maps each name in the copy to its file. Caches and virtual environments stay behind."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    real_source, real_output = source.resolve(), output_dir.resolve()
    if real_output in (real_source, *real_source.parents):
        raise InputError(f"{output_dir} holds the original. Choose a new folder for --output_dir.")
    if not source.is_dir():
        return {source.name: real_source}
    results = (real_output, _record_of(real_output), work_folder_of(real_output))
    files = {}
    for parent, folders, names in os.walk(real_source):
        paths = [Path(parent, name) for name in (*folders, *names) if name not in _NOT_COPIED]
        paths = [path for path in paths if path not in results]
        inner = [path for path in paths if path.is_dir() and not path.is_symlink()]
        folders[:] = [path.name for path in inner if not (path / "pyvenv.cfg").exists()]
        for path in paths:
            if path.is_symlink() or path.is_file() or (path in inner and not any(path.iterdir())):
                files[path.relative_to(real_source).as_posix()] = path
    return dict(sorted(files.items()))


def write_copy(files: Mapping[str, Path], edited: Mapping[str, bytes], output_dir: Path) -> None:
    """Replaces an earlier copy, unless someone has changed one of its files."""
    names = [name for name, path in files.items() if path.is_symlink() or path.is_file()]
    with replace_folder(output_dir, _earlier_copy, names=names) as copy:
        for name, path in files.items():
            _copy(path, copy / name, edited.get(name), Path(name).parts)
        stamps = {name: _stamp(copy / name) for name in names}
        write_record(_record_of(copy), {"migrated_files": stamps}, _RECORD_VERSION)


def _earlier_copy(folder: Path) -> list[Path]:
    record = _record_of(folder)
    if not record.exists():
        return []
    schema = {"migrated_files": {is_inside: [int]}}
    stamps = read_record(record, schema, _RECORD_VERSION)["migrated_files"]
    return [record, *(folder / name for name in stamps if _stamp(folder / name) == stamps[name])]


def _copy(path: Path, target: Path, content: bytes | None, name_parts: tuple[str, ...]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():  # one that leaves the project must still find its target
        root, real = path.parents[len(name_parts) - 1], Path(os.path.realpath(path))
        target.symlink_to(os.path.relpath(real, path.parent) if root in real.parents else real)
    elif path.is_dir():
        target.mkdir()
    elif content is None:
        shutil.copy2(path, target)
    else:
        target.write_bytes(content)
        shutil.copymode(path, target)


def _record_of(output_dir: Path) -> Path:
    """Returns the record's path: beside the folder, so that the copy holds only the project."""
    return output_dir.with_name(f"{output_dir.name}.migrate.json")


def _stamp(path: Path) -> list[int] | None:
    """Returns the size and the time. A checksum would read a project's datasets once more."""
    status = path.lstat() if os.path.lexists(path) else None
    return [status.st_size, status.st_mtime_ns] if status else None
