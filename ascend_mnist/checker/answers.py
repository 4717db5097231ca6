"""Rules for a graph that converts, but gives wrong answers: from training mode, or from float16."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from ascend_mnist.errors import CommandError
from ascend_mnist.findings import RUN_FIX, Finding, error, fix_or, warning
from ascend_mnist.float16.blame import finite_range, first_overflows
from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.input_pipeline import input_tensors
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.limits import MB, require_at_most
from ascend_mnist.graph.nodes import FLOAT16_MAX, const_value, dtype_of, is_random, writes_variable
from ascend_mnist.graph.ops import BATCH_NORMS, INEQUALITIES, VARIABLES
from ascend_mnist.graph.outputs import ForwardPass
from ascend_mnist.graph.patterns import FLOAT16_INTEGERS, find_float_ids, find_masks
from ascend_mnist.graph.samples import seeded_values
from ascend_mnist.graph.settings import Settings
from ascend_mnist.graph.training_mode import batch_statistics

UNFROZEN = "The graph is unfrozen: it names this variable, but holds no weights."
FREEZE = "Give fix the checkpoint, the SavedModel or the Keras file instead."
_REBUILD = "Build the model with training=False, and export it again."
_ADVICE = fix_or(
    "Scale it down, or run precision on your own inputs, which finds the nodes to keep in float32.",
    "If it is an attention mask, run fix, which clamps it.",
)
# Past these, the trial would take much longer than the rest of check. ResNet-50 needs 4 * 10**9.
_MOST_MULTIPLY_ADDS = 10**11
_MOST_ACTIVATION_BYTES = 1024 * MB
# A bound that turns into infinity still bounds, and a batch norm's statistics stay in float32.
_TAKE_LARGE_CONSTANTS = ("Maximum", "Minimum", "ClipByValue", *INEQUALITIES, *BATCH_NORMS)


def variables(graph: Graph) -> Iterator[Finding]:
    for node in graph.of_type(*VARIABLES):
        yield error(node.name, UNFROZEN, FREEZE, None if node.op == "VarHandleOp" else "E10501")
    is_frozen = not graph.of_type(*VARIABLES)
    for node in graph if is_frozen else ():
        if writes_variable(node) or node.op == "ReadVariableOp":
            reason = "It updates or reads a variable, but the graph was frozen and has none."
            yield error(node.name, reason, fix_or(_REBUILD))


def training_mode(graph: Graph, switches: Settings) -> Iterator[Finding]:
    for name, value in switches.items():
        reason = f"This input turns training on and off. For inference it is {value}."
        yield error(name, reason, RUN_FIX)

    masks = find_masks(graph)
    for mask in masks:
        if mask.keep_probability(graph) == 1:
            yield warning(
                mask.noise, "This dropout drops nothing, but still draws a mask.", RUN_FIX
            )
        else:
            reason = "Dropout is live, so each run gives another answer."
            yield error(mask.noise, reason, fix_or(_REBUILD))

    known = {mask.noise for mask in masks}
    feeds_outputs = graph.ancestors(graph.outputs)
    for node in graph:
        if is_random(node) and node.name in feeds_outputs and node.name not in known:
            reason = "This op is random, so each run gives another answer."
            yield warning(node.name, reason, "Unless you want that, export without the noise.")
    for node in batch_statistics(graph):
        reason = "Batch norm is in training mode, so an answer depends on the rest of its batch."
        yield error(node.name, reason, fix_or(_REBUILD) if switches else _REBUILD)


def labels(graph: Graph, are_outputs_chosen: bool) -> Iterator[Finding]:
    """Reports the outputs that are a loss or an accuracy, and so need labels."""
    if len(input_tensors(graph)) < 2:
        return
    forward = ForwardPass(graph)
    scores = [name for name in graph.outputs if forward.labels(name)]
    level = error if len(scores) == len(graph.outputs) and not are_outputs_chosen else warning
    for name in scores:
        reason = (
            "This output looks like a loss or an accuracy, and not a prediction. "
            f"It needs labels: {', '.join(forward.labels(name))}."
        )
        others = [other for other in forward.candidates() if other not in forward.scores]
        advice = f"Give fix the predictions with --outputs. Candidates: {', '.join(others)}"
        yield level(name, reason, advice)


def weights(graph: Graph) -> list[Finding]:
    computed = graph.descendants(input_shapes(graph))
    too_large = {}
    for node in graph.of_type("Const"):
        low, high = finite_range(const_value(node)) if dtype_of(node).is_floating else (0, 0)
        if max(high, -low) > FLOAT16_MAX and _is_rounded(graph, node.name, computed):
            too_large[node.name] = max(high, -low)
    return _overflows(too_large, "Constants reach {:.3g}")


def _is_rounded(graph: Graph, constant: str, computed: set[str]) -> bool:
    """Says whether the chip stores the constant. atc takes a variance's root first, in float32."""

    def readers(name: str) -> list[str]:
        is_end = name in computed or graph[name].op in ("Sqrt", "Rsqrt")
        return [] if is_end else [node.name for node in graph.consumers(name)]

    on_chip = reachable([constant], readers) & computed
    return any(graph[name].op not in _TAKE_LARGE_CONSTANTS for name in on_chip)


