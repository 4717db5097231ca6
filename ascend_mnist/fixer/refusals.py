"""What `fix` cannot remove, and what the user can do about it."""

from __future__ import annotations

from typing import Mapping

from ascend_mnist.checker import Report
from ascend_mnist.errors import CommandError
from ascend_mnist.findings import findings_text
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import MOST_MULTIPLY_ADDS, SMALLER_SHAPE, LimitError
from ascend_mnist.graph.nodes import is_random
from ascend_mnist.graph.safety import with_functions


class ErrorsRemain(CommandError):
    """`check` finds errors in the result."""


def refuse_noise(graph: Graph, declined: Mapping[str, str]) -> None:
    noise = next(filter(is_random, with_functions(graph, graph.header.library)), None)
    if noise is not None:
        why = f" {declined[noise.name]}" if noise.name in declined else ""
        raise CommandError(
            f"The node {noise.name} is random, so no two runs agree. "
            f"It is noise, not dropout.{why}\n"
            "Export without the noise, or name nodes in front of it with --outputs.\n"
            "Keras leaves augmentation on in a SavedModel. For that, give fix the .keras file, or "
            'the model in your own program: ascend_mnist.fix(model, "model.pb")'
        )


def refuse_long_run(report: Report) -> None:
    """At once, and not only after the time limit has passed."""
    if (report.multiply_adds or 0) > MOST_MULTIPLY_ADDS:
        raise LimitError(
            f"One run takes {report.multiply_adds:,} multiply-adds, past the limit of "
            f"{MOST_MULTIPLY_ADDS:,}.\n{SMALLER_SHAPE}"
        )


def refuse_errors(report: Report, declined: Mapping[str, str]) -> None:
    """`declined` says, for nodes of the graph, why a rewrite left them."""
    if not report.errors:
        return
    reasons = {why: name for name, why in reversed(list(declined.items()))}
    lines = [f"A rewrite had to leave {name}: {why}" for why, name in reasons.items()]
    errors = findings_text(report.errors, report.target)
    raise ErrorsRemain("\n".join([errors, *lines, "fix cannot remove these errors."]))
