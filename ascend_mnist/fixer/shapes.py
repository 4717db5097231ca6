"""Asks for the input shapes that a graph lacks, and suggests only shapes on which it ran."""

from __future__ import annotations

from typing import Iterator, Mapping

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.fixer.job import Job
from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import (
    input_shapes,
    sample_inputs,
    sizes_text,
    with_input_shapes,
)
from ascend_mnist.graph.limits import LimitError
from ascend_mnist.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    is_channels_first,
    node_name,
    with_inputs,
)
from ascend_mnist.graph.ops import SHAPE_READERS
from ascend_mnist.graph.settings import set_inputs
from ascend_mnist.tensors import Shape, shape_text

_KEEP_SHAPE = ("Identity", "Cast", "Add", "AddV2", "Sub", "Mul", "Div", "RealDiv")
_COMMON_SIDES = (28, 32, 48, 64, 96, 112, 128, 160, 224, 256, 299, 24, 20, 16, 12, 8)


def ask_for_ranks(job: Job) -> None:
    graph = _for_inference(job)
    needed = graph.ancestors(graph.outputs)
    shapes = input_shapes(graph)
    unknown = [name for name in shapes if shapes[name] is None and name in needed]
    if unknown:
        job.questions.reasons.append(
            f"The graph does not record the shape of {', '.join(unknown)}. Give it with "
            "--input_shape. A size of -1 stays open, and a scalar has no sizes after its colon."
        )
        _suggest(job, graph, {name: _shape_for_first_layer(graph, name) for name in unknown})


def ask_for_sizes(job: Job, failure: CommandError) -> None:
    """For a model that fails on the sizes that we made up."""
    graph = _for_inference(job)
    shapes = {name: shape for name, shape in input_shapes(graph).items() if None in (shape or ())}
    if any(None in shape[1:] for shape in shapes.values() if shape):
        described = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
        job.questions.reasons.append(
            f"{failure}\nWe made up the open sizes of {described}. "
            "Give real ones with --input_shape."
        )
        _suggest(job, graph, shapes)
        job.questions.raise_if_any()


def _for_inference(job: Job) -> Graph:
    return remove_dead_branches(set_inputs(job.graph, job.settings))


def _suggest(job: Job, graph: Graph, partial: Mapping[str, Shape | None]) -> None:
    known = {name: shape for name, shape in partial.items() if shape is not None}
    found = _working_shapes(graph, known) if len(known) == len(partial) else {}
    for name in partial:
        sizes = sizes_text(found[name]) if found else "SIZES"
        job.questions.suggested.input_shape[job.origin(name)] = sizes


def _working_shapes(graph: Graph, partial: Mapping[str, Shape]) -> dict[str, Shape]:
    """The batch is 1. Other open sizes get the first common side that works."""
    has_sides = any(None in shape[1:] for shape in partial.values())
    # Without the control edges, because an assert or an update may need more inputs.
    graph = graph.edited(
        with_inputs(n, data_inputs(n)) for n in graph if control_inputs(n) and data_inputs(n)
    )
    for side in _COMMON_SIDES if has_sides else _COMMON_SIDES[:1]:
        shapes: dict[str, Shape] = {
            name: (shape[0] or 1, *(size or side for size in shape[1:]))
            for name, shape in partial.items()
        }
        batch = max(shape[0] or 1 for shape in shapes.values())
        trial = with_input_shapes(graph, {n: s for n, s in shapes.items() if n in graph.nodes})
        try:
            results = Imported(trial).run(trial.outputs, sample_inputs(trial, batch))
        except LimitError:
            break
        except CommandError:
            continue
        # With a wrong side, a Reshape may turn one large picture into several small ones.
        if not has_sides or all(r.size and r.shape[:1] in ((), (batch,)) for r in results):
            return shapes
    return {}


def _shape_for_first_layer(graph: Graph, name: str) -> Shape | None:
    """None is an open size."""
    for edge, node in _first_readers(graph, name):
        operand = graph.constant(node.input[1]) if len(data_inputs(node)) > 1 else None
        if operand is None or node_name(node.input[0]) != edge:
            continue
        if node.op in ("MatMul", "BatchMatMulV2") and operand.ndim == 2:
            is_transposed = attribute(node, "transpose_b").b or attribute(node, "adj_y").b
            return (None, operand.shape[1 if is_transposed else 0])
        if node.op in ("Conv2D", "DepthwiseConv2dNative"):
            channels = operand.shape[2]
            first = is_channels_first(node)
            return (None, channels, None, None) if first else (None, None, None, channels)
        if node.op == "Reshape" and operand.ndim == 1 and operand.size:
            return tuple(int(size) if size > 0 else None for size in operand)
    return None


def _first_readers(graph: Graph, name: str) -> Iterator[tuple[str, tf.NodeDef]]:
    """Each node that reads the input, or the input after some arithmetic, with what it reads."""
    waiting = [name]
    for edge in waiting:
        for node in graph.consumers(edge):
            if node.op in _KEEP_SHAPE and node.name not in waiting:
                waiting.append(node.name)
            elif node.op not in SHAPE_READERS:
                yield edge, node
