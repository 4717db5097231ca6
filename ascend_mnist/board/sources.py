"""Opens the values for a graph's inputs: those of --source, or the test split of --data."""

from __future__ import annotations

import zipfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.board.interface import row_size
from ascend_mnist.errors import InputError
from ascend_mnist.metadata.description import describe
from ascend_mnist.metadata.manifest import model_of
from ascend_mnist.metadata.recorded_data import find_dataset
from ascend_mnist.pictures import arrays, decode
from ascend_mnist.pictures.dataset import load_dataset
from ascend_mnist.pictures.folders import read_pictures, unused_files
from ascend_mnist.pictures.preparation import DIGITS, KERAS_WHITE, MNIST_SHAPE, Preparation
from ascend_mnist.pictures.stored import (
    as_labels,
    class_name,
    left_out,
    listed,
    reading,
    refuse_other_format,
    rows_by_class,
)
from ascend_mnist.tensors import TensorSpec

MOST_NPZ_BYTES = 2**31  # an .npz is unpacked into memory
_LABELS = "labels"
_READ_AHEAD = 32  # pictures, so that all cores decode even where a batch has one row


class Pictures:
    """Stands in for a uint8 array [rows, height, width, channels], and decodes rows on demand."""

    dtype = np.dtype(np.uint8)

    def __init__(self, paths: list[Path], preparation: Preparation) -> None:
        self.paths, self.preparation = paths, preparation
        self.shape: tuple[int, ...] = (len(paths), *preparation.shape)
        self._decoded: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: slice) -> np.ndarray:
        wanted = range(len(self))[rows]
        if not all(row in self._decoded for row in wanted):
            ahead = range(len(self))[min(wanted) : max(max(wanted) + 1, min(wanted) + _READ_AHEAD)]
            self._decoded = dict(zip(ahead, self.preparation.stack([self.paths[i] for i in ahead])))
        return np.array([self._decoded[row] for row in wanted], np.uint8).reshape(
            -1, *self.shape[1:]
        )


@dataclass(frozen=True)
class Source:
    name: str  # for messages
    values: Sequence[np.ndarray | Pictures]  # for each input
    labels: list[int] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    pictures: list[str] = field(default_factory=list)
    preparation: Preparation | None = None  # if the values are pictures
    left_out: Sequence[str] = ()  # sentences that name what was not used

    def sample(self, count: int | None) -> Source:
        """Keeps `count` rows, in their order, from every class. Nothing is decoded.

        Arrays keep their first rows, unless those lack a class.
        """
        labels = self.labels or [0] * len(self.pictures)
        if count is None or count >= len(labels):
            return self
        if not any(each.shape[:1] == (len(labels),) for each in self.values):
            return self  # a stack of whole batches, which cannot be taken apart here
        classes = rows_by_class(labels)
        rows = list(range(count))
        if self.pictures or len(set(labels[:count])) < min(count, len(classes)):
            in_turns = sorted((turn, row) for each in classes for turn, row in enumerate(each))
            rows = sorted(row for _, row in in_turns[:count])

        def taken(values: np.ndarray | Pictures) -> np.ndarray | Pictures:
            if isinstance(values, Pictures):
                return Pictures([values.paths[row] for row in rows], values.preparation)
            return values[rows] if values.shape[:1] == (len(labels),) else values

        return replace(
            self,
            values=list(map(taken, self.values)),
            labels=[self.labels[row] for row in rows if self.labels],
            pictures=[self.pictures[row] for row in rows if self.pictures],
        )


