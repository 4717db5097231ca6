"""Turns rows of data into a graph's .bin inputs, and .bin inputs back into what a graph takes."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Sequence

import numpy as np

from ascend_mnist.board import folders
from ascend_mnist.board.folders import BinFolder, Record, Show, byte_count, show_nothing
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import recover_folder
from ascend_mnist.pictures.normalisation import Normalisation, unknown_scale
from ascend_mnist.tensors import Shape, TensorSpec

if TYPE_CHECKING:
    from ascend_mnist.board.sources import Source

FILE_DTYPES = ("float32", "float16", "uint8")  # in which a converted model takes a float input
MOST_FILE_BYTES = 2**31


@dataclass(frozen=True)
class Encoding:
    """The flags that say what the files hold. `default` is the model's own normalisation."""

    dtype: str | None = None  # of the files for float inputs. None is the graph's own
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    default: Normalisation | None = None

    def __post_init__(self) -> None:
        if self.dtype not in (None, *FILE_DTYPES):
            raise InputError(f"--dtype is one of {', '.join(FILE_DTYPES)}, not {self.dtype!r}.")
        if min(self.std or [1]) <= 0:
            raise InputError("--std must be above 0.")

    @property
    def has_scale(self) -> bool:
        return self.mean is not None or self.std is not None

    def normalisation(self, spec: TensorSpec) -> Normalisation:
        """Returns the steps from pixels to this input. An integer input takes them unscaled."""
        steps = Normalisation(self.mean or (0.0,), self.std or (1.0,))
        if not spec.is_float and (any(steps.mean) or set(steps.std) != {1}):
            raise InputError(f"The input {spec} takes raw pixels. Leave out --mean and --std.")
        if spec.is_float and not self.has_scale:
            if self.default is None:
                raise unknown_scale(str(spec))
            steps = self.default
        bgr = self.bgr or bool(self.default and self.default.bgr)
        return replace(steps, bgr=bgr, channels_first=spec.channels_first)

    def file_dtype(self, spec: TensorSpec, is_pixels: bool) -> str:
        takes_flag = spec.is_float and (is_pixels or self.dtype != "uint8")
        return self.dtype if self.dtype and takes_flag else spec.dtype


@dataclass(frozen=True)
class _InputRows:
    """One input's values, and how they go into files."""

    spec: TensorSpec
    values: Any  # an array, or pictures that are read on demand. Rows come first
    dtype: str
    file_shape: tuple[int, ...]
    is_batched: bool  # if not, a file holds one row
    steps: Normalisation | None

    def file(self, index: int, rows: int) -> np.ndarray:
        """Returns the content of one file. Zeros fill the last batch."""
        if not self.is_batched:
            index = min(index, self.values.shape[0] - 1)
            return self._converted(self.values[index : index + 1])
        size = self.file_shape[0]
        values = self._converted(self.values[index * size : min((index + 1) * size, rows)])
        batch = np.zeros(self.file_shape, self.dtype)
        batch[: len(values)] = values.reshape(len(values), *self.file_shape[1:])
        return batch

    def _converted(self, values: np.ndarray) -> np.ndarray:
        if self.steps and not _is_for_aipp(self.spec, self.dtype):
            values = self.steps.apply(values)
        return exact_cast(values, self.dtype, self.spec)


