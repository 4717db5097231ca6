"""Whether atc knows each op, and whether the chip has a kernel for it and for its type."""

from __future__ import annotations

from typing import Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.rules.structure import ABSENT
from ascend_mnist.chips import Chip, op_support
from ascend_mnist.chips.ops import needs_kernel
from ascend_mnist.findings import NO_KERNEL, Finding, error, warning
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.nodes import attribute, writes_variable
from ascend_mnist.graph.ops import CONVOLUTIONS, LAYERS, VARIABLES
from ascend_mnist.graph.safety import with_functions

_REPLACEMENTS = {
    "BatchMatMulV3": "tf.matmul on two tensors of one type",
    "Conv3DBackpropInput": "Conv3DBackpropInputV2",
    "InTopK": "InTopKV2",
    "RefMerge": "Merge, in a frozen graph",
    "SegmentMean": "tf.math.unsorted_segment_mean",
    "SegmentMin": "tf.math.unsorted_segment_min",
    "SegmentProd": "tf.math.unsorted_segment_prod",
    "TensorScatterAdd": "tf.scatter_nd and an addition",
    "TensorScatterSub": "tf.scatter_nd and a subtraction",
}
# TensorFlow also computes these on whole numbers, and the AI Core does not.
_FLOAT_ONLY = (
    *(*CONVOLUTIONS, "Conv3D", "MaxPool", "MaxPoolWithArgmax", "Dilation2D", "CropAndResize"),
    *("ResizeBilinear", "ResizeNearestNeighbor"),
)
_FAMILIES_WITH_BFLOAT16 = ("910B", "A3", "950")  # the 310B has it for only 13 ops


def unknown_ops(graph: Graph) -> Iterator[Finding]:
    """In the graph, and in the functions that it calls."""
    library = graph.header.library
    # Other rules say more about these.
    elsewhere = {
        ABSENT,
        "ReadVariableOp",
        *VARIABLES,
        *(f.signature.name for f in library.function),
    }
    for node in with_functions(graph, library):
        parser = op_support(node.op).parser
        if parser == "mapped" or node.op in elsewhere or writes_variable(node):
            continue
        if parser == "same name":
            reason = (
                f"atc has no rule for {node.op}, and tries an Ascend op of the same name. "
                "That may well fail, as their inputs can differ."
            )
            yield warning(node.name, reason, _what_to_use(node.op), "E13014")
        elif parser == "adapter only":
            reason = f"Only the training adapter lists {node.op}, so atc will probably refuse it."
            yield warning(node.name, reason, _what_to_use(node.op), "E10501")
        else:
            reason = f"atc does not know the op {node.op}."
            yield error(node.name, reason, _what_to_use(node.op), "E10501")


def nodes_on_chip(graph: Graph) -> list[tf.NodeDef]:
    """Those that compute on the inputs' values. atc works out the others while it converts."""
    computed = graph.value_descendants(input_shapes(graph))
    return [node for node in graph if node.name in computed]


def kernels(graph: Graph, chip: Chip) -> Iterator[Finding]:
    for node in nodes_on_chip(graph):
        support = op_support(node.op)
        if support.parser != "mapped" or not needs_kernel(node.op):
            continue
        if chip.family in support.ai_core:
            yield from _types(node, chip)
        elif not support.ai_cpu:
            # Our facts about the 950 are incomplete. An op with no kernel at all may be rewritten.
            is_sure = bool(support.ai_core) and chip.family != "950"
            reason = f"The {chip.name} has no kernel for {node.op}"
            if is_sure:
                reason += f". These chips have one: {', '.join(support.ai_core)}."
                yield error(node.name, reason, _what_to_use(node.op), NO_KERNEL)
            else:
                reason += " that we know of. It converts only if the compiler rewrites it."
                yield warning(node.name, reason, _what_to_use(node.op), NO_KERNEL)


def _types(node: tf.NodeDef, chip: Chip) -> Iterator[Finding]:
    try:
        dtype = tf.as_dtype(attribute(node, "T").type or tf.float32).base_dtype
    except TypeError:  # a type from a newer TensorFlow, which the import will refuse
        return
    if dtype == tf.bfloat16:
        lacks_type = chip.family not in _FAMILIES_WITH_BFLOAT16
    elif dtype.is_integer and node.op in _FLOAT_ONLY:
        lacks_type = True
    elif dtype.is_integer and node.op in LAYERS:  # a matrix product
        lacks_type = dtype not in (tf.int8, tf.int32)
    else:
        lacks_type = dtype in (tf.float64, tf.complex64, tf.complex128, tf.string)
    if not lacks_type:
        return
    advice = "Compute in float32: cast the tensor before this op, or build the model in float32."
    if dtype.is_complex or dtype == tf.string:
        advice = "Do this part on the host: cut the graph with fix --input_shape or --outputs."
    if op_support(node.op).ai_cpu or dtype == tf.bfloat16:
        reason = (
            f"The AI Core of the {chip.name} has no {dtype.name} kernel for {node.op}. "
            "At best it runs on the slow AI CPU, and atc may refuse it."
        )
        yield warning(node.name, reason, advice, NO_KERNEL)
    else:
        reason = f"The {chip.name} has no {dtype.name} kernel for {node.op}."
        yield error(node.name, reason, advice, NO_KERNEL)


def _what_to_use(op: str) -> str:
    if op in _REPLACEMENTS:
        return f"Use {_REPLACEMENTS[op]} instead."
    return (
        "Run fix. If the op is still there, build that layer from other ops, or do that part on "
        "the host: fix --outputs ends the graph before it, and --input_shape starts after it."
    )
