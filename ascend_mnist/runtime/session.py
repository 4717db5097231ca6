"""Opens our own sessions, on the CPU or the NPU."""

from __future__ import annotations

import sys
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

from ascend_mnist.errors import CommandError
from ascend_mnist.runtime.device import ADAPTERS, CPU, Device, explanation


class ToolkitSession(tf.Session):
    """A session of our own, which `use_npu` neither watches nor moves to the NPU."""


class _NpuSession(tf.Session):
    def run(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().run(*args, **kwargs)
        except tf.errors.OpError as error:
            # All of the message: its first line says only that a GeOp failed.
            message = f"TensorFlow failed on the NPU:\n{error.message}"
            raise CommandError(f"{message}\n{explanation(error.message)}".rstrip()) from error


def open_session(
    graph: tf.Graph, device: Device = CPU, training: bool = False, optimise: bool = True
) -> tf.Session:
    """Opens a session. Use it in `with`, because only closing it frees an NPU.

    On the CPU, `optimise` suits repeated inference. For a training step or a single run,
    TensorFlow's passes cost more than they save.
    """
    config = config_for(device, training)
    if device.adapter is not None:
        return _NpuSession(graph=graph, config=config)
    if optimise:
        config.inter_op_parallelism_threads = -1  # in our thread: waking another costs more
    else:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    session_class = tf.Session if training else ToolkitSession  # `run train.py` sees its steps
    return session_class(graph=graph, config=config)


def config_for(device: Device, training: bool, own: tf.ConfigProto | None = None) -> tf.ConfigProto:
    """Returns a copy of `own` that selects the device, with its other settings kept."""
    config = tf.ConfigProto()
    if own is not None:
        config.CopyFrom(own)
    config.allow_soft_placement = True  # so that tf.device("/gpu:0") does no harm

    if device.adapter is None:
        config.device_count["GPU"] = 0
        if any(adapter in sys.modules for adapter in ADAPTERS):
            # A loaded adapter takes over every session that does not opt out like this.
            adapter_options(config)["use_off_line"].b = False
        return config

    options = adapter_options(config)
    options["use_off_line"].b = True
    if "graph_run_mode" not in options:
        options["graph_run_mode"].i = 1 if training else 0
    if device.precision_mode is not None:
        options["precision_mode"].s = device.precision_mode.encode()
        if "precision_mode_v2" in options:
            del options["precision_mode_v2"]  # the adapter refuses the two together
    rewrites = config.graph_options.rewrite_options
    rewrites.remapping = RewriterConfig.OFF
    rewrites.memory_optimization = RewriterConfig.OFF  # prints as MANUAL, as the vendor's does
    config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.OFF
    return config


def adapter_options(config: tf.ConfigProto) -> Any:
    """Returns the parameters of the config's NpuOptimizer entry, which it adds if needed."""
    entries = config.graph_options.rewrite_options.custom_optimizers
    for entry in entries:
        if entry.name == "NpuOptimizer":
            return entry.parameter_map
    return entries.add(name="NpuOptimizer").parameter_map
