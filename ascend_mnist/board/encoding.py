"""From the rows of a source to the shape and type in which a converted model takes them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Sequence

import numpy as np

from ascend_mnist.board.graph_input import GraphInput, fitted_shape
from ascend_mnist.board.sources import Pictures, Source
from ascend_mnist.errors import InputError
from ascend_mnist.pictures.normalisation import Normalisation, unknown_scale


@dataclass(frozen=True)
class Encoding:
    """The flags. `default` is the model's own preprocessing, where that is known."""

    dtype: str | None = None  # of the files for float inputs. None is the graph's own
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    bgr: bool = False
    default: Normalisation | None = None

    @property
    def has_scale(self) -> bool:
        return self.mean is not None or self.std is not None

    def preprocessing(self, graph_input: GraphInput) -> Normalisation:
        """A graph that takes integers does its own arithmetic."""
        steps = Normalisation(self.mean or (0.0,), self.std or (1.0,))
        if not graph_input.is_float and (any(steps.mean) or set(steps.std) != {1}):
            raise InputError(
                f"The input {graph_input} takes raw pixels. Leave out --mean and --std."
            )
        if graph_input.is_float and not self.has_scale:
            if self.default is None:
                raise unknown_scale(str(graph_input))
            steps = self.default
        return replace(steps, bgr=self.bgr, channels_first=graph_input.channels_first)


@dataclass(frozen=True)
class Encoded:
    """One input's values, and how they go into files."""

    graph_input: GraphInput
    values: np.ndarray | Pictures  # rows first
    dtype: str
    file_shape: tuple[int, ...]
    is_batched: bool
    steps: Normalisation | None = None

    @property
    def rows(self) -> int:
        return self.values.shape[0]

    @property
    def is_for_aipp(self) -> bool:
        return self.dtype == "uint8" and self.graph_input.is_float

    @property
    def preprocessing(self) -> Normalisation | None:
        """For the record. With uint8 files it means AIPP, which an integer input does not need."""
        return self.steps if self.graph_input.is_float else None

    def file(self, index: int, rows: int) -> np.ndarray:
        """A model takes whole batches, so zeros fill the last."""
        if not self.is_batched:
            return self._converted(self.values[min(index, self.rows - 1) :][:1])
        size = self.file_shape[0]
        values = self._converted(self.values[index * size : min((index + 1) * size, rows)])
        batch = np.zeros(self.file_shape, self.dtype)
        batch[: len(values)] = values.reshape(len(values), *self.file_shape[1:])
        return batch

    def _converted(self, values: np.ndarray) -> np.ndarray:
        if self.steps and not self.is_for_aipp:
            values = self.steps.apply(values)
        converted = values.astype(self.dtype, copy=False)
        if converted is not values:
            is_float = converted.dtype.kind == "f"
            lost = np.isinf(converted) != np.isinf(values) if is_float else converted != values
            if lost.any():
                raise InputError(
                    f"The values for {self.graph_input} include {values[lost][0]}, "
                    f"which {self.dtype} cannot hold."
                )
        return converted


def encode_inputs(
    inputs: Sequence[GraphInput], source: Source, encoding: Encoding, batch_size: int
) -> list[Encoded]:
    for each, values in zip(inputs, source.values):
        if values.dtype.kind not in "biuf":
            raise InputError(f"In {source.name}, {each.name} holds {values.dtype}, not numbers.")
    if encoding.dtype and not any(each.is_float or each.dtype == encoding.dtype for each in inputs):
        raise InputError(f"The input {inputs[0]} cannot take {encoding.dtype}. Leave out --dtype.")
    pixels = _pixel_inputs(inputs, source, encoding)
    encoded = []
    for each, values in zip(inputs, source.values):
        steps = encoding.preprocessing(each) if each in pixels else None
        takes_flag = each.is_float and (steps or encoding.dtype != "uint8")
        dtype = (takes_flag and encoding.dtype) or each.dtype
        declared = (None,) * len(values.shape) if each.shape is None else each.shape
        is_batched = bool(declared) and declared[0] in (None, batch_size)
        values, shape = _rows(each, values, is_batched, bool(steps), source.name)
        if steps:
            steps.require_channels(values.shape[-1])
        if dtype == "uint8" and each.is_float:
            if each.picture_shape is None:
                raise InputError(f"AIPP cannot feed {each}: it needs 4 axes. Leave out --dtype.")
            shape = values.shape[1:]
        file_shape = (batch_size, *shape) if is_batched else shape
        encoded.append(Encoded(each, values, dtype, file_shape, is_batched, steps))
    return encoded


def _pixel_inputs(
    inputs: Sequence[GraphInput], source: Source, encoding: Encoding
) -> list[GraphInput]:
    """Those that the preprocessing is for. Other arrays are written as they are."""
    pairs = list(zip(inputs, source.values))
    candidates = [(each, values) for each, values in pairs if each.picture_shape or len(pairs) == 1]
    whole_numbers = [
        each
        for each, values in candidates
        if values.dtype == "uint8" or (values.dtype.kind in "iu" and each.picture_shape)
    ]
    if whole_numbers or not (encoding.has_scale or encoding.bgr or encoding.dtype == "uint8"):
        return whole_numbers
    if not candidates:
        raise InputError("--mean, --std, --bgr and uint8 are for pictures, and no input takes any.")
    return [each for each, _ in candidates]


def _rows(
    graph_input: GraphInput,
    values: np.ndarray | Pictures,
    is_batched: bool,
    is_pixels: bool,
    source_name: str,
) -> tuple[np.ndarray | Pictures, tuple[int, ...]]:
    """The values with rows first and, if pixels, channels last. Also a row's shape in the graph."""
    declared = values.shape if graph_input.shape is None else graph_input.shape
    wanted = declared[1:] if is_batched else declared
    if isinstance(values, Pictures):
        return values, tuple(size or 0 for size in wanted)
    readings = [values, values[np.newaxis]]  # several rows, or only one
    if is_batched and values.ndim > 1 and values.shape[1] == (declared[0] or 1):
        readings.append(values.reshape(-1, *values.shape[2:]))  # a stack of whole batches
    turned = is_pixels and graph_input.channels_first
    for rows in (each for each in readings if each.ndim):
        shape = fitted_shape(rows.shape[1:], wanted)
        if shape is not None:
            rows = rows.reshape(len(rows), *shape)
            return np.moveaxis(rows, 1, -1) if turned else rows, shape
        shape = fitted_shape(rows.shape[1:], graph_input.picture_shape or ()) if turned else None
        if shape is not None:
            return rows.reshape(len(rows), *shape), (shape[2], *shape[:2])
    raise InputError(
        f"{source_name} has the shape {list(values.shape)}, which does not fit the input "
        f"{graph_input}. Its first axis counts the rows, and the others must match."
    )
