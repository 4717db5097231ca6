"""Runs a frozen graph or an .om on a folder of .bin files, writes its outputs, and times it."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.commands.command import new_parser
from ascend_mnist.commands.flags import add_device_flags, local_path
from ascend_mnist.commands.frozen_input import add_graph_flag, require_graph
from ascend_mnist.commands.input_flags import add_file_flags, encoding_from
from ascend_mnist.errors import InputError
from ascend_mnist.files.manifest import model_of
from ascend_mnist.npu.device import choose_device
from ascend_mnist.runtime.startup import expect_inputs_of

if TYPE_CHECKING:
    from ascend_mnist.board.feeding import Feeding
    from ascend_mnist.pictures.normalisation import Normalisation


def infer_parser() -> argparse.ArgumentParser:
    parser = new_parser("infer", __doc__)
    parser.add_argument("--input_dir", type=local_path, required=True, help="the .bin inputs")
    parser.add_argument("--output_dir", type=local_path, required=True, help="the folder to write")
    parser.add_argument(
        "--float16", action="store_true", help="simulate the chip's rounding, on the CPU"
    )
    add_file_flags(parser)
    add_device_flags(parser)
    return parser


def infer(flags: argparse.Namespace, graph: Path, default: Normalisation | None) -> int:
    """`default` is the graph's own preprocessing, where that is known."""
    from ascend_mnist.board.feeding import open_feeding

    if flags.float16 and flags.device == "npu":
        raise InputError("--float16 is a simulation on the CPU. Leave out --device npu.")
    wanted = "cpu" if flags.float16 else flags.device
    device = choose_device(wanted, flags.precision_mode, flags.allow_unproven_npu)
    if flags.output_dir.resolve() == flags.input_dir.resolve():
        raise InputError("--output_dir must be another folder than --input_dir.")
    expect_inputs_of(first_input_file(flags.input_dir).stat().st_size)
    device.load()
    from ascend_mnist.board.model import infer_folder, load_model

    model = load_model(graph)
    encoding = encoding_from(flags, default)
    feeding = open_feeding(flags.input_dir, model.inputs, encoding, flags.batch_size)
    variant = model.in_float16() if flags.float16 else None
    latency, device_used = infer_folder(model, feeding, flags.output_dir, variant, device)
    simulated = ", with float16 simulated" if flags.float16 else ""
    print(f"Ran {feeding.folder.record} on: {device_used}{simulated}")
    print_preprocessing(feeding)
    print(f"{latency}\nOutputs: {flags.output_dir}")
    if len(model.graph.outputs) > 1:
        print("\n".join(f"  {index}: {name}" for index, name in enumerate(model.graph.outputs)))
    return 0


def infer_on_board(flags: argparse.Namespace, om: Path) -> int:
    """With pyACL, and no TensorFlow."""
    from ascend_mnist.board.om import run_om

    for name in ("float16", "dtype", "batch_size", "mean", "std", "bgr", "precision_mode"):
        if getattr(flags, name):
            raise InputError(f"An .om takes the files as bins wrote them. Leave out --{name}.")
    if flags.device == "cpu":
        raise InputError("An .om runs only on an Ascend chip. For the CPU, give the .pb.")
    latency, chip = run_om(om, flags.input_dir, flags.output_dir, "infer")
    print(f"Ran {len(latency.seconds):,} files on: {chip}\n{latency}\nOutputs: {flags.output_dir}")
    return 0


def first_input_file(folder: Path) -> Path:
    """Refuses a folder that has none, without the wait for TensorFlow."""
    first = next(folder.rglob("[!.]*.bin"), None)
    if first is None:
        raise InputError(f"{folder} is not a folder with .bin files.")
    return first


def print_preprocessing(feeding: Feeding) -> None:
    for feed in feeding.feeds:
        if feed.preprocessing:
            print(f"{feed.graph_input.name} was fed {feed.preprocessing}, as AIPP would feed it")


def main(argv: list[str]) -> int:
    parser = infer_parser()
    add_graph_flag(parser)
    flags = parser.parse_args(argv)

    from ascend_mnist.board.om import is_om
    from ascend_mnist.pictures.normalisation import ZERO_TO_ONE

    if is_om(flags.graph):
        return infer_on_board(flags, flags.graph)
    require_graph(flags.graph)
    return infer(flags, flags.graph, ZERO_TO_ONE if model_of(flags.graph) else None)
