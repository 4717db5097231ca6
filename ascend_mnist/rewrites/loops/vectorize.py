"""A tf.map_fn over an open batch cannot be unrolled, but its rows can be computed all at once."""

from __future__ import annotations

import inspect
from typing import Any

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.constants import is_pure
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.loops import find_loops
from ascend_mnist.graph.nodes import new_node, node_name, port
from ascend_mnist.graph.ops import WHILES
from ascend_mnist.rewrites.facts.fact import Fact
from ascend_mnist.rewrites.facts.single_ops import TENSORFLOW_ERRORS, add_op
from ascend_mnist.rewrites.facts.table import Facts, facts_of
from ascend_mnist.rewrites.loops.bodies import Bodies, Frame, MustStay
from ascend_mnist.rewrites.loops.map_pattern import RowMap, as_row_map
from ascend_mnist.rewrites.tracing import traced


def vectorize_maps(graph: Graph) -> Graph:
    """map_fn(f, x) -> vectorized_map(f, x), which has no loop. It takes one map at a time.

    Declines a step that needs its own index or an earlier step, or that holds a loop, a branch or
    an op that TensorFlow cannot vectorize.
    """
    if not find_loops(graph):
        return graph
    bodies, facts = Bodies(graph), facts_of(graph)
    for step in bodies.outermost_steps():
        if not isinstance(step, Frame) and step.op not in WHILES:
            continue
        try:
            loop = bodies.of_frame(step) if isinstance(step, Frame) else bodies.of_while(step)
            found = as_row_map(graph, facts, loop)
            result = graph.edited(_all_rows_at_once(graph, facts, found) if found else ())
        except (MustStay, *TENSORFLOW_ERRORS):
            continue
        if len(find_loops(result)) < len(find_loops(graph)):
            return result
    return graph


def _all_rows_at_once(graph: Graph, facts: Facts, found: RowMap) -> list[tf.NodeDef]:
    step, written = found.step, [row for _, row in found.stacks]
    needed = reachable(written, lambda name: () if name in found.rows else step[name].input)
    rows = [name for name in found.rows if name in needed]
    constants = [name for name in found.constants if name in needed]
    nodes = [node for node in step if node.name in needed.difference(rows, constants)]
    if not rows or not all(map(is_pure, nodes)):
        return []
    edges = [found.rows[name] for name in rows] + [found.constants[name] for name in constants]

    def all_rows(*tensors: tf.Tensor) -> Any:
        known = [_with_facts(tensor, facts[edge]) for edge, tensor in zip(edges, tensors)]

        def one_row(items: list[tf.Tensor]) -> list[tf.Tensor]:
            given = [*items, *known[len(rows) :]]
            results = {name: [tensor] for name, tensor in zip(rows + constants, given)}
            for node in nodes:
                inputs = [results[node_name(edge)][port(edge)] for edge in node.input]
                results[node.name] = add_op(node, inputs).outputs
            return [results[node_name(edge)][port(edge)] for edge in written]

        # By default, newer versions put an op that they cannot vectorize in a loop again.
        has_fallback = "fallback_to_while_loop" in inspect.signature(tf.vectorized_map).parameters
        options = {"fallback_to_while_loop": False} if has_fallback else {}
        return tf.vectorized_map(one_row, known[: len(rows)], **options)

    name = graph.unused_name(f"{found.stacks[0][0]}/vectorized")
    added, results = traced(graph, name, all_rows, [(edge, facts[edge].dtype) for edge in edges])
    dtypes = {node.name: node.attr["T"] for node in added if node.name in results}
    return added + [
        new_node("Identity", stack, [result], T=dtypes[result])
        for (stack, _), result in zip(found.stacks, results)
    ]


def _with_facts(tensor: tf.Tensor, fact: Fact) -> tf.Tensor:
    """Vectorizing needs to know ranks and axes."""
    tensor.set_shape(fact.tensor_shape)
    return tensor if fact.value is None else tf.constant(fact.value)
