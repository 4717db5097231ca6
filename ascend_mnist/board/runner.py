"""Runs an .om on an Ascend chip. It needs only pyACL and NumPy, so copy it into your own program.

with opened_device(), opened_model("model.om") as model:
    outputs = model([batch])  # an array for each input, and one for each output
"""

from __future__ import annotations

import threading
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import Any, Iterator, Sequence

import acl
import numpy as np

_ALREADY_INITIALISED = 100002
_PROGRAM_RUNS_ON_CHIP = 0  # the run mode of a developer board. A card in a host has 1
_HOST_TO_DEVICE, _DEVICE_TO_HOST, _DEVICE_TO_DEVICE = 1, 2, 3
_HUGE_PAGES_FIRST = 0
_BATCH_INPUT = "ascend_mbatch_shape_data"  # atc adds it to a model with a dynamic batch
_DTYPES = {
    0: "float32", 1: "float16", 2: "int8", 3: "int32", 4: "uint8", 6: "int16",
    7: "uint16", 8: "uint32", 9: "int64", 10: "uint64", 11: "float64", 12: "bool",
}  # fmt: skip
_open_contexts: list[int] = []
_this_thread = threading.local()


class RunnerError(Exception):
    """pyACL reported a failure, or the inputs do not fit the model."""


@contextmanager
def opened_device(device: int = 0) -> Iterator[str]:
    """Opens the chip and yields its name. Use it once in a process, around all of your models."""
    with ExitStack() as releases:
        status = acl.init()
        if status != _ALREADY_INITIALISED:  # if it is, the program that did that also finalises
            _check("init", status)
            _release_later(releases, "finalize")
        _call("rt.set_device", device)
        _release_later(releases, "rt.reset_device", device)
        context = _call("rt.create_context", device)
        _release_later(releases, "rt.destroy_context", context)
        _open_contexts.append(context)
        releases.callback(_open_contexts.remove, context)
        _this_thread.context = context
        yield acl.get_soc_name()


@contextmanager
def opened_model(path: str) -> Iterator[Model]:
    """Loads an .om, and releases it at the end. Let only one thread call it at a time."""
    with ExitStack() as releases:
        _enter_context()
        model = Model(path, releases)
        releases.callback(_enter_context)
        yield model


