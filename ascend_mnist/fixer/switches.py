"""Builds in the inputs whose value the graph shows, such as a training switch, or asks."""

from __future__ import annotations

from typing import Any, Iterable

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import (
    declared_shape,
    input_shapes,
    sample_inputs,
    with_open_batches_at,
)
from ascend_mnist.graph.nodes import (
    const_size,
    const_value,
    data_inputs,
    dtype_of,
    is_random,
    node_name,
)
from ascend_mnist.graph.ops import BRANCHES, SWITCHES, WHILES
from ascend_mnist.graph.patterns import find_masks
from ascend_mnist.graph.runner import run_once, scalar_value
from ascend_mnist.graph.settings import parse_settings, set_inputs
from ascend_mnist.graph.training_mode import graph_at, inference_settings, scalar_inputs
from ascend_mnist.rewrites.edits import Notes
from ascend_mnist.rewrites.loops.unroll import unroll_loops

# For each op, the input that gives the size of its result.
_SIZE_INPUTS = {
    "Fill": 0,
    "Reshape": 1,
    "Tile": 1,
    "BroadcastTo": 1,
    "Range": 1,
    "TopKV2": 1,
    "ResizeBilinear": 1,
    "ResizeNearestNeighbor": 1,
}
_TRIAL_BATCH = 3  # its neighbours are not 1, which would broadcast


def select_settings(job: Job, kept: Iterable[str]) -> None:
    """Sets the switches, apart from those in `kept`, which must stay as they are."""
    kept = {*kept, *_set_as_asked(job)}
    graph = set_inputs(job.graph, job.settings)
    if graph.of_type(*WHILES) and scalar_inputs(graph):  # a switch may be inside the loop's body
        graph = unroll_loops(graph, Notes())
    scalars = [n for n in scalar_inputs(graph) + _constant_flags(graph) if n.name not in kept]
    for name, value in inference_settings(graph, scalars).items():
        node = job.graph.nodes.get(name)  # None for a constant that unrolling made
        if node and (node.op != "Const" or const_value(node) != value):
            _set(job, name, value, "to turn training off")

    undecided = {node.name for node in scalars} - set(job.settings)
    if undecided:
        graph = remove_dead_branches(set_inputs(job.graph, job.settings))
        for node in scalar_inputs(graph):
            if node.name in undecided:
                _settle(job, graph, node)


def _set_as_asked(job: Job) -> list[str]:
    """Applies the user's --set, and returns the nodes that it names."""
    declared, asked = job.source.inputs, job.request.settings
    given = {node_name(declared.get(name, name)): text for name, text in asked.items()}
    optional = [node.name for node in job.graph.of_type("PlaceholderWithDefault")]
    job.defaults = [name for name in optional if given.get(name) == "default"]
    job.settings = parse_settings(job.graph, {n: given[n] for n in given if n not in job.defaults})
    job.notes += [f"Set {name} = {text}, as you asked." for name, text in given.items()]
    return list(given)


def _settle(job: Job, graph: Graph, node: tf.NodeDef) -> None:
    """Sets a scalar that selects a branch, a rate or a size, asks for it, or leaves it an input."""
    name, is_flag = node.name, dtype_of(node) == tf.bool
    needed = graph.ancestors(graph.outputs)
    sizes = [n.input[_SIZE_INPUTS[n.op]] for n in graph.of_type(*_SIZE_INPUTS) if n.name in needed]
    is_size = name in _deciding(graph, sizes)
    is_rate = name in graph.value_ancestors(mask.threshold for mask in find_masks(graph))
    if not (is_size or is_rate or name in _deciding(graph, _conditions(graph))):
        return
    default = scalar_value(graph, node.input[0]) if data_inputs(node) else None
    if default is not None and (not is_flag or _is_default_for_inference(job, name, default)):
        _set(job, name, default, "its default")
    elif is_size and dtype_of(node).is_integer and _must_equal_batch(graph, node):
        job.graph = with_open_batches_at(job.graph, 1)
        _set(job, name, _batch_of(job.graph) or 1, "the batch, as no other value runs")
    else:
        # With the shape [1] it is data, such as a length. So is a size that no output's shape has.
        is_data = declared_shape(graph, node) or (is_size and _has_fixed_outputs(graph))
        if is_flag or is_rate or not is_data:
            _ask(job, node)


