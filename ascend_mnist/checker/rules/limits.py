"""The sizes that the kernels take. docs/chips.md has them as a table."""

from __future__ import annotations

from typing import Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.rules.windows import Window, window_of
from ascend_mnist.chips import Chip
from ascend_mnist.findings import NO_KERNEL, Finding, error, warning
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import attribute
from ascend_mnist.graph.ops import CONVOLUTIONS

_FAMILIES_WITH_KERNEL_511 = ("310B", "910B", "A3", "950")
_SMALLER = "If it does, use several smaller layers in its place."


def op_limits(graph: Graph, imported: Imported, chip: Chip) -> Iterator[Finding]:
    for node in graph.of_type(*CONVOLUTIONS, "MaxPool", "AvgPool"):
        window = window_of(node, imported)
        if window.moves_over_batch_or_channels:
            reason = f"{node.op} cannot pool, stride or dilate over the batch or the channels."
            advice = "Reshape, and then reduce with Max or Mean, or take a slice."
            yield error(node.name, reason, advice, NO_KERNEL)
        if node.op != "Conv2D" and attribute(node, "padding").s == b"EXPLICIT":
            reason = f"atc ignores or refuses EXPLICIT padding on {node.op}."
            advice = "Run fix. If it stays, pad or crop in a layer of its own, and use VALID."
            yield error(node.name, reason, advice)
        if node.op in CONVOLUTIONS:
            yield from _convolution(node, window, chip)
        elif node.op == "MaxPool" and chip.family != "950":
            yield from _max_pool(node, window)
    for node in graph.of_type("BatchMatMul", "BatchMatMulV2"):
        if len(imported.shape(node.name) or ()) > 6:
            reason = f"Huawei allows {node.op} 6 dimensions. With more, it will probably fail."
            yield warning(node.name, reason, "Merge two of the leading axes.", NO_KERNEL)
    for node in graph.of_type("Einsum"):
        yield from _einsum(node)


def _convolution(node: tf.NodeDef, window: Window, chip: Chip) -> Iterator[Finding]:
    is_transposed = node.op == "Conv2DBackpropInput"
    takes_511 = chip.family in _FAMILIES_WITH_KERNEL_511 and not is_transposed
    for what, values, limit in (
        ("kernel size", window.size, 511 if takes_511 else 255),
        ("stride", [] if is_transposed else window.strides, 63),
        ("dilation", window.dilations, 255),
        ("padding", attribute(node, "explicit_paddings").list.i, 255),
    ):
        if max(values, default=0) > limit:
            reason = (
                f"{node.op}'s {what} is {max(values)}. Past {limit}, the {chip.name} takes a "
                "slow path. It should convert, but may time out when it runs."
            )
            yield warning(node.name, reason, _SMALLER)

    if is_transposed:
        if window.output[0] > 200_000:
            reason = f"{node.op}'s output is higher than the limit of 200,000."
            yield error(node.name, reason, "Use a smaller input.", NO_KERNEL)
        return
    for what, size, limit in (
        ("higher", window.input[0], 100_000),
        ("wider", window.input[1], 4096),
    ):
        if size > limit:
            reason = (
                f"A convolution's input is {what} than Huawei's documented {limit:,}. "
                "CANN 8.1 allows that, so it will probably convert, but it may fail to compile."
            )
            yield warning(node.name, reason, "If it does, feed the input in pieces.", "E20001")


def _max_pool(node: tf.NodeDef, window: Window) -> Iterator[Finding]:
    if max(window.strides) > 63 and window.output != [1, 1]:
        reason = (
            f"MaxPool's stride is {max(window.strides)}, and Huawei documents up to 63. "
            "CANN 8.1 does not check that, so it will probably convert, but it may fail to compile."
        )
        yield warning(node.name, reason, _SMALLER, "E20001")


def _einsum(node: tf.NodeDef) -> Iterator[Finding]:
    equation = attribute(node, "equation").s.decode(errors="replace")
    operands, _, result = equation.replace("...", "").partition("->")
    terms = operands.split(",")
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in (*terms, result)):
        reason = (
            "atc rewrites an Einsum of one or two operands with no label twice in a term. "
            f"{equation} is not such a one, so it will probably fail."
        )
        yield warning(node.name, reason, "Use matmul, reduce_sum or diag_part.", NO_KERNEL)
