"""Chooses a model's inputs: where the graph is cut, their shapes, and their batch size."""

from __future__ import annotations

import shlex
from typing import Collection, Iterator, Mapping

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.data_dependent import unfoldable_ranges
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.input_pipeline import find_cuts, find_pipeline_nodes
from ascend_mnist.graph.inputs import (
    input_name,
    input_shapes,
    sizes_text,
    tensor_type,
    with_input_shapes,
    with_open_batches_at,
)
from ascend_mnist.graph.nodes import (
    attribute,
    dtype_of,
    is_channels_first,
    is_numeric,
    new_placeholder,
    node_name,
    plain_edge,
)
from ascend_mnist.graph.ops import ARITHMETIC, MATRIX_PRODUCTS, PLACEHOLDERS
from ascend_mnist.graph.settings import set_inputs
from ascend_mnist.rewrites.edits import Notes
from ascend_mnist.rewrites.loops.unroll import unroll_loops
from ascend_mnist.tensors import Shape, shape_text


def select_inputs(job: Job, shapes: Mapping[str, Shape]) -> None:
    """Applies the user's shapes and cuts, and then the cuts that the signature declares."""
    declared = {key: plain_edge(edge) for key, edge in job.source.inputs.items()}
    wanted = {declared.get(edge, edge): shape for edge, shape in shapes.items()}
    _cut(job, {edge: _with_declared_batch(job, edge, shape) for edge, shape in wanted.items()})
    shapeless = [name for name, shape in input_shapes(job.graph).items() if shape is None]
    _cut(job, {name: tensor_type(job.graph, name)[1] for name in shapeless})
    for key, edge in declared.items():
        node = job.graph.nodes.get(node_name(edge))
        if node is None:
            continue
        if edge not in wanted and node.op not in PLACEHOLDERS:
            dtype, shape = tensor_type(job.graph, edge)
            if not is_numeric(dtype):
                continue
            _cut(job, {edge: shape})
        name = next((name for name in job.origins if job.origins[name] == edge), edge)
        if name != key:
            job.notes.append(f"The signature's input {key} is called {name}.")


def keep_optional_inputs(job: Job) -> None:
    """Makes each optional input a required one, because an .om has no default values."""
    for node in job.graph.of_type("PlaceholderWithDefault"):
        is_set = node.name in job.settings or node.name in job.defaults
        if is_numeric(dtype_of(node)) and not is_set and node.name in job.graph.nodes:
            job.notes.append(
                f"The optional input {node.name} must now always be given. "
                f"To build its default in: --set {node.name}=default"
            )
            shape = tensor_type(job.graph, node.name)[1]
            if shape is None:
                shape = tensor_type(job.graph, plain_edge(node.input[0]))[1]
            _cut(job, {node.name: shape})


def dropped_input_notes(job: Job, kept: Collection[str]) -> Iterator[str]:
    """Names the cuts, and the model's inputs that are not among the result's, `kept`."""
    graph, declared = job.source.graph, job.source.inputs
    keys = {node_name(edge): key for key, edge in declared.items()}
    keys = keys or {name: name for name in input_shapes(graph)}
    origins = [job.origin(name) for name in kept if node_name(job.origin(name)) in graph.nodes]
    cuts = [edge for edge in origins if graph[edge].op not in PLACEHOLDERS]
    if cuts:
        yield f"The graph is cut at {', '.join(cuts)}. The nodes in front of the cut are removed."
    used = {*job.defaults, *job.settings, *map(node_name, origins)}
    dropped = [key for name, key in keys.items() if name not in used]
    if dropped:
        yield f"Inputs left out, because the outputs do not need them: {', '.join(dropped)}."


def ask_for_cuts(job: Job) -> None:
    """Suggests cutting off the input pipeline. The user's program must then do that work."""
    pipeline = find_pipeline_nodes(job.graph)
    if not pipeline:
        return
    front = ", ".join(f"{node.name} ({_describe(node)})" for node in pipeline)
    cuts = {edge: tensor_type(job.graph, edge)[1] for edge in find_cuts(job.graph)}
    if not cuts:
        raise CommandError(
            f"An .om takes only tensors of numbers, and the outputs are made directly from {front}."
        )
    job.questions.append(
        f"An .om takes only tensors of numbers, and this graph starts with {front}. "
        f"The network's input is {', '.join(cuts)}. If the graph is cut there, "
        "your own program must do the work in front of the cut."
    )
    suggested = job.suggested.input_shape
    suggested.update({edge: sizes_text(shape or ()) for edge, shape in cuts.items()})
    _cut(job, cuts)
    for edge in [edge for edge in suggested if edge not in cuts]:
        if node_name(edge) not in job.graph.nodes and edge not in job.origins.values():
            del suggested[edge]


def ask_for_ranks(job: Job) -> None:
    """Asks for the shape of each input whose rank the graph does not record."""
    if None not in input_shapes(job.graph).values():
        return
    graph = remove_dead_branches(set_inputs(job.graph, job.settings))
    needed = graph.ancestors(graph.outputs)
    unknown = [n for n, shape in input_shapes(graph).items() if shape is None and n in needed]
    if unknown:
        job.questions.append(
            f"The graph does not record the shape of {', '.join(unknown)}. Give it with "
            "--input_shape. A size of -1 stays dynamic, and a scalar has no sizes after its colon."
        )
    for name in unknown:
        job.suggested.input_shape[job.origin(name)] = _sizes_for_first_layer(graph, name)


