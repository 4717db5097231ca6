"""Writes a source as a graph's .bin inputs, in folders that msame and ais_bench take."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.board.encoding import Encoded, Encoding, encode_inputs
from ascend_mnist.board.folders import byte_count, writing_folder
from ascend_mnist.board.graph_input import GraphInput, batch_size_for, subfolders
from ascend_mnist.board.records import Record, read_record, record_path
from ascend_mnist.board.sources import Source
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import replace_file, require_replaceable

MOST_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Batching:
    batch_size: int | None = None  # None is the graph's own, or 1 if that is open
    count: int | None = None  # None is every row


def aipp_path(folder: Path) -> Path:
    """Where the config for atc's --insert_op_conf lies, if the files hold raw pixels."""
    return record_path(folder).with_suffix(".aipp.cfg")


def write_inputs(
    folder: Path,
    inputs: Sequence[GraphInput],
    source: Source,
    encoding: Encoding,
    batching: Batching,
) -> Record:
    """Writes all of the folder, its record and its AIPP config, or nothing."""
    fixed = batch_size_for(inputs)
    batch_size = batching.batch_size or fixed or 1
    if fixed not in (None, batch_size):
        raise InputError(f"The graph takes batches of {fixed}, not {batch_size}.")
    encoded = encode_inputs(inputs, source, encoding, batch_size)
    rows = _row_count(encoded, source, batch_size)
    if (batching.count or 0) > rows:
        raise InputError(f"--count is too large: {source.name} has {rows:,} rows.")
    rows = batching.count or rows
    record = Record(
        "bins",
        [each.dtype for each in encoded],
        [list(each.file_shape) for each in encoded],
        batch_size,
        rows,
        [each.name for each in inputs],
        [each.preprocessing for each in encoded],
        source.labels[:rows],
        source.class_names,
        source.pictures[:rows],
    )
    if max(map(byte_count, record.dtypes, record.shapes)) > MOST_FILE_BYTES:
        raise InputError(
            f"A batch of {batch_size:,} is past the limit of {MOST_FILE_BYTES >> 20:,} MB a file."
        )

    config, config_path = record.aipp_config(), aipp_path(folder)
    has_earlier_config = _is_earlier_config(config_path, folder)
    if config:
        require_replaceable(config_path, lambda _: has_earlier_config)
    files = -(-rows // batch_size)
    digits = max(5, len(str(files - 1)))  # so that the names sort
    names = subfolders(inputs)
    with writing_folder(folder, "bins") as writer, np.errstate(all="ignore"):
        for index in range(files):
            for subfolder, each in zip(names, encoded):
                writer.add(f"{subfolder}{index:0{digits}}.bin", each.file(index, rows))
        if has_earlier_config:
            config_path.unlink()
        record = writer.finish(record)
    if config:
        with replace_file(config_path, Path.is_file) as partial:
            partial.write_text(config, encoding="utf-8")
    return record


def _is_earlier_config(path: Path, folder: Path) -> bool:
    earlier = read_record(record_path(folder))
    return bool(earlier and path.is_file() and path.read_bytes() == earlier.aipp_config().encode())


def _row_count(encoded: list[Encoded], source: Source, batch_size: int) -> int:
    """An input with no batch axis has a value for each file, or one for all."""
    batched = [each for each in encoded if each.is_batched]
    rows = batched[0].rows if batched else max(each.rows for each in encoded)
    files = -(-rows // batch_size)
    if any(each.rows not in ((rows,) if each.is_batched else (1, files)) for each in encoded):
        counts = ", ".join(f"{each.graph_input.name} has {each.rows:,}" for each in encoded)
        raise InputError(f"In {source.name}, the inputs differ in their rows: {counts}.")
    if rows == 0:
        raise InputError(f"{source.name} holds no rows.")
    if len(source.labels) not in (0, rows):
        raise InputError(f"{source.name} has {len(source.labels):,} labels for {rows:,} rows.")
    return rows
