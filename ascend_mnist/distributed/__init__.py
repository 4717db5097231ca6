"""Data-parallel training on several NPUs: Horovod's names, on Huawei's HCCL.

    import ascend_mnist.distributed as hvd

With one card, nothing here changes a script's results. Importing it does not import TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ascend_mnist.npu.ranks import local_rank, local_size, rank, size

__all__ = [
    "Average",
    "BroadcastGlobalVariablesCallback",
    "BroadcastGlobalVariablesHook",
    "Compression",
    "DistributedOptimizer",
    "Max",
    "Min",
    "Product",
    "Sum",
    "allgather",
    "allreduce",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_variables",
    "callbacks",
    "init",
    "local_rank",
    "local_size",
    "rank",
    "shutdown",
    "size",
]

if TYPE_CHECKING:
    from ascend_mnist.distributed import callbacks
    from ascend_mnist.distributed.callbacks import BroadcastGlobalVariablesCallback
    from ascend_mnist.distributed.ops import (
        Average,
        BroadcastGlobalVariablesHook,
        Compression,
        DistributedOptimizer,
        Max,
        Min,
        Product,
        Sum,
        allgather,
        allreduce,
        broadcast,
        broadcast_global_variables,
        broadcast_variables,
    )
    from ascend_mnist.npu.api import init, shutdown
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(
                f"{__name__} has no {name!r}. It has these names: {', '.join(__all__)}"
            )
        if name in ("init", "shutdown"):
            return getattr(importlib.import_module("ascend_mnist.npu.api"), name)
        importlib.import_module("tensorflow")  # first, as that may install hooks that need ours
        if name == "callbacks":
            return importlib.import_module(f"{__name__}.callbacks")
        home = "callbacks" if name.endswith("Callback") else "ops"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)
