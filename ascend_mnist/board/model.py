"""Opens a user's frozen graph to run it, once it is known to be safe and within the limits."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Collection, Iterator, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.board.feeding import Feeding
from ascend_mnist.board.graph_input import GraphInput
from ascend_mnist.board.records import DTYPES
from ascend_mnist.board.running import Latency, run_folder
from ascend_mnist.errors import COMMAND, InputError, first_line
from ascend_mnist.float16.simulation import rounded_to_float16
from ascend_mnist.graph import limits
from ascend_mnist.graph.for_cpu import for_cpu
from ascend_mnist.graph.graph import Graph, function_calls
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes, parse_input_shape, with_input_shapes
from ascend_mnist.graph.nodes import dtype_of, new_placeholder
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.graph.outputs import choose_outputs
from ascend_mnist.graph.runner import FrozenGraph
from ascend_mnist.graph.safety import require_safe
from ascend_mnist.loaders.reading import read_graph_def
from ascend_mnist.npu.device import CPU, Device
from ascend_mnist.rewrites.portability import normalise_attributes
from ascend_mnist.tensors import Shape


@dataclass(frozen=True)
class Model:
    """Its inputs and outputs are in the order that the .om will have."""

    path: Path
    graph: Graph
    inputs: list[GraphInput]

    @contextlib.contextmanager
    def opened(
        self, variant: Graph | None = None, more_inputs: Sequence[str] = (), device: Device = CPU
    ) -> Iterator[FrozenGraph]:
        """`variant` is run in the graph's place, such as the graph with float16's rounding."""
        graph = variant or self.graph
        graph = for_cpu(graph) if device.adapter is None else graph
        names = [*(each.name for each in self.inputs), *more_inputs]
        seconds = limits.MOST_SECONDS_WITH_A_LOOP
        deadline = seconds if limits.has_loop(graph, graph.header.library) else None
        try:
            run = FrozenGraph(graph.to_graph_def(), names, graph.outputs, device, deadline)
        except (ValueError, tf.errors.OpError) as error:
            raise _unusable(f"TensorFlow cannot load {self.path}: {first_line(error)}") from error
        with run:
            try:
                yield run
            except tf.errors.DeadlineExceededError:
                raise limits.LimitError(
                    f"One run of {self.path} passed the limit of {seconds} seconds. "
                    "It may hold a loop that never ends."
                ) from None

    def in_float16(self, keep: Collection[str] = ()) -> Graph:
        calls = function_calls(self.graph)
        if calls:
            raise InputError(
                f"The simulation cannot see into the function that {calls[0].name} calls. "
                f"Run {COMMAND} fix first, which replaces functions and loops of fixed length."
            )
        return rounded_to_float16(self.graph, keep)

    def with_shapes(self, shapes: Sequence[Shape]) -> Graph:
        """With a shape for each input, so that every tensor's size is known."""
        pairs = zip(self.inputs, shapes)
        return self.graph.edited(
            new_placeholder(one.name, one.dtype, shape) for one, shape in pairs
        )

    def require_runnable(self, feeding: Feeding) -> None:
        imported = Imported(self.with_shapes([feed.shape for feed in feeding.feeds]))
        tensors = [imported.tensor(name) for name in self.graph.outputs]
        for name, tensor in zip(self.graph.outputs, tensors):
            if tensor is not None and tensor.dtype.name not in DTYPES:
                raise _unusable(f"The output {name} is {tensor.dtype.name}, which no .bin holds.")
        limits.require_small_tensors([tensor for tensor in tensors if tensor is not None])


def load_model(path: Path, input_shape: str | None = None) -> Model:
    """`input_shape`, in atc's syntax, fills in the sizes that the graph leaves open."""
    graph = Graph.from_graph_def(read_graph_def(path)[0])
    graph = normalise_attributes(graph.pruned_to(choose_outputs(graph, ())))
    if graph.of_type(*VARIABLES):
        raise _unusable(f"{path} is unfrozen: it holds no weights.")
    require_safe(graph, graph.header.library)
    limits.require_small_constants(graph, graph.header.library)

    declared, given = input_shapes(graph), parse_input_shape(input_shape or "")
    if not declared:
        raise _unusable(f"{path} has no input.")
    if not given.keys() <= declared.keys():
        raise InputError(f"--input_shape may name only the inputs: {', '.join(declared)}")
    graph = with_input_shapes(graph, given)
    shapes = {**declared, **given}
    inputs = [GraphInput(name, dtype_of(graph[name]).name, shape) for name, shape in shapes.items()]
    for each in inputs:
        if each.dtype not in DTYPES:
            raise _unusable(f"No .bin file can hold the input {each}.")
    return Model(path, graph, sorted(inputs, key=lambda each: each.shape == ()))  # scalars last


def infer_folder(
    model: Model,
    feeding: Feeding,
    output_dir: Path,
    variant: Graph | None = None,
    device: Device = CPU,
    verb: str = "infer",
) -> tuple[Latency, str | None]:
    """Writes the outputs for every file. Also returns the device that really ran them."""
    model.require_runnable(feeding)
    with model.opened(variant, device=device) as run:
        names = model.graph.outputs
        latency = run_folder(lambda b: run(*b), feeding.folder, output_dir, verb, feeding, names)
        return latency, run.device_used


def _unusable(reason: str) -> InputError:
    return InputError(f"{reason}\nRun {COMMAND} check on it.")
