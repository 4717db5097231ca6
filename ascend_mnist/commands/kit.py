"""Writes one folder for a board. There, run.sh converts and checks, and predict.py answers."""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.board.kit import record
from ascend_mnist.board.kit.api import Request, write_kit
from ascend_mnist.chips import find_chip
from ascend_mnist.commands import input_flags
from ascend_mnist.commands.command import add_verdict_flags, new_parser, progress, report
from ascend_mnist.commands.fix import add_fix_flags, fix_keywords
from ascend_mnist.commands.flags import errors_as_json, local_path
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.findings import findings_text

if TYPE_CHECKING:
    from ascend_mnist.board.kit.contents import KitReport


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    with errors_as_json(flags):
        result = _write(flags, input_flags.without_fix_flags("kit", argv))
    ok = not (flags.strict and result.warnings)
    if flags.json:
        print(json.dumps({"ok": ok, "soc_version": flags.soc_version, **_fields(result)}, indent=2))
    else:
        _print_kit(result, flags.soc_version)
    if not ok:
        report(f"There are {len(result.warnings)} warning(s), and --strict allows none.")
    return 0 if ok else 1


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kit", __doc__)
    parser.add_argument(
        "model",
        type=local_path,
        nargs="?",
        default=input_flags.OUR_GRAPH,
        help="any model that fix takes (default: %(default)s)",
    )
    parser.add_argument(
        "--soc_version",
        type=lambda text: find_chip(text).name,
        required=True,
        metavar="CHIP",
        help="the board's chip, such as Ascend310B4. npu-smi info shows it",
    )
    parser.add_argument("--output_dir", type=local_path, required=True, help="the folder to write")
    input_flags.add_source_flags(parser)
    input_flags.add_file_flags(parser, takes_list=True)
    input_flags.add_class_names_flag(parser)
    add_fix_flags(parser)
    add_verdict_flags(parser)
    return parser


def _write(flags: argparse.Namespace, command: str) -> KitReport:
    input_flags.require_model(flags.model)
    input_flags.encoding_from(flags)  # for its note on a likely slip
    given = {name: value for name, value in vars(flags).items() if name in Request.__annotations__}
    given.update(for_fix=fix_keywords(flags), around_fix=memory_limit(flags.model))
    with progress() as show:
        return write_kit(Request(**given, progress=show, command=command))


def _fields(result: KitReport) -> dict[str, object]:
    return {
        "path": str(result.path),
        **result.interface.to_fields(),
        "rows": result.rows,
        "accuracy": result.accuracy,
        "findings": [each.to_fields() for each in result.warnings],
        "notes": result.notes,
        "keep": result.keep,
        "float16": result.float16.to_json(),
    }


def _print_kit(result: KitReport, chip: str) -> None:
    for note in result.notes:
        report(note)
    if result.warnings:
        report(f"{findings_text(result.warnings, 'atc')}\n")
    interface, folder = result.interface, result.path
    if interface.picture_steps():
        print(f"Pictures: {interface.picture_steps()}")
    if result.keep:
        print(f"Plain float16 is not enough, so {len(result.keep):,} node(s) stay in float32.")
    if result.accuracy is not None:
        print(f"Accuracy on the CPU: {result.accuracy:.2%}")
    print(f"Wrote a kit for {chip}, with {result.rows:,} input(s), to {folder}")
    print(f"Open {folder / record.PAGE} to see it. Copy the folder to the board, and run there:")
    name = Path(folder.resolve().name)
    print(f"  bash {shlex.quote(str(name / record.RUN_SCRIPT))}")
    if interface.picture_input and interface.classifier:
        print(f"  python3 {shlex.quote(str(name / record.PREDICT_SCRIPT))} photo.jpg")
