"""Simulates a chip that stores weights and activations in float16.

Each op still computes in float32, and values are rounded on their way from one node to the next.
So sums within a layer, its bias included, stay in float32, as they do in the chip's cube unit.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterator

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.graph.graph import Graph, function_calls, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    const_value,
    data_inputs,
    new_const,
    new_node,
    new_placeholder,
    node_name,
    port,
    type_attr,
    with_inputs,
)
from ascend_mnist.graph.ops import BATCH_NORMS, CONVOLUTIONS, IDENTITIES, RESHAPES, V1_CONTROL_FLOW

# These leave no kernel on the chip, so there is nothing in them to round or to keep.
_PASS_THROUGH = (*IDENTITIES, *V1_CONTROL_FLOW)
# These only pick or move values, so rounding after them equals rounding before, and is less work.
_ORDER_KEEPING = ("MaxPool", "Relu", "Relu6", *RESHAPES)
_HALF, _SINGLE = type_attr(tf.float16), type_attr(tf.float32)


@dataclass(frozen=True)
class Rounding:
    """A place where a float32 tensor is rounded."""

    tensor: str
    reader: str | None  # None for an output of the graph
    slot: int  # among the reader's inputs, or the graph's outputs
    makers: frozenset[str]  # the kernels whose result it is. A weight or an input has none

    @property
    def nodes(self) -> frozenset[str]:
        """The nodes that must all be kept for the tensor to stay float32 here."""
        return self.makers | {self.reader} if self.reader else self.makers


def rounded_to_float16(graph: Graph, keep: Collection[str] = (), at_random: bool = False) -> Graph:
    """Adds float16's rounding to a graph. The outputs get new names.

    The nodes in `keep` stay in float32, as with atc's --keep_dtype. With `at_random`, each rounding
    error gets a random sign, so that every run gives a new sample of the error.
    """
    calls = function_calls(graph)
    if calls:
        raise InputError(
            f"The simulation cannot see into the function that {calls[0].name} calls. "
            f"Run {COMMAND} fix first, which replaces functions and loops of fixed length."
        )
    places = [each for each in roundings(graph, Imported(graph)) if not each.nodes.issubset(keep)]
    return with_roundings(graph, places, at_random=at_random)[0]


def roundings(graph: Graph, imported: Imported) -> list[Rounding]:
    """Lists the places at which the chip stores a value in float16."""
    # The rest is constant, and atc works it out in float32 before it rounds.
    computed = graph.descendants(node.name for node in graph.of_type("Placeholder"))

    def makers(tensor: str) -> frozenset[str]:
        found = reachable([tensor], lambda name: _unrounded_inputs(graph, graph[name]))
        without_kernel = ("Placeholder", *_PASS_THROUGH)
        return frozenset(name for name in found & computed if graph[name].op not in without_kernel)

    def candidates() -> Iterator[Rounding]:
        for node in graph:
            if node.name in computed:
                # A batch norm's statistics are float32 whatever the type of its data.
                edges = data_inputs(node)[: 1 if node.op in BATCH_NORMS else None]
                for slot in range(len(_unrounded_inputs(graph, node)), len(edges)):
                    yield Rounding(edges[slot], node.name, slot, makers(edges[slot]))
        for slot, output in enumerate(graph.outputs):
            yield Rounding(output, None, slot, makers(output))

    def is_float32(edge: str) -> bool:
        tensor = imported.tensor(edge)
        return tensor is not None and tensor.dtype == tf.float32

    return [place for place in candidates() if place.nodes and is_float32(place.tensor)]


def with_roundings(
    graph: Graph, places: list[Rounding], switchable: bool = False, at_random: bool = False
) -> tuple[Graph, list[str]]:
    """Rounds at these places. Every node keeps its name, and gives its value before rounding.

    If `switchable`, each place gets a bool input that turns it on. Their names are returned too.
    """
    nodes, outputs, switches = dict(graph.nodes), list(graph.outputs), []
    for index, place in enumerate(places):
        added = _rounded(graph, place.tensor)
        rounded = added[-1].name
        if at_random and added[-1].op != "Const":  # a chip rounds its weights as we do
            added += _with_random_sign(place.tensor, rounded, seed=index + 1)
        if switchable:
            switches.append(f"{rounded}/on_{index}")
            choice = [switches[-1], rounded, place.tensor]
            added.append(new_placeholder(switches[-1], tf.bool, ()))
            added.append(new_node("Select", f"{rounded}/chosen_{index}", choice, T=_SINGLE))
        nodes.update((node.name, node) for node in added)
        if place.reader is None:
            outputs[place.slot] = added[-1].name
        else:
            inputs = list(nodes[place.reader].input)
            inputs[place.slot] = added[-1].name
            nodes[place.reader] = with_inputs(nodes[place.reader], inputs)
    return Graph(nodes.values(), outputs, graph.header), switches


def _rounded(graph: Graph, tensor: str) -> list[tf.NodeDef]:
    """Makes the nodes that round a tensor. The last of them gives the result."""
    name = graph.unused_name(f"{node_name(tensor)}/rounded_{port(tensor)}")
    source = graph.source(tensor)
    if source.op == "Const":  # TensorFlow would cast a large one anew in every run
        with np.errstate(over="ignore"):
            value = const_value(source).astype(np.float16).astype(np.float32)
        return [new_const(name, value, source.input)]
    return [
        new_node("Cast", f"{name}/half", [tensor], SrcT=_SINGLE, DstT=_HALF),
        new_node("Cast", name, [f"{name}/half"], SrcT=_HALF, DstT=_SINGLE),
    ]


def _with_random_sign(exact: str, rounded: str, seed: int) -> list[tf.NodeDef]:
    """Makes exact ± (rounded - exact). A value that float16 holds, such as an index, is kept."""
    steps = ("shape", "noise", "sign", "error", "signed", "total", "finite")
    shape, noise, sign, error, signed, total, finite = (f"{rounded}/{step}" for step in steps)
    random = {"T": type_attr(tf.int32), "dtype": _SINGLE, "seed": tf.AttrValue(i=seed)}
    return [
        new_node("Shape", shape, [exact], T=_SINGLE),
        new_node("RandomStandardNormal", noise, [shape], **random),
        new_node("Sign", sign, [noise], T=_SINGLE),
        new_node("Sub", error, [rounded, exact], T=_SINGLE),
        new_node("Mul", signed, [error, sign], T=_SINGLE),
        new_node("Add", total, [exact, signed], T=_SINGLE),
        new_node("IsFinite", finite, [rounded], T=_SINGLE),  # a mask's -inf must stay
        new_node("Select", f"{rounded}/varied", [finite, total, rounded], T=_SINGLE),
    ]


def _unrounded_inputs(graph: Graph, node: tf.NodeDef) -> list[str]:
    """Lists the leading inputs that a node reads unrounded, as its result is rounded instead."""
    edges = data_inputs(node)
    if node.op in _PASS_THROUGH:
        return edges
    ends_layer = node.op == "BiasAdd" and graph[edges[0]].op in ("MatMul", *CONVOLUTIONS)
    return edges[:1] if ends_layer or node.op in _ORDER_KEEPING else []
