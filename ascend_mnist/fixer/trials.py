"""The conditions of the comparison: seeded inputs, the user's own rows, and fixed noise."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any, Iterable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.graph import limits
from ascend_mnist.graph.functions import function_body
from ascend_mnist.graph.graph import Graph, header_of
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes, with_input_shapes
from ascend_mnist.graph.nodes import (
    attribute,
    data_inputs,
    is_random,
    new_const,
    node_name,
    plain_edge,
)
from ascend_mnist.graph.patterns import find_masks, masked_nodes
from ascend_mnist.graph.runner import scalar_value
from ascend_mnist.graph.samples import seeded_values
from ascend_mnist.loaders.original import Feed, with_constant_input
from ascend_mnist.runtime.internals import op_definition
from ascend_mnist.tensors import Shape, TensorSpec

SIDES = (32, 256)  # for dynamic dimensions. The second is for networks that halve a picture often
LARGEST_BATCH = 4
_UNIT, _SIGNED, _PIXELS = (0, 1), (-3, 3), (0, 255)
_UNNAMED = "arr_0"  # as np.savez calls an array that has no name
_FEWER_ROWS = "Give --inputs fewer rows."
_SEED = np.array([1, 2], np.int64)
# Each op's stateless form, and the position of its seed. That draws the same in every step of a
# loop, as the copies in an unrolled loop do.
_STATELESS = {
    "RandomStandardNormal": ("StatelessRandomNormal", 1),
    "RandomUniform": ("StatelessRandomUniform", 1),
    "RandomUniformInt": ("StatelessRandomUniformInt", 1),
    "TruncatedNormal": ("StatelessTruncatedNormal", 1),
    "Multinomial": ("StatelessMultinomial", 2),
}


@dataclass(frozen=True)
class Trial:
    """The recipe for the seeded inputs of one call."""

    side: int
    span: tuple[float, float] = _UNIT
    batch: int = 1
    first_batch: int | None = None  # for the first input, to show that two batches may differ
    is_wide: bool = False  # whether an input's last dynamic dimension is twice the side
    is_padded: bool = False  # whether each input ends in zeros, which masks look for

    def sizes(self, shapes: Mapping[str, Shape]) -> dict[str, list[int]]:
        sizes = {}
        batch = self.first_batch or self.batch
        for name, shape in shapes.items():
            sizes[name] = [self.side if size is None else size for size in shape]
            dynamic_axes = [axis for axis, size in enumerate(shape) if size is None]
            if self.is_wide and dynamic_axes:
                sizes[name][dynamic_axes[-1]] *= 2
            if 0 in dynamic_axes:
                sizes[name][0], batch = batch, self.batch
        return sizes

    def feed(self, graph: Graph, shapes: Mapping[str, Shape], seed: int) -> Feed:
        feed = seeded_values(graph, self.sizes(shapes), seed, *self.span)
        for value in feed.values() if self.is_padded else ():
            if value.ndim > 1:
                value[:, value.shape[1] - value.shape[1] // 4 :] = 0
        return feed


def usual_trials(side: int) -> list[Trial]:
    """Returns calls in a row that most models accept."""
    return [
        Trial(side),
        Trial(side, _SIGNED, batch=2, is_padded=True),
        Trial(side, _PIXELS, is_wide=True),
    ]


def single_changes(side: int) -> list[Trial]:
    """Returns each change of the usual trials by itself, for a model that fails on those."""
    return [
        Trial(side, _SIGNED),
        Trial(side, _PIXELS),
        Trial(side, batch=2),
        Trial(side, is_padded=True),
        Trial(side, is_wide=True),
    ]


def unequal_batches(side: int, shapes: Mapping[str, Shape]) -> list[Trial]:
    """Gives the inputs different batches. If the original accepts that, the result must too."""
    if sum(shape[:1] == (None,) for shape in shapes.values()) < 2:
        return []
    batches = ((LARGEST_BATCH, 2), (1, 2), (2, 1))
    return [Trial(side, first_batch=first, batch=rest) for first, rest in batches]


def is_large(imported: Imported, side: int) -> bool:
    """Says whether a trial of the largest batch could pass the limits on memory."""
    graph = imported.graph
    shapes = {name: shape for name, shape in input_shapes(graph).items() if shape}
    if any(None in shape[1:] for shape in shapes.values()):
        sizes = Trial(side, is_wide=True).sizes(shapes)
        imported = Imported(with_input_shapes(graph, {name: tuple(sizes[name]) for name in sizes}))
        limits.require_small_tensors([t for name in graph.outputs for t in imported.tensors(name)])

    def total(names: Iterable[str]) -> int:
        tensors = (tensor for name in names for tensor in imported.tensors(name))
        return LARGEST_BATCH * sum(map(limits.tensor_bytes, tensors))

    computed = total(graph.value_descendants(shapes))
    return total(shapes) > limits.MOST_INPUT_BYTES or computed > limits.MOST_TENSOR_BYTES


def read_rows(inputs: Any) -> Feed:
    """Reads the user's rows from an .npz or .npy file, a mapping by name, or one array."""
    what = os.fspath(inputs) if isinstance(inputs, (str, os.PathLike)) else "inputs="
    try:
        if isinstance(inputs, (str, os.PathLike)):
            with open(what, "rb") as file:
                size = os.path.getsize(what)
                if zipfile.is_zipfile(what):
                    size = sum(each.file_size for each in zipfile.ZipFile(file).infolist())
                    file.seek(0)
                limits.require_at_most(size, limits.MOST_INPUT_BYTES, what, _FEWER_ROWS)
                return read_rows(np.load(file, allow_pickle=False))
        named = inputs if isinstance(inputs, Mapping) else {_UNNAMED: inputs}
        return {str(name): np.asarray(named[name]) for name in named}
    except OSError as error:
        raise InputError(f"{what} cannot be read: {error.strerror or error}") from error
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"--inputs takes arrays of numbers, as from np.savez(FILE, NAME=ROWS), and {what} "
            f"cannot be read as that: {first_line(error).split('. ')[0]}"
        ) from error


