"""Gives a value to each scalar that selects training or inference."""

from __future__ import annotations

import re
from typing import Any, Iterable

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.constants import scalar_value
from ascend_mnist.graph.dropout import find_masks
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.inputs import declared_shape, input_shapes, with_open_batches_at
from ascend_mnist.graph.nodes import const_size, const_value, data_inputs, dtype_of, node_name
from ascend_mnist.graph.ops import BRANCHES, SWITCHES, WHILES
from ascend_mnist.graph.settings import parse_settings, set_inputs
from ascend_mnist.graph.training_mode import inference_settings, scalar_inputs
from ascend_mnist.rewrites.loops.unroll import unroll_loops
from ascend_mnist.rewrites.notes import Notes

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
_MEANS_TRAINING = re.compile("train|phase", re.IGNORECASE)


def select_settings(job: Job, kept: Iterable[str]) -> None:
    """`kept` are the inputs that the user gave a shape, and so wants as inputs."""
    kept = {*kept, *_set_as_asked(job)}
    graph = set_inputs(job.graph, job.settings)
    if graph.of_type(*WHILES) and scalar_inputs(graph):  # one may select inside the loop's body
        graph = unroll_loops(graph, Notes())
    scalars = [
        node for node in scalar_inputs(graph) + _constant_flags(graph) if node.name not in kept
    ]
    for name, value in inference_settings(graph, scalars).items():
        node = job.graph.nodes.get(name)  # None for a constant that unrolling made
        if node and (node.op != "Const" or const_value(node) != value):
            _set(job, name, value, "to turn training off")

    graph = remove_dead_branches(set_inputs(job.graph, job.settings))
    for node in (node for node in _selecting(graph) if node.name not in kept):
        default = scalar_value(graph, node.input[0]) if data_inputs(node) else None
        is_off = default == 0 and _MEANS_TRAINING.search(node.name)
        if _is_batch_size(node):
            job.graph = with_open_batches_at(job.graph, 1)
            batch = next((shape[0] for shape in input_shapes(job.graph).values() if shape), 1)
            _set(job, node.name, batch, "the batch of the inputs")
        elif default is not None and (is_off or dtype_of(node) != tf.bool):
            _set(job, node.name, default, "its default")
        else:
            _ask(job, node)


def _set_as_asked(job: Job) -> list[str]:
    """Returns the nodes that the user's --set names."""
    declared, asked = job.source.inputs, job.request.settings
    given = {node_name(declared.get(name, name)): text for name, text in asked.items()}
    optional = [node.name for node in job.graph.of_type("PlaceholderWithDefault")]
    job.defaults = [name for name in optional if given.get(name) == "default"]
    job.settings = parse_settings(job.graph, {n: given[n] for n in given if n not in job.defaults})
    job.notes += [f"Set {name} = {text}, as you asked." for name, text in given.items()]
    return list(given)


def _is_batch_size(node: tf.NodeDef) -> bool:
    """Many recurrent models are told their batch, for the size of their first state."""
    return bool(dtype_of(node).is_integer and "batch" in node.name.lower())


def _set(job: Job, name: str, number: Any, why: str) -> None:
    job.settings[name] = value = np.array(number, dtype_of(job.graph[name]).as_numpy_dtype)
    job.notes.append(f"Set {name} = {value}, {why}. For another value: --set {name}=VALUE")


def _ask(job: Job, node: tf.NodeDef) -> None:
    name = node.name
    values = f"false or {name}=true" if dtype_of(node) == tf.bool else "VALUE"
    job.questions.reasons.append(
        f"The input {name} selects a branch, a dropout rate or a size, and we cannot tell which "
        f"value inference needs. Say so with --set {name}={values}"
    )
    job.questions.suggested.settings[name] = "VALUE"
    job.settings[name] = np.array(dtype_of(node) != tf.bool, dtype_of(node).as_numpy_dtype)


def _constant_flags(graph: Graph) -> list[tf.NodeDef]:
    """Some libraries keep the training switch in a variable, which is a constant by now."""
    sources = {graph.source(edge).name for edge in _conditions(graph)}
    flags = [node for node in graph.of_type("Const") if node.name in sources and not node.input]
    return [node for node in flags if dtype_of(node) == tf.bool and const_size(node) == 1]


def _conditions(graph: Graph) -> list[str]:
    """Those of the branches that the outputs' values pass through, and not only an assert."""
    # A constant is tied to its branch by a control edge.
    needed = reachable(graph.outputs, lambda name: data_inputs(graph[name]) or graph[name].input)
    switches = [node.input[1] for node in graph.of_type(*SWITCHES) if node.name in needed]
    return switches + [node.input[0] for node in graph.of_type(*BRANCHES) if node.name in needed]


def _selecting(graph: Graph) -> list[tf.NodeDef]:
    """The scalar inputs that decide which ops run, or on what sizes."""
    scalars = scalar_inputs(graph)
    if not scalars:
        return []
    surely_scalar = {
        node.name
        for node in scalars
        if declared_shape(graph, node) is not None
        or dtype_of(node) == tf.bool
        or _is_batch_size(node)
    }
    data = graph.value_descendants(
        name for name in input_shapes(graph) if name not in surely_scalar
    )
    needed = graph.ancestors(graph.outputs)
    sizes = [n.input[_SIZE_INPUTS[n.op]] for n in graph.of_type(*_SIZE_INPUTS) if n.name in needed]
    deciding = [edge for edge in _conditions(graph) + sizes if graph[edge].name not in data]
    names = graph.value_ancestors(deciding + [mask.threshold for mask in find_masks(graph)])
    return [node for node in scalars if node.name in names]
