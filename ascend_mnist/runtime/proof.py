"""The proof that a step really used the NPU. `train`, `infer` and `use_npu` all rely on it."""

from __future__ import annotations

from typing import Any, Iterable

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.runtime.device import HEAVY_OP, Device, cancel_abort_hint


def run_and_prove(
    session: tf.Session, fetches: Any, feed: dict[Any, Any], device: Device
) -> tuple[Any, str]:
    """Runs one real step. Returns its result and where it ran: cpu, npu or npu-unproven."""
    if device.adapter is None:
        return session.run(fetches, feed), "cpu"
    trace = tf.RunMetadata()
    result = session.run(fetches, feed, options=with_tracing(None), run_metadata=trace)
    return result, judge_offload(offload_problem(trace.partition_graphs), device)


def with_tracing(own: tf.RunOptions | None) -> tf.RunOptions:
    """Returns options that make a step record the graphs that it really ran."""
    options = tf.RunOptions()
    if own is not None:
        options.CopyFrom(own)
    options.output_partition_graphs = True
    return options


def offload_problem(partition_graphs: Iterable[tf.GraphDef]) -> str | None:
    """Says why a traced step did not run on the NPU, or returns None if it did.

    The adapter replaces what it offloads with GeOp nodes. Device placement proves nothing.
    """
    ops = {node.op for graph in partition_graphs for node in graph.node}
    on_host = sorted(filter(HEAVY_OP.search, ops))
    if on_host:
        return f"{', '.join(on_host)} stayed on the host"
    return None if "GeOp" in ops else "its graph holds no GeOp"


def judge_offload(problem: str | None, device: Device) -> str:
    """Returns npu or npu-unproven, or raises."""
    cancel_abort_hint()
    if problem is None:
        return "npu"
    if device.allow_unproven:
        return "npu-unproven"
    raise CommandError(
        f"The first step did not run on the NPU: {problem}. Likely causes:\n"
        "  - ASCEND_OPP_PATH is unset or wrong, so the adapter finds no list of supported ops.\n"
        "    Source CANN's set_env.sh.\n"
        f"  - {device.adapter} does not match this CANN or TensorFlow version.\n"
        "  - An op is not on that list. The adapter names such ops in check_result.tf.json.\n"
        "This proof has never met a real card. If npu-smi shows the card at work,\n"
        "pass --allow_unproven_npu to carry on. To use the CPU, pass --device cpu."
    )