def calls_from_rows(rows: Feed, inputs: Sequence[TensorSpec], most_rows: int) -> list[Feed]:
    """Splits the user's rows into calls. An input with only one call's values gets them in each."""
    names = [each.name for each in inputs]
    if list(rows) == [_UNNAMED] and len(names) == 1:
        rows = dict(zip(names, rows.values()))
    if not rows or set(rows) != set(names):
        raise InputError(
            "--inputs needs one array for each input, under its name: "
            f"{', '.join(map(str, inputs))}. It has: {', '.join(rows) or 'none'}."
        )
    arrays = {each.name: _converted(rows[each.name], each) for each in inputs}
    batched = [each for each in inputs if each.shape and arrays[each.name].ndim == len(each.shape)]
    count = max((len(arrays[each.name]) for each in batched), default=0)
    fixed = (each.shape[0] for each in batched if each.shape and len(arrays[each.name]) == count)
    batch = next(filter(None, fixed), min(count, most_rows))
    pieces = {each.name: _pieces(arrays[each.name], each, batch) for each in inputs}
    calls = max(map(len, pieces.values()))
    is_uneven = any(len(arrays[e.name]) not in (count, (e.shape or ())[0] or 1) for e in batched)
    if is_uneven or any(len(each) not in (1, calls) for each in pieces.values()):
        counts = ", ".join(f"{name} has {len(a)}" for name, a in arrays.items() if a.ndim)
        raise InputError(f"The arrays of --inputs need the same number of rows, but {counts}.")
    return [{name: each[i % len(each)] for name, each in pieces.items()} for i in range(calls)]


def _converted(array: np.ndarray, spec: TensorSpec) -> np.ndarray:
    """Returns the array in the input's type. Refuses another shape, and a loss of values."""
    shape = spec.shape or ()
    wanted = shape if array.ndim == len(shape) + 1 else shape[1:]
    has_rank = array.ndim in (len(shape), len(shape) + 1)
    sizes_fit = all(size in (None, found) for size, found in zip(wanted, array.shape[1:]))
    if array.size and array.dtype.kind in "biuf" and has_rank and sizes_fit:
        with np.errstate(invalid="ignore"):
            converted = array.astype(spec.dtype)
        if spec.is_float or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"The input {spec} cannot take the array of --inputs, which is {array.dtype} "
        f"{list(array.shape)}. The rows go along the first axis, and each value must fit the type."
    )


