"""What we need of TensorFlow that has no public name, or another name in each version."""

from __future__ import annotations

import functools
from typing import Any

from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
from tensorflow.python.eager.context import eager_mode
from tensorflow.python.framework import op_def_registry
from tensorflow.python.grappler.cluster import Cluster
from tensorflow.python.grappler.tf_optimizer import OptimizeGraph
from tensorflow.python.util.nest import flatten_with_tuple_paths

__all__ = ["eager_mode", "flatten_with_tuple_paths"]


def run_grappler(config: Any, meta_graph: Any) -> Any:
    """Optimises a graph for a made-up CPU. With real devices it would open a session, and log."""
    cpu = NamedDevice(
        name="/job:localhost/replica:0/task:0/device:CPU:0", properties={"type": "CPU"}
    )
    return OptimizeGraph(config, meta_graph, cluster=Cluster(devices=[cpu]))


def argument_names(function: Any) -> list[str]:
    """Lists the keywords by which every version calls a concrete function with plain tensors."""
    return list(function._arg_keywords)


@functools.lru_cache(maxsize=None)
def op_definition(op: str) -> Any:
    """Returns the OpDef, or None if this TensorFlow has no such op."""
    if hasattr(op_def_registry, "get"):
        return op_def_registry.get(op)
    return op_def_registry.get_registered_ops().get(op)  # 1.15
