"""Lists a project's files, and writes their copy without touching the original."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import Mapping

from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import replace_file, require_replaceable

_NOT_COPIED = (".git", ".hg", ".svn", "__pycache__")


def project_files(source: Path, output_dir: Path) -> dict[str, Path]:
    """By their names in the copy. Version control, caches and virtual environments stay behind."""
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    real_source, real_output = source.resolve(), output_dir.resolve()
    if real_output in (real_source, *real_source.parents):
        raise InputError(f"{output_dir} holds the original. Choose a new folder for --output_dir.")
    if not source.is_dir():
        return {source.name: real_source}
    files = {}
    for parent, folders, names in os.walk(real_source):
        paths = [Path(parent, name) for name in (*folders, *names) if name not in _NOT_COPIED]
        paths = [path for path in paths if path not in (real_output, _record_of(real_output))]
        inner = [path for path in paths if path.is_dir() and not path.is_symlink()]
        folders[:] = [path.name for path in inner if not (path / "pyvenv.cfg").exists()]
        for path in paths:
            if path.is_symlink() or path.is_file() or (path in inner and not any(path.iterdir())):
                files[path.relative_to(real_source).as_posix()] = path
    return dict(sorted(files.items()))


def write_copy(files: Mapping[str, Path], edited: Mapping[str, bytes], output_dir: Path) -> None:
    """A second run replaces the first one's files, unless someone has changed them since."""
    record = _record_of(output_dir.resolve())
    require_replaceable(record, lambda path: bool(_read(path)))
    ours = {
        name: stamp for name, stamp in _read(record).items() if _stamp(output_dir / name) == stamp
    }
    new = [output_dir / name for name in files if name not in ours and not _is_folder(files[name])]
    for each in new:
        require_replaceable(each, lambda path: False)
    try:
        for name in list(ours):
            (output_dir / name).unlink()
            del ours[name]
        for name, path in files.items():
            _copy(path, output_dir / name, edited.get(name), Path(name).parts)
            if not _is_folder(path):
                ours[name] = _stamp(output_dir / name)
    finally:
        with replace_file(record, Path.is_file) as partial:
            partial.write_text(json.dumps({"migrated_files": ours}), encoding="utf-8")


def _copy(path: Path, target: Path, content: bytes | None, name_parts: tuple[str, ...]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():  # one that leaves the project must still find its target
        root, real = path.parents[len(name_parts) - 1], Path(os.path.realpath(path))
        target.symlink_to(os.path.relpath(real, path.parent) if root in real.parents else real)
    elif path.is_dir():
        target.mkdir(exist_ok=True)
    elif content is None:
        shutil.copy2(path, target)
    else:
        target.write_bytes(content)
        shutil.copymode(path, target)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _record_of(output_dir: Path) -> Path:
    """Beside the folder, so that the copy holds the project's files and no others."""
    return output_dir.with_name(f"{output_dir.name}.migrate.json")


def _read(record: Path) -> dict[str, list[int]]:
    """Empty if the record is absent or is someone else's."""
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        stamps = dict(json.loads(record.read_bytes())["migrated_files"])
        return {n: stamps[n] for n in stamps if not os.path.isabs(n) and ".." not in Path(n).parts}
    return {}


def _stamp(path: Path) -> list[int]:
    """Changes with the file. A checksum would mean reading a project's datasets once more."""
    status = path.lstat() if os.path.lexists(path) else None
    return [status.st_size, status.st_mtime_ns] if status else []
