"""Turns the original's dropout off with a feed alone, so that its graph stays as it was saved."""

from __future__ import annotations

import dataclasses
import math

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.constants import scalar_value
from ascend_mnist.graph.dropout import find_masks, masked_nodes
from ascend_mnist.graph.functions import function_body
from ascend_mnist.graph.graph import Graph, header_of
from ascend_mnist.graph.nodes import (
    attribute,
    data_inputs,
    is_random,
    new_const,
    node_name,
    plain_edge,
)
from ascend_mnist.loaders.source import Source


def dropout_feed(graph: Graph) -> dict[str, np.ndarray]:
    """Dropout is built so that inference gives the average of what training gives.

    So a mask that multiplies is fed its average, which is the probability of keeping. One that
    selects can only keep or drop: it keeps all, and the factor 1 / keep beside it is fed 1.
    """
    feed = {}
    for mask in find_masks(graph):
        keep = mask.keep_probability(graph)
        if keep is None or not 0 < keep < 1:
            continue
        for node, tensor in masked_nodes(graph, mask):
            dtype = tf.as_dtype(attribute(node, "T").type).as_numpy_dtype
            if node.op == "Mul":
                (other,) = (edge for edge in data_inputs(node) if edge != tensor)
                feed[plain_edge(other)] = np.array(keep, dtype)
            else:
                feed[mask.node.name] = np.array(True)
                feed.update({edge: np.array(1, dtype) for edge in _factors(graph, tensor, keep)})
    return feed


def with_masks_fed_in_functions(source: Source) -> Source:
    """No feed reaches into a function, such as a loop's body, so there the values are constants."""
    graph = source.graph
    functions = graph.header.library.function
    if not any(is_random(node) for function in functions for node in function.node_def):
        return source
    header = header_of(graph.header)
    for function in header.library.function:
        body = function_body(graph, function.signature.name)
        if body is None:
            continue
        parameters = [tf.NodeDef(name=name) for name in body.parameters]
        feed = dropout_feed(Graph([*parameters, *body.nodes], (), header))
        for node in function.node_def:
            for index, edge in enumerate(node.input):
                if ":" in edge and node_name(edge) in feed:
                    node.input[index] = f"{node_name(edge)}/fed:output:0"
        function.node_def.extend(new_const(f"{name}/fed", value) for name, value in feed.items())
    if header == graph.header:
        return source
    return dataclasses.replace(source, graph=Graph(graph, graph.outputs, header), call_model=None)


def _factors(graph: Graph, tensor: str, keep: float) -> list[str]:
    node = graph.source(tensor)
    factor = {"Mul": 1 / keep, "RealDiv": keep, "Div": keep}.get(node.op)
    return [
        plain_edge(edge)
        for edge in reversed(data_inputs(node))
        if factor and math.isclose(scalar_value(graph, edge) or 0, factor, rel_tol=1e-3)
    ][:1]
