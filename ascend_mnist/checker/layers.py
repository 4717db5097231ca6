"""The table of a graph's layers: the shape, weights, work and place on the chip of each."""

from __future__ import annotations

from dataclasses import dataclass

import tensorflow.compat.v1 as tf

from ascend_mnist.checker.kernels import runs_on
from ascend_mnist.chips import Chip
from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.graph import Graph, function_calls
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import with_open_batches_at
from ascend_mnist.graph.nodes import attribute, const_size, data_inputs, dtype_of, element_count
from ascend_mnist.graph.ops import LAYERS, MATRIX_PRODUCTS, TRANSPOSED_CONVOLUTIONS
from ascend_mnist.tensors import Shape

_NO_WEIGHTS = (tf.int32, tf.int64, tf.bool, tf.string)  # these hold shapes, indices and settings


@dataclass(frozen=True)
class Layer:
    """One node that computes on the inputs' values. A dynamic batch counts as 1."""

    name: str
    op: str
    shape: Shape | None  # of its first output
    weights: int  # how many numbers. Shared weights count for their first reader
    multiply_adds: int | None  # None if a size is unknown
    runs_on: str  # "AI Core", "AI CPU", "no kernel", or "" where there is nothing to run


def list_layers(graph: Graph, chip: Chip, imported: Imported | None = None) -> list[Layer]:
    """Lists the inputs and the nodes that compute on them, in the order in which they run."""
    imported = imported or Imported(with_open_batches_at(graph, 1))
    computed = graph.computed()
    seen = set(computed)

    def new_weights(node: tf.NodeDef) -> int:
        count, waiting = 0, data_inputs(node)
        while waiting:
            source = graph[waiting.pop()]
            if source.name not in seen:
                seen.add(source.name)
                count += const_size(source) if _is_weight(source) else 0
                waiting += data_inputs(source)
        return count

    return [
        Layer(
            node.name,
            node.op,
            imported.shape(node.name),
            new_weights(node),
            _multiply_adds(node, imported),
            runs_on(node, graph, imported, chip),
        )
        for node in graph
        if node.name in computed
    ]


def count_weights(graph: Graph) -> tuple[int, int]:
    """Returns how many numbers the constants hold, and their bytes. Quantised ones count too."""
    sizes = [(const_size(node), dtype_of(node).size) for node in graph if _is_weight(node)]
    return sum(count for count, _ in sizes), sum(count * size for count, size in sizes)


def count_multiply_adds(graph: Graph, imported: Imported) -> int | None:
    """Counts those of the convolutions and matrix products. None if they cannot be counted."""
    if find_loops(graph) or function_calls(graph):
        return None
    counts = [_multiply_adds(node, imported) for node in graph.of_type(*LAYERS, "BlockLSTM")]
    return None if None in counts else sum(filter(None, counts))


def _is_weight(node: tf.NodeDef) -> bool:
    return node.op == "Const" and dtype_of(node) not in _NO_WEIGHTS


def _multiply_adds(node: tf.NodeDef, imported: Imported) -> int | None:
    if node.op not in (*LAYERS, "BlockLSTM") or len(data_inputs(node)) < 2:
        return 0
    shapes = [imported.shape(edge) for edge in (node.name, *data_inputs(node))]
    if any(shape is None or None in shape for shape in shapes):
        return None
    result, *operands = ([size or 0 for size in shape or ()] for shape in shapes)
    if node.op == "BlockLSTM":  # one matrix product for each step and each row of the batch
        return element_count([*operands[1][:2], *operands[4]])
    if node.op == "Einsum":
        summed = _summed_sizes(attribute(node, "equation").s.decode(), operands)
    elif node.op in MATRIX_PRODUCTS:
        is_transposed = attribute(node, "transpose_a").b or attribute(node, "adj_x").b
        summed = [operands[0][-2 if is_transposed else -1]]
    elif node.op == "DepthwiseConv2dNative":  # the filter is [height, width, channels, multiplier]
        summed = operands[1][:2]
    else:  # the filter is [..., input channels, output channels]
        summed = operands[1][:-1]
    # A transposed convolution spreads each value of its input over the filter.
    return element_count(
        [*(operands[2] if node.op in TRANSPOSED_CONVOLUTIONS else result), *summed]
    )


def _summed_sizes(equation: str, operands: list[list[int]]) -> list[int]:
    """Returns the sizes of the axes that an Einsum sums over."""
    terms, _, kept = equation.partition("->")
    sizes: dict[str, int] = {}
    for term, shape in zip(terms.split(","), operands):
        before, _, after = term.partition("...")
        sizes.update(zip(before, shape))
        sizes.update(zip(reversed(after), reversed(shape)))
    return [size for label, size in sizes.items() if label not in kept]
