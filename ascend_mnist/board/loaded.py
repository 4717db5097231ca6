"""`ascend_mnist.load`: calls a kit's .om on a board, and its graph anywhere else.

On a board this needs only pyACL and NumPy, and Pillow to read pictures.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
import weakref
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Mapping, Sequence

import numpy as np

from ascend_mnist.board.bins import exact_cast
from ascend_mnist.board.interface import Interface
from ascend_mnist.board.kit import record
from ascend_mnist.board.om import call_om, opened_om
from ascend_mnist.errors import InputError
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.files.writing import recover_folder
from ascend_mnist.pictures.normalisation import Normalisation
from ascend_mnist.runtime.startup import load_tensorflow
from ascend_mnist.tensors import TensorSpec, shape_text

if TYPE_CHECKING:
    from ascend_mnist.board.model import Model

DEVICES = ("auto", "npu", "cpu")


def load(kit: str | os.PathLike[str], device: str = "auto") -> LoadedModel:
    """Opens a kit, and returns its model as a callable.

    It runs the .om if run.sh has written one and pyACL is there, and otherwise the graph, on the
    CPU. It says which on stderr and in `.device`. `device="npu"` or `"cpu"` insists on one.

    Raises InputError if the folder is no kit, or if its model cannot run here.
    """
    if device not in DEVICES:
        raise InputError(f"device is one of {', '.join(DEVICES)}, not {device!r}.")
    folder = Path(kit)
    recover_folder(folder)
    kit_record = record.read_kit(folder)
    om, graph = record.find_om(folder), folder / record.GRAPH
    if device == "auto":
        device = "npu" if (om and _has("acl")) or not _has("tensorflow") else "cpu"
    if device == "cpu":
        if not is_unchanged(graph, kit_record.files.get(record.GRAPH)):
            raise InputError(
                f"{graph} is missing, or is not this kit's graph. Write the kit again."
            )
        load_tensorflow()
        from ascend_mnist.board.model import load_model

        backend = open_graph(load_model(graph), kit_record.interface)
    elif om:
        record.require_current(om, folder, kit_record)
        backend = _open_om(om, kit_record.interface.outputs)
    else:
        raise InputError(
            f"{folder} has no .om yet. On a board, first run: bash {folder / record.RUN_SCRIPT}\n"
            "On a computer, the graph runs in its place, if TensorFlow is installed."
        )
    place = "the CPU" if backend.device == "cpu" else backend.device
    print(f"Running {backend.path} on {place}", file=sys.stderr)
    return LoadedModel(kit_record.interface, backend)


@dataclass(frozen=True)
class Backend:
    """An open .om or graph."""

    path: Path
    device: str  # "cpu", or the chip's name
    run: Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]  # on inputs as the .om takes them
    resources: ExitStack


class LoadedModel:
    """A model that takes a picture, or arrays by position or by name.

        model("photo.jpg")                 also a Pillow image, an RGB array, or a list of those
        model(ids=ids, mask=mask)          also model({"ids": ids, ...}) and model(ids, mask)

    A call returns one array, or a list with one for each output. Each keeps its batch axis.
    `inputs` and `outputs` leave out the state, which the model carries from call to call.
    """

    def __init__(self, interface: Interface, backend: Backend) -> None:
        self._interface, self._backend = interface, backend
        self._states = interface.description.states
        self._lock = threading.Lock()  # the chip has one set of buffers
        self._close = weakref.finalize(self, backend.resources.close)
        self.inputs = interface.description.without_state(interface.inputs)
        self.outputs = interface.description.without_state(interface.outputs)
        self.classifier = interface.classifier
        self.class_names = list(interface.description.class_names)
        self.preparation = interface.description.preparation
        self.batch_sizes = list(interface.batch_sizes)
        self.device = backend.device
        self.reset()

    def __call__(*arguments: Any, **by_name: Any) -> Any:
        self, *by_position = arguments  # so that an input may be called "self"
        given = self._named(by_position, by_name)
        picture = given.get(self._interface.picture_input)
        if self._is_picture(picture, arrays_too=bool(by_position)):
            outputs = self.run_pixels([self._pixels(picture)], given)
        elif isinstance(picture, list) and picture and all(map(self._is_picture, picture)):
            outputs = self.run_pixels([self._pixels(each) for each in picture], given)
        else:
            outputs = self._run({each.name: self._checked(each, given) for each in self.inputs})
        return outputs[0] if len(outputs) == 1 else outputs

    def run_pixels(
        self, pixels: Sequence[np.ndarray], others: Mapping[str, Any] | None = None
    ) -> list[np.ndarray]:
        """Runs one batch of pictures that are already prepared, and lists the outputs."""
        arrays = {}
        for each in self.inputs:
            if each.name == self._interface.picture_input:
                arrays[each.name] = self._as_input(np.stack(pixels), each)
            else:
                arrays[each.name] = self._checked(each, others or {})
        return self._run(arrays, self._interface.picture_input)

    def reset(self) -> None:
        """Sets the state back to its initial value, as at the start of a new sequence."""
        dtypes = {each.name: each.dtype for each in self._interface.inputs}
        self._state = {each.input: each.initial.astype(dtypes[each.input]) for each in self._states}

    def close(self) -> None:
        """Releases the model. That also happens when the program ends."""
        with self._lock:
            self._close()

    def __enter__(self) -> LoadedModel:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, each)) for each in (self.inputs, self.outputs))
        return f"<{self._backend.path} on {self.device}: {inputs} -> {outputs}>"

    def _named(self, by_position: list[Any], by_name: dict[str, Any]) -> dict[str, Any]:
        if len(by_position) == 1 and isinstance(by_position[0], Mapping):
            by_name = {**by_position.pop(), **by_name}
        names = [each.name for each in self.inputs]
        given = {**dict(zip(names, by_position)), **by_name}
        if given.keys() != set(names) or len(by_position) + len(by_name) != len(names):
            got = [*map(str, by_name), *(["a value with no name"] * len(by_position))]
            raise InputError(
                f"The model takes {', '.join(map(str, self.inputs))}, "
                f"and got {', '.join(got) or 'nothing'}."
            )
        return given

    def _is_picture(self, value: Any, arrays_too: bool = True) -> bool:
        if not isinstance(value, np.ndarray):  # only a Pillow image has getbands
            return isinstance(value, (str, os.PathLike)) or hasattr(value, "getbands")
        if not arrays_too or value.dtype != np.uint8:
            return False
        (wanted,) = [each for each in self.inputs if each.name == self._interface.picture_input]
        is_plain = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
        return is_plain and not _has_shape(value, wanted)

    def _pixels(self, picture: Any) -> np.ndarray:
        assert self.preparation, "a picture input has a preparation"
        pixels = self.preparation.pixels(picture)
        if pixels is None:
            raise InputError("The model reads handwriting, and this picture is a blank page.")
        return pixels

    def _as_input(self, pixels: np.ndarray, tensor: TensorSpec) -> np.ndarray:
        normalisation = self._interface.description.normalisation
        if normalisation and tensor.name not in self._interface.aipp_inputs:
            pixels = normalisation.apply(pixels)
        sizes = [size or -1 for size in (tensor.shape or ())[1:]]
        return pixels.astype(tensor.dtype, copy=False).reshape(len(pixels), *sizes)

    def _checked(self, tensor: TensorSpec, given: Mapping[str, Any]) -> np.ndarray:
        """Converts a value within its kind, such as float64 to float32, and refuses any other."""
        try:
            values = np.asarray(given.get(tensor.name))
        except ValueError as error:
            raise InputError(f"The value for {tensor} is not an array: {error}") from error
        if _kind(values.dtype) != _kind(np.dtype(tensor.dtype)) or not _has_shape(values, tensor):
            raise self._refusal(tensor, values)
        return exact_cast(values, tensor.dtype, tensor)

    def _refusal(self, tensor: TensorSpec, values: np.ndarray) -> InputError:
        is_array = values.dtype.kind in "biuf"
        got = f"{values.dtype} {shape_text(values.shape)}" if is_array else "no array of numbers"
        message = f"The model takes {tensor}, and got {got}."
        if tensor.name in self._interface.aipp_inputs:
            message += " It takes raw RGB pixels, which AIPP normalises."
        if tensor.name == self._interface.picture_input:
            message += " For a picture, pass a path, a Pillow image or a uint8 RGB array, unnamed."
        elif not is_array and not self.preparation:
            message += " To take pictures, a kit must be written with pictures as its --source."
        return InputError(message)

    def _run(self, arrays: dict[str, np.ndarray], pictures: str | None = None) -> list[np.ndarray]:
        """Pads the rows to a batch size that the .om has, and cuts the outputs back."""
        batched = [e.name for e in self.inputs if e.has_dynamic_batch or e.name == pictures]
        rows, size = self._batch_of([len(arrays[name]) for name in batched])
        if rows < size:
            for name in batched:
                arrays[name] = np.resize(arrays[name], (size, *arrays[name].shape[1:]))
        with self._lock:
            if not self._close.alive:
                raise InputError("The model is closed. Load it again.")
            arrays.update(self._state)
            values = self._backend.run([arrays[each.name] for each in self._interface.inputs])
            results = {each.name: value for each, value in zip(self._interface.outputs, values)}
            outputs = [results[each.name] for each in self.outputs]
            if rows < size and any(each.shape[:1] != (size,) for each in outputs):
                raise InputError(f"An output has no batch axis, so give {size} rows, not {rows}.")
            for state in self._states:
                earlier = self._state[state.input]
                self._state[state.input] = results[state.output].astype(earlier.dtype)
        return [each[:rows] for each in outputs] if rows < size else outputs

    def _batch_of(self, counts: list[int]) -> tuple[int, int]:
        """Returns the number of rows, and the smallest batch size that holds them."""
        if not counts:
            return 0, 0
        if len(set(counts)) > 1:
            raise InputError(f"The inputs must have the same number of rows, and have {counts}.")
        rows, largest = counts[0], self.batch_sizes[-1]
        if not 0 < rows <= largest:
            raise InputError(
                f"The model takes at most {largest} row(s) in a call, and got {rows}. "
                "The kit's --batch_size sets that."
            )
        return rows, next(size for size in self.batch_sizes if size >= rows)


def _open_om(om: Path, outputs: Sequence[TensorSpec]) -> Backend:
    resources = ExitStack()
    model, chip = resources.enter_context(opened_om(om))

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = call_om(model, inputs)
        # A chip may give int32 for int64, and a shape of [1] for a scalar.
        return [
            values.astype(tensor.dtype, copy=False).reshape(values.shape if tensor.shape else ())
            for values, tensor in zip(results, outputs)
        ]

    return Backend(om, chip, run, resources)


def open_graph(model: Model, interface: Interface) -> Backend:
    """Opens a graph on the CPU, where it also does AIPP's work."""
    from ascend_mnist.graph.runner import Runner

    resources = ExitStack()
    runner = resources.enter_context(Runner(model.graph, repeated=True))
    names = [each.name for each in interface.inputs]
    normalisation = interface.description.normalisation or Normalisation()
    aipp = {
        each.name: replace(normalisation, channels_first=each.channels_first)
        for each in model.inputs
        if each.name in interface.aipp_inputs
    }

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        feed = dict(zip(names, inputs))
        feed.update({name: steps.apply(feed[name]) for name, steps in aipp.items()})
        return runner(feed)

    return Backend(model.path, "cpu", run, resources)


def _has(package: str) -> bool:
    return bool(sys.modules.get(package) or importlib.util.find_spec(package))


def _has_shape(values: np.ndarray, tensor: TensorSpec) -> bool:
    wanted = tensor.shape or ()
    return values.ndim == len(wanted) and all(
        size in (None, own) for size, own in zip(wanted, values.shape)
    )


def _kind(dtype: np.dtype) -> str:
    return "i" if dtype.kind == "u" else dtype.kind