def ids(graph: Graph) -> list[Finding]:
    reason = (
        f"Indices are made from floats here, and float16 rounds those above {FLOAT16_INTEGERS:,}. "
        "The chip will probably look up the wrong rows."
    )
    advice = fix_or("Give the ids an int32 input of their own.", "Run fix, which makes ids int32.")
    casts = find_float_ids(graph)
    computed = graph.computed() if casts else ()
    return [warning(cast.name, reason, advice) for cast in casts if cast.name in computed]


def activations(graph: Graph, imported: Imported, multiply_adds: int | None) -> list[Finding]:
    """Names the nodes at which an overflow begins. Raises CommandError if the graph cannot run."""
    sizes = {}
    for name, shape in input_shapes(graph).items():
        if shape is None or None in shape:
            raise CommandError(f"The shape of {name} is not known.")
        sizes[name] = [size or 0 for size in shape]
    _require_short_run(graph, imported, multiply_adds)

    feed = seeded_values(graph, sizes, seed=0)
    found = first_overflows(graph, imported, feed)
    counts = {name: x.size for name, x in feed.items() if _can_hold_pictures(x)}
    # A smaller input is a mask or a state.
    pictures = {name: sizes[name] for name in counts if counts[name] == max(counts.values())}
    if found or not pictures:
        return _overflows(found, "Inputs from 0 to 1 take it to {:.3g}")
    feed.update(seeded_values(graph, pictures, seed=0, high=255))
    found = first_overflows(graph, imported, feed)
    return _overflows(found, "If you feed pixels from 0 to 255, they take it to {:.3g}")


def _can_hold_pictures(batch: np.ndarray) -> bool:
    """Whether a batch is 4-D, or has rows of MNIST's or CIFAR's size, which many take flat."""
    is_flat_picture = batch.ndim > 1 and np.prod(batch.shape[1:]) in (28 * 28, 32 * 32 * 3)
    return batch.dtype.kind == "f" and (batch.ndim == 4 or is_flat_picture)


def _require_short_run(graph: Graph, imported: Imported, multiply_adds: int | None) -> None:
    if find_loops(graph):
        raise CommandError("The graph has a loop, which may never end on made-up inputs.")
    if (multiply_adds or 0) > _MOST_MULTIPLY_ADDS:
        raise CommandError(f"It is past the limit of {_MOST_MULTIPLY_ADDS:,} multiply-adds.")
    computed = graph.computed()
    tensors = [tensor for name in computed for tensor in imported.tensors(name)[:1]]
    total = sum((tensor.shape.num_elements() or 0) * tensor.dtype.size for tensor in tensors)
    require_at_most(total, _MOST_ACTIVATION_BYTES, "The activations")


def _overflows(largest: dict[str, float], cause: str) -> list[Finding]:
    """Uses the same words for every node, so that they count as one finding."""
    reason = cause.format(max(largest.values(), default=0))
    reason += ", past float16's 65,504. The chip will probably give wrong answers."
    return [warning(name, reason, _ADVICE) for name in largest]
