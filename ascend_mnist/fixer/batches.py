"""Finds the batch that a model was trained with, so that a rewrite can change it."""

from __future__ import annotations

from typing import Mapping

import tensorflow.compat.v1 as tf

from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import input_name, input_shapes, tensor_type
from ascend_mnist.graph.nodes import dtype_of, new_placeholder
from ascend_mnist.graph.settings import set_inputs
from ascend_mnist.rewrites.baked_batch import baked_batch
from ascend_mnist.tensors import Shape


def as_trained(job: Job, edge: str, shape: Shape) -> Shape:
    """The shape, with the fixed batch that the tensor has until the rewrite changes it."""
    declared = tensor_type(job.graph, edge)[1]
    if not declared or len(shape) != len(declared) or declared[0] in (None, shape[0]):
        return shape
    if not tf.TensorShape(declared[1:]).is_compatible_with(shape[1:]):
        return shape
    job.batches[input_name(job.graph, edge)] = shape[0]
    return (declared[0], *shape[1:])


def take_baked_batch(job: Job) -> bool:
    """The same for a batch that no input declares, but a Reshape or a zero state needs.

    Returns whether there is one.
    """
    states = {state.input for state in job.states}
    graph = set_inputs(job.graph, job.settings)
    shapes = {
        name: shape for name, shape in input_shapes(graph).items() if shape and name not in states
    }
    if _share_declared_batch(job, shapes):
        return True
    if job.batches or not shapes:
        return False
    batch = baked_batch(_with_batch(graph, shapes, None))
    job.batches = {name: shape[0] for name, shape in shapes.items() if batch and shape[0] != batch}
    if job.batches:
        job.graph = _with_batch(job.graph, shapes, batch)
    return bool(job.batches)


def _share_declared_batch(job: Job, shapes: Mapping[str, Shape]) -> bool:
    """An open input beside a fixed one, such as an RNN's lengths, may need the same batch."""
    declared = input_shapes(job.source.graph)
    firsts = {name: (declared.get(job.origin(name)) or [None])[0] for name in shapes}
    followers = {name: shape for name, shape in shapes.items() if firsts[name] is None}
    fixed = set(firsts.values()) - {None}
    if len(fixed) != 1 or not followers:
        return False
    (batch,) = fixed
    job.graph = _with_batch(job.graph, followers, batch)
    if job.batches:
        job.batches.update(dict.fromkeys(followers, next(iter(job.batches.values()))))
    else:
        names = ", ".join(followers)
        job.notes.append(f"The batch of {names} is now {batch}, as the other inputs need that.")
    return True


def _with_batch(graph: Graph, shapes: Mapping[str, Shape], batch: int | None) -> Graph:
    return graph.edited(
        new_placeholder(name, dtype_of(graph[name]), (batch, *shape[1:]))
        for name, shape in shapes.items()
    )
