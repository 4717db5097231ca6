"""Says whether the converter should accept a frozen graph, and if not, why."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ascend_mnist.commands.command import new_parser, report
from ascend_mnist.commands.graph_report import CAVEAT, add_chip_flags, report_text
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.errors import CommandError
from ascend_mnist.files.model_folder import finish_publishing_near
from ascend_mnist.findings import findings_text
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.checker import Report


def main(argv: list[str]) -> int:
    parser = new_parser("check", __doc__)
    parser.add_argument("graph", type=Path, help="a frozen graph, such as model.pb")
    add_chip_flags(parser)
    parser.add_argument("--input_shape", default="", help="such as x:1,224,224,3")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the report as JSON")
    form.add_argument(
        "--print_input_shape", action="store_true", help="print that alone; an open batch is -1"
    )
    form.add_argument(
        "--print_atc_flags", action="store_true", help="the same for all of atc's flags, one a line"
    )
    flags = parser.parse_args(argv)
    finish_publishing_near(flags.graph)
    if not flags.graph.is_dir():
        require_model_file(flags.graph)

    expect_single_runs()
    load_tensorflow()
    from ascend_mnist.checker import check

    with memory_limit(flags.graph):
        result = check(
            flags.graph,
            soc_version=flags.soc_version,
            input_shape=flags.input_shape,
            target=flags.target,
        )
    if flags.json:
        print(json.dumps(_as_json(result), indent=2))
    elif flags.print_input_shape or flags.print_atc_flags:
        if result.findings:
            report(findings_text(result.findings, flags.target))
        for note in result.notes:
            report(note)
        if flags.print_atc_flags:
            print("\n".join(result.atc_command(open_batch=-1).flags()))
        elif result.input_shape() is None:
            raise CommandError(f"We cannot work out the input shape of {flags.graph}.")
        else:
            print(result.input_shape(open_batch=-1))
    else:
        print(report_text(result))
    return 1 if result.errors else 0


def _as_json(result: Report) -> dict[str, Any]:
    return {
        "ok": not result.errors,
        "target": result.target,
        "soc_version": result.chip.name,
        "inputs": [asdict(endpoint) for endpoint in result.inputs],
        "outputs": [asdict(endpoint) for endpoint in result.outputs],
        "findings": [
            {
                "level": finding.level,
                "node": finding.node,
                "nodes": finding.nodes,
                "reason": finding.reason,
                "converter_error": finding.converter_error,
                "cure": finding.advice,
            }
            for finding in result.findings
        ],
        "notes": result.notes,
        "ai_cpu_ops": result.ai_cpu_ops,
        "weights": result.weights,
        "weight_bytes": result.weight_bytes,
        "multiply_adds": result.multiply_adds,
        "channels_first": result.input_format is not None,
        "input_shape": result.input_shape(),
        "command": result.command,
        "note": CAVEAT.format(result.target),
    }
