"""The rewrites in their order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping

from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.functions import inline_calls
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.settings import use_defaults
from ascend_mnist.rewrites.batch import change_batch
from ascend_mnist.rewrites.cleanup import (
    name_outputs,
    normalise_attributes,
    remove_control_edges,
    remove_identities,
    rename_norm_scopes,
    write_out_constants,
)
from ascend_mnist.rewrites.constants import (
    MOST_GROWTH,
    constant_bytes,
    fold_batch_norms,
    fold_constants,
    fold_shapes,
)
from ascend_mnist.rewrites.dropout import remove_dropout
from ascend_mnist.rewrites.dtypes import make_ids_int32, narrow_argmax, narrow_float64_inputs
from ascend_mnist.rewrites.edits import Notes
from ascend_mnist.rewrites.loops.unroll import unroll_loops
from ascend_mnist.rewrites.masks import clamp_masks
from ascend_mnist.rewrites.replacements import (
    flatten_5d_broadcasts,
    lower_ops,
    remove_empty_pieces,
    replace_add_v2,
    replace_leaky_relu,
    replace_split_v,
)


@dataclass(frozen=True)
class Rewritten:
    graph: Graph
    applied: list[str]  # the names of the rewrites that changed something
    skipped: dict[str, str]  # for a node of `graph`, why a rewrite left it as it was
    changes: list[str]  # one sentence for each change to the type or batch of an input or output


def rewrite_for_ascend(
    graph: Graph,
    target: str = "atc",
    batches: Mapping[str, int | None] | None = None,
    after_each: Callable[[str, Graph], None] = lambda name, graph: None,
) -> Rewritten:
    """Applies every rewrite.

    `batches` gives a new batch size to inputs whose batch is fixed, or None for a dynamic one.
    `after_each` is called with the name and the result of each rewrite that changes the graph.
    """
    work, notes = _Work(graph.pruned_to(graph.outputs), after_each), Notes()
    work.apply(inline_calls)
    require_small_constants(work.graph, work.graph.header.library)
    most_bytes = constant_bytes(work.graph) + MOST_GROWTH
    work.apply(normalise_attributes)
    work.apply(use_defaults)
    # Folding shapes now would write the old batch into more constants.
    _simplify(work, notes, most_bytes, with_shapes=not batches)

    work.apply(unroll_loops, notes)
    work.apply(lower_ops, notes, target == "atc" and not batches)
    if batches:
        _simplify(work, notes, most_bytes, with_shapes=False)
        work.apply(change_batch, batches, notes)
    work.apply(narrow_float64_inputs, notes)
    _simplify(work, notes, most_bytes)
    work.apply(make_ids_int32, notes)
    work.apply(remove_empty_pieces)
    work.apply(clamp_masks, notes)

    if target == "omg":
        work.apply(replace_leaky_relu)
        work.apply(replace_add_v2)
        work.apply(replace_split_v, notes)
        work.apply(flatten_5d_broadcasts, notes)
    work.apply(remove_identities)
    work.apply(fold_constants, most_bytes)
    work.apply(narrow_argmax, notes)
    work.apply(name_outputs, notes)
    work.apply(rename_norm_scopes)
    work.apply(inline_calls)  # which also drops the functions of the loops that are gone
    work.apply(write_out_constants)
    work.apply(normalise_attributes)
    skipped = {name: why for name, why in notes.skipped.items() if name in work.graph.nodes}
    return Rewritten(work.graph, work.applied, skipped, notes.changes)


def _simplify(work: _Work, notes: Notes, most_bytes: int, with_shapes: bool = True) -> None:
    """Repeats the rewrites that uncover work for each other, until none has any."""
    before = None
    while work.graph is not before:
        before = work.graph
        work.apply(remove_dead_branches)
        work.apply(remove_control_edges)
        work.apply(remove_identities)
        work.apply(remove_dropout, notes)
        if with_shapes:
            work.apply(fold_shapes)
        work.apply(fold_constants, most_bytes)
        work.apply(fold_batch_norms)


class _Work:
    """The graph so far, and the rewrites that have changed it."""

    def __init__(self, graph: Graph, after_each: Callable[[str, Graph], None]) -> None:
        self.graph = graph
        self._after_each = after_each
        self.applied: list[str] = []
        self._idle: set[Callable[..., Graph]] = set()  # those that had nothing to do on this graph

    def apply(self, rewrite: Callable[..., Graph], *arguments: Any) -> None:
        if rewrite in self._idle:
            return
        graph = rewrite(self.graph, *arguments)
        if graph is self.graph:
            self._idle.add(rewrite)
            return
        self.graph, self._idle = graph, set()
        if rewrite.__name__ not in self.applied:
            self.applied.append(rewrite.__name__)
        self._after_each(rewrite.__name__, graph)
