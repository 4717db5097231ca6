"""Reads and writes a folder of .bin files together with its record."""

from __future__ import annotations

import contextlib
import os
import tempfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np

from ascend_mnist.board.records import Record, read_record, record_path, write_record
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import require_replaceable


@dataclass(frozen=True)
class InputFolder:
    """Each batch is a list of arrays, one for each input, just as the files hold them."""

    path: Path
    record: Record

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return map(self.read, self.record.batches)

    def read(self, files: Sequence[str]) -> list[np.ndarray]:
        return [
            np.frombuffer((self.path / file).read_bytes(), dtype).reshape(shape)
            for file, dtype, shape in zip(files, self.record.dtypes, self.record.shapes)
        ]


def open_inputs(folder: Path) -> InputFolder | None:
    """The inputs that `bins` wrote, checked against their record. None if there is no record."""
    path = record_path(folder)
    record = read_record(path)
    if record is None:
        return None
    if record.written_by != "bins":
        raise InputError(f"{folder} holds the outputs of {record.written_by}, not inputs.")
    advice = "Copy the folder again, or write a new one with bins."
    subfolders = {os.path.dirname(name) for name in record.batches[0]}
    names = (name for name in files_under(folder) if os.path.dirname(name) in subfolders)
    present = {name for name in names if name.endswith(".bin")}
    missing, unlisted = set(record.files) - present, present - set(record.files)
    if missing:
        raise InputError(
            f"{len(missing):,} of the {len(record.files):,} files that {path} lists are missing, "
            f"such as {folder / min(missing)}. {advice}"
        )
    if unlisted:
        raise InputError(f"{path} does not list {folder / min(unlisted)}. Move that file away.")
    for index, (dtype, shape) in enumerate(zip(record.dtypes, record.shapes)):
        expected = byte_count(dtype, shape)
        for files in record.batches:
            size = (folder / files[index]).stat().st_size
            if size != expected:
                raise InputError(
                    f"{folder / files[index]} is {size:,} bytes, and its record says "
                    f"{dtype} {shape}, which is {expected:,}. {advice}"
                )
    return InputFolder(folder, record)


def byte_count(dtype: str, shape: Sequence[int]) -> int:
    return int(np.prod(shape, dtype=float)) * np.dtype(dtype).itemsize


def files_under(folder: Path) -> list[str]:
    """Relative names, without hidden files and folders, which msame skips too.

    A link to a folder counts as a file, so that nothing is ever written through it.
    """
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        names += [prefix + name for name in files + links if not name.startswith(".")]
    return sorted(names)


class FolderWriter:
    """Gathers files in a hidden folder. The real one is not touched until `finish`."""

    def __init__(self, folder: Path, scratch: Path, earlier_files: list[str]) -> None:
        self._folder, self._scratch, self._earlier_files = folder, scratch, earlier_files
        self._checksums: dict[str, int] = {}

    def add(self, name: str, values: np.ndarray) -> None:
        content = values.tobytes()
        (self._scratch / str(len(self._checksums))).write_bytes(content)
        self._checksums[name] = zlib.crc32(content)

    def finish(self, record: Record) -> Record:
        """Wherever this is interrupted, the record on disk lists every file in the folder."""
        names = list(self._checksums)
        record = replace(record, files=names, checksums=list(self._checksums.values()))
        for name in self._earlier_files:
            (self._folder / name).unlink()
        for subfolder in {os.path.dirname(name) for name in self._earlier_files} - {""}:
            with contextlib.suppress(OSError):  # it still holds someone's hidden file
                (self._folder / subfolder).rmdir()
        for subfolder in {os.path.dirname(name) for name in names}:
            (self._folder / subfolder).mkdir(parents=True, exist_ok=True)
        write_record(record_path(self._folder), record)
        for index, name in enumerate(names):
            os.replace(f"{self._scratch}/{index}", f"{self._folder}/{name}")
        return record


@contextlib.contextmanager
def writing_folder(folder: Path, verb: str) -> Iterator[FolderWriter]:
    """Refuses a folder that holds anything but `verb`'s own files, so that runs never mix."""
    earlier_files = replaceable_files(folder, verb)
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=nearest) as scratch:
        yield FolderWriter(folder, Path(scratch), earlier_files)


def replaceable_files(folder: Path, verb: str) -> list[str]:
    """All the files in the folder, if `verb` wrote every one and none has changed since."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and --output_dir needs a folder.")
    path = record_path(folder)
    earlier = read_record(path)
    if earlier is None or earlier.written_by != verb:
        present = [folder / name for name in files_under(folder)[:1]]
        for each in [*present, path]:
            require_replaceable(each, lambda _: False)
        return []

    listed, checksums = set(earlier.files), dict(zip(earlier.files, earlier.checksums))

    def is_ours(name: str) -> bool:
        if name not in checksums:  # format 1 has none
            return name in listed
        return checksums[name] == zlib.crc32((folder / name).read_bytes())

    names = files_under(folder)
    foreign = [folder / name for name in names if not is_ours(name)]
    for each in foreign:
        require_replaceable(each, lambda _: False)
    return names
