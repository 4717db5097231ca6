"""Reads, writes and runs a folder of headerless .bin files. It needs only NumPy.

The record that says what the files hold lies beside the folder, as msame reads every file inside.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Callable, Iterable, Iterator, List, Sequence

import numpy as np

from ascend_mnist.board.rule import FLOAT16_SCHEMA, Float16Error
from ascend_mnist.errors import InputError
from ascend_mnist.files import records
from ascend_mnist.files.records import Fields, is_count, is_inside
from ascend_mnist.files.writing import files_under, recover_folder, replace_file, replace_folder
from ascend_mnist.metadata.description import NORMALISATION
from ascend_mnist.pictures.normalisation import Normalisation

Step = Callable[[List[np.ndarray]], List[np.ndarray]]
Show = Callable[[str], None]  # shows progress

DTYPES = (
    *("float32", "float16", "float64", "bool"),
    *("uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
)
_VERSION = 3
_SCHEMA = {
    "written_by": str,
    "dtypes": [DTYPES],
    "shapes": [[lambda size: size == 0 or is_count(size)]],
    "batch_size": is_count,
    "rows": is_count,
    "names": [str],
    "preprocessing": [(NORMALISATION, None)],
    "float16": [FLOAT16_SCHEMA],
    "labels": [int],
    "class_names": [str],
    "sources": [str],
    "files": [is_inside],
    "checksums": [int],
}


def show_nothing(step: str) -> None:
    pass


@dataclass(frozen=True)
class Record:
    """What a folder holds. From `dtypes` to `float16`, a list has an entry for each tensor."""

    written_by: str  # the command
    batch_size: int
    rows: int  # without those that pad the last batch
    dtypes: list[str]
    shapes: list[list[int]]  # of one file
    names: list[str] = field(default_factory=list)
    # What was done to the pixels, or for uint8 files what AIPP must do. None for other data.
    preprocessing: list[Normalisation | None] = field(default_factory=list)
    float16: list[Float16Error] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)  # the picture in each row
    files: list[str] = field(default_factory=list)  # those of the first batch, then the second...
    checksums: list[int] = field(default_factory=list)  # the CRC-32 of each file

    def __str__(self) -> str:
        kinds = ", ".join(f"{dtype} {shape}" for dtype, shape in zip(self.dtypes, self.shapes))
        return f"{len(self.files):,} files of {kinds}"

    @property
    def batches(self) -> int:
        return len(self.files) // len(self.dtypes)

    def files_of(self, batch: int) -> list[str]:
        return self.files[batch * len(self.dtypes) : (batch + 1) * len(self.dtypes)]

    def stem(self, batch: int) -> str:
        """Returns the name of a batch's first file, without its folder and its suffix."""
        return os.path.splitext(os.path.basename(self.files_of(batch)[0]))[0]

    def aipp_config(self) -> str:
        """Returns the text for atc's --insert_op_conf. It is empty unless files hold raw pixels."""
        blocks = []
        for index, steps in enumerate(self.preprocessing):
            if steps and self.dtypes[index] == "uint8":
                _, height, width, channels = self.shapes[index]
                blocks.append(steps.aipp_config(height, width, channels, index))
        return "".join(blocks)


def record_path(folder: Path) -> Path:
    """Finds a folder's record. A link has its target's, unless only the link has one."""
    real, as_named = Path(f"{folder.resolve()}.json"), Path(f"{os.path.abspath(folder)}.json")
    return as_named if as_named.exists() and not real.exists() else real


def aipp_path(folder: Path) -> Path:
    return record_path(folder).with_suffix(".aipp.cfg")


def byte_count(dtype: str, shape: Sequence[int]) -> int:
    return int(np.prod(shape, dtype=float)) * np.dtype(dtype).itemsize


def read_bytes(path: str | Path) -> bytes:
    """Reads a file in a third of pathlib's time, which counts in a folder of 10,000."""
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_record(folder: Path) -> Record | None:
    return read_record_file(record_path(folder))


def read_record_file(path: Path) -> Record | None:
    """Reads a record, or returns None if the file is absent or is another program's JSON."""
    if not path.is_file():
        return None
    with contextlib.suppress(AttributeError, RecursionError, ValueError):
        if not json.loads(path.read_bytes()).keys() & {"files", "dtypes", "shapes"}:
            return None
    fields = records.read_record(path, _SCHEMA, _VERSION, _upgrade)
    fields["preprocessing"] = [
        each and Normalisation(**{key: each[key] for key in NORMALISATION})
        for each in fields["preprocessing"]
    ]
    fields["float16"] = [
        Float16Error(**{key: each[key] for key in FLOAT16_SCHEMA}) for each in fields["float16"]
    ]
    record = Record(**{key: fields[key] for key in _SCHEMA})
    if not _is_consistent(record):
        raise records.damaged(path, "its lists and sizes do not fit each other")
    return record


