"""Compares two folders of outputs, such as the CPU's and a board's."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from ascend_mnist.board.comparison import compare_folders
from ascend_mnist.board.folders import DTYPES
from ascend_mnist.commands.command import add_verdict_flags, new_parser, number, progress, report
from ascend_mnist.commands.flags import errors_as_json


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    with errors_as_json(flags), progress() as show:
        comparison = compare_folders(
            flags.expected_dir,
            flags.actual_dir,
            tolerance=flags.tolerance,
            dtype=flags.dtype,
            labels=flags.labels,
            show=show,
        )
    is_ok = comparison.passed and not (flags.strict and comparison.warnings)
    if flags.json:
        print(json.dumps({"ok": is_ok, **comparison.to_json()}, indent=2))
    else:
        for warning in comparison.warnings:
            report(f"Warning: {warning}")
        print(f"{comparison}\n{'PASS' if is_ok else 'FAIL'}")
    return 0 if is_ok else 1


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("compare", __doc__)
    parser.add_argument("expected_dir", type=Path, help="the outputs that you trust")
    parser.add_argument("actual_dir", type=Path, help="the outputs to judge")
    parser.add_argument(
        "--labels",
        type=Path,
        help="the .json that bins wrote, its folder, or a list of class numbers (text or .npy)",
    )
    parser.add_argument(
        "--tolerance",
        type=number(float, "a number of 0 or more", lambda value: 0 <= value < float("inf")),
        help="as a share of the largest expected value (default: from infer's float16 simulation)",
    )
    parser.add_argument(
        "--dtype", choices=DTYPES, metavar="TYPE", help="of the files, if no folder has a record"
    )
    add_verdict_flags(parser)
    return parser
