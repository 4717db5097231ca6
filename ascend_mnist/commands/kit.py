"""Writes one folder to copy to a board, where `bash run.sh` converts, runs and compares."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.chips import find_chip
from ascend_mnist.commands.bins import split_source
from ascend_mnist.commands.command import new_parser, report
from ascend_mnist.commands.flags import add_data_flag, local_path
from ascend_mnist.commands.frozen_input import OUR_GRAPH, require_graph
from ascend_mnist.commands.input_flags import add_source_flags, encoding_from
from ascend_mnist.errors import InputError
from ascend_mnist.files.layout import ATC_SCRIPT
from ascend_mnist.files.manifest import model_of
from ascend_mnist.findings import findings_text
from ascend_mnist.runtime.startup import load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.board.kit.building import Kit

_TEST_IMAGES = 200  # enough for a steady latency, and quick to copy


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    from ascend_mnist.board.kit.folder import require_kit_replaceable

    require_graph(flags.graph)
    require_kit_replaceable(flags.output_dir)
    ours = model_of(flags.graph)
    if flags.source and flags.data:
        raise InputError("Give either --source or --data, not both.")
    if not (flags.source or flags.data or ours):
        raise InputError(
            f"Give --source, with inputs for {flags.graph}: pictures, an .npy or an .npz."
        )
    load_tensorflow()
    from ascend_mnist.board.bins import Batching
    from ascend_mnist.board.kit.building import write_kit
    from ascend_mnist.board.model import load_model
    from ascend_mnist.board.sources import open_source
    from ascend_mnist.pictures.normalisation import ZERO_TO_ONE

    model = load_model(flags.graph, flags.input_shape)
    count = flags.count
    if flags.source:
        source = open_source(flags.source, model.inputs, ours["class_names"] if ours else ())
    else:
        source = split_source(flags, ours)
        count = count or min(_TEST_IMAGES, len(source.labels))
    encoding = encoding_from(flags, ZERO_TO_ONE if ours else None)
    batching = Batching(flags.batch_size, count)
    chip = flags.soc_version
    kit = write_kit(flags.output_dir, model, source, encoding, batching, chip, ATC_SCRIPT)
    _print_kit(kit, flags.output_dir)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("kit", __doc__)
    parser.add_argument(
        "graph",
        type=local_path,
        nargs="?",
        default=OUR_GRAPH,
        help="a frozen graph (default: %(default)s)",
    )
    parser.add_argument(
        "--soc_version",
        type=find_chip,
        required=True,
        metavar="CHIP",
        help="the board's chip, such as Ascend310B4. npu-smi info shows it",
    )
    parser.add_argument("--output_dir", type=local_path, required=True, help="the folder to write")
    add_source_flags(parser)
    add_data_flag(parser)
    return parser


def _print_kit(kit: Kit, folder: Path) -> None:
    if kit.report.warnings:
        report(f"{findings_text(kit.report.warnings, kit.report.target)}\n")
    for name, dtype, steps in zip(kit.inputs.names, kit.inputs.dtypes, kit.inputs.preprocessing):
        if steps:
            print(f"{name} gets {steps}{', computed by AIPP' if dtype == 'uint8' else ''}")
    if kit.keep:
        print(f"Plain float16 is not enough, so these stay in float32: {', '.join(kit.keep)}")
    print(f"What float16 costs, simulated on the CPU. run.sh allows for it:\n{kit.simulated}")
    if not kit.simulated.passed:
        print("That is more than compare allows, and this chip cannot keep the nodes to blame.")
    script = shlex.quote(f"{folder.resolve().name}/run.sh")
    print(f"Wrote a kit for {kit.report.chip.name}, with {kit.inputs.rows:,} input(s), to {folder}")
    print(f"Copy that folder to the board, and run there: bash {script}")
