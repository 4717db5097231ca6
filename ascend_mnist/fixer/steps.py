"""The steps from a frozen model to a graph that passes `check` and computes the same."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, Mapping

from ascend_mnist.checker import Report, check_graph
from ascend_mnist.errors import CommandError
from ascend_mnist.findings import findings_text
from ascend_mnist.fixer.comparison import Comparison, Disagreement, OriginalFails
from ascend_mnist.fixer.inputs import (
    ask_for_batch,
    ask_for_sizes,
    dropped_input_notes,
    fix_batch_for_loops,
    share_declared_batch,
)
from ascend_mnist.fixer.interface import in_order
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.trials import dropout_feed
from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import input_shapes, sizes_text, tensor_type
from ascend_mnist.graph.nodes import plain_edge
from ascend_mnist.graph.ops import GATHERS, LAYERS
from ascend_mnist.graph.safety import with_functions
from ascend_mnist.graph.settings import set_inputs
from ascend_mnist.rewrites.pipeline import Rewritten, rewrite_for_ascend
from ascend_mnist.tensors import State

_LIVE_CALL = 'ascend_mnist.fix(model, "model.pb")'


@dataclass(frozen=True)
class FixReport(Report):
    """`check`'s report on the written graph, and what `fix` did to get there."""

    changes: list[str]  # what was chosen, dropped, set or renamed, and what a rewrite skipped
    states: list[State]
    rewrites: list[str]  # the names of those that changed something
    ops_before: Counter[str]
    ops_after: Counter[str]
    difference: float  # the largest, between the original and the result

    def to_fields(self, strict: bool = False) -> dict[str, Any]:
        return {
            **super().to_fields(strict),
            "path": str(self.path),
            "changes": self.changes,
            "states": [{"input": each.input, "output": each.output} for each in self.states],
            "rewrites": self.rewrites,
            "ops_before": dict(self.ops_before),
            "ops_after": dict(self.ops_after),
            "difference": self.difference,
        }


class ErrorsRemain(CommandError):
    """The rewrites could not make a graph that passes `check`."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def convert(job: Job) -> tuple[Graph, FixReport]:
    """Rewrites and checks the job's graph, and compares it with the original."""
    try:
        return _convert(job)
    except (ErrorsRemain, OriginalFails):
        if not share_declared_batch(job):
            ask_for_batch(job)
            raise
    return _convert(job)


def _convert(job: Job) -> tuple[Graph, FixReport]:
    request = job.request
    job.progress("Rewriting")
    rewritten = rewrite_for_ascend(set_inputs(job.graph, job.settings), request.target, job.batches)
    if fix_batch_for_loops(job, rewritten.graph):
        return _convert(job)
    result = in_order(rewritten.graph, job)
    _ask_about_tables(job, result)
    _refuse_augmentation(job, result)
    for name in job.batches:
        if name in rewritten.skipped:
            raise ErrorsRemain(f"The batch of {name} cannot change. {rewritten.skipped[name]}")

    job.progress("Checking")
    report = check_graph(
        result.to_graph_def(),
        request.target,
        soc_version=request.soc_version,
        path=request.output,
        outputs=result.outputs,
        after_fix=True,
    )
    _refuse_errors(report, rewritten.skipped)

    job.progress("Comparing with the original")
    comparison = Comparison(job, result)
    try:
        difference = comparison.largest_difference()
    except OriginalFails as failure:
        ask_for_sizes(job, failure)
        raise
    except Disagreement as failure:
        job.progress("Looking for the cause of a difference")
        raise CommandError(f"{failure}\n{_cause(job, comparison, failure)}") from failure
    return result, FixReport(
        **vars(report),
        changes=_changes(job, rewritten, report),
        states=job.states,
        rewrites=rewritten.applied,
        ops_before=Counter(node.op for node in job.graph),
        ops_after=Counter(node.op for node in result),
        difference=difference,
    )


