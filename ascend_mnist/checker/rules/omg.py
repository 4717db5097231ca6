"""What omg, the converter before CANN, refuses on top of what atc does."""

from __future__ import annotations

from typing import Iterator

from ascend_mnist.findings import Finding, error, warning
from ascend_mnist.graph.broadcasts import find_5d_broadcasts
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported

_FIX = "Run fix with --target omg, and with --input_shape if sizes are unknown."


def omg_limits(graph: Graph, imported: Imported) -> Iterator[Finding]:
    for node in graph.of_type("LeakyRelu", "AddV2", "SplitV"):
        yield error(node.name, f"omg does not know the op {node.op}.", _FIX, "refused at parsing")
    for node in graph.of_type("Conv3D", "Conv3DBackpropInputV2"):
        yield error(node.name, "omg has only 2-D convolutions.", "Use atc.", "refused at parsing")
    variable = graph.descendants(node.name for node in graph.of_type("Placeholder"))
    for node in graph.of_type("Conv2D"):
        if graph[node.input[1]].name in variable:
            yield error(node.name, "omg needs a constant filter.", "Use atc.", "filter refused")

    broadcasts = {found.node.name for found in find_5d_broadcasts(graph, imported)}
    for node in graph:
        if node.name in broadcasts:
            reason = "omg cannot broadcast between 5-D tensors."
            yield error(node.name, reason, _FIX, "BroadcastOutputTensor5D: invalid dim")
        elif len(imported.shape(node.name) or ()) > 4:
            reason = "omg's manual allows four dimensions, and this has more. It may be refused."
            yield warning(node.name, reason, "Merge two axes if the conversion fails.")