def _upgrade(fields: Fields) -> Fields:
    """Fills in what formats 1 and 2 lack. Format 1 had one input, of pixels divided by 255."""
    fields = {**{key: [] for key, kind in _SCHEMA.items() if isinstance(kind, list)}, **fields}
    if fields["format_version"] == 1:
        is_input = not fields["files"][0].endswith("_output_0.bin")
        fields["written_by"] = "bins" if is_input else "infer"
        fields["batch_size"] = next((shape[0] for shape in fields["shapes"] if shape), 1)
        zero_to_one = {"mean": [0], "std": [255], "bgr": False, "channels_first": False}
        fields["preprocessing"] = [zero_to_one] if is_input else []
    batches = len(fields["files"]) // max(len(fields["dtypes"]), 1)
    size = max(fields["batch_size"], 1)
    rows = fields.get("rows") or batches * size
    if fields["format_version"] == 1 and -(-rows // size) != batches:  # an output with no batch
        rows = batches * size
    return {**fields, "rows": rows}


def _is_consistent(record: Record) -> bool:
    tensors, batches = len(record.dtypes), -(-record.rows // record.batch_size)
    lists = (record.names, record.preprocessing, record.float16)
    return (
        0 < tensors == len(record.shapes)
        and len(record.files) == len(set(record.files)) == tensors * batches
        and all(len(each) in (0, tensors) for each in lists)
        and all(0 < len(each.sizes) == len(each.errors) for each in record.float16)
        and all(map(_can_apply, record.preprocessing, record.dtypes, record.shapes))
        and len(record.labels) in (0, record.rows)
    )


def _can_apply(steps: Normalisation | None, dtype: str, shape: list[int]) -> bool:
    if steps is None or dtype != "uint8":
        return True
    counts = {len(steps.mean), len(steps.std)}
    return shape[3:] in ([1], [3]) and counts <= {1, shape[3]} and 0 not in steps.std


def record_float16(folder: Path, errors: list[Float16Error]) -> None:
    """Adds the simulation's errors to the record that this command has just written."""
    path = record_path(folder)
    written = read_bytes(path)
    with replace_file(path, lambda earlier: read_bytes(earlier) == written) as partial:
        fields = {**json.loads(written), "float16": list(map(asdict, errors))}
        records.write_record(partial, fields, _VERSION)


def write_folder(
    folder: Path,
    written_by: str,
    files: Iterable[tuple[str, np.ndarray]],
    describe: Callable[[], Record],
) -> Record:
    """Replaces an earlier folder of the same command, with its record and its AIPP config.

    `describe` is called once all the files are written.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and --output_dir needs a folder.")
    names = [f"../{folder.resolve().name}.json"]
    with replace_folder(
        folder, lambda f: _own_files(f, written_by), names=names, exclusive=True
    ) as new:
        checksums = {}
        for name, values in files:
            if "/" in name:
                (new / name).parent.mkdir(exist_ok=True)
            content = values.tobytes()
            with open(f"{new}/{name}", "wb") as file:
                file.write(content)
            checksums[name] = zlib.crc32(content)
        record = replace(describe(), files=list(checksums), checksums=list(checksums.values()))
        steps = [each and asdict(each) for each in record.preprocessing]
        records.write_record(record_path(new), {**vars(record), "preprocessing": steps}, _VERSION)
        if record.aipp_config():
            aipp_path(new).write_text(record.aipp_config(), encoding="utf-8")
    return record


def _own_files(folder: Path, written_by: str) -> Iterator[Path]:
    """Lists the files that `written_by` wrote, and that nobody has changed since."""
    record = read_record(folder)
    if record is None or record.written_by != written_by:
        return
    yield record_path(folder)
    config = aipp_path(folder)
    if config.is_file() and config.read_bytes() == record.aipp_config().encode():
        yield config
    checksums = dict(zip(record.files, record.checksums))  # format 1 has none
    for name in record.files:
        path = folder / name
        if path.is_file() and checksums.get(name) in (None, zlib.crc32(read_bytes(path))):
            yield path


@dataclass(frozen=True)
class BinFolder:
    """A folder of inputs."""

    path: Path
    record: Record

    def read(self, batch: int) -> list[np.ndarray]:
        """Returns an array for each input, as its file holds it."""
        record = self.record
        return [
            np.frombuffer(read_bytes(f"{self.path}/{file}"), dtype).reshape(shape)
            for file, dtype, shape in zip(record.files_of(batch), record.dtypes, record.shapes)
        ]


def open_inputs(folder: Path, record: Record | None = None) -> BinFolder:
    """Opens the inputs that `bins` wrote, and checks them against their record."""
    recover_folder(folder)
    path, record = record_path(folder), record or read_record(folder)
    advice = "Copy the folder again with its .json, or write a new one with bins."
    if record is None:
        raise InputError(f"{folder} has no record beside it, so its type is unknown. {advice}")
    if record.written_by != "bins":
        raise InputError(f"{folder} holds the outputs of {record.written_by}, not inputs.")
    subfolders = {name.rpartition("/")[0] for name in record.files_of(0)}
    names = (name for name in files_under(folder) if name.rpartition("/")[0] in subfolders)
    present = {name for name in names if name.endswith(".bin")}
    missing, unlisted = set(record.files) - present, present - set(record.files)
    if missing:
        raise InputError(
            f"{len(missing):,} of the {len(record.files):,} files that {path} lists are missing, "
            f"such as {folder / min(missing)}. {advice}"
        )
    if unlisted:
        raise InputError(f"{path} does not list {folder / min(unlisted)}. Move that file away.")
    require_sizes(BinFolder(folder, record), lambda *_: advice)
    return BinFolder(folder, record)


def require_sizes(inputs: BinFolder, advice: Callable[[int, str, list[int]], str]) -> None:
    """Refuses a file of the wrong size. `advice` gets that size, and the type and the shape."""
    record = inputs.record
    for index, (dtype, shape) in enumerate(zip(record.dtypes, record.shapes)):
        expected = byte_count(dtype, shape)
        for name in record.files[index :: len(record.dtypes)]:
            size = os.path.getsize(f"{inputs.path}/{name}")
            if size != expected:
                raise InputError(
                    f"{inputs.path / name} is {size:,} bytes, and {dtype} {shape} is "
                    f"{expected:,}.\n{advice(size, dtype, shape)}"
                )


@dataclass(frozen=True)
class Latency:
    seconds: list[float]  # of each batch
    warm_up: float
    rows: int

    @property
    def median_ms(self) -> float:
        return float(np.median(self.seconds)) * 1000

    @property
    def p99_ms(self) -> float:
        return float(np.percentile(self.seconds, 99)) * 1000

    def __str__(self) -> str:
        return (
            f"Latency: median {self.median_ms:.3f} ms, 99th percentile {self.p99_ms:.3f} ms "
            f"(warm-up, left out: {self.warm_up * 1000:.0f} ms)\n"
            f"Throughput: {self.rows / sum(self.seconds):,.0f} images/s"
        )


def run_folder(
    run: Step,
    inputs: BinFolder,
    output_dir: Path,
    written_by: str,
    prepare: Step = list,
    output_names: Sequence[str] = (),
    show: Show = show_nothing,
) -> Latency:
    """Runs a model on each batch, and writes its outputs under msame's names.

    `run` takes an array for each input, and returns one for each output. Only it is timed.
    """
    given = inputs.record
    seconds: list[float] = []
    outputs: list[np.ndarray] = []

    def run_timed(batch: int) -> None:
        arrays = prepare(inputs.read(batch))
        start = time.perf_counter()
        outputs[:] = map(np.asarray, run(arrays))
        seconds.append(time.perf_counter() - start)

    def files() -> Iterator[tuple[str, np.ndarray]]:
        run_timed(0)  # the warm-up
        for index, output in enumerate(outputs):
            if output.dtype.name not in DTYPES:
                raise InputError(f"Output {index} has a type that no .bin file can hold.")
        for batch in range(given.batches):
            show(f"Running batch {batch + 1:,} of {given.batches:,}")
            run_timed(batch)
            for index, output in enumerate(outputs):
                yield f"{given.stem(batch)}_output_{index}.bin", output

    def describe() -> Record:
        dtypes, shapes = [str(o.dtype) for o in outputs], [list(o.shape) for o in outputs]
        return Record(written_by, given.batch_size, given.rows, dtypes, shapes, list(output_names))

    write_folder(output_dir, written_by, files(), describe)
    return Latency(seconds[1:], seconds[0], given.rows)
