"""Finds the outputs in a folder, whichever tool wrote them, and pairs two folders by input."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np

from ascend_mnist.board.folders import Record, byte_count, read_bytes, read_record
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.files.writing import files_under, recover_folder

# Ours and msame's are 00000_output_0.bin, and ais_bench's 00000_0.bin.
_NAME = re.compile(r"(.+?)(?:_output)?_(\d+)\.bin|(.+)\.bin", re.DOTALL)
# A conversion may change an output's width, and nothing else of its type.
_OTHER_WIDTH = {"float32": "float16", "float16": "float32", "int64": "int32", "int32": "int64"}
_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Output:
    """One output over all its files. It iterates in blocks of rows, so that memory stays flat."""

    name: str | None  # in the graph
    inputs: list[str]  # the name of each file's input, without .bin
    files: list[str]
    dtype: str
    file_shape: tuple[int, ...]  # its first size is the number of rows in a file
    rows: int  # without padding

    @property
    def files_at_once(self) -> int:
        return max(1, _VALUES_AT_ONCE // int(np.prod(self.file_shape)))

    def __iter__(self) -> Iterator[np.ndarray]:
        indexes, step = range(len(self.files)), self.files_at_once
        return (self.read(indexes[start : start + step]) for start in indexes[::step])

    def read(self, indexes: Sequence[int]) -> np.ndarray:
        """Returns the rows of these files, in ascending order and without padding."""
        size = byte_count(self.dtype, self.file_shape)
        content = b"".join(read_bytes(self.files[index])[:size] for index in indexes)
        block = np.frombuffer(content, self.dtype).reshape(-1, *self.file_shape[1:])
        padding = max(0, (indexes[-1] + 1) * self.file_shape[0] - self.rows)
        return block[: len(block) - padding]

    def row(self, row: int) -> np.ndarray:
        file, index = divmod(row, self.file_shape[0])
        return np.asarray(self.read([file])[index])

    def input_of(self, row: int) -> str:
        return self.inputs[row // self.file_shape[0]]


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    files: dict[tuple[int, str], str]  # by the output's index and the input's name
    record: Record | None

    def outputs(self, record: Record) -> list[Output]:
        """Reads the files as `record` describes them. Without our own, the width may differ."""
        outputs = []
        for index, (dtype, shape) in enumerate(zip(record.dtypes, record.shapes)):
            inputs = sorted((n for i, n in self.files if i == index), key=lambda n: (len(n), n))
            files = [self.files[index, name] for name in inputs]
            rows = min(record.rows, len(files) * record.batch_size)
            if shape[:1] != [record.batch_size]:  # it has no batch axis, so a file is one row
                shape, rows = [1, *shape], len(files)
            file_shape = (shape[0], *(shape[1:] or [1]))
            known = self.record.dtypes[index] if self.record else dtype
            name = record.names[index] if record.names else None
            dtype = _dtype_of(files, known, file_shape)
            outputs.append(Output(name, inputs, files, dtype, file_shape, rows))
        return outputs


def read_outputs(folder: Path) -> list[Output]:
    """Opens a folder of outputs that has a record."""
    found = find_outputs(folder)
    if found.record is None:
        raise InputError(f"{folder} has no record beside it. Copy {folder.name}.json with it.")
    return found.outputs(found.record)


def find_outputs(folder: Path) -> OutputFolder:
    """Lists the outputs, also in a subfolder: msame and ais_bench name one by the time."""
    recover_folder(folder)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    paths = [name.rpartition("/") for name in files_under(folder) if name.endswith(".bin")]
    runs, names = sorted({parent for parent, _, _ in paths}), {name for _, _, name in paths}
    if not runs:
        raise CommandError(f"{folder} holds no .bin outputs.")
    if len(runs) > 1:
        listed = "".join(f"\n  {folder / run}" for run in runs)
        loose = "\nTo compare the files at its top, move the others away." if "" in runs else ""
        raise InputError(f"{folder} holds several runs. Name the one to compare:{listed}{loose}")
    folder = folder / runs[0]

    files: dict[tuple[int, str], str] = {}
    for match in filter(None, map(_NAME.fullmatch, sorted(names))):
        key, path = (int(match[2] or 0), match[1] or match[3]), f"{folder}/{match[0]}"
        if files.setdefault(key, path) is not path:
            raise InputError(f"{files[key]} and {path} answer the same input. Keep one run.")
    record = read_record(folder)
    if record is None or names.isdisjoint(record.files):  # it may be left from an earlier folder
        return OutputFolder(folder, files, None)
    missing, unlisted = set(record.files) - names, names - set(record.files)
    if missing:
        raise CommandError(f"{folder / min(missing)} is missing.")
    if unlisted:
        raise InputError(f"{folder / min(unlisted)} is from another run. Keep one run.")
    return OutputFolder(folder, files, record)


def paired_outputs(
    expected: OutputFolder, actual: OutputFolder, dtype: str | None, inputs: Record | None
) -> list[tuple[Output, Output]]:
    """Pairs the outputs of two folders. `dtype` and `inputs` serve if neither has a record."""
    actual = _under_names_of(expected, actual)
    for has, lacks in ((expected, actual), (actual, expected)):
        missing = sorted(has.files.keys() - lacks.files.keys())
        if missing:
            raise CommandError(
                f"{lacks.path} is missing {len(missing):,} output(s). "
                f"The first is the match for {has.files[missing[0]]}"
            )
    record = expected.record or actual.record or _record_from_sizes(expected, actual, dtype, inputs)
    if {index for index, _ in expected.files} != set(range(len(record.dtypes))):
        raise InputError(f"The files in {expected.path} are not outputs 0, 1 and so on of a model.")
    return list(zip(expected.outputs(record), actual.outputs(record)))


def _under_names_of(expected: OutputFolder, actual: OutputFolder) -> OutputFolder:
    wanted, got = ({name for _, name in each.files} for each in (expected, actual))
    renamed = {}
    if len(wanted) == len(got) == 1:  # given one file, msame names the output after the model
        renamed = dict(zip(got, wanted))
    elif wanted != got:  # ais_bench cuts an input's name at its first dot
        whole = {name.split(".")[0]: name for name in wanted}
        if len(whole) == len(wanted) and len({name.split(".")[0] for name in got}) == len(got):
            renamed = {name: whole.get(name.split(".")[0], name) for name in got}
    files = {(index, renamed.get(name, name)): file for (index, name), file in actual.files.items()}
    return replace(actual, files=files)


def _record_from_sizes(
    expected: OutputFolder, actual: OutputFolder, dtype: str | None, inputs: Record | None
) -> Record:
    """Describes files by their size. Each is one row, unless `inputs` gives the batch size."""
    batch_size = inputs.batch_size if inputs else 1
    shapes = []
    for key in dict(sorted(expected.files)).items():
        sizes = [os.path.getsize(each.files[key]) for each in (expected, actual)]
        if dtype is None and max(sizes) != 2 * min(sizes):  # of two sizes, the smaller is float16
            raise InputError(
                f"Neither {expected.path} nor {actual.path} has a record beside it, so the type of "
                "their files is unknown.\nGive it, such as --dtype float32 or --dtype float16, or "
                "copy the .json that infer wrote beside its folder."
            )
        size = min(sizes) if dtype == "float16" else max(sizes)
        count = max(1, size // np.dtype(dtype or "float32").itemsize)
        shapes.append([count] if count % batch_size else [batch_size, count // batch_size])
    rows = len(expected.files) // len(shapes) * batch_size
    if inputs and rows - batch_size < inputs.rows < rows:
        rows = inputs.rows
    return Record("", batch_size, rows, [dtype or "float32"] * len(shapes), shapes)


def _dtype_of(files: list[str], dtype: str, shape: tuple[int, ...]) -> str:
    """Returns the type in which these files hold an output: `dtype`, or its other width."""
    sizes = list(map(os.path.getsize, files))
    size = max(sizes)
    if not 0 < min(sizes) == size:
        raise CommandError(
            f"{files[sizes.index(min(sizes))]} is {min(sizes):,} bytes, and the largest file of "
            f"that output is {size:,}. It is empty or cut short, or its size depends on the data."
        )
    for candidate in (dtype, _OTHER_WIDTH.get(dtype, dtype)):
        if size == byte_count(candidate, shape):
            return candidate
    # With a dynamic batch, msame writes up to twice the rows that were asked for.
    rows, rest = divmod(size, max(1, byte_count(dtype, shape[1:])))
    if rest or not shape[0] < rows < 2 * shape[0]:
        raise CommandError(
            f"{files[0]} is {size:,} bytes, which is not the expected {dtype} {list(shape)} in any "
            "type. Is it cut short, or from another model, batch size or order of outputs?"
        )
    return dtype
