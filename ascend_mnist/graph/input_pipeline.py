"""Finds the input pipeline (a parser, decoder, iterator or queue), and where to cut it off."""

from __future__ import annotations

import re
from typing import Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import tensor_type
from ascend_mnist.graph.nodes import (
    data_inputs,
    dtype_of,
    is_numeric,
    new_placeholder,
    node_name,
    plain_edge,
)
from ascend_mnist.graph.ops import GATHERS, LAYERS, PLACEHOLDERS, SELECTS
from ascend_mnist.graph.safety import with_functions
from ascend_mnist.tensors import Shape

_READERS = re.compile(r"IteratorGetNext.*|QueueDequeue.*|Parse.*Example.*|DecodeCSV|Unstage")
_DECODERS = re.compile(r"Decode.*|ParseTensor|Audio(Spectrogram|Microfrontend)|Mfcc|.*PyFunc.*")
# These collect the results of a branch or a loop, as in tf.image.decode_image and tf.map_fn.
_JOIN_RESULTS = ("Merge", "TensorArrayGatherV3", "TensorListStack")
_BEFORE_JOIN = ("Identity", "Cast", "Squeeze", "Reshape")
# These turn a sparse or ragged feature into a plain tensor, which the next ops complete.
_MAKES_DENSE = re.compile(
    r"Sparse(ToDense|Segment.*|TensorDenseMatMul)|Segment(Sum|Mean)|RaggedTensorToTensor"
)
_COMPLETES_DENSE = ("Identity", *SELECTS, "Reshape", "DivNoNan")
# These give a decoded picture or record its size.
_SIZING = re.compile(r"Reshape|EnsureShape|Resize.*|CropAndResize")


def input_tensors(graph: Graph) -> list[str]:
    """Lists the tensors that bring data in. Switches, file names and iterator handles do not."""
    readers = [node.name for node in graph if _is_reader(node)]
    edges = [edge for name in readers for edge in graph.results_read(name)]
    edges += [node.name for node in _stored_decoders(graph)]
    for node in graph.of_type(*PLACEHOLDERS):
        only_selects = dtype_of(node) == tf.string and (readers or node.op != "Placeholder")
        if dtype_of(node) != tf.bool and not only_selects:
            edges.append(node.name)
    return edges


def find_pipeline_nodes(graph: Graph) -> list[tf.NodeDef]:
    """Lists the nodes that take in something other than a numeric tensor, which no .om can."""
    texts = [node for node in graph.of_type("Placeholder") if not is_numeric(dtype_of(node))]
    needed = graph.ancestors(graph.outputs)
    pipeline = [*texts, *filter(_is_reader, graph), *_stored_decoders(graph)]
    return [node for node in pipeline if node.name in needed]


def find_cuts(graph: Graph) -> list[str]:
    """Lists the first numeric tensors behind the input pipeline."""
    pipeline = [node.name for node in find_pipeline_nodes(graph)]
    if not pipeline:
        return []
    imported = Imported(graph)
    fed = graph.descendants(pipeline) & graph.ancestors(graph.outputs)

    last = [*pipeline, *_decoding_nodes(graph, imported, fed), *_dense_features(graph, fed)]
    front = graph.ancestors(last) & fed
    edges = [
        plain_edge(edge)
        for node in graph
        if node.name in fed and node.name not in front
        for edge in data_inputs(node)
        if node_name(edge) in front
    ]
    return list(dict.fromkeys(_first_with_sizes(graph, imported, edge) for edge in edges))


def _is_reader(node: tf.NodeDef) -> bool:
    """Returns whether each of the node's results is an input, such as pictures and labels."""
    return bool(_READERS.fullmatch(node.op))


def _stored_decoders(graph: Graph) -> list[tf.NodeDef]:
    """Finds the decoder of a graph that has no input. Users feed their picture in its place."""
    has_input = graph.of_type("Placeholder") or any(map(_is_reader, graph))
    return [] if has_input else [node for node in graph if node.op.startswith("Decode")]


def _decoding_nodes(graph: Graph, imported: Imported, fed: set[str]) -> set[str]:
    """Finds the decoders, each with its whole loop or branch, as a cut cannot be inside one."""

    def decodes(node: tf.NodeDef) -> bool:
        tensors = [imported.tensor(edge) for edge in data_inputs(node)]
        reads_text = any(tensor is not None and tensor.dtype == tf.string for tensor in tensors)
        ops = (each.op for each in with_functions([node], graph.header.library))
        return reads_text or any(map(_DECODERS.fullmatch, ops))

    found = {name for name in fed if decodes(graph[name])}
    for loop in find_loops(graph):
        if loop.nodes & found:
            found |= loop.nodes
    for node in graph.of_type(*_JOIN_RESULTS):
        sources = {graph.source(edge, _BEFORE_JOIN).name for edge in data_inputs(node)}
        if node.name in fed and sources & found:
            found.add(node.name)
    return found


def _dense_features(graph: Graph, fed: set[str]) -> Iterator[str]:
    """Finds where sparse features become dense. Before that, their sizes depend on the data."""
    after_layers = graph.descendants(node.name for node in graph.of_type(*LAYERS))
    for name in fed - after_layers:
        if _MAKES_DENSE.fullmatch(graph[name].op):
            readers = graph.value_readers(name)
            while len(readers) == 1 and readers[0].op in _COMPLETES_DENSE:
                name = readers[0].name
                readers = graph.value_readers(name)
            yield name


def _first_with_sizes(graph: Graph, imported: Imported, start: str) -> str:
    """Returns the tensor, or a later one in front of all weights if only that has known sizes."""
    if _has_sizes(tensor_type(graph, start)[1]):
        return start
    readers = {node.name for node in graph.value_readers(start)}
    later = graph.value_descendants(readers)
    weighted = [node.name for node in graph.of_type(*LAYERS, *GATHERS) if node.name in later]
    candidates = later - graph.descendants(weighted) - set(graph.outputs)
    for node in graph:
        is_sizing = node.name in candidates and _SIZING.fullmatch(node.op)
        if is_sizing and _has_sizes(imported.shape(node.name)):
            cut = graph.edited([new_placeholder(node.name, tf.float32, None)])
            if readers.isdisjoint(cut.ancestors(cut.outputs) - {node.name}):
                return str(node.name)
    return start


def _has_sizes(shape: Shape | None) -> bool:
    return shape is not None and None not in (shape[1:] or shape)