def open_source(
    path: Path,
    inputs: Sequence[TensorSpec],
    class_names: Sequence[str] = (),
    preparation: Preparation | None = None,
    *,
    resize: str | None = None,
    fit: str | None = None,
    labels: Path | None = None,
) -> Source:
    """Opens a picture, a folder of pictures, an .npy, or an .npz keyed by input name.

    No picture is decoded yet. `class_names` and `preparation` are the model's own, where they are
    recorded. The rest are the flags of those names.
    """
    if not path.exists():
        raise InputError(f"--source: {path} does not exist.")
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix not in (".npy", ".npz") and path.is_file() and not decode.is_picture(path):
        refuse_other_format(path)
        if arrays.format_of(path):
            raise InputError(f"{path} is a dataset. Give it to --data instead of --source.")
    if suffix != ".npz" and len(inputs) > 1:
        raise InputError(
            f"The graph has {len(inputs)} inputs, so --source must be an .npz with these keys: "
            f"{', '.join(map(str, inputs))}"
        )
    if suffix not in (".npy", ".npz"):
        steps = preparation_for(inputs[0], preparation, resize, fit)
        return _open_pictures(path, steps, class_names, labels)

    with reading(path, "NumPy arrays of numbers, as numpy.save and numpy.savez write them"):
        if zipfile.is_zipfile(path):
            source = _open_npz(path, inputs)
        else:
            source = Source(str(path), [np.load(path, mmap_mode="r")] * len(inputs))
    first = np.asarray(source.values[0])
    if labels:
        found = arrays.read_labels(labels, len(np.atleast_1d(first)))
        numbers, names = _class_numbers(found, class_names)
        source = replace(source, labels=numbers, class_names=names)
    white = (preparation and preparation.white) or 255
    is_on_other_scale = white == 1 or (white > 255 and first.dtype == np.uint16)
    if is_on_other_scale and len(inputs) == 1 and first.dtype.kind in "biu" and first.size:
        source = replace(source, values=[decode.scaled(first, decode.white_of(first, white))])
    return source


def open_test_split(
    graph: Path,
    data: Path | None,
    inputs: Sequence[TensorSpec] = (),
    *,
    resize: str | None = None,
    fit: str | None = None,
    labels: Path | None = None,
) -> Source:
    """Loads the test split of `data`, prepared for the graph, which need not exist yet.

    With no `data`, a model that `train` wrote gets its own test split, unless it reads digits.
    Any other gets MNIST's.
    """
    model, known = model_of(graph), describe(graph)
    steps = known.preparation
    is_fixed = len(inputs) == 1 and inputs[0].shape and None not in inputs[0].shape[1:]
    if data and (steps or is_fixed):
        steps = _with_flags(steps or preparation_for(inputs[0]), resize, fit)
    fits_digits = not inputs or (len(inputs) == 1 and row_size(inputs[0]) in (0, 28 * 28))
    if not (data or model or fits_digits):
        raise InputError("Give --source, with inputs for the model: pictures, .npy or .npz.")
    reads_digits = steps and steps.fit == "handwriting" and steps.shape == MNIST_SHAPE
    if model and not data and not (reads_digits and tuple(known.class_names) == DIGITS):
        dataset = find_dataset(model, graph.parent.parent)
    else:
        names = known.class_names if model else None
        dataset = load_dataset(
            data, None, names, labels=labels, resize=resize, fit=fit, preparation=steps
        )

    are_names = model or dataset.class_folders
    classes = np.array(dataset.class_names) if are_names else as_labels(dataset.class_names)
    numbers, names = _class_numbers(classes, known.class_names or dataset.class_folders)
    if numbers == list(range(len(numbers))):
        names = names or list(dataset.class_names)
    name = f"the {'test' if dataset.has_test else 'validation'} split"
    return Source(
        name,
        [dataset.test.images],
        [numbers[label] for label in dataset.test.labels],
        names,
        [],
        dataset.preparation,
        dataset.left_out,
    )


def preparation_for(
    graph_input: TensorSpec,
    recorded: Preparation | None = None,
    resize: str | None = None,
    fit: str | None = None,
) -> Preparation:
    """Returns the model's recorded preparation, or else Keras's, with the flags' changes."""
    steps = recorded or Preparation(*_picture_shape(graph_input), white=KERAS_WHITE)
    return _with_flags(steps, resize, fit)


def _with_flags(steps: Preparation, resize: str | None, fit: str | None) -> Preparation:
    return replace(steps, resize=resize or steps.resize, fit=fit or steps.fit)


