"""A stand-in for pyACL, from its documented calls. It really computes the stand-in atc's .om.

A misuse raises AssertionError: a wrong size or copy kind, a release out of order, or a call from a
thread that has no context.
STANDIN_ACL holds its settings as JSON:
  chip, run_mode  default: Ascend310B4, and 0 for a program on the chip itself
  old_util        it has numpy_to_ptr, in place of bytes_to_ptr
  fail_at         the call with this number, among those that return a status, fails
  dynamic_output  the outputs have a size of 0, as they do with a dynamic dimension
  fault           the board's numbers are wrong, in one of the ways in FAULTS
  python          computes in this other Python, which has TensorFlow
"""

import ctypes
import functools
import itertools
import json
import os
import re
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SETTINGS = {"chip": "Ascend310B4", "run_mode": 0, **json.loads(os.environ.get("STANDIN_ACL", "{}"))}
FAULTS = {
    None: lambda values, first: values,
    "rounded": lambda values, first: values.astype(np.float16).astype(values.dtype),
    "rounded_at_200": lambda values, first: np.float32(np.float16(values + 200)) - 200,
    "shifted": lambda values, first: np.roll(values, 1, axis=-1),
    "scaled": lambda values, first: values * values.dtype.type(0.9),
    "scaled_slightly": lambda values, first: values * values.dtype.type(1.03),
    "scaled_in_batches_of_1": lambda values, first: values / (2 if len(values) == 1 else 1),
    "stale": lambda values, first: first,
    "nan": lambda values, first: values * values.dtype.type("nan"),
}
TYPES = "float32 float16 int8 int32 uint8 - int16 uint16 uint32 int64 uint64 float64 bool"
# Nothing may be released while something of an earlier stage is still held.
STAGES = {"buffer": 0, "memory": 0, "host": 0, "dataset": 0, "model": 1, "desc": 2}
STAGES.update(context=3, device=4, init=5)

held = {}  # by handle or pointer
status_calls = []
_handles = itertools.count(1)
_this_thread = threading.local()


def _has_context():
    return getattr(_this_thread, "context", None) in held


def _hold(kind, handle=None, **fields):
    assert kind == "init" or "init" in held, "acl.init comes first"
    assert STAGES[kind] > 2 or _has_context()
    handle = handle or next(_handles)
    descriptions = [key for key, each in held.items() if each.kind == "desc"]
    owner = handle if kind == "desc" else max(descriptions, default=None)  # the newest model
    held[handle] = SimpleNamespace(kind=kind, owner=owner, **fields)
    return handle


def _get(kind, handle):
    assert handle in held and held[handle].kind == kind, f"{handle} is no live {kind}"
    return held[handle]


def _fails(name):
    status_calls.append(name)
    return len(status_calls) == SETTINGS.get("fail_at")


def _with_status(function, has_value=True):
    @functools.wraps(function)
    def call(*arguments):
        value, status = (None, 507899) if _fails(function.__name__) else (function(*arguments), 0)
        return (value, status) if has_value else status

    return call


def _status_only(function):
    return _with_status(function, has_value=False)


def _releaser(kind, handle_of=lambda handle: handle):
    def release(*arguments):
        handle = handle_of(*arguments)
        owner = _get(kind, handle).owner
        del held[handle]
        related = [each for each in held.values() if STAGES[kind] > 2 or each.owner == owner]
        early = [each.kind for each in related if STAGES[each.kind] < STAGES[kind]]
        assert not early, f"the {kind} is released before the {early[0]}"
        return 507899 if _fails(f"release {kind}") else 0

    return release


def init():
    if "init" in held:
        return 100002
    if _fails("init"):
        return 507899
    _hold("init", "init")
    return 0


def get_soc_name():
    return SETTINGS["chip"]


def create_data_buffer(pointer, size):
    assert size <= len(_get("memory", pointer).content)
    return _hold("buffer", pointer=pointer, size=size)


finalize = _releaser("init", lambda: "init")
destroy_data_buffer = _releaser("buffer")


@_status_only
def _set_device(device):
    _hold("device", ("device", device))


@_with_status
def _create_context(device):
    _get("device", ("device", device))
    _this_thread.context = _hold("context")
    return _this_thread.context


@_status_only
def _set_context(context):
    _get("context", context)
    _this_thread.context = context


def _allocate(kind, size):
    assert size > 0
    content = ctypes.create_string_buffer(b"\xff" * size, size)
    return _hold(kind, ctypes.addressof(content), content=content)


@_status_only
def _memcpy(target, room, source, count, kind):
    on_device = [each in held and held[each].kind == "memory" for each in (source, target)]
    assert sum(on_device) == 1
    assert _has_context()
    assert kind == (3 if SETTINGS["run_mode"] == 0 else 2 if on_device[0] else 1)
    assert count <= room
    assert target not in held or room <= len(held[target].content)
    assert source not in held or count <= len(held[source].content)
    ctypes.memmove(target, source, count)


rt = SimpleNamespace(
    set_device=_set_device,
    reset_device=_releaser("device", lambda device: ("device", device)),
    create_context=_create_context,
    set_context=_set_context,
    destroy_context=_releaser("context"),
    get_run_mode=_with_status(lambda: SETTINGS["run_mode"]),
    malloc=_with_status(lambda size, policy: _allocate("memory", size)),
    free=_releaser("memory"),
    malloc_host=_with_status(lambda size: _allocate("host", size)),
    free_host=_releaser("host"),
    memcpy=_memcpy,
)
if SETTINGS.get("old_util"):
    util = SimpleNamespace(numpy_to_ptr=lambda array: array.ctypes.data)
