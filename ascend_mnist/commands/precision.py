"""Says what float16 costs on your inputs, and which nodes to keep in float32."""

from __future__ import annotations

import argparse
import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.chips import find_chip, has_float32_kernel
from ascend_mnist.chips.names import FAMILIES, Chip
from ascend_mnist.commands.command import new_parser
from ascend_mnist.commands.flags import local_path
from ascend_mnist.commands.infer import first_input_file, print_preprocessing
from ascend_mnist.commands.input_flags import add_file_flags, encoding_from
from ascend_mnist.float16.keep_file import require_keep_file_replaceable, write_keep_file
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.runtime.startup import expect_single_runs, load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.float16.study import Precision
    from ascend_mnist.graph.graph import Graph

_MOST_ROWS = 8
_NOTABLE = 0.05  # of the error that the worst node adds
_LEFT_OUT = (
    "This is a simulation on the CPU: it rounds every weight and every stored value to float16.\n"
    "It leaves out the chip's own kernels, their order of adding and their approximations, atc's\n"
    "fusion of nodes, and AIPP's rounding. Confirm the result on a board."
)


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    if not flags.graph.is_dir():
        require_model_file(flags.graph)
    require_keep_file_replaceable(flags.output)
    first_input_file(flags.input_dir)
    expect_single_runs()  # and oneDNN is slow on a filter behind a switch
    load_tensorflow()
    from ascend_mnist.board.feeding import open_feeding
    from ascend_mnist.board.model import load_model
    from ascend_mnist.float16.study import study_precision

    model = load_model(flags.graph)
    feeding = open_feeding(flags.input_dir, model.inputs, encoding_from(flags), flags.batch_size)
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "float32"), Path(scratch, "float16")
        study = study_precision(model, feeding, *folders, flags.soc_version)

    print(f"Ran {feeding.folder.record}, in float32 and in simulated float16.")
    print_preprocessing(feeding)
    print(f"{study.plain}\n{_table(study, model.graph)}")
    if not study.plain.passed:
        _print_remedy(study, model.graph, flags)
    print(f"\n{_LEFT_OUT}")
    print("PASS: float16 is enough" if study.plain.passed else "FAIL: plain float16 is not enough")
    return 0 if study.plain.passed else 1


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
    return parser


def _table(study: Precision, graph: Graph) -> str:
    least = _NOTABLE * max((source.added for source in study.sources), default=0)
    rows = [
        (
            source.node,
            graph[source.node].op,
            source.cause,
            str(source.read or "-"),
            str(source.result),
            f"{source.added:.2%}",
        )
        for source in study.sources[:_MOST_ROWS]
        if source.added > least
    ]
    if not rows:
        return "\nNo node adds any error that can be seen here."
    rows.insert(0, ("Node", "Op", "Cause", "Input range", "Output range", "Error added"))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    title = f"\nWhere the error enters, on the worst files ({', '.join(study.worst_files)}):"
    return "\n".join([title, *lines])


def _print_remedy(study: Precision, graph: Graph, flags: argparse.Namespace) -> None:
    if not study.kept.passed:
        print("\nNo set of nodes was found that is enough. Scale the values down in the model.")
        return
    print(f"\nKeep {len(study.keep):,} node(s) in float32:")
    print("\n".join(f"  {name} ({graph[name].op})" for name in study.keep))
    print(f"Simulated again on every file with these kept, it passes:\n{study.kept}")
    for name in study.cannot_keep:
        op = graph[name].op
        able = [family for family in FAMILIES if has_float32_kernel(op, Chip("", family))]
        unable = ", ".join(family for family in FAMILIES if family not in able)
        chip = flags.soc_version.name if flags.soc_version else f"The {unable}"
        others = f" These can: {', '.join(able)}." if able else ""
        print(f"{chip} cannot keep {name}: it has no float32 kernel for {op}.{others}")
    if study.cannot_keep and flags.soc_version:
        print(f"So {flags.output} is not written. Scale those values down, or use another chip.")
        return
    write_keep_file(flags.output, study.keep)
    graph_path, path = shlex.quote(str(flags.graph)), shlex.quote(str(flags.output))
    soc = f" SOC={flags.soc_version.name}" if flags.soc_version else ""
    print(
        f"Wrote {flags.output}. Convert with: make atc GRAPH={graph_path}{soc} KEEP_DTYPE={path}\n"
        f"or give atc --keep_dtype={path}"
    )
