"""A graph's inputs: their order, shapes and layout, and the `--input_shape` syntax."""

from __future__ import annotations

import re
from collections import deque
from typing import Mapping

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    attribute,
    dtype_of,
    new_placeholder,
    node_name,
    plain_edge,
    port,
    rerouted,
    shape_from,
)
from ascend_mnist.graph.ops import ARITHMETIC, IDENTITIES, LAYERS
from ascend_mnist.graph.samples import seeded_values
from ascend_mnist.tensors import Shape, TensorSpec, shape_text

_FIRST_VERSION_WITH_SCALARS = 22


def input_shapes(graph: Graph) -> dict[str, Shape | None]:
    return {node.name: declared_shape(graph, node) for node in graph.of_type("Placeholder")}


def graph_inputs(graph: Graph) -> list[TensorSpec]:
    """Lists the inputs in the order of the file. Every command, and the .om, uses this order."""
    return [
        TensorSpec(
            name,
            dtype_of(graph[name]).name,
            shape,
            has_channels_first(graph, name, len(shape or ())),
        )
        for name, shape in input_shapes(graph).items()
    ]


def declared_shape(graph: Graph, node: tf.NodeDef) -> Shape | None:
    if "shape" not in node.attr:
        return None
    shape = shape_from(tf.TensorShape(attribute(node, "shape").shape))
    version = graph.header.versions.producer
    # Early versions wrote [] for an unknown shape, and freezing often loses the version.
    if shape == () and version < _FIRST_VERSION_WITH_SCALARS and node.op == "Placeholder":
        readers = {reader.op for reader in graph.consumers(node.name)}
        if version or readers & {"Reshape", *LAYERS} or len(graph.of_type("Placeholder")) == 1:
            return None
    return shape


def parse_input_shape(text: str) -> dict[str, Shape]:
    """Parses atc's `a:1,28,28,1;b:1,10`. A size of -1 stays dynamic, and `c:` is a scalar."""
    shapes = {}
    for item in filter(None, text.replace(" ", "").split(";")):
        name, _, sizes = item.rpartition(":")
        if not name or not re.fullmatch(r"((-1|[1-9]\d{0,8})(,|$))*", sizes):
            raise InputError(f"--input_shape takes name:1,224,224,3, and {item!r} is not that.")
        numbers = map(int, filter(None, sizes.split(",")))
        shapes[plain_edge(name)] = tuple(None if size == -1 else size for size in numbers)
    return shapes


def sizes_text(shape: Shape) -> str:
    """Spells a shape as --input_shape does."""
    return ",".join("-1" if size is None else str(size) for size in shape)


def with_input_shapes(graph: Graph, shapes: Mapping[str, Shape | None]) -> Graph:
    """Gives inputs these shapes. As in atc, naming any other tensor cuts the graph there."""
    placeholders, reroute = [], {}
    for edge, shape in shapes.items():
        dtype = tensor_type(graph, edge)[0]
        is_input = graph[edge].op == "Placeholder"
        declared = declared_shape(graph, graph[edge]) if is_input else None
        if not tf.TensorShape(declared).is_compatible_with(shape):
            raise InputError(
                f"--input_shape makes {edge} {shape_text(shape)}, "
                f"but the model was built for {shape_text(declared)}."
            )
        name = input_name(graph, edge)
        placeholders.append(new_placeholder(name, dtype, shape))
        if name != edge:
            reroute[node_name(edge), port(edge)] = name
    nodes = [*(rerouted(node, reroute) for node in graph), *placeholders] if shapes else []
    return Graph(nodes, graph.outputs, graph.header) if nodes else graph


def tensor_type(graph: Graph, edge: str) -> tuple[tf.DType, Shape | None]:
    """Returns the type and the shape of a tensor that --input_shape names."""
    name = node_name(edge)
    if name in graph.nodes and graph[name].op == "Placeholder" and not port(edge):
        dtype, shape = dtype_of(graph[name]), declared_shape(graph, graph[name])
    else:
        tensors = Imported(graph.pruned_to([name])).tensors(name) if name in graph.nodes else None
        if tensors is None or 0 < len(tensors) <= port(edge):
            raise InputError(
                f"--input_shape names {edge}, which the outputs do not need or the graph lacks. "
                f"Its inputs are: {', '.join(input_shapes(graph))}"
            )
        tensor = tensors[port(edge)] if tensors else None
        dtype, shape = (
            (tf.float32, None) if tensor is None else (tensor.dtype, shape_from(tensor.shape))
        )
    # A checkpoint records what Python knew, which for a queue or an old Placeholder is more.
    recorded = attribute(graph[name], "_output_shapes").list.shape[port(edge) :]
    if recorded and tf.TensorShape(shape).is_compatible_with(recorded[0]):
        shape = shape_from(tf.TensorShape(shape).merge_with(recorded[0]))
    return dtype, shape


def input_name(graph: Graph, edge: str) -> str:
    """Names the input of a cut: as the tensor's node, unless that has other results too."""
    name = node_name(edge)
    if {edge, *graph.results_read(name)} == {name}:
        return name
    return graph.unused_name(f"{name}_{port(edge)}")


def with_batch(shape: Shape, batch: int) -> Shape:
    return (batch, *shape[1:]) if shape and shape[0] is None else shape


def with_open_batches_at(graph: Graph, batch: int) -> Graph:
    """Gives this size to the first dimension of each input, where that is dynamic."""
    shapes = input_shapes(graph).items()
    return with_input_shapes(graph, {name: with_batch(s, batch) for name, s in shapes if s})


def sample_inputs(graph: Graph, batch: int, side: int = 64) -> dict[str, np.ndarray]:
    """Floats from 0 to 1. `batch` and `side` stand in for unknown sizes."""
    sizes = {
        name: [side if size is None else size for size in with_batch(shape or (), batch)]
        for name, shape in input_shapes(graph).items()
    }
    return seeded_values(graph, sizes, seed=batch)


# What may lie between an input and its first layer, and leaves every axis in its place.
_KEEPS_AXES = (
    *(*ARITHMETIC, *IDENTITIES),
    *("Cast", "ClipByValue", "Neg", "Relu", "Relu6", "Tanh", "Sigmoid", "Log", "Abs", "Sqrt"),
    *("Pad", "PadV2", "MirrorPad", "Slice", "StridedSlice", "Split", "ConcatV2", "ReverseV2"),
)


def has_channels_first(graph: Graph, name: str, rank: int) -> bool:
    """Reads the layout of a 4-D or 5-D input from its first layer, through any Transpose."""
    waiting = deque([(name, list(range(rank)))] if rank in (4, 5) else [])
    seen = {name}
    while waiting:
        producer, axes = waiting.popleft()
        for node in graph.consumers(producer):
            data_format = attribute(node, "data_format").s
            # A BiasAdd says NHWC by default, wherever the channels are.
            if len(data_format) == rank and (node.op, data_format) != ("BiasAdd", b"NHWC"):
                return bool(axes[data_format.find(b"C")] == 1)
            if node.name in seen:
                continue
            seen.add(node.name)
            order = graph.constant(node.input[-1]) if node.op == "Transpose" else None
            if order is not None and sorted(order.flat) == list(range(rank)):
                waiting.append((node.name, [axes[axis] for axis in order.flat]))
            elif node.op in _KEEPS_AXES:
                waiting.append((node.name, axes))
    return False