def _picture_shape(graph_input: TensorSpec) -> tuple[int, int, int]:
    sizes = graph_input.picture_shape or (graph_input.shape or ())[1:]
    if graph_input.shape is None or None in sizes:
        blanks = [str(size or "SIZE") for size in (graph_input.shape or [None] * 4)[1:]]
        raise InputError(
            f"The input {graph_input} has a dynamic size, and an .om needs a fixed one. "
            f"Fill in: --input_shape {graph_input.name}:1,{','.join(blanks)}"
        )
    known = [size or 0 for size in sizes]
    if graph_input.picture_shape:
        return known[0], known[1], known[2]
    if len(known) == 2 and min(known) > 4:  # fewer would be channels
        return known[0], known[1], 1
    if len(known) == 1:  # a square picture in one row, as a dense network takes it
        for channels in (1, 3):
            side = round((known[0] / channels) ** 0.5)
            if side > 4 and side * side * channels == known[0]:
                return side, side, channels
    raise InputError(
        f"The input {graph_input} is not a batch of grey or colour pictures. "
        "Give its values as an .npy."
    )


def _open_npz(path: Path, inputs: Sequence[TensorSpec]) -> Source:
    with np.load(path) as archive:
        size = sum(entry.file_size for entry in archive.zip.infolist())
        if size > MOST_NPZ_BYTES:
            raise InputError(
                f"{path} unpacks to {size >> 20:,} MB, past the limit of {MOST_NPZ_BYTES >> 20:,} "
                "MB. Save fewer rows, or use an .npy, which has no limit."
            )
        keys = {key.partition(":")[0]: key for key in archive.files}  # x:0 stands for x
        missing = [each for each in inputs if each.name not in keys]
        if missing:
            raise InputError(
                f"{path} has no key for the input {', '.join(map(str, missing))}. "
                f"Its keys are: {', '.join(archive.files)}\n"
                "If it is a dataset of images and labels, give it to --data instead of --source."
            )
        values = [np.asarray(archive[keys.pop(each.name)]) for each in inputs]
        labels = np.ravel(archive[keys.pop(_LABELS)]) if _LABELS in keys else np.zeros(0, int)
    if labels.dtype.kind not in "iu" or (labels < 0).any():
        raise InputError(f"In {path}, {_LABELS} must be class numbers, as integers from 0 up.")
    notes = left_out(f"{len(keys)} array(s) that no input takes", list(keys.values()))
    return Source(str(path), values, labels.tolist(), left_out=notes)


def _open_pictures(
    path: Path, steps: Preparation, class_names: Sequence[str], labels: Path | None
) -> Source:
    """Takes the labelled pictures of every split or, if there are no labels, all pictures."""
    if not path.is_dir():
        return Source(str(path), [Pictures([path], steps)], [], [], [path.name], steps)
    files = list(decode.walk(path))
    stored = read_pictures(path, files, labels, class_names)
    rows = sorted(
        row for split in stored.labels for row in zip(stored.pictures[split], stored.labels[split])
    )
    paths, found = [path for path, _ in rows], np.array([label for _, label in rows])
    # Keras numbers the folders in order of name, with the empty ones, and "10" before "2".
    classes = class_names or stored.class_folders
    unknown = sorted(set(found.tolist()) - set(classes)) if stored.class_folders else []
    notes = stored.left_out
    if rows and not unknown and len(classes) != 1:
        numbers, names = _class_numbers(found, classes)
    else:
        numbers, names, paths = [], [], decode.find_pictures([path])
        notes = unused_files(path, files, paths)
        if unknown:
            notes.append(
                f"There are no labels, as the model has no class called {listed(unknown)}."
            )
    relative = [each.relative_to(path).as_posix() for each in paths]
    return Source(str(path), [Pictures(paths, steps)], numbers, names, relative, steps, notes)


def _class_numbers(labels: np.ndarray, known: Sequence[str]) -> tuple[list[int], list[str]]:
    """Numbers the labels by the known class names. Integers that are none of those are numbers."""
    found = list(map(class_name, labels.tolist()))
    if labels.dtype.kind != "U" and not set(found) <= set(known):
        wrong = [each for each in found if not each.isdecimal() or 0 < len(known) <= int(each)]
        if wrong:
            raise InputError(f"The label {wrong[0]} is not the number of a class.")
        return list(map(int, found)), list(known)
    numbers = {name: number for number, name in enumerate(known or sorted(set(found)))}
    unknown = sorted(set(found) - set(numbers))
    if unknown:
        raise InputError(f"The model has no class called {listed(unknown)}.")
    return [numbers[name] for name in found], list(numbers)
