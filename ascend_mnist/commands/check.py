"""Says whether the converter should accept a frozen graph, and if not, why."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from ascend_mnist.chips import DEFAULT_SOC_VERSION, find_chip
from ascend_mnist.commands.command import add_verdict_flags, new_parser, progress
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.findings import findings_text
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.metadata.model_folder import finish_publishing_near
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow
from ascend_mnist.tensors import shape_text

if TYPE_CHECKING:
    from ascend_mnist.checker import Layer, Report

_PLAIN_PATH = re.compile("[A-Za-z0-9./_\u4e00-\u9fa5-]+")  # all that atc allows
_ADVISES_FIX = re.compile("[Rr]un fix[.,]")  # with no more flags


def main(argv: list[str]) -> int:
    parser = new_parser("check", __doc__)
    parser.add_argument("graph", type=Path, help="a frozen graph, such as model.pb")
    add_chip_flags(parser)
    parser.add_argument("--input_shape", default="", help="such as x:1,224,224,3")
    parser.add_argument("--layers", action="store_true", help="list the graph's nodes too")
    add_verdict_flags(parser)
    flags = parser.parse_args(argv)
    finish_publishing_near(flags.graph)
    if not flags.graph.is_dir():
        require_model_file(flags.graph)

    expect_single_runs()
    load_tensorflow()
    from ascend_mnist.checker import check

    with memory_limit(flags.graph), progress() as show:
        show(f"Checking {flags.graph}")
        result = check(
            flags.graph,
            soc_version=flags.soc_version,
            input_shape=flags.input_shape,
            target=flags.target,
            layers=flags.layers,
        )
    if flags.json:
        print(json.dumps(result.to_fields(flags.strict), indent=2))
    else:
        if result.layers:
            print(_layers_text(result.layers), end="\n\n")
        print(report_text(result))
    return 0 if result.is_ok(flags.strict) else 1


def _layers_text(layers: list[Layer]) -> str:
    rows = [("Node", "Op", "Shape", "Weights", "Multiply-adds", "Runs on")]
    for each in layers:
        shape = "?" if each.shape is None else shape_text(each.shape)
        weights, work = _count_text(each.weights), _count_text(each.multiply_adds)
        rows.append((each.name, each.op, shape, weights, work, each.runs_on))
    advice = "--outputs and --input_shape take these names. For a drawing, open the graph in Netron"
    return f"{table_text(rows, '<<<>><')}\n{advice}: https://netron.app"


def table_text(rows: Sequence[Sequence[str]], sides: str) -> str:
    """Aligns each column to its side, which is < or >."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    cells = (map("{:{}{}}".format, row, sides, widths) for row in rows)
    return "\n".join("  ".join(each).rstrip() for each in cells)


def _count_text(count: int | None) -> str:
    if count is None:
        return "?"
    return f"{count:,}" if count else ""


def add_chip_flags(parser: argparse.ArgumentParser) -> None:
    """Adds --soc_version and --target. A wrong chip is refused before TensorFlow is imported."""
    parser.add_argument(
        "--soc_version",
        type=lambda text: find_chip(text).name,
        default=DEFAULT_SOC_VERSION,
        metavar="CHIP",
        help="the chip to judge for, such as Ascend310B4 (default: %(default)s)",
    )
    parser.add_argument(
        "--target", choices=("atc", "omg"), default="atc", help="omg came before CANN"
    )


def report_text(report: Report) -> str:
    findings = [findings_text(report.findings, report.target)] if report.findings else []
    return "\n\n".join([_model_text(report), *findings, _verdict_text(report)])


def _model_text(report: Report) -> str:
    lines = [
        f"{role:7} {end.name}  {end.dtype} {shape_text(end.shape)}"
        for role, ends in (("Input", report.inputs), ("Output", report.outputs))
        for end in ends
    ]
    size = report.weight_bytes
    size_text = f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size:,} bytes"
    lines.append(f"Weights {report.weights:,} numbers, {size_text} in this graph")
    if report.multiply_adds is None:
        lines.append("Work    Not counted: the graph has a dynamic size, a loop or a call")
    else:
        lines.append(f"Work    {report.multiply_adds:,} multiply-adds in one run")
    if report.ai_cpu_ops:
        counts = ", ".join(f"{count} {op}" for op, count in report.ai_cpu_ops.items())
        lines.append(f"Speed   These run on the AI CPU, which is slower than the AI Core: {counts}")
    return "\n".join([*lines, *(f"Note    {note}" for note in report.notes)])


def _verdict_text(report: Report) -> str:
    chip = report.chip.name
    lines = [f"{len(report.errors)} error(s), {len(report.warnings)} warning(s) for {chip}."]
    if chip == "Ascend910B":
        lines.append("That is a first-generation 910. An Atlas A2 has Ascend910B1 to Ascend910B4.")
    if any(_ADVISES_FIX.search(finding.advice) for finding in report.findings):
        lines.append(f"To run fix: {report.fix_command}")
    if not _PLAIN_PATH.fullmatch(str(report.path.resolve())):
        lines.append(
            "atc refuses a path with spaces or signs. make atc takes any, or move the file."
        )
    lines.append("Once the errors are gone, convert with:" if report.errors else "Convert with:")
    return "\n".join([*lines, f"  {report.command}"])
