"""atc computes in float16 unless it is told otherwise."""

from __future__ import annotations

import numpy as np

from ascend_mnist.checker.rules import fix_or
from ascend_mnist.errors import CommandError
from ascend_mnist.findings import Finding, warning
from ascend_mnist.float16.blame import first_overflows
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.limits import MB, require_at_most
from ascend_mnist.graph.loops import find_loops
from ascend_mnist.graph.nodes import FLOAT16_MAX, const_value, dtype_of
from ascend_mnist.graph.ops import BATCH_NORMS, INEQUALITIES
from ascend_mnist.graph.patterns import FLOAT16_INTEGERS, find_float_ids
from ascend_mnist.graph.samples import seeded_values

_ADVICE = fix_or(
    "Scale it down, or run precision on your own inputs, which finds the nodes to keep in float32.",
    "If it is an attention mask, run fix, which clamps it.",
)
# Past these, the trial would take much longer than the rest of check. ResNet-50 needs 4 * 10**9.
_MOST_MULTIPLY_ADDS = 10**11
_MOST_ACTIVATION_BYTES = 1024 * MB
# A bound that turns into infinity still bounds, and a batch norm's statistics stay in float32.
_TAKE_LARGE_CONSTANTS = ("Maximum", "Minimum", "ClipByValue", *INEQUALITIES, *BATCH_NORMS)


def weights(graph: Graph) -> list[Finding]:
    computed = graph.descendants(input_shapes(graph))
    too_large = {}
    for node in graph.of_type("Const"):
        largest = _largest(const_value(node)) if dtype_of(node).is_floating else 0
        if largest > FLOAT16_MAX and _is_rounded(graph, node.name, computed):
            too_large[node.name] = largest
    return _overflows(too_large, "Constants reach {:.3g}")


def _is_rounded(graph: Graph, constant: str, computed: set[str]) -> bool:
    """atc works out constant arithmetic in float32, so the root of a large variance is safe."""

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
    computed = graph.value_descendants(input_shapes(graph)) if casts else ()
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
    pictures = {name: sizes[name] for name in _picture_inputs(graph, feed)}
    if found or not pictures:
        return _overflows(found, "Inputs from 0 to 1 take it to {:.3g}")
    feed.update(seeded_values(graph, pictures, seed=0, high=255))
    found = first_overflows(graph, imported, feed)
    return _overflows(found, "If you feed pixels from 0 to 255, they take it to {:.3g}")


def _require_short_run(graph: Graph, imported: Imported, multiply_adds: int | None) -> None:
    if find_loops(graph):
        raise CommandError("The graph has a loop, which may never end on made-up inputs.")
    if (multiply_adds or 0) > _MOST_MULTIPLY_ADDS:
        raise CommandError(f"It is past the limit of {_MOST_MULTIPLY_ADDS:,} multiply-adds.")
    computed = graph.value_descendants(input_shapes(graph))
    tensors = [tensor for name in computed for tensor in imported.tensors(name)[:1]]
    total = sum((tensor.shape.num_elements() or 0) * tensor.dtype.size for tensor in tensors)
    require_at_most(total, _MOST_ACTIVATION_BYTES, "The activations")


def _picture_inputs(graph: Graph, feed: dict[str, np.ndarray]) -> list[str]:
    """Lists the largest arrays of floats: smaller ones are masks or state."""
    arrays = {name: each for name, each in feed.items() if each.dtype.kind == "f" and each.ndim > 1}
    if _has_attention(graph):  # its inputs are sequences and their masks, unless they have colours
        arrays = {
            name: each
            for name, each in arrays.items()
            if each.ndim == 4 and (each.shape[3] in (1, 3) or each.shape[1] == 3)
        }
    largest = max((each.size for each in arrays.values()), default=0)
    return [name for name, each in arrays.items() if each.size == largest]


def _has_attention(graph: Graph) -> bool:
    after_softmax = graph.descendants(node.name for node in graph.of_type("Softmax"))
    products = graph.of_type("BatchMatMul", "BatchMatMulV2", "Einsum")
    return any(node.name in after_softmax for node in products)


def _overflows(largest: dict[str, float], cause: str) -> list[Finding]:
    """Uses the same words for every node, so that they count as one finding."""
    reason = cause.format(max(largest.values(), default=0))
    reason += ", past float16's 65,504. The chip will probably give wrong answers."
    return [warning(name, reason, _ADVICE) for name in largest]


def _largest(values: np.ndarray) -> float:
    """Infinity is left out: float16 has it too, and masks use it on purpose."""
    values = values.astype(np.float32) if values.itemsize < 4 else values  # for bfloat16
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return largest if np.isfinite(largest) else _largest(values[np.isfinite(values)])
