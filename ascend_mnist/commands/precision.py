"""Says what float16 costs on your inputs, and which nodes to keep in float32."""

from __future__ import annotations

import argparse
import json
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ascend_mnist.chips import FAMILIES, Chip, find_chip, has_float32_kernel
from ascend_mnist.chips.atc_flags import require_keep_file_replaceable, write_keep_file
from ascend_mnist.commands.check import table_text
from ascend_mnist.commands.command import add_verdict_flags, new_parser, progress, report
from ascend_mnist.commands.flags import errors_as_json, local_path
from ascend_mnist.commands.input_flags import (
    add_file_flags,
    feeding_from,
    first_input_file,
    print_preprocessing,
    require_graph,
)
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.board.precision import Precision
    from ascend_mnist.graph.graph import Graph

_MOST_ROWS = 8
_NOTABLE = 0.05  # of the error that the worst node adds


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    with errors_as_json(flags):
        return _judge(flags)


def _judge(flags: argparse.Namespace) -> int:
    require_graph(flags.graph)
    require_keep_file_replaceable(flags.output)
    first_input_file(flags.input_dir)
    expect_single_runs()  # oneDNN is up to 40 times slower on weights that are fed
    load_tensorflow()
    from ascend_mnist.board.model import load_model
    from ascend_mnist.board.precision import study_precision

    whole = load_model(flags.graph)
    feeding = feeding_from(flags, whole)
    whole = whole.with_shapes(feeding.shapes)
    model = whole.before_nms()
    model.require_repeatable()
    with tempfile.TemporaryDirectory() as scratch, progress() as show:
        folder = Path(scratch, "float32")
        study = study_precision(model, feeding, folder, flags.soc_version, show=show)

    is_refused = bool(study.cannot_keep and flags.soc_version)
    is_written = bool(study.keep) and study.kept.passed and not is_refused
    if is_written:
        write_keep_file(flags.output, study.keep)
    is_ok = study.plain.passed and not (flags.strict and study.warnings)
    if flags.json:
        print(json.dumps(_fields(study, is_ok, flags.output if is_written else None), indent=2))
        return 0 if is_ok else 1

    print(f"Ran {feeding.folder.record} on the CPU, in float32 and in simulated float16.")
    print_preprocessing(feeding)
    if model is not whole:
        print("The outputs are taken in front of NMS, where the order of boxes has no meaning yet.")
    print(f"{study.plain}\n{_table(study, model.graph)}\n")
    for warning in study.warnings:
        report(f"Warning: {warning}")
    if not study.plain.passed:
        _print_remedy(study, model.graph, flags, is_written)
        print("FAIL: plain float16 is not enough")
    else:
        print("PASS: float16 is enough" if is_ok else "FAIL: there is a warning, and --strict")
    return 0 if is_ok else 1


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("precision", __doc__)
    parser.add_argument("graph", type=local_path, help="a frozen graph")
    parser.add_argument("--input_dir", type=local_path, required=True, help="the .bin inputs")
    parser.add_argument(
        "--output",
        type=local_path,
        default=Path("keep.cfg"),
        help="the file for atc's --keep_dtype, if one is needed (default: %(default)s)",
    )
    parser.add_argument(
        "--soc_version",
        type=find_chip,
        metavar="CHIP",
        help="keep only nodes that this chip can keep, such as Ascend310B4",
    )
    add_file_flags(parser)
    add_verdict_flags(parser)
    return parser


def _fields(study: Precision, is_ok: bool, keep_file: Path | None) -> dict[str, Any]:
    return {
        "ok": is_ok,
        **study.plain.to_json(),
        "warnings": study.warnings,
        "layers": [
            {"node": name, "cause": layer.cause, "error": layer.error, "error_added": layer.added}
            for name, layer in study.layers.items()
        ],
        "keep": study.keep if study.kept.passed else [],
        "cannot_keep": study.cannot_keep,
        "keep_file": keep_file and str(keep_file),
    }


def _table(study: Precision, graph: Graph) -> str:
    rows = [("Node", "Op", "Cause", "Input range", "Output range", "Error added")]
    layers = list(study.layers.values())[:_MOST_ROWS]
    for each in layers:
        if each.added > _NOTABLE * layers[0].added:
            ranges = (str(each.read or "-"), str(each.result))
            rows.append((each.node, graph[each.node].op, each.cause, *ranges, f"{each.added:.2%}"))
    if len(rows) == 1:
        return "\nNo node adds any error that can be seen here."
    title = f"Where the error enters, on the worst files ({', '.join(study.worst_files)}):"
    return f"\n{title}\n{table_text(rows, '<<<<<>')}"


def _print_remedy(
    study: Precision, graph: Graph, flags: argparse.Namespace, is_written: bool
) -> None:
    if not study.kept.passed:
        print("No set of nodes was found that is enough. Scale the values down in the model.")
        return
    print(f"Keep {len(study.keep):,} node(s) in float32:")
    print("\n".join(f"  {name} ({graph[name].op})" for name in study.keep))
    print(f"Simulated again on every file with these kept, it passes:\n{study.kept}")
    for name in study.cannot_keep:
        op = graph[name].op
        able = [family for family in FAMILIES if has_float32_kernel(op, Chip("", family))]
        unable = ", ".join(family for family in FAMILIES if family not in able)
        chip = flags.soc_version.name if flags.soc_version else f"The {unable}"
        others = f" These can: {', '.join(able)}." if able else ""
        print(f"{chip} cannot keep {name}: it has no float32 kernel for {op}.{others}")
    if not is_written:
        print(f"So {flags.output} is not written. Scale those values down, or use another chip.")
        return
    graph_path, path = shlex.quote(str(flags.graph)), shlex.quote(str(flags.output))
    soc = f" SOC={flags.soc_version.name}" if flags.soc_version else ""
    print(
        f"Wrote {flags.output}. Convert with: make atc GRAPH={graph_path}{soc} KEEP_DTYPE={path}\n"
        f"or give atc --keep_dtype={path}"
    )