class Model:
    """A loaded .om. `input_sizes` are the largest, in bytes. `batch_sizes` is empty if fixed."""

    def __init__(self, path: str, releases: ExitStack) -> None:
        self._releases = releases
        self._is_on_chip = _call("rt.get_run_mode") == _PROGRAM_RUNS_ON_CHIP
        self._description = description = acl.mdl.create_desc()
        _release_later(releases, "mdl.destroy_desc", description)
        self._id, status = acl.mdl.load_from_file(path)
        _check("mdl.load_from_file", status, f" Was {path} converted for {acl.get_soc_name()}?")
        _release_later(releases, "mdl.unload", self._id)
        _call("mdl.get_desc", description, self._id)

        inputs = range(acl.mdl.get_num_inputs(description))
        outputs = range(acl.mdl.get_num_outputs(description))
        self.input_sizes = [acl.mdl.get_input_size_by_index(description, i) for i in inputs]
        output_sizes = [acl.mdl.get_output_size_by_index(description, i) for i in outputs]
        if 0 in self.input_sizes + output_sizes:  # pyACL's size for a dynamic dimension
            raise RunnerError(
                f"{path} has an input or an output with a dynamic dimension, so its memory cannot "
                "be allocated. Convert it with a number for every size in --input_shape, or with "
                "a list of batch sizes. If an output's size depends on the data, as after NMS, "
                "cut the graph in front of that op."
            )
        self._inputs, self._input_memory = self._new_dataset(self.input_sizes)
        self._outputs, self._output_memory = self._new_dataset(output_sizes)
        self._host_memory = _call("rt.malloc_host", max(output_sizes))
        _release_later(releases, "rt.free_host", self._host_memory)

        self.batch_sizes: list[int] = []
        self._batch: int | None = None  # of the last call, if it is dynamic
        self._batch_input, status = acl.mdl.get_input_index_by_name(description, _BATCH_INPUT)
        if status == 0:  # that input has a buffer like the others, and takes no data from us
            del self.input_sizes[self._batch_input], self._input_memory[self._batch_input]
            self.batch_sizes = sorted(_call("mdl.get_dynamic_batch", description)["batch"])

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._batch = batch = self._batch_of(inputs)
        _enter_context()
        for values, memory, room in zip(inputs, self._input_memory, self.input_sizes):
            self._write(np.ascontiguousarray(values), memory, room)
        if batch:
            _call("mdl.set_dynamic_batch_size", self._id, self._inputs, self._batch_input, batch)
        _call("mdl.execute", self._id, self._inputs, self._outputs)
        return [self._read(index) for index in range(len(self._output_memory))]

    def output_shape(self, index: int) -> list[int]:
        """Returns an output's shape. With a dynamic batch, that is its shape in the last call."""
        dims = "mdl.get_cur_output_dims" if self._batch else "mdl.get_output_dims"
        return list(_call(dims, self._description, index)["dims"])

    def _new_dataset(self, sizes: list[int]) -> tuple[int, list[int]]:
        dataset, memory = acl.mdl.create_dataset(), []
        _release_later(self._releases, "mdl.destroy_dataset", dataset)
        for size in sizes:
            memory.append(_call("rt.malloc", size, _HUGE_PAGES_FIRST))
            _release_later(self._releases, "rt.free", memory[-1])
            buffer = acl.create_data_buffer(memory[-1], size)
            _release_later(self._releases, "destroy_data_buffer", buffer)
            _call("mdl.add_dataset_buffer", dataset, buffer)
        return dataset, memory

    def _batch_of(self, inputs: Sequence[np.ndarray]) -> int | None:
        """Returns the batch size of these inputs, or None if the model's batch is fixed."""
        given = [values.nbytes for values in inputs]
        if given == self.input_sizes:
            return max(self.batch_sizes, default=None)
        for batch in self.batch_sizes:
            wanted = [
                size * batch // self.batch_sizes[-1] if values.shape[:1] == (batch,) else size
                for values, size in zip(inputs, self.input_sizes)
            ]
            if given == wanted and len(given) == len(self.input_sizes):
                return batch
        kinds = ", ".join(f"{values.dtype} {list(values.shape)}" for values in inputs)
        batches = f" for the largest of the batches {self.batch_sizes}" if self.batch_sizes else ""
        raise RunnerError(
            f"The model's inputs take {self.input_sizes} bytes{batches}, and got {given}: {kinds}. "
            "Check the batch size and the type. A model with AIPP takes uint8."
        )

    def _write(self, values: np.ndarray, memory: int, room: int) -> None:
        kind = _DEVICE_TO_DEVICE if self._is_on_chip else _HOST_TO_DEVICE
        if hasattr(acl.util, "bytes_to_ptr"):
            content = values.tobytes()  # it must live until the copy is done
            _call("rt.memcpy", memory, room, acl.util.bytes_to_ptr(content), len(content), kind)
        else:  # an old CANN
            _call("rt.memcpy", memory, room, acl.util.numpy_to_ptr(values), values.nbytes, kind)

    def _read(self, index: int) -> np.ndarray:
        shape = self.output_shape(index)
        code = acl.mdl.get_output_data_type(self._description, index)
        if code not in _DTYPES or min(shape, default=0) < 0:
            raise RunnerError(f"No array can hold output {index}: type {code}, shape {shape}.")
        values = np.empty(shape, _DTYPES[code])
        memory, size = self._output_memory[index], values.nbytes
        kind = _DEVICE_TO_DEVICE if self._is_on_chip else _DEVICE_TO_HOST
        if hasattr(acl.util, "ptr_to_bytes"):
            _call("rt.memcpy", self._host_memory, size, memory, size, kind)
            content = acl.util.ptr_to_bytes(self._host_memory, size)
            values[...] = np.frombuffer(content, values.dtype).reshape(shape)
        else:  # an old CANN
            _call("rt.memcpy", acl.util.numpy_to_ptr(values), size, memory, size, kind)
        return values


def _enter_context() -> None:
    """Gives this thread the device's context. pyACL sets it only in the thread that created it."""
    if _open_contexts and getattr(_this_thread, "context", None) != _open_contexts[-1]:
        _call("rt.set_context", _open_contexts[-1])
        _this_thread.context = _open_contexts[-1]


def _call(name: str, *arguments: Any) -> Any:
    """Calls acl.NAME, checks its status, and returns its value if it has one."""
    result = attrgetter(name)(acl)(*arguments)
    value, status = (None, result) if isinstance(result, int) else result
    _check(name, status)
    return value


def _check(name: str, status: int, advice: str = "") -> None:
    if status != 0:
        raise RunnerError(f"acl.{name} failed with status {status}.{advice}")


def _release_later(releases: ExitStack, name: str, *arguments: Any) -> None:
    """Schedules a release. They run in the opposite order, and all run whatever fails."""

    def release(earlier_failure: type[BaseException] | None, *_: Any) -> None:
        status = attrgetter(name)(acl)(*arguments)
        if earlier_failure is None:  # the first failure is the cause, so none may hide it
            _check(name, status)

    releases.push(release)
