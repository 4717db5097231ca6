"""Finds each loop once, whether it is one While node or a frame of v1 control flow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Tuple

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import attribute, node_name
from ascend_mnist.graph.ops import ENTERS, EXITS, WHILES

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
