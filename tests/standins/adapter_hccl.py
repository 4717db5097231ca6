"""HCCL's ops between real processes. The ranks swap tensors through files beside the rank table.

As on a card, ops are matched by the order in which each rank made them. With CM_CHIEF_IP, the
table and the rank come from $STANDIN_TABLE and $STANDIN_RANK.
"""

import itertools
import json
import os
import time
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import function

REDUCTIONS = {"sum": np.sum, "min": np.min, "max": np.max, "prod": np.prod}
REDUCED_TYPES = "int8 int16 int32 int64 float16 float32 bfloat16".split()  # noqa: SIM905
SECONDS_TO_WAIT = 120
RANK = os.environ.get("RANK_ID") or os.environ.get("STANDIN_RANK")
op_numbers = itertools.count()
started = []


def initialize_system():
    return tf.py_func(lambda: started.append(True), [], [])


def shutdown_system():
    return tf.py_func(started.clear, [], [])


def get_rank_id():
    if not started:
        raise ValueError("HCCL has not been initialised")
    return int(RANK)


def allreduce(tensor, reduction, fusion=1, fusion_id=-1, group="hccl_world_group"):
    tensor = source = tf.convert_to_tensor(tensor)
    while source.op.type in ("Identity", "ReadVariableOp"):
        source = source.op.inputs[0]
    assert not source.op.type.startswith("Var"), "the input must not come straight from a variable"
    assert tensor.dtype.name in REDUCED_TYPES
    assert reduction == "sum" or fusion == 0, "only sums can be fused"
    reduce = REDUCTIONS[reduction]
    return collective("HcomAllReduce", tensor, tensor.shape, lambda values: reduce(values, axis=0))


def allgather(tensor, rank_size, group="hccl_world_group", fusion=0, fusion_id=-1):
    assert rank_size == int(os.environ.get("RANK_SIZE") or os.environ["CM_WORKER_SIZE"])
    rows, *rest = tensor.shape.as_list()
    return collective("HcomAllGather", tensor, [rows and rows * rank_size, *rest], np.concatenate)


def broadcast(tensor, root_rank, fusion=2, fusion_id=0, group="hccl_world_group"):
    assert isinstance(tensor, list)
    tensors = list(map(tf.convert_to_tensor, tensor))
    assert all(each.dtype.is_floating or each.dtype.is_integer for each in tensors)
    return [collective("HcomBroadcast", t, t.shape, lambda v: v[root_rank]) for t in tensors]


def collective(op_type, tensor, shape, combine):
    """A function gives the result its real op type, as stock TensorFlow cannot define an op."""
    number, runs, dtype = next(op_numbers), itertools.count(), tensor.dtype.base_dtype

    def run(value):
        return np.asarray(combine(swap(f"{number}-{next(runs)}", value)), dtype.as_numpy_dtype)

    marked = function.Defun(dtype, func_name=f"{op_type}_{dtype.name}")(lambda x: tf.identity(x))
    result = marked(tf.py_func(run, [tensor], dtype))
    result.set_shape(shape)
    return result


def swap(key, value):
    """Returns the value of every rank that the table lists."""
    table = Path(os.environ.get("RANK_TABLE_FILE") or os.environ["STANDIN_TABLE"])
    servers = json.loads(table.read_text())["server_list"]
    ranks = sorted(int(device["rank_id"]) for server in servers for device in server["device"])
    own = table.with_name(f"{key}-{RANK}.npy")
    np.save(own.with_suffix(".partial.npy"), value)
    own.with_suffix(".partial.npy").rename(own)
    paths = [table.with_name(f"{key}-{rank}.npy") for rank in ranks]
    deadline = time.monotonic() + SECONDS_TO_WAIT
    while not all(path.exists() for path in paths):
        assert time.monotonic() < deadline, "EI0002: the other ranks never ran this op"
        time.sleep(0.005)
    return np.stack([np.load(path) for path in paths])