def exact_cast(values: np.ndarray, dtype: str, spec: TensorSpec) -> np.ndarray:
    """Converts the values for an input. A float may be rounded, and nothing else may change."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    is_float = converted.dtype.kind == "f"
    lost = np.isinf(converted) != np.isinf(values) if is_float else converted != values
    if lost.any():
        raise InputError(
            f"The values for {spec} include {values[lost][0]}, which {dtype} cannot hold."
        )
    return converted


def write_inputs(
    folder: Path,
    inputs: Sequence[TensorSpec],
    source: Source,
    encoding: Encoding,
    batch_size: int | None = None,
    count: int | None = None,
    show: Show = show_nothing,
) -> Record:
    """Writes `count` rows, or all. The batch size is by default the graph's own, or 1."""
    source = source.sample(count)
    batch_size = _batch_size(inputs, batch_size)
    if encoding.dtype and not any(each.is_float or each.dtype == encoding.dtype for each in inputs):
        raise InputError(f"The input {inputs[0]} cannot take {encoding.dtype}. Leave out --dtype.")
    pixel_inputs = _pixel_inputs(inputs, source, encoding)
    columns = [
        _input_rows(spec, values, spec in pixel_inputs, encoding, batch_size, source.name)
        for spec, values in zip(inputs, source.values)
    ]
    rows = _row_count(columns, source, batch_size)
    if (count or 0) > rows:
        raise InputError(f"--count is too large: {source.name} has {rows:,} rows.")
    record = Record(
        written_by="bins",
        batch_size=batch_size,
        rows=count or rows,
        dtypes=[each.dtype for each in columns],
        shapes=[list(each.file_shape) for each in columns],
        names=[spec.name for spec in inputs],
        # With uint8 files, a normalisation here means AIPP, which an integer input does not need.
        preprocessing=[each.steps if each.spec.is_float else None for each in columns],
        labels=source.labels[:count],
        class_names=source.class_names,
        sources=source.pictures[:count],
    )
    if max(map(byte_count, record.dtypes, record.shapes)) > MOST_FILE_BYTES:
        raise InputError(
            f"A batch of {batch_size:,} is past the limit of {MOST_FILE_BYTES >> 20:,} MB a file."
        )
    record.aipp_config()  # it refuses a mean that AIPP cannot take, before the long work

    def files() -> Iterator[tuple[str, np.ndarray]]:
        batches, subfolders = -(-record.rows // record.batch_size), _subfolders(inputs)
        digits = max(5, len(str(batches - 1)))  # so that the names sort
        for index in range(batches):
            show(f"Writing batch {index + 1:,} of {batches:,}")
            for subfolder, each in zip(subfolders, columns):
                yield f"{subfolder}{index:0{digits}}.bin", each.file(index, record.rows)

    with np.errstate(all="ignore"):
        return folders.write_folder(folder, "bins", files(), lambda: record)


def _pixel_inputs(
    inputs: Sequence[TensorSpec], source: Source, encoding: Encoding
) -> list[TensorSpec]:
    """Lists the inputs whose values are integer pixels. Floats are written as they are."""
    for spec, values in zip(inputs, source.values):
        if values.dtype.kind not in "biuf":
            raise InputError(f"In {source.name}, {spec.name} holds {values.dtype}, not numbers.")
    pairs = [(s, v) for s, v in zip(inputs, source.values) if s.picture_shape or len(inputs) == 1]
    changes_format = encoding.bgr or encoding.dtype == "uint8"
    has_flags = changes_format or encoding.has_scale
    integers = [(spec, values) for spec, values in pairs if values.dtype.kind != "f"]
    found = [s for s, v in integers if v.dtype == "uint8" or s.picture_shape or has_flags]
    if found or not has_flags:
        return found
    if not pairs:
        raise InputError("--mean, --std, --bgr and uint8 are for pictures, and no input takes any.")
    mean, std = np.array(encoding.mean or 0), np.array(encoding.std or 1)
    brightest = np.max((255 - mean) / std)
    if changes_format or any(np.max(v[:], initial=0) > brightest + 0.01 for _, v in pairs):
        raise InputError(
            f"{source.name} holds floats, which are written as they are. If they are pixels from "
            "0 to 255, save them as uint8. Otherwise leave out --mean, --std, --bgr and uint8."
        )
    return []


def _input_rows(
    spec: TensorSpec, values: Any, is_pixels: bool, encoding: Encoding, batch_size: int, name: str
) -> _InputRows:
    steps = encoding.normalisation(spec) if is_pixels else None
    dtype = encoding.file_dtype(spec, is_pixels)
    declared = (None,) * len(values.shape) if spec.shape is None else spec.shape
    is_batched = bool(declared) and declared[0] in (None, batch_size)
    wanted = declared[1:] if is_batched else declared
    shape = tuple(size or 0 for size in wanted)
    if isinstance(values, np.ndarray):
        readings = [values, values[np.newaxis]]  # several rows, or only one
        if is_batched and values.ndim > 1 and values.shape[1] == (declared[0] or 1):
            readings.append(values.reshape(-1, *values.shape[2:]))  # a stack of whole batches
        fitting = (_fitted_rows(each, spec, wanted, is_pixels) for each in readings if each.ndim)
        found = next(filter(None, fitting), None)
        if found is None:
            raise InputError(
                f"{name} has the shape {list(values.shape)}, which does not fit the input {spec}. "
                "Its first axis counts the rows, and the others must match."
            )
        values, shape = found
    if steps:
        steps.require_channels(values.shape[-1])
    if _is_for_aipp(spec, dtype):
        if spec.picture_shape is None:
            raise InputError(f"AIPP cannot feed {spec}: it needs 4 axes. Leave out --dtype.")
        shape = values.shape[1:]
    file_shape = (batch_size, *shape) if is_batched else shape
    return _InputRows(spec, values, dtype, file_shape, is_batched, steps)


def _fitted_rows(
    rows: np.ndarray, spec: TensorSpec, wanted: Shape, is_pixels: bool
) -> tuple[np.ndarray, tuple[int, ...]] | None:
    """Returns the rows, with channels last if they are pixels, and a row's shape in the graph."""
    is_transposed = is_pixels and spec.channels_first
    shape = _fitted_shape(rows.shape[1:], wanted)
    if shape is not None:
        rows = rows.reshape(len(rows), *shape)
        return np.moveaxis(rows, 1, -1) if is_transposed else rows, shape
    shape = _fitted_shape(rows.shape[1:], spec.picture_shape or ()) if is_transposed else None
    return (rows.reshape(len(rows), *shape), (shape[2], *shape[:2])) if shape else None


def _row_count(columns: list[_InputRows], source: Source, batch_size: int) -> int:
    """Counts the rows. An input with no batch axis has a value for each file, or one for all."""
    counts: list[int] = [each.values.shape[0] for each in columns]
    rows = next((n for n, each in zip(counts, columns) if each.is_batched), max(counts))
    files = -(-rows // batch_size)
    if any(
        n not in ((rows,) if each.is_batched else (1, files)) for n, each in zip(counts, columns)
    ):
        listed = ", ".join(f"{each.spec.name} has {n:,}" for n, each in zip(counts, columns))
        raise InputError(f"In {source.name}, the inputs differ in their rows: {listed}.")
    if rows == 0:
        raise InputError(f"{source.name} holds no rows.")
    if len(source.labels) not in (0, rows):
        raise InputError(f"{source.name} has {len(source.labels):,} labels for {rows:,} rows.")
    return rows


@dataclass(frozen=True)
class Feeding:
    """A folder of inputs, matched to a graph. Each list has an entry for each of its inputs."""

    folder: BinFolder
    inputs: Sequence[TensorSpec]
    positions: list[int]  # among the record's inputs
    shapes: list[tuple[int, ...]]
    normalisations: list[Normalisation | None]  # still to apply, as AIPP does on a board

    def read(self, batch: int) -> list[np.ndarray]:
        return self.convert(self.folder.read(batch))

    def convert(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Turns the arrays in the files into those that the graph takes."""
        converted = []
        for spec, at, shape, steps in zip(
            self.inputs, self.positions, self.shapes, self.normalisations
        ):
            values = steps.apply(arrays[at]) if steps else arrays[at]
            converted.append(np.asarray(values, spec.dtype, order="C").reshape(shape))
        return converted


def open_feeding(
    folder: Path,
    inputs: Sequence[TensorSpec],
    encoding: Encoding = Encoding(),
    batch_size: int | None = None,
) -> Feeding:
    """Opens a folder for a graph. With no record, the flags or the graph say what files hold.

    Their size never does: four uint8 images are as long as one float32 image.
    """
    recover_folder(folder)
    own = folders.read_record(folder)
    files = (
        folders.open_inputs(folder, own)
        if own
        else _unrecorded(folder, inputs, encoding, batch_size)
    )
    record, names = files.record, [spec.name for spec in inputs]
    if encoding.dtype not in (None, *record.dtypes) or batch_size not in (None, record.batch_size):
        raise InputError(
            f"{folders.record_path(folder)} says that these files are --dtype {record.dtypes[0]} "
            f"--batch_size {record.batch_size}. Leave both flags out."
        )
    _batch_size(inputs, record.batch_size)
    recorded = names if len(names) == len(record.dtypes) == 1 else record.names
    if sorted(recorded) != sorted(names):
        raise InputError(
            f"{folder} was written for {', '.join(recorded) or 'one input'}, and the graph takes "
            f"{', '.join(map(str, inputs))}. Run bins with this --graph."
        )
    positions = [recorded.index(name) for name in names]
    found = [_reading(spec, at, files, encoding) for spec, at in zip(inputs, positions)]
    normalisations = [steps for _, steps in found]
    if (encoding.has_scale or encoding.bgr) and not any(normalisations):
        raise InputError(
            "--mean, --std and --bgr are for uint8 files that feed a float input. "
            f"The files in {folder} are fed as they are."
        )
    return Feeding(files, inputs, positions, [shape for shape, _ in found], normalisations)


def _reading(
    spec: TensorSpec, position: int, files: BinFolder, encoding: Encoding
) -> tuple[tuple[int, ...], Normalisation | None]:
    """Returns the shape in which an input takes its files, and any normalisation to apply."""
    record = files.record
    dtype, shape = record.dtypes[position], record.shapes[position]
    mismatch = f"{files.path} holds {dtype} {shape}, and the graph takes {spec}."
    steps = None
    if _is_for_aipp(spec, dtype):
        recorded = record.preprocessing[position] if record.preprocessing else None
        steps = replace(encoding, default=recorded or encoding.default).normalisation(spec)
        steps = replace(steps, channels_first=spec.channels_first and len(shape) == 4)
        steps.require_channels(shape[-1] if shape else 1)
        shape = [shape[axis] for axis in (0, 3, 1, 2)] if steps.channels_first else shape

    wanted = tuple(shape) if spec.shape is None else spec.shape
    batch, row = _fitted_shape(shape[:1], wanted[:1]), _fitted_shape(shape[1:], wanted[1:])
    if batch is None or row is None or not np.can_cast(dtype, spec.dtype):
        raise InputError(f"{mismatch} Run bins with this --graph.")
    return batch + row, steps


def _unrecorded(
    folder: Path, inputs: Sequence[TensorSpec], encoding: Encoding, batch_size: int | None
) -> BinFolder:
    batch_size = _batch_size(inputs, batch_size)
    dtypes, shapes, columns = [], [], []
    for spec, subfolder in zip(inputs, _subfolders(inputs)):
        paths = sorted((folder / subfolder).glob("[!.]*.bin"))
        if not paths:
            raise InputError(f"{folder / subfolder} is not a folder with .bin files for {spec}.")
        if spec.shape is None or None in spec.shape[1:]:
            raise InputError(
                f"The input {spec} has dynamic dimensions, and the files have no record. "
                "Write them with bins, or run fix with --input_shape."
            )
        dtype = encoding.file_dtype(spec, bool(spec.picture_shape))
        dtypes.append(encoding.dtype if encoding.dtype and len(inputs) == 1 else dtype)
        shape = spec.shape
        if _is_for_aipp(spec, dtypes[-1]) and spec.picture_shape:  # AIPP takes channels last
            shape = (shape[0], *spec.picture_shape)
        shapes.append([size or batch_size for size in shape])
        columns.append([subfolder + path.name for path in paths])
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(f"{len(c):,} for {spec.name}" for c, spec in zip(columns, inputs))
        raise InputError(f"{folder} needs as many files for each input, and has {counts}.")
    rows, names = len(columns[0]) * batch_size, [spec.name for spec in inputs]
    files = [name for batch in zip(*columns) for name in batch]
    found = BinFolder(folder, Record("", batch_size, rows, dtypes, shapes, names, files=files))
    folders.require_sizes(found, _flags_that_fit)
    return found


def _flags_that_fit(size: int, dtype: str, shape: list[int]) -> str:
    row_sizes = {name: byte_count(name, shape[1:]) for name in (dtype, *FILE_DTYPES)}
    readings = [
        f"--dtype {name} --batch_size {size // row}"
        for name, row in row_sizes.items()
        if size and size % row == 0
    ]
    return f"It would fit {', or '.join(readings)}" if readings else "Is it cut short?"


def _is_for_aipp(spec: TensorSpec, file_dtype: str) -> bool:
    return file_dtype == "uint8" and spec.is_float


def _batch_size(inputs: Sequence[TensorSpec], wanted: int | None) -> int:
    if any(spec.has_dynamic_batch for spec in inputs):
        return wanted or 1
    fixed = next((spec.shape[0] for spec in inputs if spec.shape), None) or 1
    if wanted not in (None, fixed):
        raise InputError(f"The graph takes batches of {fixed}, not {wanted}.")
    return fixed


def _subfolders(inputs: Sequence[TensorSpec]) -> list[str]:
    """Names a subfolder for each of several inputs. msame misreads a comma or ".bin" in a path."""
    if len(inputs) == 1:
        return [""]
    names = [re.sub(r"[^\w-]", "_", spec.name) for spec in inputs]
    if len({name.lower() for name in names}) < len(names):
        names = [f"{index}_{name}" for index, name in enumerate(names)]
    return [f"{name}/" for name in names]


def _fitted_shape(given: Sequence[int], wanted: Shape) -> tuple[int, ...] | None:
    """Fills in the dynamic dimensions of `wanted`, if a reshape keeps every value's meaning."""
    if len(given) == len(wanted) and all(size in (None, own) for own, size in zip(given, wanted)):
        return tuple(given)
    sizes = tuple(size or 0 for size in wanted)
    without_ones = [[size for size in shape if size != 1] for shape in (given, sizes)]
    is_flattened = sizes == (int(np.prod(given)),)
    return sizes if without_ones[0] == without_ones[1] or is_flattened else None
