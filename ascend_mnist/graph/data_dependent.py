"""Finds the ops whose output size depends on the data, and the tensors in front of them."""

from __future__ import annotations

import re
from typing import Container

import tensorflow.compat.v1 as tf

from ascend_mnist.graph import ops
from ascend_mnist.graph.control_flow import find_loops, nesting_depths
from ascend_mnist.graph.graph import Graph, function_calls
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes, with_open_batches_at
from ascend_mnist.graph.nodes import data_inputs, node_name, plain_edge
from ascend_mnist.graph.safety import with_functions

# The values of their inputs decide the size of their output.
_SIZED_BY_VALUES = re.compile(
    r"Where|Unique.*|ListDiff|DynamicPartition|NonMaxSuppression.*|(Sparse)?Segment.*|.*Bincount"
    r"|CTC.*Decoder|.*SetOperation|Ragged.*|Range"
)
_ONLY_MOVE = (*ops.IDENTITIES, *ops.MOVES, *ops.SPLITS)
_MOST_SIZES = 16  # an input with more elements holds indices or data, and not a shape


def data_dependent_nodes(graph: Graph, imported: Imported) -> list[tf.NodeDef]:
    """Lists the nodes at which sizes begin to depend on the data. `imported` has a fixed batch."""
    computed = graph.computed()
    # The length of what a loop collects is the loop's own affair.
    of_loops = {name for loop in find_loops(graph) for name in loop.nodes}
    for size in graph.of_type("TensorArraySizeV3", "TensorListLength"):
        of_loops.update(reader.name for reader in graph.consumers(size.name))
    found = [
        node
        for node in graph
        if node.name in computed
        and node.name not in of_loops
        and any(not tensor.shape.is_fully_defined() for tensor in imported.tensors(node.name))
        and _is_sized_by_data(node, imported, computed)
    ]
    later = graph.descendants(each.name for node in found for each in graph.consumers(node.name))
    return [node for node in found if node.name not in later]


def unfoldable_ranges(graph: Graph) -> list[tf.NodeDef]:
    """Lists each Range whose length is a Max or a Min of sizes, as tf.vectorized_map writes it.

    atc has no kernel to fold those two, so all that follows is dynamic unless we fix the sizes.
    """
    reductions = graph.of_type("Max", "Min")
    if not reductions or not graph.of_type("Range"):
        return []
    of_sizes = graph.descendants(input_shapes(graph)) - graph.computed()
    after = graph.value_descendants(node.name for node in reductions if node.name in of_sizes)
    return [n for n in graph.of_type("Range") if n.name in after and n.name in of_sizes]


def nms_nodes(graph: Graph) -> list[tf.NodeDef]:
    """Lists the NMS ops, also those that pad their output, and the nodes that call one."""
    library = graph.header.library
    return graph.of_type(*ops.NMS) + [
        call
        for call in function_calls(graph)
        if any(node.op in ops.NMS for node in with_functions([call], library))
    ]


def outputs_before_nms(graph: Graph, imported: Imported | None = None) -> list[str]:
    """Returns the outputs that cut the graph in front of NMS and of all data-dependent sizes.

    They are the outputs that need no such op, and the float tensors that such ops start from.
    The list is empty if the graph has no such op, or if it computes nothing in front of them.
    `imported`, which must have a fixed batch, saves importing the graph again.
    """
    imported = imported or Imported(with_open_batches_at(graph, 1))
    computed = graph.computed()
    needed = graph.ancestors(graph.outputs) & computed
    starts = [*data_dependent_nodes(graph, imported), *nms_nodes(graph)]
    names = [node.name for node in starts if node.name in needed]
    if not names:
        return []
    # A TopK already puts the candidates in order. And after the last layer, a threshold or the
    # choice of a class makes values jump.
    before = graph.value_ancestors(names) & needed
    network = graph.ancestors(name for name in before if graph[name].op in ops.LAYERS)
    names += [name for name in before if graph[name].op == "TopKV2"]
    names += [name for name in before - network if graph[name].op in ("ArgMax", *ops.INEQUALITIES)]
    removed = graph.descendants(names) & graph.ancestors(graph.outputs)
    edges = [
        edge
        for node in graph
        if node.name in removed and node.op not in ops.SHAPE_READERS
        for edge in data_inputs(node)
        if node_name(edge) not in removed
    ]
    kept = [name for name in graph.outputs if name not in removed]
    return list(dict.fromkeys([*_whole_float_tensors(graph, imported, edges, computed), *kept]))


def _whole_float_tensors(
    graph: Graph, imported: Imported, edges: list[str], computed: Container[str]
) -> list[str]:
    """Steps back from slices, masks and indices, and out of loops, to the tensors they come from.

    A mask or an index jumps when a score moves a little, so it cannot be compared.
    """
    depths = nesting_depths(graph)
    found: dict[str, None] = {}
    seen = set()
    waiting = edges[::-1]
    while waiting:
        edge = plain_edge(waiting.pop())
        node, tensor = graph[edge], imported.tensor(edge)
        if edge in seen or node.name not in computed or node.op == "Placeholder":
            continue
        seen.add(edge)
        only_moves = node.op in _ONLY_MOVE or node.op.startswith("TensorArray")
        if only_moves or depths[node.name] or not (tensor is None or tensor.dtype.is_floating):
            waiting += data_inputs(node)[::-1]
        else:
            found[edge] = None
    return list(found)


def _is_sized_by_data(node: tf.NodeDef, imported: Imported, computed: Container[str]) -> bool:
    edges = data_inputs(node)
    if node.op == "Fill":  # its second input is only the value
        return node_name(edges[0]) in computed
    if _SIZED_BY_VALUES.fullmatch(node.op):
        return True
    # Any other op, if the data gives it a size: a Slice's length, a Reshape's shape, a TopK's k.
    tensors = [imported.tensor(edge) for edge in edges]
    if not all(tensor is not None and tensor.shape.is_fully_defined() for tensor in tensors):
        return False
    return any(
        tensor.op.name in computed
        and tensor.dtype.is_integer
        and tensor.shape.num_elements() <= _MOST_SIZES
        for tensor in tensors[1:]
        if tensor is not None
    )
