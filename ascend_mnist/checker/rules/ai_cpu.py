"""Finds the nodes that convert, but run on the AI CPU, which is much slower than the AI Core."""

from __future__ import annotations

from collections import Counter

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.rules.ops import nodes_on_chip
from ascend_mnist.checker.rules.windows import Window, window_of
from ascend_mnist.chips import Chip, op_support
from ascend_mnist.chips.ops import needs_kernel
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported


def count_ai_cpu_ops(graph: Graph, imported: Imported, chip: Chip) -> dict[str, int]:
    """The most frequent op comes first."""
    slow = (n.op for n in nodes_on_chip(graph) if runs_on(n, graph, imported, chip) == "AI CPU")
    return dict(Counter(slow).most_common())


def runs_on(node: tf.NodeDef, graph: Graph, imported: Imported, chip: Chip) -> str:
    support = op_support(node.op)
    if not needs_kernel(node.op):
        return "AI Core" if node.op == "Einsum" else ""
    if chip.family in support.ai_core and not _ai_core_declines(node, graph, imported, chip):
        return "AI Core"
    return "AI CPU" if support.ai_cpu else "no kernel"


def _ai_core_declines(node: tf.NodeDef, graph: Graph, imported: Imported, chip: Chip) -> bool:
    """The figures are those of the checks in CANN 8.1's kernels."""
    if node.op == "MaxPool" and chip.family == "310":
        window = window_of(node, imported)
        return window.cells > 255 and max(window.size) > 20 and not window.is_global
    if node.op == "AvgPool" and chip.family != "950":
        return _declines_avg_pool(window_of(node, imported))
    if node.op == "TopKV2":
        k, elements = graph.constant(node.input[1]), imported.tensor(node.input[0])
        if k is None or k.size != 1 or elements is None:
            return False
        is_few_of_many = k < 8 and (elements.shape.num_elements() or 0) > 32_768
        if chip.family == "310":
            return bool(is_few_of_many or k > 4096)
        return bool(is_few_of_many) and chip.family in ("310B", "310P", "910")
    return False


def _declines_avg_pool(window: Window) -> bool:
    if window.output == [1, 1]:
        return window.cells > 255 and not window.is_global
    is_one_large_column = window.cells > 255 and max(window.size) > 20 and window.output[1] == 1
    is_one_long_row = window.input[0] == 1 and window.input[1] > 100_000
    return max(window.strides) > 64 or is_one_large_column or is_one_long_row
