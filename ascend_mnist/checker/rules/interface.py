"""What the converters need of a graph's inputs and outputs."""

from __future__ import annotations

import shlex
from typing import Container, Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.findings import NO_KERNEL, RUN_FIX, Finding, error, warning
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.nodes import dtype_of
from ascend_mnist.graph.ops import BATCH_NORMS

_INPUT_TYPES = {
    "atc": ("float16", "float32", "uint8", "int32", "int64", "bool"),
    "omg": ("float32", "uint8", "int32", "bool"),
}
_CUT = "with --input_shape NODE:SIZES, naming the node where the numbers come in"


def inputs(graph: Graph, target: str, training_switches: Container[str]) -> Iterator[Finding]:
    shapes = input_shapes(graph)
    if not shapes:
        reason = "The graph has no Placeholder, so it has no input."
        yield error(None, reason, f"Run fix {_CUT}.", "E19999")
    open_inputs = []
    for name, shape in shapes.items():
        dtype = dtype_of(graph[name]).name
        if dtype not in _INPUT_TYPES[target]:
            advice = f"Run fix. If the input stays, export with a float32 one, or run fix {_CUT}."
            yield error(name, f"{target} takes no {dtype} input.", advice, NO_KERNEL)
        elif not graph.consumers(name):
            yield warning(name, "Nothing reads this input, but the .om will need it.", RUN_FIX)
        elif name not in training_switches and (shape is None or None in shape[1:]):
            open_inputs.append(name)
    reason = f"An input has open sizes, so we cannot work out its shape. {target} fails without it."
    flag = shlex.quote(";".join(f"{name}:SIZES" for name in open_inputs))
    for name in open_inputs:
        yield warning(name, reason, f"Give the sizes with --input_shape {flag}", "E10001")
    for name in (*shapes, *graph.outputs):
        if ";" in name or ":" in name:
            yield error(name, "A ; or : in a name breaks the flags.", "Rename the node.", "E10002")


def outputs(graph: Graph, imported: Imported) -> Iterator[Finding]:
    if not graph.outputs:
        yield error(None, "No node looks like an output.", "Run fix with --outputs NODE.", "E19999")
    for name in graph.outputs:
        tensors = imported.tensors(name)
        if tensors and tensors[0].dtype == tf.int64:
            reason = (
                "This output is int64, which Huawei's manual lists as unsupported. "
                "An older CANN will probably refuse it."
            )
            yield warning(name, reason, "Run fix, which makes an ArgMax int32, or add a Cast.")
        # A batch norm's other tensors are only for training.
        if len(tensors) > 1 and graph[name].op not in BATCH_NORMS:
            reason = (
                f"This node gives {len(tensors)} tensors, and the .om will have only the first."
            )
            advice = "To get the others too, end the model with a tf.identity of each."
            yield warning(name, reason, advice)
