"""Data-parallel training on several NPUs: Horovod's names, on Huawei's HCCL.

    import ascend_mnist.distributed as hvd

With one card, nothing here changes a script's results. Importing it does not import TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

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
    from ascend_mnist.npu import horovod_keras as callbacks
    from ascend_mnist.npu.api import init, shutdown
    from ascend_mnist.npu.horovod import (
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
    from ascend_mnist.npu.horovod_keras import BroadcastGlobalVariablesCallback
    from ascend_mnist.npu.ranks import local_rank, local_size, rank, size
else:
    _HOMES = {  # in npu/. All other names are in horovod.py
        **dict.fromkeys(["init", "shutdown"], "api"),
        **dict.fromkeys(["local_rank", "local_size", "rank", "size"], "ranks"),
        **dict.fromkeys(["BroadcastGlobalVariablesCallback", "callbacks"], "horovod_keras"),
    }

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(
                f"{__name__} has no {name!r}. It has these names: {', '.join(__all__)}"
            )
        home = _HOMES.get(name, "horovod")
        if home.startswith("horovod"):
            importlib.import_module("tensorflow")  # first, as that may install hooks that need ours
        module = importlib.import_module(f"ascend_mnist.npu.{home}")
        return module if name == "callbacks" else getattr(module, name)
