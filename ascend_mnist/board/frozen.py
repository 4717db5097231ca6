"""Gets a frozen graph from any model that `fix` takes, for `kit` and `predict`."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from ascend_mnist.board.folders import Show
from ascend_mnist.board.model import Model, load_model
from ascend_mnist.checker import Report, check
from ascend_mnist.chips import Chip
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.metadata.description import Description, describe


def freeze(
    model: Any, scratch: Path, chip: Chip, for_fix: Mapping[str, Any], command: str, show: Show
) -> tuple[Model, Report, Description]:
    """Takes a frozen graph as it is if `fix` has nothing to mend, and runs `fix` on all else.

    `command` starts the user's own command or Python call. It takes fix's place in a question.
    """
    is_file = isinstance(model, (str, os.PathLike)) and Path(model).is_file()
    description = describe(Path(model)) if is_file else Description()
    if is_file and for_fix.keys() <= {"input_shape"}:
        with contextlib.suppress(InputError):  # it is no frozen graph, or --input_shape cuts it
            show("Checking the graph")
            report = check(model, soc_version=chip.name, **for_fix)
            if not report.errors and not any("Run fix" in e.advice for e in report.warnings):
                return load_model(Path(model), **for_fix), report, description

    from ascend_mnist.fixer.api import fix

    output = scratch / "model.pb"
    try:
        report = fix(model, output, soc_version=chip.name, progress=show, **for_fix)
    except CommandError as error:
        error.args = (_with_own_command(str(error), output, command),)
        raise
    names = {each.name for each in (*report.inputs, *report.outputs)}
    states = [*description.states, *describe(output).states]
    states = [each for each in states if {each.input, each.output} <= names]
    return load_model(output), report, replace(description, states=states)


def _with_own_command(message: str, output: Path, command: str) -> str:
    """Replaces each call of `fix` up to its output and its chip, and keeps the flags after that."""

    def replaced(call: re.Match[str]) -> str:
        flags = re.sub(r"( --soc_version |, soc_version=)[\w']+", "", call[2])
        is_python_with_path = command.startswith("kit(") and call[1] == " "
        return ("kit MODEL ..." if is_python_with_path else command) + flags

    return re.sub(rf"fix([ (]).*?{re.escape(str(output))}'?(.*)", replaced, message)
