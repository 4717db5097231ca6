"""Rules for single ops: whether atc knows each, and whether the chip has a kernel for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.structure import ABSENT
from ascend_mnist.chips import Chip, needs_kernel, op_support
from ascend_mnist.findings import NO_KERNEL, Finding, error, fix_or, warning
from ascend_mnist.graph.data_dependent import unfoldable_ranges
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import attribute, is_channels_first, shape_from, writes_variable
from ascend_mnist.graph.ops import BATCH_NORMS, CONVOLUTIONS, LAYERS, VARIABLES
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
# TensorFlow also computes these on integers, and the AI Core does not.
_FLOAT_ONLY = (
    *(*CONVOLUTIONS, "Conv3D", "MaxPool", "MaxPoolWithArgmax", "Dilation2D", "CropAndResize"),
    *("ResizeBilinear", "ResizeNearestNeighbor"),
)
_FAMILIES_WITH_BFLOAT16 = ("910B", "A3", "950")  # the 310B has it for only 13 ops
# These take bool in TensorFlow, and only on the AI CPU on the chip.
_NO_BOOL_ON_AI_CORE = ("Unpack", "Gather", "Pad", "PadV2", "MirrorPad", "SelectV2")
_FAMILIES_WITH_KERNEL_511 = ("310B", "910B", "A3", "950")
_FAMILIES_WITH_FIXED_SHAPES = ("310", "310B")
_UNCHECKED = "CANN 8.1 allows that, so it will probably convert, but it may fail to compile."
_SMALLER = "If it does, use several smaller layers in its place."


def unknown_ops(graph: Graph) -> Iterator[Finding]:
    """Finds the ops that atc's parser lacks, in the graph and in the functions that it calls."""
    library = graph.header.library
    functions = [function.signature.name for function in library.function]
    elsewhere = {ABSENT, "ReadVariableOp", *VARIABLES, *functions}  # other rules say more of these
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
    """Lists the nodes that compute on the inputs' values. atc folds the others."""
    computed = graph.computed()
    return [node for node in graph if node.name in computed]


def missing_kernels(graph: Graph, chip: Chip) -> Iterator[Finding]:
    for node in nodes_on_chip(graph):
        support = op_support(node.op)
        is_parsed = support.parser == "mapped" or (
            support.parser == "same name" and support.ai_core
        )
        if not is_parsed or not needs_kernel(node.op):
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
    return fix_or(
        "Build that layer from other ops, or do that part on the host: fix --outputs ends the "
        "graph before it, and --input_shape starts after it."
    )


def runs_on(node: tf.NodeDef, graph: Graph, imported: Imported, chip: Chip) -> str:
    support = op_support(node.op)
    if not needs_kernel(node.op):
        return "AI Core" if node.op == "Einsum" else ""
    if chip.family in support.ai_core and not _ai_core_refuses(node, graph, imported, chip):
        return "AI Core"
    return "AI CPU" if support.ai_cpu else "no kernel"


def _ai_core_refuses(node: tf.NodeDef, graph: Graph, imported: Imported, chip: Chip) -> bool:
    """Applies the checks that CANN 8.1's kernels make, with their figures."""
    if node.op in _NO_BOOL_ON_AI_CORE:
        return any(tensor.dtype == tf.bool for tensor in imported.tensors(node.name)[:1])
    if node.op == "MaxPool" and chip.family == "310":
        window = _window_of(node, imported)
        return window.cells > 255 and max(window.size) > 20 and not window.is_global
    if node.op == "AvgPool" and chip.family != "950":
        return _refuses_avg_pool(_window_of(node, imported))
    if node.op == "TopKV2":
        k, elements = graph.constant(node.input[1]), imported.tensor(node.input[0])
        if k is None or k.size != 1 or elements is None:
            return False
        is_few_of_many = k < 8 and (elements.shape.num_elements() or 0) > 32_768
        if chip.family == "310":
            return bool(is_few_of_many or k > 4096)
        return bool(is_few_of_many) and chip.family in ("310B", "310P", "910")
    return False


def _refuses_avg_pool(window: _Window) -> bool:
    if window.output == [1, 1]:
        return window.cells > 255 and not window.is_global
    is_one_large_column = window.cells > 255 and max(window.size) > 20 and window.output[1] == 1
    is_one_long_row = window.input[0] == 1 and window.input[1] > 100_000
    return max(window.strides) > 64 or is_one_large_column or is_one_long_row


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
    """Reports dynamic sizes. Those from the data begin at `starts`, and `cut` is their advice."""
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


