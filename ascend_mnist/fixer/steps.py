"""The steps from a user's model to a graph that passes `check` and computes the same."""

from __future__ import annotations

from collections import Counter
from typing import Callable, Mapping

import tensorflow.compat.v1 as tf

from ascend_mnist.checker import check_graph
from ascend_mnist.fixer.comparison import Comparison, OriginalFails
from ascend_mnist.fixer.inputs import (
    ask_for_batch,
    ask_for_sizes,
    dropped_input_notes,
    fix_batch_for_loops,
    share_declared_batch,
)
from ascend_mnist.fixer.interface import choose_interface, in_order
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.refusals import (
    ErrorsRemain,
    refuse_errors,
    refuse_long_run,
    refuse_noise,
)
from ascend_mnist.fixer.report import FixReport
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.settings import set_inputs
from ascend_mnist.rewrites.pipeline import rewrite_for_ascend
from ascend_mnist.tensors import Shape


def fix_model(
    job: Job, shapes: Mapping[str, Shape], progress: Callable[[str], None]
) -> tuple[tf.GraphDef, FixReport]:
    progress("Freezing")
    choose_interface(job, shapes)
    try:
        return _convert(job, progress)
    except (ErrorsRemain, OriginalFails):
        if not share_declared_batch(job):
            ask_for_batch(job)
            raise
    return _convert(job, progress)


def _convert(job: Job, progress: Callable[[str], None]) -> tuple[tf.GraphDef, FixReport]:
    request = job.request
    progress("Rewriting")
    rewritten = rewrite_for_ascend(set_inputs(job.graph, job.settings), request.target, job.batches)
    if fix_batch_for_loops(job, rewritten.graph):
        return _convert(job, progress)
    result = in_order(rewritten.graph, job)
    refuse_noise(result, rewritten.declined)
    for name in job.batches:
        if name in rewritten.declined:
            raise ErrorsRemain(f"The batch of {name} cannot change. {rewritten.declined[name]}")

    progress("Checking")
    graph_def = result.to_graph_def()
    report = check_graph(
        graph_def,
        request.target,
        soc_version=request.soc_version,
        path=request.output,
        outputs=result.outputs,
    )
    refuse_errors(report, rewritten.declined)
    refuse_long_run(report)

    progress("Comparing with the original")
    try:
        difference = Comparison(job, result).largest_difference()
    except OriginalFails as failure:
        ask_for_sizes(job, failure)
        raise
    dropped = dropped_input_notes(job, input_shapes(result))
    warned = {node for finding in report.warnings for node in finding.nodes}
    declined = [f"{name}: {why}" for name, why in rewritten.declined.items() if name in warned]
    return graph_def, FixReport(
        **vars(report),
        changes=[*job.notes, *dropped, *rewritten.changes, *declined],
        states=job.states,
        rewrites=rewritten.applied,
        ops_before=Counter(node.op for node in job.graph),
        ops_after=Counter(node.op for node in result),
        difference=difference,
    )
