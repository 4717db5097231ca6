"""The inputs and outputs that the .om will have, and the flags that make atc give it those."""

from __future__ import annotations

from typing import Container, Mapping, Sequence

from ascend_mnist.checker.report import Endpoint
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import has_channels_first, input_shapes, with_input_shapes
from ascend_mnist.graph.nodes import dtype_of, node_name
from ascend_mnist.tensors import Shape


def with_given_inputs(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    """As in atc, naming an inner node makes it an input, and what fed only that node goes."""
    cut = with_input_shapes(graph, shapes)
    upstream = graph.ancestors(shapes) - set(shapes)
    if not upstream:
        return cut
    needed = reachable(set(cut.nodes) - upstream, lambda name: cut[name].input)
    return Graph((node for node in cut if node.name in needed), cut.outputs, cut.header)


def inputs(graph: Graph, given: Sequence[str], training_switches: Container[str]) -> list[Endpoint]:
    """In the graph's order, unless --input_shape names them all. Scalars cannot stand in it."""
    shapes = {n: () if n in training_switches else s for n, s in input_shapes(graph).items()}
    names = sorted(shapes, key=lambda name: shapes[name] == ())
    if all(name in given for name in names if shapes[name] != ()):
        names.sort(key=lambda name: len(given) if shapes[name] == () else given.index(name))
    return [Endpoint(name, dtype_of(graph[name]).name, shapes[name]) for name in names]


def order_notes(graph: Graph, inputs: list[Endpoint]) -> list[str]:
    names = [end.name for end in inputs if end.shape != ()]
    in_graph = [name for name in input_shapes(graph) if name in names]
    note = (
        f"The .om takes {', '.join(names)}, as --input_shape orders them. "
        f"bins, infer and kit use the graph's order: {', '.join(in_graph)}."
    )
    return [] if names == in_graph else [note]


def outputs(graph: Graph, with_batch_of_one: Imported, inputs: list[Endpoint]) -> list[Endpoint]:
    has_open_batch = any(end.shape and end.shape[0] is None for end in inputs)
    found = []
    for name in graph.outputs:
        tensor, shape = with_batch_of_one.tensor(name), with_batch_of_one.shape(name)
        if has_open_batch and shape and shape[0] == 1:
            shape = (None, *shape[1:])
        found.append(Endpoint(name, None if tensor is None else tensor.dtype.name, shape))
    return found


def input_format(graph: Graph, inputs: list[Endpoint]) -> str | None:
    """atc takes one format for all the inputs."""
    for end in inputs:
        if end.shape and has_channels_first(graph, end.name, len(end.shape)):
            return "NCHW" if len(end.shape) == 4 else "NCDHW"
    return None


def needs_out_nodes(graph: Graph, imported: Imported) -> bool:
    """Left alone, atc gives every tensor of every leaf, in an order of its own."""
    read = {node_name(edge) for node in graph for edge in node.input}
    leaves = [node.name for node in graph if node.input and node.name not in read]
    is_plain = (
        leaves == list(graph.outputs) and sum(len(imported.tensors(n)) or 1 for n in leaves) == 1
    )
    return bool(graph.outputs) and not is_plain
