"""Finds where a graph writes to its variables."""

from __future__ import annotations

from typing import Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.ops import BATCH_NORMS, SWITCHES, VARIABLES

# Each op that writes a whole variable, and the op that computes its new value.
ASSIGNMENTS = {
    "Assign": "Identity",
    "AssignAdd": "Add",
    "AssignSub": "Sub",
    "AssignVariableOp": "Identity",
    "AssignAddVariableOp": "Add",
    "AssignSubVariableOp": "Sub",
}
PASS_A_VARIABLE_ON = ("Identity", "RefIdentity", "Enter", "RefEnter", *SWITCHES)
_REARRANGE = (
    *("Const", "Identity", "IdentityN", "Exit", "ReadVariableOp", "StopGradient"),
    *("Pack", "Unpack", "ConcatV2", "Reshape", "Squeeze", "ExpandDims", "Slice", "StridedSlice"),
)


def variable_of(graph: Graph, edge: str) -> tf.NodeDef | None:
    node = graph.source(edge, through=(*PASS_A_VARIABLE_ON, *ASSIGNMENTS))
    return node if node.op in VARIABLES else None


def separate_updates(whole: Graph, needed: Graph) -> list[str]:
    """The updates of state that a TensorFlow 1 program fetches beside the outputs.

    Such an update stores a value that inference has computed from its input anyway, in a variable
    that inference reads. Optimisers and moving averages compute values of their own.
    """
    from_inputs = needed.descendants(node.name for node in needed.of_type("Placeholder"))

    def still_to_run(name: str) -> Sequence[str]:
        return () if name in needed.nodes else list(whole[name].input)

    def is_update(write: tf.NodeDef) -> bool:
        if whole.source(write.input[1], through=_REARRANGE).op in ("Mean", *BATCH_NORMS):
            return False  # a batch's statistics, kept for inference
        before = reachable([write.name], still_to_run)
        others = before.difference(needed.nodes, [write.name])
        return bool(before & from_inputs) and all(whole[name].op in _REARRANGE for name in others)

    variables = {node.name for node in needed.of_type(*VARIABLES)}
    return [
        write.name
        for write in whole.of_type(*ASSIGNMENTS)
        if write.name not in needed.nodes
        and whole.source(write.input[0]).name in variables
        and is_update(write)
    ]
