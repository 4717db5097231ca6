"""From a folder of .bin files to a graph's inputs, with no change of meaning left unsaid."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.board.encoding import Encoding
from ascend_mnist.board.folders import InputFolder, byte_count, open_inputs
from ascend_mnist.board.graph_input import GraphInput, batch_size_for, fitted_shape, subfolders
from ascend_mnist.board.records import Record, record_path
from ascend_mnist.errors import InputError
from ascend_mnist.pictures.normalisation import Normalisation

FILE_DTYPES = ("float32", "float16", "uint8")  # in which a converted model takes a float input


@dataclass(frozen=True)
class Feed:
    """How one input gets its values."""

    graph_input: GraphInput
    position: int  # among the record's inputs
    shape: tuple[int, ...]
    preprocessing: Normalisation | None  # still to do, as AIPP does on a board

    def __call__(self, batch: list[np.ndarray]) -> np.ndarray:
        values = batch[self.position]
        if self.preprocessing:
            values = self.preprocessing.apply(values)
        return np.asarray(values, self.graph_input.dtype, order="C").reshape(self.shape)


@dataclass(frozen=True)
class Feeding:
    folder: InputFolder
    feeds: list[Feed]

    def __call__(self, batch: list[np.ndarray]) -> list[np.ndarray]:
        """From the arrays in the files to those that the graph takes."""
        return [feed(batch) for feed in self.feeds]


def open_feeding(
    folder: Path,
    inputs: Sequence[GraphInput],
    encoding: Encoding = Encoding(),  # noqa: B008 (it is frozen)
    batch_size: int | None = None,
) -> Feeding:
    """Without a record, the files are what the flags say, or else what the graph takes.

    Never what their size suggests: four uint8 images are as long as one float32 image.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder with .bin files.")
    files = open_inputs(folder) or _unrecorded(folder, inputs, encoding.dtype, batch_size)
    record = files.record
    if encoding.dtype not in (None, *record.dtypes) or batch_size not in (None, record.batch_size):
        raise InputError(
            f"{record_path(folder)} says that these files are --dtype {record.dtypes[0]} "
            f"--batch_size {record.batch_size}. Leave both flags out."
        )
    if batch_size_for(inputs) not in (None, record.batch_size):
        raise InputError(
            f"The graph takes batches of {batch_size_for(inputs)}, not {record.batch_size}."
        )
    positions = _positions(inputs, files)
    feeds = [_feed(each, position, files, encoding) for each, position in zip(inputs, positions)]
    if (encoding.has_scale or encoding.bgr) and not any(feed.preprocessing for feed in feeds):
        raise InputError(
            "--mean, --std and --bgr are for uint8 files that feed a float input. "
            f"The files in {folder} are fed as they are."
        )
    return Feeding(files, feeds)


def _positions(inputs: Sequence[GraphInput], files: InputFolder) -> list[int]:
    names = files.record.names
    if len(inputs) == len(files.record.dtypes) == 1:
        return [0]
    if sorted(names) != sorted(each.name for each in inputs):
        raise InputError(
            f"{files.path} was written for {', '.join(names) or 'one input'}, and the graph takes "
            f"{', '.join(map(str, inputs))}. Run bins with this --graph."
        )
    return [names.index(each.name) for each in inputs]


def _feed(graph_input: GraphInput, position: int, files: InputFolder, encoding: Encoding) -> Feed:
    record = files.record
    dtype, shape = record.dtypes[position], record.shapes[position]
    mismatch = f"{files.path} holds {dtype} {shape}, and the graph takes {graph_input}."
    if not np.can_cast(dtype, graph_input.dtype):
        raise InputError(f"{mismatch} That would change the values. Run bins with this --graph.")

    steps = None
    if dtype == "uint8" and graph_input.is_float:
        recorded = record.preprocessing[position] if record.preprocessing else None
        steps = replace(
            replace(encoding, default=recorded or encoding.default).preprocessing(graph_input),
            bgr=encoding.bgr or bool(recorded and recorded.bgr),
            channels_first=graph_input.channels_first and len(shape) == 4,
        )
        steps.require_channels(shape[-1] if shape else 1)
        shape = [shape[axis] for axis in (0, 3, 1, 2)] if steps.channels_first else shape

    wanted = shape if graph_input.shape is None else graph_input.shape
    batch, row = fitted_shape(shape[:1], wanted[:1]), fitted_shape(shape[1:], wanted[1:])
    if batch is None or row is None:
        raise InputError(f"{mismatch} Run bins with this --graph.")
    return Feed(graph_input, position, batch + row, steps)


def _unrecorded(
    folder: Path, inputs: Sequence[GraphInput], dtype: str | None, batch_size: int | None
) -> InputFolder:
    batch_size = batch_size or batch_size_for(inputs) or 1
    dtypes, shapes, columns = [], [], []
    for each, subfolder in zip(inputs, subfolders(inputs)):
        files = sorted((folder / subfolder).glob("[!.]*.bin"))
        if not files:
            raise InputError(f"{folder / subfolder} is not a folder with .bin files for {each}.")
        takes_flag = len(inputs) == 1 or (
            each.is_float and (dtype != "uint8" or each.picture_shape)
        )
        dtypes.append((takes_flag and dtype) or each.dtype)
        shapes.append(_file_shape(each, dtypes[-1], batch_size))
        _require_size(files, dtypes[-1], shapes[-1])
        columns.append([subfolder + file.name for file in files])
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(
            f"{len(files):,} for {each.name}" for files, each in zip(columns, inputs)
        )
        raise InputError(f"{folder} needs as many files for each input, and has {counts}.")
    names = [name for batch in zip(*columns) for name in batch]
    record = Record("", dtypes, shapes, batch_size, names=[e.name for e in inputs], files=names)
    return InputFolder(folder, record)


def _file_shape(graph_input: GraphInput, dtype: str, batch_size: int) -> list[int]:
    shape = graph_input.shape
    if shape is None or None in shape[1:]:
        raise InputError(
            f"The input {graph_input} leaves sizes open, and the files have no record. "
            "Write them with bins, or run fix with --input_shape."
        )
    if dtype == "uint8" and graph_input.is_float and graph_input.picture_shape:
        shape = (shape[0], *graph_input.picture_shape)  # AIPP takes channels last
    return [size or batch_size for size in shape]


def _require_size(files: list[Path], dtype: str, shape: list[int]) -> None:
    """Refuses a file of another size, and names the flags under which it would fit."""
    expected = byte_count(dtype, shape)
    for file in files:
        size = file.stat().st_size
        if size != expected:
            row_sizes = {name: byte_count(name, shape[1:]) for name in (dtype, *FILE_DTYPES)}
            readings = [
                f"--dtype {name} --batch_size {size // row}"
                for name, row in row_sizes.items()
                if size and size % row == 0
            ]
            advice = f"It would fit {', or '.join(readings)}" if readings else "Is it cut short?"
            raise InputError(
                f"{file} is {size:,} bytes, and {dtype} {shape} is {expected:,}.\n{advice}"
            )
