"""Sizes that atc cannot plan memory for: empty ones, and those that it cannot work out."""

from __future__ import annotations

from typing import Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.rules import fix_or
from ascend_mnist.checker.rules.kernels import nodes_on_chip
from ascend_mnist.chips.names import Chip
from ascend_mnist.findings import NO_KERNEL, Finding, error, warning
from ascend_mnist.graph.data_dependent import unfoldable_ranges
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import shape_from
from ascend_mnist.graph.ops import BATCH_NORMS

_FAMILIES_WITH_FIXED_SHAPES = ("310", "310B")


def empty_tensors(graph: Graph, imported: Imported) -> Iterator[Finding]:
    needed = graph.ancestors(graph.outputs)
    for node in nodes_on_chip(graph):
        is_empty = any(0 in (shape_from(t.shape) or ()) for t in imported.tensors(node.name))
        # A batch norm's other outputs are empty in inference, and atc expects that.
        if is_empty and node.name in needed and node.op not in ("Identity", *BATCH_NORMS):
            advice = fix_or("Take the empty tensor out of the model.")
            yield error(node.name, "Only a constant may have a size of 0.", advice, NO_KERNEL)


def dynamic_sizes(
    graph: Graph, starts: list[tf.NodeDef], chip: Chip, cut: str
) -> Iterator[Finding]:
    """Data-dependent sizes begin at `starts`, and `cut` says how to cut in front of those."""
    if chip.family in _FAMILIES_WITH_FIXED_SHAPES:
        outcome = f"The {chip.name} has little support for that, so atc will probably refuse it."
    else:
        outcome = "atc will probably build a dynamic-shape model, which is slow and hard to run."
    advice = "Do this part on the host, or keep the size fixed with tf.where(mask, a, b) or top_k."
    for node in starts:
        reason = f"The shape of what {node.op} gives depends on the data. {outcome}"
        yield warning(node.name, reason, cut or advice, "EZ3002")
    for node in unfoldable_ranges(graph):
        reason = f"atc cannot work out this Range's length, so it takes it for dynamic. {outcome}"
        advice = "Give fix every size of the inputs, the batch too, with --input_shape."
        yield warning(node.name, reason, advice, "EZ3002")
