"""Hands over to scripts/atc.sh, which calls back for the graph's flags."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from ascend_mnist.chips import DEFAULT_SOC_VERSION, find_chip, similar_names
from ascend_mnist.chips.atc_flags import read_flags
from ascend_mnist.commands.command import report
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.files.layout import ATC_SCRIPT, FROZEN
from ascend_mnist.files.writing import recover_folder
from ascend_mnist.findings import findings_text
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow

_NO_CHECK = "To let atc try all the same, pass --no_check, or NO_CHECK=1 for make."


def main(argv: list[str]) -> int:
    if argv[:1] == ["--print_flags"]:
        graph, chip, input_shape, batch, errors = argv[1:]
        flags = _graph_flags(Path(graph), chip, input_shape, bool(batch), errors == "stop")
        print("\n".join(flags))
        return 0
    environment = {**os.environ, "ASCEND_MNIST_PYTHON": sys.executable}
    os.execvpe("bash", ["bash", str(ATC_SCRIPT), *argv], environment)


def _graph_flags(
    graph: Path, chip: str, input_shape: str, has_batch: bool, stops_on_errors: bool
) -> list[str]:
    """Returns the recorded flags if they were checked for this chip, and otherwise runs `check`."""
    chip = _chip_to_check(chip, stops_on_errors)
    if graph.match(FROZEN):
        recover_folder(graph.absolute().parents[1])
    recorded = read_flags(graph)
    if not graph.exists() or (f"--soc_version={chip}" in recorded and not input_shape):
        return recorded

    expect_single_runs()
    load_tensorflow()
    from ascend_mnist import check

    try:
        shapes = re.sub(r"\d+~-?\d+", "-1", input_shape.replace(" ", ""))  # atc's ranges
        for each in check(graph).inputs if has_batch and shapes else ():
            if each.has_dynamic_batch:  # only there does --batch replace the user's first size
                shapes = re.sub(rf"(^|;)({re.escape(each.name)}):\d+", r"\1\2:-1", shapes)
        result = check(graph, soc_version=chip, input_shape=shapes)
    except InputError as error:
        if stops_on_errors:
            raise InputError(f"{error}\n{_NO_CHECK}") from error
        report(str(error))
        return recorded
    if result.findings:
        report(findings_text(result.findings, "atc"))
    if result.errors and stops_on_errors:
        raise CommandError(f"atc was not started. {_NO_CHECK}")
    return result.graph_flags()


def _chip_to_check(name: str, refuses_near_miss: bool) -> str:
    """Returns the chip for `check`. A name that we do not know may be new, and is left to atc."""
    try:
        return find_chip(name).name
    except InputError as error:
        if not re.fullmatch(r"[\w-]+", name) or (refuses_near_miss and _is_near_miss(name)):
            raise InputError(f"{error}\n{_NO_CHECK}") from error
        report(f"{error}\nThe name is left to atc.")
        return DEFAULT_SOC_VERSION


def _is_near_miss(name: str) -> bool:
    ending = name.lower().replace("ascend", "")
    return any(ending in similar.lower() for similar in similar_names(name))
