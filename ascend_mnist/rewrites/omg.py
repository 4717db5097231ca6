"""Rewrites for omg, the converter before CANN. atc needs none of them."""

from __future__ import annotations

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.branches import outside_control_flow
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import control_inputs, new_const, new_node, type_attr, with_inputs
from ascend_mnist.graph.patterns import Broadcast, find_5d_broadcasts
from ascend_mnist.rewrites.edits import GIVE_SIZES, Notes
from ascend_mnist.tensors import Shape


def replace_add_v2(graph: Graph) -> Graph:
    """AddV2 -> Add"""
    return graph.edited(
        new_node("Add", node.name, node.input, T=node.attr["T"]) for node in graph.of_type("AddV2")
    )


def replace_leaky_relu(graph: Graph) -> Graph:
    """LeakyRelu(x) -> Maximum(x, alpha * x), or Minimum if alpha is above 1"""
    nodes = []
    for node in outside_control_flow(graph, "LeakyRelu"):
        x, dtype = node.input[0], node.attr["T"]
        slope = np.array(node.attr["alpha"].f, tf.as_dtype(dtype.type).as_numpy_dtype)
        alpha, leak = (graph.unused_name(f"{node.name}/{part}") for part in ("alpha", "leak"))
        pick = "Maximum" if slope <= 1 else "Minimum"
        nodes += [
            new_const(alpha, slope),
            new_node("Mul", leak, [x, alpha], T=dtype),
            new_node(pick, node.name, [x, leak, *control_inputs(node)], T=dtype),
        ]
    return graph.edited(nodes)


def flatten_5d_broadcasts(graph: Graph, notes: Notes) -> Graph:
    """f(a, b) -> Reshape(f(Reshape(a, 4-D), Reshape(b, 4-D)), 5-D), by merging two neighbour axes.

    Skips where a Reshape would have two unknown sizes.
    """
    nodes = []
    for broadcast in find_5d_broadcasts(graph, Imported(graph)):
        if all(shape.count(None) <= 1 for shape in (*broadcast.operands, broadcast.result)):
            nodes += _in_four_dimensions(graph, broadcast)
        else:
            notes.skipped[broadcast.node.name] = f"It has more than one dynamic size. {GIVE_SIZES}"
    return graph.edited(nodes)


def _repeats(operand: Shape, result: Shape, axis: int) -> list[int]:
    """Returns the Tile that lets two axes merge: the operand must span both, or neither."""
    repeats = [1] * 5
    if operand[axis : axis + 2] != (1, 1):
        for index in (axis, axis + 1):
            if operand[index] == 1:
                repeats[index] = result[index] or 0  # 0 marks an unknown size
    return repeats


def _in_four_dimensions(graph: Graph, broadcast: Broadcast) -> list[tf.NodeDef]:
    node, result = broadcast.node, broadcast.result
    plans = [(i, [_repeats(shape, result, i) for shape in broadcast.operands]) for i in range(4)]
    possible = [plan for plan in plans if np.all(plan[1])]
    axis, repeats = min(possible, key=lambda plan: np.prod(plan[1]))
    prefix = graph.unused_name(f"{node.name}/4d")
    nodes: list[tf.NodeDef] = []

    def add(op: str, name: str, tensor: str, sizes: Shape, dtype: tf.AttrValue) -> str:
        values = np.array([size or -1 for size in sizes], np.int32)
        index_type = {"Tshape" if op == "Reshape" else "Tmultiples": type_attr(tf.int32)}
        nodes.append(new_const(f"{prefix}/sizes_{len(nodes)}", values))
        nodes.append(new_node(op, name, [tensor, nodes[-1].name], T=dtype, **index_type))
        return name

    inputs = []
    for side, (shape, times) in enumerate(zip(broadcast.operands, repeats)):
        tensor, dtype = node.input[side], node.attr["T"]
        if max(times) > 1:
            tensor = add("Reshape", f"{prefix}/padded_{side}", tensor, shape, dtype)
            tensor = add("Tile", f"{prefix}/tiled_{side}", tensor, tuple(times), dtype)
        sizes = [(size or 0) * count for size, count in zip(shape, times)]
        sizes[axis : axis + 2] = [sizes[axis] * sizes[axis + 1]]
        inputs.append(add("Reshape", f"{prefix}/operand_{side}", tensor, tuple(sizes), dtype))
    nodes.append(with_inputs(node, inputs))
    nodes[-1].name = prefix
    add("Reshape", node.name, prefix, result, type_attr(broadcast.result_type))
    return nodes
