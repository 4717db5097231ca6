"""Finds branches and loops, in v1 form (Switch, Merge) and in functional form (If, While)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, Tuple

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    attribute,
    node_name,
)
from ascend_mnist.graph.ops import ENTERS, EXITS, SWITCHES, WHILES

Frames = Tuple[str, ...]  # the names of the v1 loops around a node, the outermost first


@dataclass(frozen=True)
class Loop:
    name: str  # of its While node, or of its LoopCond
    is_v1: bool
    nodes: frozenset[str]  # with its Enters, its Exits and the loops inside it


def find_loops(graph: Graph) -> list[Loop]:
    """Lists the outermost loops. It does not look inside functions."""
    frames = loop_frames(graph)
    members: dict[str, list[str]] = {}
    for name, around in frames.items():
        if around:
            members.setdefault(around[0], []).append(name)
    loops = [
        Loop(node.name, False, frozenset([node.name]))
        for node in graph.of_type(*WHILES)
        if not frames[node.name]
    ]
    for names in members.values():
        conditions = (n for n in names if graph[n].op == "LoopCond" and len(frames[n]) == 1)
        loops.append(Loop(next(conditions, names[0]), True, frozenset(names)))
    return loops


def loop_frames(graph: Graph) -> dict[str, Frames]:
    """Returns the v1 loops around each node. An Enter and an Exit are inside their loop."""
    frames: dict[str, Frames] = {}
    of_results: dict[str, Frames] = {}
    for node in graph:
        around = max((of_results.get(node_name(e), ()) for e in node.input), key=len, default=())
        if node.op in ENTERS:
            around = (*around, attribute(node, "frame_name").s.decode(errors="replace"))
        frames[node.name] = around
        of_results[node.name] = around[:-1] if node.op in EXITS else around
    return frames


def nesting_depths(graph: Graph) -> dict[str, int]:
    """Returns how deep inside v1 branches and loops each node's outputs are."""
    depths = dict.fromkeys(graph.nodes, 0)
    for node in graph if graph.of_type(*SWITCHES, *ENTERS) else ():
        depths[node.name] = nesting_depth(node, graph.nodes, depths)
    return depths


def nesting_depth(
    node: tf.NodeDef, nodes: Mapping[str, tf.NodeDef], depths: Mapping[str, int]
) -> int:
    """Works out one node's depth from those of the nodes before it."""
    producers = [name for name in map(node_name, node.input) if name in depths]
    depth = max((depths[name] for name in producers), default=0)
    if node.op in (*SWITCHES, *ENTERS):
        depth += 1
    elif node.op in EXITS:
        depth -= 2  # out of the loop's Switch and its Enter
    elif node.op == "Merge" and all(nodes[name].op not in ENTERS for name in producers):
        depth -= 1
    return max(depth, 0)


def outside_control_flow(graph: Graph, *ops: str) -> list[tf.NodeDef]:
    """Lists the nodes of these types in no v1 branch or loop. Only they can read a new Const."""
    nodes = graph.of_type(*ops)
    depths = nesting_depths(graph) if nodes else {}
    return [node for node in nodes if not depths[node.name]]