else:
    util = SimpleNamespace(
        bytes_to_ptr=lambda data: ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value,
        ptr_to_bytes=lambda pointer, count: _get("host", pointer).content.raw[:count],
    )


def _start_chip(om):
    if "python" not in SETTINGS:
        from tests.standins.acl_chip import Chip

        return Chip(om)
    words = [SETTINGS["python"], "-E", str(Path(__file__).resolve().with_name("acl_chip.py"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    server = subprocess.Popen(words, encoding="ascii", **pipes)
    print(json.dumps(om), file=server.stdin, flush=True)

    def compute(inputs):
        print(json.dumps(inputs), file=server.stdin, flush=True)
        return json.loads(server.stdout.readline())

    return compute


class _Model:
    def __init__(self, om):
        self.om, self._chip = om, _start_chip(om)
        self.batches = [int(size) for size in re.findall(r"\d+", om.get("dynamic_batch_size", ""))]
        largest = self.input_kinds(max(self.batches, default=None))
        self.input_sizes = [np.zeros(shape, dtype).nbytes for dtype, shape in largest]
        self.outputs = self.compute(largest, map(bytes, self.input_sizes))
        self.input_sizes += [8] * bool(self.batches)
        self.batch = self.current = self.first = None

    def input_kinds(self, batch):
        kinds = [
            [each["dtype"], [batch if size == -1 else size for size in each["shape"]]]
            for each in self.om["inputs"]
        ]
        halves = self.om.get("input_fp16_nodes", "").split(";")
        for kind, each in zip(kinds, self.om["inputs"]):
            kind[0] = "float16" if each["name"] in halves else kind[0]
        for block in (self.om["aipp"] or "").split("aipp_op")[1:]:
            index = int("".join(re.findall(r"related_input_rank: *(\d+)", block)) or 0)
            order = (0, 2, 3, 1) if self.om.get("input_format") == "NCHW" else range(4)
            kinds[index] = ["uint8", [kinds[index][1][axis] for axis in order]]
        return kinds

    def compute(self, kinds, contents):
        inputs = [
            [dtype, shape, content[: np.zeros(shape, dtype).nbytes].hex()]
            for (dtype, shape), content in zip(kinds, contents)
        ]
        return [np.frombuffer(bytes.fromhex(b), t).reshape(s) for t, s, b in self._chip(inputs)]


def _load_from_file(path):
    assert isinstance(path, str)
    om = json.loads(Path(path).read_text())
    if _fails("load_from_file") or om["soc_version"] != SETTINGS["chip"]:
        return None, 500002
    return _hold("model", model=_Model(om)), 0


@_status_only
def _get_desc(desc, model):
    _get("desc", desc).model = _get("model", model).model


def _described(desc):
    return _get("desc", desc).model


@_with_status
def _add_dataset_buffer(dataset, buffer):
    _get("dataset", dataset).buffers.append(buffer)
    return dataset


def _get_input_index_by_name(desc, name):
    model = _described(desc)
    is_found = name == "ascend_mbatch_shape_data" and model.batches
    return (len(model.om["inputs"]), 0) if is_found else (0, 100000)


@_status_only
def _set_dynamic_batch_size(handle, dataset, index, size):
    model = _get("model", handle).model
    assert size in model.batches
    assert index == len(_get("dataset", dataset).buffers) - 1
    model.batch = size


def _memories(dataset, sizes):
    buffers = [_get("buffer", each) for each in _get("dataset", dataset).buffers]
    assert [each.size for each in buffers] == sizes
    return [_get("memory", each.pointer).content for each in buffers]


@_status_only
def _execute(handle, inputs, outputs):
    model = _get("model", handle).model
    assert model.batch or not model.batches, "the batch size is set before each execute"
    contents = [each.raw for each in _memories(inputs, model.input_sizes)]
    model.current, model.batch = model.compute(model.input_kinds(model.batch), contents), None
    model.first = model.first or model.current
    memories = _memories(outputs, [each.nbytes for each in model.outputs])
    for memory, values, first in zip(memories, model.current, model.first):
        content = FAULTS[SETTINGS.get("fault")](values, first).tobytes()
        ctypes.memmove(memory, content, len(content))


mdl = SimpleNamespace(
    load_from_file=_load_from_file,
    unload=_releaser("model"),
    create_desc=lambda: _hold("desc"),
    get_desc=_get_desc,
    destroy_desc=_releaser("desc"),
    get_num_inputs=lambda desc: len(_described(desc).input_sizes),
    get_num_outputs=lambda desc: len(_described(desc).outputs),
    get_input_size_by_index=lambda desc, i: _described(desc).input_sizes[i],
    get_output_size_by_index=lambda desc, i: (
        0 if SETTINGS.get("dynamic_output") else _described(desc).outputs[i].nbytes
    ),
    get_output_dims=_with_status(lambda desc, i: {"dims": [*_described(desc).outputs[i].shape]}),
    get_cur_output_dims=_with_status(
        lambda desc, i: {"dims": [*_described(desc).current[i].shape]}
    ),
    get_output_data_type=lambda desc, i: TYPES.split().index(
        _described(desc).outputs[i].dtype.name
    ),
    create_dataset=lambda: _hold("dataset", buffers=[]),
    add_dataset_buffer=_add_dataset_buffer,
    destroy_dataset=_releaser("dataset"),
    get_input_index_by_name=_get_input_index_by_name,
    get_dynamic_batch=_with_status(lambda desc: {"batch": _described(desc).batches}),
    set_dynamic_batch_size=_set_dynamic_batch_size,
    execute=_execute,
)
