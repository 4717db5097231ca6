"""HCCL's ops, from the adapter. With no adapter, a rehearsal gets CPU ops in their place.

Those give the result that rank 0 would get if every rank had the same values.
"""

from __future__ import annotations

import atexit
import importlib
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.npu import ranks
from ascend_mnist.runtime.device import Device
from ascend_mnist.runtime.session import ToolkitSession, config_for

_PACKAGES = {"npu_bridge": "npu_bridge", "npu_device": "npu_device.compat.v1"}


def allreduce(tensor: tf.Tensor, reduction: str, device: Device) -> tf.Tensor:
    """Reduces a tensor over all ranks by sum, min, max or prod. HCCL has no mean."""
    if device.adapter is not None:
        fusion = 1 if reduction == "sum" else 0  # only sums can be fused
        return _vendor(device.adapter, "hccl.hccl_ops").allreduce(tensor, reduction, fusion)
    if reduction == "sum":
        tensor = tensor * ranks.size()
    elif reduction == "prod":
        tensor = tensor ** ranks.size()
    return tf.identity(tensor, "RehearsedHcomAllReduce")


def allgather(tensor: tf.Tensor, device: Device) -> tf.Tensor:
    if device.adapter is not None:
        return _vendor(device.adapter, "hccl.hccl_ops").allgather(tensor, ranks.size())
    return tf.identity(tf.concat([tensor] * ranks.size(), 0), "RehearsedHcomAllGather")


def broadcast(tensor: tf.Tensor, root_rank: int, device: Device, fuse: bool) -> tf.Tensor:
    """Broadcasts that depend on each other must not be fused."""
    if device.adapter is not None:
        hccl_ops = _vendor(device.adapter, "hccl.hccl_ops")
        return hccl_ops.broadcast([tensor], root_rank, fusion=2 if fuse else 0)[0]
    return tf.identity(tensor, "RehearsedHcomBroadcast")


def exchange(own: bytes, device: Device) -> list[bytes]:
    """Returns every rank's bytes. It uses a graph of its own, as the script's may be finalised."""
    # Each rank fills one row. Bytes stay exact in float16, which the precision mode may choose.
    table = np.zeros([ranks.size(), len(own)], np.float32)
    table[ranks.rank()] = list(own)
    with tf.Graph().as_default() as graph:
        rows = tf.placeholder(tf.float32, table.shape)
        total = allreduce(rows, "sum", device)
    with ToolkitSession(graph=graph, config=config_for(device, training=True)) as session:
        return [row.astype(np.uint8).tobytes() for row in session.run(total, {rows: table})]


def ask_for_rank(device: Device) -> None:
    """Starts HCCL and asks it for this process's rank, which no variable gives with CM_CHIEF_IP."""
    assert device.adapter is not None
    npu_ops = _vendor(device.adapter, "estimator.npu_ops")
    with tf.Graph().as_default() as graph:
        start, stop = npu_ops.initialize_system(), npu_ops.shutdown_system()
    session = ToolkitSession(graph=graph, config=config_for(device, training=True))
    session.run(start)
    atexit.register(session.close)
    atexit.register(session.run, stop)
    api = importlib.import_module("hccl.manage.api")
    ranks.from_hccl.update(
        RANK_ID=api.get_rank_id(),
        ASCEND_DEVICE_ID=api.get_local_rank_id(),
        LOCAL_SIZE=api.get_local_rank_size(),
    )


def _vendor(adapter: str, module: str) -> Any:
    return importlib.import_module(f"{_PACKAGES[adapter]}.{module}")