def _set(job: Job, name: str, number: Any, why: str) -> None:
    job.settings[name] = value = np.array(number, dtype_of(job.graph[name]).as_numpy_dtype)
    job.notes.append(f"Set {name} = {value}, {why}. For another value: --set {name}=VALUE")


def _ask(job: Job, node: tf.NodeDef) -> None:
    name, dtype = node.name, dtype_of(node)
    values = f"false or {name}=true" if dtype == tf.bool else "VALUE"
    sizes = ",".join(str(size or 1) for size in declared_shape(job.graph, node) or ())
    job.questions.append(
        f"The input {name} selects a branch, a dropout rate or a size, and the graph does not "
        f"show which value inference needs. Give it with --set {name}={values}, "
        f"or keep it as an input with --input_shape {name}:{sizes}"
    )
    job.suggested.settings[name] = "VALUE"
    job.settings[name] = np.array(dtype != tf.bool, dtype.as_numpy_dtype)  # for the other questions


def _is_default_for_inference(job: Job, name: str, default: float) -> bool:
    """Returns whether the model's signature omits the flag, or the flag only turns noise on."""
    if job.source.inputs and name not in map(node_name, job.source.inputs.values()):
        return True
    graph = set_inputs(job.graph, job.settings)
    off, on = ({n.name for n in graph_at(graph, name, value) if is_random(n)} for value in (0, 1))
    return not default and off < on


def _must_equal_batch(graph: Graph, node: tf.NodeDef) -> bool:
    """Returns whether the graph runs with this input at the batch size, but not one off it.

    Many recurrent models are told their batch size, for the shape of their first state.
    """
    batch = _batch_of(graph) or _TRIAL_BATCH

    def runs(value: int) -> bool:
        trial = graph_at(graph, node.name, value)
        try:
            run_once(trial, trial.outputs, sample_inputs(trial, batch))
        except CommandError:
            return False
        return True

    return runs(batch) and not runs(batch + 1) and not runs(batch - 1)


def _batch_of(graph: Graph) -> int | None:
    """Returns the first size of the input with the most dimensions."""
    shapes = [shape for shape in input_shapes(graph).values() if shape]
    return max(shapes, key=len)[0] if shapes else None


def _has_fixed_outputs(graph: Graph) -> bool:
    imported = Imported(with_open_batches_at(graph, 1))
    return all(tf.TensorShape(imported.shape(name)).is_fully_defined() for name in graph.outputs)


def _constant_flags(graph: Graph) -> list[tf.NodeDef]:
    """Finds the training switches that some libraries keep in a variable, now a constant."""
    sources = {graph.source(edge).name for edge in _conditions(graph)}
    flags = [node for node in graph.of_type("Const") if node.name in sources and not node.input]
    return [node for node in flags if dtype_of(node) == tf.bool and const_size(node) == 1]


def _conditions(graph: Graph) -> list[str]:
    """Lists the conditions of the branches that the outputs' values pass through."""
    # A constant is tied to its branch by a control edge.
    needed = reachable(graph.outputs, lambda name: data_inputs(graph[name]) or graph[name].input)
    switches = [node.input[1] for node in graph.of_type(*SWITCHES) if node.name in needed]
    return switches + [node.input[0] for node in graph.of_type(*BRANCHES) if node.name in needed]


def _deciding(graph: Graph, edges: Iterable[str]) -> set[str]:
    """Returns the nodes behind those of the tensors that no data input affects."""
    scalars = {node.name for node in scalar_inputs(graph)}
    shapes = input_shapes(graph)
    # A float of unknown rank may well be the picture.
    unsure = {n for n in shapes if shapes[n] is None and dtype_of(graph[n]).is_floating}
    data = graph.value_descendants(name for name in shapes if name in unsure or name not in scalars)
    return graph.value_ancestors(edge for edge in edges if node_name(edge) not in data)