def _pieces(array: np.ndarray, spec: TensorSpec, batch: int) -> list[np.ndarray]:
    """Splits an array into one piece for each call. The first rows fill up the last batch."""
    if array.ndim > len(spec.shape or ()):  # one entry for each call
        return [np.asarray(entry) for entry in array]
    if not spec.shape:
        return [array]
    size = spec.shape[0] or batch
    starts = range(0, len(array), size)
    return [np.take(array, range(start, start + size), 0, mode="wrap") for start in starts]


def dropout_feed(graph: Graph) -> dict[str, np.ndarray]:
    """Returns the feed that turns dropout off, with no change to the graph.

    Inference gives the average of what training gives. So a mask that multiplies is fed its
    average, which is the probability of keeping. One that selects can only keep or drop: it
    keeps all, and the factor 1 / keep beside it is fed 1.
    """
    feed = {}
    for mask in find_masks(graph):
        keep = mask.keep_probability(graph)
        if keep is None or not 0 < keep < 1:
            continue
        for node, tensor in masked_nodes(graph, mask):
            dtype = tf.as_dtype(attribute(node, "T").type).as_numpy_dtype
            if node.op == "Mul":
                (other,) = (edge for edge in data_inputs(node) if edge != tensor)
                feed[plain_edge(other)] = np.array(keep, dtype)
            else:
                feed[mask.node.name] = np.array(True)
                feed.update({edge: np.array(1, dtype) for edge in _factors(graph, tensor, keep)})
    return feed


def with_fixed_noise(graph: Graph) -> Graph:
    """Makes each random op draw the same noise at every call, in whichever graph it is."""
    library = graph.header.library
    nodes = [*graph, *(node for function in library.function for node in function.node_def)]
    ops = {node.op for node in nodes if is_random(node) and not node.op.startswith("Stateless")}
    if any(is_random(node) for function in library.function for node in function.node_def):
        graph = _with_dropout_off_in_functions(graph)
    return with_constant_input(graph, ops, _SEED, _fix_seed) if ops else graph


def _fix_seed(node: tf.NodeDef, seed: str) -> None:
    if node.op in _STATELESS:
        node.op, position = _STATELESS[node.op]
        node.input.insert(position, seed)
        if "Tout" in node.attr:
            node.attr["dtype"].type = node.attr["Tout"].type
        node.attr["Tseed"].type = tf.int64.as_datatype_enum
        for name in ("seed", "seed2", "Tout"):
            node.attr.pop(name, None)
    elif any(each.name == "seed" for each in getattr(op_definition(node.op), "attr", ())):
        node.attr["seed"].i, node.attr["seed2"].i = _SEED.tolist()


def _with_dropout_off_in_functions(graph: Graph) -> Graph:
    """Uses constants, because no feed reaches into a function, such as a loop's body."""
    header = header_of(graph.header)
    for function in header.library.function:
        body = function_body(graph, function.signature.name)
        if body is None:
            continue
        parameters = [tf.NodeDef(name=name) for name in body.parameters]
        feed = dropout_feed(Graph([*parameters, *body.nodes], (), header))
        for node in function.node_def:
            for index, edge in enumerate(node.input):
                if ":" in edge and node_name(edge) in feed:
                    node.input[index] = f"{node_name(edge)}/fed:output:0"
        function.node_def.extend(new_const(f"{name}/fed", value) for name, value in feed.items())
    return graph if header == graph.header else Graph(graph, graph.outputs, header)


def _factors(graph: Graph, tensor: str, keep: float) -> list[str]:
    node = graph.source(tensor)
    factor = {"Mul": 1 / keep, "RealDiv": keep, "Div": keep}.get(node.op)
    return [
        plain_edge(edge)
        for edge in reversed(data_inputs(node))
        if factor and math.isclose(scalar_value(graph, edge) or 0, factor, rel_tol=1e-3)
    ][:1]
