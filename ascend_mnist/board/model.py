"""Opens a frozen graph whose inputs and outputs fit .bin files, and runs it on a folder."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.board.bins import Feeding
from ascend_mnist.board.folders import DTYPES, Latency, Show, run_folder, show_nothing
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.graph.data_dependent import nms_nodes, outputs_before_nms
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import (
    graph_inputs,
    parse_input_shape,
    with_input_shapes,
    with_open_batches_at,
)
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.nodes import is_random, new_placeholder
from ascend_mnist.graph.ops import IDENTITIES, RESHAPES, VARIABLES
from ascend_mnist.graph.outputs import choose_outputs
from ascend_mnist.graph.runner import Runner
from ascend_mnist.graph.safety import require_safe
from ascend_mnist.loaders.file_kinds import read_graph_def
from ascend_mnist.tensors import Shape, TensorSpec


@dataclass(frozen=True)
class Model:
    """A frozen graph, with its inputs and outputs in the order that the .om will have."""

    path: Path
    graph: Graph
    inputs: list[TensorSpec]

    def feed(self, arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {spec.name: values for spec, values in zip(self.inputs, arrays)}

    def with_shapes(self, shapes: Sequence[Shape]) -> Model:
        """Fixes the shape of each input, so that every tensor's size is known."""
        pairs = zip(self.inputs, shapes)
        graph = self.graph.edited(new_placeholder(s.name, s.dtype, shape) for s, shape in pairs)
        return replace(self, graph=graph)

    def outputs(self) -> list[TensorSpec]:
        """Lists the outputs as they are with a dynamic batch at 1."""
        imported = Imported(with_open_batches_at(self.graph, 1))
        tensors = {name: imported.tensor(name) for name in self.graph.outputs}
        return [
            TensorSpec(name, "unknown" if each is None else each.dtype.name, imported.shape(name))
            for name, each in tensors.items()
        ]

    def has_fixed_outputs(self) -> bool:
        return all(each.shape is not None and None not in each.shape for each in self.outputs())

    def probability_outputs(self) -> list[str]:
        """Lists the outputs that a Softmax or a Sigmoid computes."""

        def last_op(name: str) -> str:
            node = self.graph[name]
            return last_op(node.input[0]) if node.op in (*IDENTITIES, *RESHAPES) else str(node.op)

        return [name for name in self.graph.outputs if last_op(name) in ("Softmax", "Sigmoid")]

    def require_repeatable(self) -> None:
        """Refuses a graph with noise, which would be taken for float16's error or a board's."""
        node = next(filter(is_random, self.graph), None)
        if node is not None:
            raise InputError(
                f"{node.name} is random, so no two runs can be compared. Export the model without "
                f"the noise, or make it an input: --input_shape {node.name}:SIZES for fix or kit."
            )

    def before_nms(self) -> Model:
        """Cuts a detector in front of its NMS, where the order of boxes has no meaning yet.

        It also cuts in front of any other op that makes an output's size depend on the data.
        """
        if not nms_nodes(self.graph) and self.has_fixed_outputs():
            return self
        outputs = outputs_before_nms(self.graph)
        return replace(self, graph=self.graph.pruned_to(outputs)) if outputs else self


def load_model(path: Path, input_shape: str | None = None) -> Model:
    """Reads and scans a frozen graph. `input_shape`, in atc's syntax, fixes dynamic dimensions."""
    graph = Graph.from_graph_def(read_graph_def(path)[0])
    graph = graph.pruned_to(choose_outputs(graph, ()))
    if graph.of_type(*VARIABLES):
        raise _unusable(f"{path} is unfrozen: it holds no weights.")
    require_safe(graph, graph.header.library)
    require_small_constants(graph, graph.header.library)

    names, given = [spec.name for spec in graph_inputs(graph)], parse_input_shape(input_shape or "")
    if not names:
        raise _unusable(f"{path} has no input.")
    if not given.keys() <= set(names):
        raise InputError(f"--input_shape may name only the inputs: {', '.join(names)}")
    graph = with_input_shapes(graph, given)
    inputs = list(map(_as_picture, graph_inputs(graph)))
    for spec in inputs:
        if spec.dtype not in DTYPES:
            raise _unusable(f"No .bin file can hold the input {spec}.")
    return Model(path, graph, inputs)


def infer_folder(
    model: Model,
    runner: Runner,
    feeding: Feeding,
    folder: Path,
    written_by: str,
    show: Show = show_nothing,
) -> Latency:
    """Writes the runner's outputs for every batch."""

    def run(arrays: list[np.ndarray]) -> list[np.ndarray]:
        return runner(model.feed(arrays))

    names = model.graph.outputs
    return run_folder(run, feeding.folder, folder, written_by, feeding.convert, names, show)


def _as_picture(spec: TensorSpec) -> TensorSpec:
    """Marks a shape such as [1, 3, 224, 224] as channels first, as only so can it hold pictures."""
    transposed = replace(spec, channels_first=True)
    return transposed if transposed.picture_shape and not spec.picture_shape else spec


def _unusable(reason: str) -> InputError:
    return InputError(f"{reason}\nRun {COMMAND} check on it.")
