"""Makes a random model repeatable, so that it can be compared. No graph from here is written."""

from __future__ import annotations

import math

import numpy as np
import tensorflow.compat.v1 as tf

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
from ascend_mnist.graph.patterns import find_masks, masked_nodes
from ascend_mnist.graph.runner import scalar_value
from ascend_mnist.loaders.original import with_constant_input
from ascend_mnist.runtime.internals import op_definition

_SEED = np.array([1, 2], np.int64)
# Each op's stateless form, and the position of its seed. That draws the same in every step of a
# loop, as the copies in an unrolled loop do.
_STATELESS = {
    "RandomStandardNormal": ("StatelessRandomNormal", 1),
    "RandomUniform": ("StatelessRandomUniform", 1),
    "RandomUniformInt": ("StatelessRandomUniformInt", 1),
    "TruncatedNormal": ("StatelessTruncatedNormal", 1),
    "Multinomial": ("StatelessMultinomial", 2),
}


def dropout_feed(graph: Graph) -> dict[str, np.ndarray]:
    """Returns the feed that turns dropout off, with no change to the graph.

    Inference gives the average of what training gives. So a mask that multiplies is fed its
    average, which is the probability of keeping. One that selects can only keep or drop: it
    keeps all, and the factor 1 / keep beside it is fed 1.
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


def with_fixed_noise(graph: Graph) -> Graph:
    """Makes each random op draw the same noise at every call, in whichever graph it is."""
    library = graph.header.library
    nodes = [*graph, *(node for function in library.function for node in function.node_def)]
    ops = {node.op for node in nodes if is_random(node) and not node.op.startswith("Stateless")}
    if any(is_random(node) for function in library.function for node in function.node_def):
        graph = _with_dropout_off_in_functions(graph)
    return with_constant_input(graph, ops, _SEED, _fix_seed) if ops else graph


def _fix_seed(node: tf.NodeDef, seed: str) -> None:
    if node.op in _STATELESS:
        node.op, position = _STATELESS[node.op]
        node.input.insert(position, seed)
        if "Tout" in node.attr:
            node.attr["dtype"].type = node.attr["Tout"].type
        node.attr["Tseed"].type = tf.int64.as_datatype_enum
        for name in ("seed", "seed2", "Tout"):
            node.attr.pop(name, None)
    elif any(each.name == "seed" for each in getattr(op_definition(node.op), "attr", ())):
        node.attr["seed"].i, node.attr["seed2"].i = _SEED.tolist()


def _with_dropout_off_in_functions(graph: Graph) -> Graph:
    """Uses constants, because no feed reaches into a function, such as a loop's body."""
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
    return graph if header == graph.header else Graph(graph, graph.outputs, header)


def _factors(graph: Graph, tensor: str, keep: float) -> list[str]:
    node = graph.source(tensor)
    factor = {"Mul": 1 / keep, "RealDiv": keep, "Div": keep}.get(node.op)
    return [
        plain_edge(edge)
        for edge in reversed(data_inputs(node))
        if factor and math.isclose(scalar_value(graph, edge) or 0, factor, rel_tol=1e-3)
    ][:1]
