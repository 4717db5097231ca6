"""Turns a frozen graph, SavedModel, checkpoint or Keras file into a graph that passes check."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ascend_mnist.commands.check import add_chip_flags, report_text
from ascend_mnist.commands.command import add_verdict_flags, new_parser, progress
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.errors import CommandError
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.metadata.model_folder import finish_publishing_near
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.fixer.steps import FixReport


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    try:
        report = _fix(flags)
    except CommandError as error:
        if flags.json:
            checked = getattr(error, "report", None)  # there is one if check's errors remain
            fields = checked.to_fields() if checked else {}
            print(json.dumps({**fields, "ok": False, "error": str(error)}, indent=2))
        if not flags.output.is_file():
            raise
        raise type(error)(f"{error}\nNothing was written: {flags.output} is as it was.") from error
    if flags.json:
        print(json.dumps(report.to_fields(flags.strict), indent=2))
    else:
        wrote = (
            f"Wrote {flags.output}. Largest difference from the original: {report.difference:.3g}"
        )
        print("\n".join([*report.changes, wrote, "", report_text(report)]))
    return 0 if report.is_ok(flags.strict) else 1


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
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="FILE.npz",
        help="your own rows, by input name, to compare on too",
    )


def fix_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """Turns the flags of `add_fix_flags` that the user gave into keywords of `ascend_mnist.fix`."""
    names = ("outputs", "input_shape", "set", "signature", "inputs")
    return {name: getattr(flags, name) for name in names if getattr(flags, name)}


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("fix", __doc__)
    parser.add_argument("model", type=Path, help="a file, a folder or a checkpoint's prefix")
    parser.add_argument("--output", type=Path, required=True, help="the .pb to write")
    add_fix_flags(parser)
    add_chip_flags(parser)
    add_verdict_flags(parser)
    return parser


def _fix(flags: argparse.Namespace) -> FixReport:
    finish_publishing_near(flags.model)
    if flags.model.is_file():
        require_model_file(flags.model)
    with progress() as show:
        show("Starting TensorFlow")
        expect_single_runs()
        load_tensorflow()
        from ascend_mnist.fixer.api import fix

        chip = {"soc_version": flags.soc_version, "target": flags.target}
        with memory_limit(flags.model):
            return fix(flags.model, flags.output, **fix_keywords(flags), **chip, progress=show)
