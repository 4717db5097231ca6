"""Gets a frozen graph from any model that `fix` takes, for `kit` and `predict`."""

from __future__ import annotations

import contextlib
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable, Mapping

from ascend_mnist.board.model import Model, load_model
from ascend_mnist.checker import Report, check
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.ops import IDENTITIES, RESHAPES
from ascend_mnist.metadata.description import Description, describe


@dataclass(frozen=True)
class Frozen:
    model: Model
    report: Report
    description: Description


def freeze(
    model: Any,
    scratch: Path,
    soc_version: str,
    for_fix: Mapping[str, Any],
    own_call: str,
    show: Callable[[str], None],
) -> Frozen:
    """Takes a frozen graph as it is if `fix` has nothing to mend, and runs `fix` on all else.

    `own_call` starts the caller's command or Python call. It takes fix's place in a question.
    """
    is_file = isinstance(model, (str, os.PathLike)) and Path(model).is_file()
    description = describe(Path(model)) if is_file else Description()
    if is_file and for_fix.keys() <= {"input_shape"}:
        with contextlib.suppress(InputError):  # it is no frozen graph, or --input_shape cuts it
            show("Checking the graph")
            report = check(model, soc_version=soc_version, **for_fix)
            if not any(
                e.level == "error" or e.advice.startswith("Run fix") for e in report.findings
            ):
                return Frozen(load_model(Path(model), **for_fix), report, description)

    from ascend_mnist.fixer.api import fix

    output = scratch / "model.pb"
    try:
        report = fix(model, output, soc_version=soc_version, progress=show, **for_fix)
    except CommandError as error:
        error.args = (_as_own_question(str(error), model, output, soc_version, own_call),)
        raise
    names = {each.name for each in (*report.inputs, *report.outputs)}
    states = [*description.states, *describe(output).states]
    states = [each for each in states if {each.input, each.output} <= names]
    return Frozen(load_model(output), report, replace(description, states=states))


def probability_outputs(graph: Graph) -> list[str]:
    """Lists the outputs that a Softmax or a Sigmoid computes."""

    def last_op(name: str) -> str:
        node = graph[name]
        return last_op(node.input[0]) if node.op in (*IDENTITIES, *RESHAPES) else str(node.op)

    return [name for name in graph.outputs if last_op(name) in ("Softmax", "Sigmoid")]


def _as_own_question(message: str, model: Any, output: Path, chip: str, own_call: str) -> str:
    """Replaces the start of each call of `fix`, and its chip, which `own_call` has too."""
    start, chip_flag = f"fix(model, {str(output)!r}", f", soc_version={chip!r}"
    if isinstance(model, (str, os.PathLike)):
        start = " ".join(map(shlex.quote, ["fix", os.fspath(model), "--output", str(output)]))
        chip_flag = f" --soc_version {chip}"
    return "\n".join(
        line.replace(chip_flag, "").replace(start, own_call) if start in line else line
        for line in message.splitlines()
    )