def _changes(job: Job, rewritten: Rewritten, report: Report) -> list[str]:
    dropped = dropped_input_notes(job, input_shapes(rewritten.graph))
    warned = {node for finding in report.warnings for node in finding.nodes}
    skipped = [f"{name}: {why}" for name, why in rewritten.skipped.items() if name in warned]
    changes = [*job.notes, *dropped, *rewritten.changes, *skipped]
    if "remove_dropout" in rewritten.applied:
        running = remove_dead_branches(set_inputs(job.graph, job.settings))
        if dropout_feed(running):
            changes.append("Dropout was always on in the model, and is removed.")
    return changes


def _cause(job: Job, comparison: Comparison, failure: Disagreement) -> str:
    """Names the first rewrite after which the graph is wrong, found by a binary search."""
    frozen = set_inputs(job.graph, job.settings)
    stages = [("", frozen)]
    rewrite_for_ascend(frozen, job.request.target, job.batches, lambda *each: stages.append(each))
    low, high = 0, len(stages)
    while low < high:
        middle = (low + high) // 2
        if comparison.is_wrong(stages[middle][1], failure.feeds):
            high = middle
        else:
            low = middle + 1

    if low == 0:
        return (
            "They differ before any rewrite, so fix has loaded or frozen the model wrongly.\n"
            f"Please report this. Another form of the model may work, such as {_LIVE_CALL}."
        )
    name = stages[low][0] if low < len(stages) else in_order.__name__
    advice = "Please report this. Until then, cut that part off with --outputs or --input_shape."
    if name == "change_batch":
        advice = "Keep the model's own batch, or export the model with the batch that you want."
    return f"The first rewrite that causes it is {name}.\n{advice}"


def _ask_about_tables(job: Job, result: Graph) -> None:
    """Suggests cutting off a lookup table: a vocabulary in front, or class names at the end."""
    lookups = result.of_type("LookupTableFind", "LookupTableFindV2")
    if not lookups:
        return
    keys = list(dict.fromkeys(plain_edge(node.input[1]) for node in lookups))
    behind = result.descendants(node.name for node in lookups)
    is_in_front = any(node.name in behind for node in result.of_type(*LAYERS, *GATHERS))
    job.questions.append(
        f"{lookups[0].name} looks {keys[0]} up in the table {lookups[0].input[0]}. An .om has no "
        f"tables, so the graph must {'start behind' if is_in_front else 'end in front of'} it, "
        "and your own program must do the lookup."
    )
    if is_in_front:
        shapes = {node.name: tensor_type(result, node.input[1])[1] for node in lookups}
        job.suggested.input_shape.clear()
        job.suggested.input_shape.update({n: sizes_text(s or ()) for n, s in shapes.items()})
    else:
        job.suggested.outputs[:] = [*(n for n in result.outputs if n not in behind), *keys]
    job.raise_questions()


def _refuse_augmentation(job: Job, result: Graph) -> None:
    """Refuses a SavedModel with Keras 3's uniform noise, which all its augmentation draws."""
    nodes = with_functions(result, result.header.library)
    noise = next((node for node in nodes if node.op.startswith("StatelessRandomUniform")), None)
    if noise is not None and job.source.kind == "SavedModel":
        raise CommandError(
            f"The node {noise.name} is random. Keras leaves augmentation on in a SavedModel, and "
            "the file does not show whether this is that, or noise that you want.\n"
            f"So give fix the .keras file, or the model in your own program: {_LIVE_CALL}"
        )


def _refuse_errors(report: Report, skipped: Mapping[str, str]) -> None:
    """Raises if `check` found errors. `skipped` says why a rewrite left some nodes."""
    if report.errors:
        reasons = {why: name for name, why in reversed(list(skipped.items()))}
        lines = [f"A rewrite had to leave {name}: {why}" for why, name in reasons.items()]
        errors = findings_text(report.errors, report.target)
        raise ErrorsRemain("\n".join([errors, *lines, "fix cannot remove these errors."]), report)
