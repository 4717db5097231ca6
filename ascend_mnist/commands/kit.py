"""Writes one folder for a board. There, run.sh converts and checks, and predict.py answers."""

from __future__ import annotations

import argparse
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.chips import find_chip
from ascend_mnist.commands.command import add_verdict_flags, new_parser, progress, report
from ascend_mnist.commands.fix import add_fix_flags, fix_keywords
from ascend_mnist.commands.flags import local_path
from ascend_mnist.commands.input_flags import (
    OUR_GRAPH,
    add_class_names_flag,
    add_file_flags,
    add_source_flags,
    encoding_from,
    require_model,
)
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.findings import findings_text

if TYPE_CHECKING:
    from ascend_mnist.board.kit.contents import KitReport

_KEYWORDS = (
    "soc_version source data labels class_names count batch_size mean std bgr dtype resize fit"
)


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    require_model(flags.model)
    encoding_from(flags)  # for its note on a likely slip
    from ascend_mnist.board.kit.api import kit

    keywords = {name: getattr(flags, name) for name in _KEYWORDS.split()}
    keywords.update(fix_keywords(flags), around_fix=memory_limit(flags.model))
    try:
        with progress() as show:
            result = kit(flags.model, flags.output_dir, progress=show, **keywords)
    except CommandError as error:
        if flags.json and not isinstance(error, InputError):
            print(json.dumps({"ok": False, "error": str(error)}, indent=2))
        raise
    ok = not (flags.strict and result.warnings)
    if flags.json:
        print(json.dumps({"ok": ok, **_fields(result)}, indent=2))
    else:
        _print_kit(result)
    if not ok:
        report(f"There are {len(result.warnings)} warning(s), and --strict allows none.")
    return 0 if ok else 1


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kit", __doc__)
    parser.add_argument(
        "model",
        type=local_path,
        nargs="?",
        default=OUR_GRAPH,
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
    add_source_flags(parser)
    add_file_flags(parser, takes_list=True)
    add_class_names_flag(parser)
    add_fix_flags(parser)
    add_verdict_flags(parser)
    return parser


def _fields(result: KitReport) -> dict[str, object]:
    from ascend_mnist.board.kit.record import tensor_fields

    interface = result.interface
    return {
        "path": str(result.path),
        "soc_version": result.soc_version,
        "inputs": list(map(tensor_fields, interface.inputs)),
        "outputs": list(map(tensor_fields, interface.outputs)),
        "batch_sizes": interface.batch_sizes,
        "class_names": interface.description.class_names,
        "rows": result.rows,
        "findings": [each.to_fields() for each in result.warnings],
        "notes": result.notes,
        "keep": result.keep,
        "float16": result.float16.to_json(),
    }


def _print_kit(result: KitReport) -> None:
    from ascend_mnist.board.kit import record
    from ascend_mnist.board.kit.report import picture_steps

    for note in result.notes:
        report(note)
    if result.warnings:
        report(f"{findings_text(result.warnings, 'atc')}\n")
    interface, folder = result.interface, result.path
    if picture_steps(interface):
        print(f"Pictures: {picture_steps(interface)}")
    if result.keep:
        print(f"Plain float16 is not enough, so these stay in float32: {', '.join(result.keep)}")
    print(f"Simulated float16 against float32:\n{result.float16}")
    print(f"Wrote a kit for {result.soc_version}, with {result.rows:,} input(s), to {folder}")
    print(f"Open {folder / record.PAGE} to see it. Copy the folder to the board, and run there:")
    name = Path(folder.resolve().name)
    print(f"  bash {shlex.quote(str(name / record.RUN_SCRIPT))}")
    if interface.picture_input and interface.classifier:
        print(f"  python3 {shlex.quote(str(name / record.PREDICT_SCRIPT))} photo.jpg")
