"""Turns a frozen graph, SavedModel, checkpoint or Keras file into a graph that passes check."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ascend_mnist.commands.command import new_parser
from ascend_mnist.commands.graph_report import add_chip_flags, report_text
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.errors import CommandError
from ascend_mnist.files.model_folder import finish_publishing_near
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.fixer.report import FixReport


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    finish_publishing_near(flags.model)
    if flags.model.is_file():
        require_model_file(flags.model)
    try:
        report = _fix(flags)
    except CommandError as error:
        if not flags.output.is_file():
            raise
        raise type(error)(f"{error}\nNothing was written: {flags.output} is as it was.") from error
    print(f"{_changes(report)}\nWrote {flags.output}\n\n{report_text(report)}")
    return 0


def add_fix_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say which part of a model to take, for each command that runs fix."""
    parser.add_argument("--outputs", default="", help="node names, separated by commas")
    parser.add_argument(
        "--input_shape",
        default="",
        help="such as x:1,224,224,3. -1 is dynamic. Naming an inner tensor cuts the graph there",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a fixed value for an input",
    )
    parser.add_argument("--signature", metavar="NAME", help="which one of a SavedModel to take")


def fix_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """Turns the flags of `add_fix_flags` that the user gave into keywords of `ascend_mnist.fix`."""
    names = ("outputs", "input_shape", "set", "signature")
    return {name: getattr(flags, name) for name in names if getattr(flags, name)}


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("fix", __doc__)
    parser.add_argument("model", type=Path, help="a file, a folder or a checkpoint's prefix")
    parser.add_argument("--output", type=Path, required=True, help="the .pb to write")
    add_fix_flags(parser)
    add_chip_flags(parser)
    return parser


def _fix(flags: argparse.Namespace) -> FixReport:
    _show_step("Starting TensorFlow")
    try:
        expect_single_runs()
        load_tensorflow()
        from ascend_mnist.fixer.api import fix

        with memory_limit(flags.model):
            return fix(**vars(flags), progress=_show_step)
    finally:
        _show_step("")


def _show_step(step: str) -> None:
    """Only on a terminal, where each step overwrites the last."""
    if sys.stderr.isatty():
        print(f"{step:40}", end="\r", file=sys.stderr, flush=True)


def _changes(report: FixReport) -> str:
    before, after = report.ops_before, report.ops_after
    lines = list(report.changes)
    lines.append(f"Rewrites: {', '.join(report.rewrites).replace('_', ' ') or 'none needed'}")
    lines.append(f"Nodes: {sum(before.values()):,} -> {sum(after.values()):,}")
    for verb, counts in (("Removed", before - after), ("Added", after - before)):
        if counts:
            lines.append(f"{verb}: " + ", ".join(f"{n} {op}" for op, n in counts.most_common()))
    lines.append(f"Largest difference from the original, on seeded inputs: {report.difference:.3g}")
    return "\n".join(lines)
