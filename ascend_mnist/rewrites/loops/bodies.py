"""Reads both forms of loop, While and v1, into one form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterable, Mapping, Sequence, Union

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import Frames, loop_frames
from ascend_mnist.graph.functions import function_body
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import attribute, data_inputs, node_name, rerouted
from ascend_mnist.graph.ops import ENTERS, EXITS, SWITCHES


class MustStay(Exception):
    """The loop cannot be unrolled. The message says why."""


@dataclass(frozen=True)
class Frame:
    """A v1 loop, among the nodes around it."""

    nodes: list[tf.NodeDef]
    depth: int  # 1 for a loop that is inside no other


Step = Union[tf.NodeDef, Frame]


@dataclass(frozen=True)
class Body:
    parameters: list[str]
    steps: Sequence[Step]  # producers first
    results: list[str]


@dataclass(frozen=True)
class LoopParts:
    """values = inputs; while condition(values): values = body(values)"""

    prefix: str  # for the names of its nodes. Those of a v1 loop already have one
    inputs: list[str]
    condition: Body
    body: Body
    outputs: dict[str, int]  # for each edge that leaves the loop, the value that it holds


class Bodies:
    """Reads each loop and function once, however often it runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._frames = loop_frames(graph)
        self._bodies: dict[str, Body] = {}
        self._loops: dict[str, LoopParts] = {}

    def outermost_steps(self) -> list[Step]:
        return _as_steps(self._graph, self._frames, 0, self._graph.outputs)

    def of_function(self, name: str) -> Body:
        if name not in self._bodies:
            body = function_body(self._graph, name)
            if body is None:
                raise MustStay(f"Its function {name} is missing, or has an unknown op.")
            self._bodies[name] = Body(*body)
        return self._bodies[name]

    def of_while(self, node: tf.NodeDef) -> LoopParts:
        condition, body = (self.of_function(attribute(node, k).func.name) for k in ("cond", "body"))
        inputs = data_inputs(node)
        outputs = {f"{node.name}:{index}": index for index in range(len(inputs))}
        return LoopParts(node.name, inputs, condition, body, outputs)

    def of_frame(self, frame: Frame) -> LoopParts:
        name = frame.nodes[0].name
        if name not in self._loops:
            self._loops[name] = _frame_parts(frame, self._frames)
        return self._loops[name]


def _as_steps(
    nodes: Iterable[tf.NodeDef], frames: Mapping[str, Frames], depth: int, results: Sequence[str]
) -> list[Step]:
    """Lists what the results need, producers first, with each inner v1 loop as one step."""
    stand_ins: dict[str, tf.NodeDef] = {}
    steps: dict[str, Step] = {}
    inner: dict[str, list[tf.NodeDef]] = {}
    for node in nodes:
        if len(frames[node.name]) > depth:
            inner.setdefault(frames[node.name][depth], []).append(node)
        else:
            steps[node.name] = stand_ins[node.name] = node
    for members in inner.values():
        # The first node stands for the loop: it reads all that the loop reads.
        first, names = members[0].name, {node.name for node in members}
        outside = [e for node in members for e in node.input if node_name(e) not in names]
        stand_ins.update({name: tf.NodeDef(name=name, input=[first]) for name in names})
        stand_ins[first] = tf.NodeDef(name=first, input=outside)
        steps[first] = Frame(members, depth + 1)
    needed = reachable(results, lambda name: stand_ins[name].input if name in stand_ins else ())
    graph = Graph(
        (stand_ins.get(name) or tf.NodeDef(name=name) for name in sorted(needed)), (), tf.GraphDef()
    )
    return [steps[name] for name in graph.nodes if name in steps]


def _frame_parts(frame: Frame, frames: Mapping[str, Frames]) -> LoopParts:
    """Reads a v1 loop.

    Each variable is Merge(Enter, NextIteration), which a Switch sends to the body or an Exit.
    """
    own = {node.name: node for node in frame.nodes if len(frames[node.name]) == frame.depth}
    enters = {name: node for name, node in own.items() if node.op in ENTERS}
    merges = [n for n in own.values() if n.op == "Merge" and node_name(n.input[0]) in enters]
    constants = [node for node in enters.values() if attribute(node, "is_constant").b]
    conditions = [node for node in own.values() if node.op == "LoopCond"]
    back_edges = [own.get(node_name(merge.input[-1]), merge) for merge in merges]
    parameters = [node.name for node in merges + constants]
    switches = {
        name: node_name(node.input[0])
        for name, node in own.items()
        if node.op in SWITCHES and conditions and node_name(node.input[1]) == conditions[0].name
    }
    exits = {name: node_name(node.input[0]) for name, node in own.items() if node.op in EXITS}
    if (
        len(conditions) != 1
        or len(parameters) != len(enters)
        or any(node.op != "NextIteration" for node in back_edges)
        or not set(switches.values()) <= set(parameters)
        or not set(exits.values()) <= set(switches)
    ):
        raise MustStay("It does not have the structure that tf.while_loop gives a loop.")

    into_body = {(switch, 1): merge for switch, merge in switches.items()}
    structure = {*enters, *parameters, *switches, *exits}
    nodes = [rerouted(node, into_body) for node in frame.nodes if node.name not in structure]

    def body(results: list[str]) -> Body:
        return Body(parameters, _as_steps(nodes, frames, frame.depth, results), results)

    starts = [enters[node_name(merge.input[0])] for merge in merges] + constants
    following = [rerouted(node, into_body).input[0] for node in back_edges]
    return LoopParts(
        "",
        [enter.input[0] for enter in starts],
        body([conditions[0].input[0]]),
        body(following + [node.name for node in constants]),
        {name: parameters.index(switches[switch]) for name, switch in exits.items()},
    )
