"""Says whether the converter should accept a frozen graph, and if not, why."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.commands.command import add_verdict_flags, new_parser, progress
from ascend_mnist.commands.graph_report import add_chip_flags, report_text
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.files.model_folder import finish_publishing_near
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow
from ascend_mnist.tensors import shape_text

if TYPE_CHECKING:
    from ascend_mnist.checker import Layer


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
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<<>><", widths))
        for row in rows
    ]
    advice = "--outputs and --input_shape take these names. For a drawing, open the graph in Netron"
    return "\n".join([*map(str.rstrip, lines), f"{advice}: https://netron.app"])


def _count_text(count: int | None) -> str:
    if count is None:
        return "?"
    return f"{count:,}" if count else ""