def op_limits(graph: Graph, imported: Imported, chip: Chip) -> Iterator[Finding]:
    for node in graph.of_type(*CONVOLUTIONS, "MaxPool", "AvgPool"):
        window = _window_of(node, imported)
        if window.moves_over_batch_or_channels:
            reason = f"{node.op} cannot pool, stride or dilate over the batch or the channels."
            advice = "Reshape, and then reduce with Max or Mean, or take a slice."
            yield error(node.name, reason, advice, NO_KERNEL)
        if node.op != "Conv2D" and attribute(node, "padding").s == b"EXPLICIT":
            reason = f"atc ignores or refuses EXPLICIT padding on {node.op}."
            advice = fix_or("Pad or crop in a layer of its own, and use VALID.")
            yield error(node.name, reason, advice)
        stride = 1 if window.output == [1, 1] else max(window.strides)
        if node.op in CONVOLUTIONS:
            yield from _convolution(node, window, chip)
        elif node.op == "MaxPool" and chip.family != "950" and stride > 63:
            reason = f"MaxPool's stride is {stride}, and Huawei documents up to 63. {_UNCHECKED}"
            yield warning(node.name, reason, _SMALLER, "E20001")
    for node in graph.of_type("BatchMatMul", "BatchMatMulV2"):
        if len(imported.shape(node.name) or ()) > 6:
            reason = f"Huawei allows {node.op} 6 dimensions. With more, it will probably fail."
            yield warning(node.name, reason, "Merge two of the leading axes.", NO_KERNEL)
    for node in graph.of_type("Einsum"):
        yield from _einsum(node)
    for node in graph.of_type("BlockLSTM"):
        if attribute(node, "use_peephole").b:
            reason = "atc maps BlockLSTM to one fused op, and drops the weights of its peepholes."
            advice = fix_or("Give the sequence a fixed length.", "Run fix, which unrolls it.")
            yield error(node.name, reason, advice)


def _convolution(node: tf.NodeDef, window: _Window, chip: Chip) -> Iterator[Finding]:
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

    if is_transposed and window.output[0] > 200_000:
        reason = f"{node.op}'s output is higher than the limit of 200,000."
        yield error(node.name, reason, "Use a smaller input.", NO_KERNEL)
    for what, size, limit in zip(("higher", "wider"), window.input, (100_000, 4096)):
        if size > limit and not is_transposed:
            reason = f"A convolution's input is {what} than Huawei's documented {limit:,}."
            advice = "If it does, feed the input in pieces."
            yield warning(node.name, f"{reason} {_UNCHECKED}", advice, "E20001")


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


@dataclass(frozen=True)
class _Window:
    """The height and the width of each part of a convolution or a pooling. Unknown is 0."""

    size: list[int]
    strides: list[int]
    dilations: list[int]
    input: list[int]
    output: list[int]
    moves_over_batch_or_channels: bool

    @property
    def is_global(self) -> bool:
        return self.size == self.input

    @property
    def cells(self) -> int:
        return self.size[0] * self.size[1]


def _window_of(node: tf.NodeDef, imported: Imported) -> _Window:
    def in_nhwc(values: Sequence[int | None] | None) -> list[int]:
        known = [value or 0 for value in values] if values and len(values) == 4 else [0] * 4
        return [known[0], *known[2:], known[1]] if is_channels_first(node) else known

    size, strides, dilations = (
        in_nhwc(attribute(node, name).list.i) for name in ("ksize", "strides", "dilations")
    )
    if node.op in CONVOLUTIONS:
        filter_shape = imported.shape(node.input[1]) or (None, None)
        size = [1, filter_shape[0] or 0, filter_shape[1] or 0, 1]
    data = node.input[2] if node.op == "Conv2DBackpropInput" else node.input[0]
    return _Window(
        size=size[1:3],
        strides=strides[1:3],
        dilations=dilations[1:3],
        input=in_nhwc(imported.shape(data))[1:3],
        output=in_nhwc(imported.shape(node.name))[1:3],
        moves_over_batch_or_channels=any(max(v[0], v[3]) > 1 for v in (size, strides, dilations)),
    )