def ask_for_sizes(job: Job, failure: CommandError) -> None:
    """Asks for the dynamic dimensions of a model that failed on the sizes that we tried."""
    shapes = {name: shape for name, shape in _data_shapes(job).items() if None in shape[1:]}
    if shapes:
        described = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
        job.questions.append(
            f"{failure}\nWe chose trial sizes for the dynamic dimensions of {described}. "
            "Give the real ones with --input_shape."
        )
    for name, shape in shapes.items():
        sizes = sizes_text((shape[0] or 1, *shape[1:]))
        job.suggested.input_shape[job.origin(name)] = sizes.replace("-1", "SIZE")
    job.raise_questions()


def ask_for_batch(job: Job) -> None:
    """Asks for the batch size of a graph that declares none, but does not work with 1."""
    shapes = {name: shape for name, shape in _data_shapes(job).items() if shape[0] is None}
    if not shapes:
        return
    graph = unroll_loops(set_inputs(job.graph, job.settings), Notes())
    failure = Imported(with_open_batches_at(graph, 1)).failure
    if not failure or Imported(graph).failure:
        return
    job.questions.append(
        f"The graph declares no batch size, and does not work with a batch of 1: {failure}\n"
        "Give the batch size that it was built for. To change it, run fix again on the result."
    )
    for name, shape in shapes.items():
        job.suggested.input_shape[job.origin(name)] = sizes_text(shape).replace("-1", "BATCH", 1)
    job.raise_questions()


def share_declared_batch(job: Job) -> bool:
    """Gives the batch size that some inputs declare to the others, such as an RNN's lengths.

    Returns whether any input changed.
    """
    declared, shapes = input_shapes(job.source.graph), _data_shapes(job)
    batches = {name: (declared.get(job.origin(name)) or [None])[0] for name in shapes}
    followers = [name for name in shapes if batches[name] is None]
    fixed = set(batches.values()) - {None}
    if len(fixed) != 1 or not followers:
        return False
    (batch,) = fixed
    job.graph = job.graph.edited(
        new_placeholder(name, dtype_of(job.graph[name]), (batch, *shapes[name][1:]))
        for name in followers
    )
    if job.batches:
        job.batches.update(dict.fromkeys(followers, next(iter(job.batches.values()))))
    else:
        names = ", ".join(followers)
        job.notes.append(f"The batch of {names} is now {batch}, as the other inputs need that.")
    return True


def fix_batch_for_loops(job: Job, rewritten: Graph) -> bool:
    """Sets a dynamic batch to 1 if the model maps a function over its rows, as tf.map_fn does.

    Returns whether it did. A -1 that the user gave stays.
    """
    loops = find_loops(rewritten)
    shapes = {name: shape for name, shape in _data_shapes(job).items() if shape[0] is None}
    is_asked_for = any(sizes.startswith("-1") for sizes in job.request.input_shape.values())
    if not shapes or is_asked_for:
        return False
    staying = loops and find_loops(unroll_loops(with_open_batches_at(rewritten, 1), Notes()))
    if len(staying) == len(loops) and not unfoldable_ranges(rewritten):
        return False
    job.graph = with_open_batches_at(job.graph, 1)
    flag = ";".join(
        f"{job.origin(name)}:{sizes_text(shape).replace('-1', 'N', 1)}"
        for name, shape in shapes.items()
    )
    job.notes.append(
        f"The batch of {', '.join(shapes)} is now 1, because the model maps over its rows, "
        f"and atc needs their number. For another batch: --input_shape {shlex.quote(flag)}"
    )
    return True


def _data_shapes(job: Job) -> dict[str, Shape]:
    """Returns the shapes of the inputs that have a first dimension, and are not state or set."""
    others = {*job.settings, *(state.input for state in job.states)}
    return {n: shape for n, shape in input_shapes(job.graph).items() if shape and n not in others}


def _with_declared_batch(job: Job, edge: str, shape: Shape) -> Shape:
    """Keeps a tensor's fixed batch for now, and records the new one for a rewrite to apply."""
    declared = tensor_type(job.graph, edge)[1]
    if not declared or len(shape) != len(declared) or declared[0] in (None, shape[0]):
        return shape
    if not tf.TensorShape(declared[1:]).is_compatible_with(shape[1:]):
        return shape
    job.batches[input_name(job.graph, edge)] = shape[0]
    return (declared[0], *shape[1:])


def _sizes_for_first_layer(graph: Graph, name: str) -> str:
    """Returns the sizes that the first layer's weights show, with blanks for the rest."""
    for node in graph.value_readers(name):
        operand = graph.constant(node.input[-1])
        is_scaling = operand is not None and operand.size == 1 and node.op in ARITHMETIC
        if is_scaling or node.op in ("Identity", "Cast"):
            return _sizes_for_first_layer(graph, node.name)
        if operand is None:
            continue
        if node.op in MATRIX_PRODUCTS and operand.ndim == 2:
            is_transposed = attribute(node, "transpose_b").b or attribute(node, "adj_y").b
            return f"1,{operand.shape[1 if is_transposed else 0]}"
        if node.op in ("Conv2D", "DepthwiseConv2dNative") and operand.ndim == 4:
            layout = "1,{},SIZE,SIZE" if is_channels_first(node) else "1,SIZE,SIZE,{}"
            return layout.format(operand.shape[2])
        if node.op == "Reshape" and operand.size > 1 and (operand.flat[1:] > 0).all():
            return ",".join(str(max(size, 1)) for size in operand.flat)
    return "SIZES"


def _describe(node: tf.NodeDef) -> str:
    return f"a {dtype_of(node).name} input" if node.op == "Placeholder" else str(node.op)


def _cut(job: Job, shapes: Mapping[str, Shape | None]) -> None:
    cut = with_input_shapes(job.graph, shapes)
    for edge in shapes:
        name = input_name(job.graph, edge)
        if name != edge:
            job.origins[name] = edge
            job.notes.append(f"The input at {edge} is called {name}.")
    job.graph = cut.pruned_to(cut.outputs)
