"""Runs a frozen graph or an .om on a folder of .bin files, writes its outputs, and times it."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.board.folders import open_inputs, record_float16, run_folder
from ascend_mnist.board.om import is_om, opened_om
from ascend_mnist.commands import input_flags
from ascend_mnist.commands.command import new_parser, progress, report
from ascend_mnist.commands.flags import add_device_flags, local_path
from ascend_mnist.errors import COMMAND, CommandError, InputError
from ascend_mnist.runtime.device import choose_device
from ascend_mnist.runtime.startup import expect_inputs_of

if TYPE_CHECKING:
    from ascend_mnist.board.bins import Feeding
    from ascend_mnist.board.model import Model

_MOST_SIMULATED_BATCHES = 1000  # more would hardly change the largest error


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    if is_om(flags.graph):
        _infer_on_board(flags)
    else:
        _infer_with_tensorflow(flags)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("infer", __doc__)
    input_flags.add_graph_flag(parser, "a frozen graph, or on a board an .om")
    parser.add_argument("--input_dir", type=local_path, required=True, help="the .bin inputs")
    parser.add_argument("--output_dir", type=local_path, required=True, help="the folder to write")
    parser.add_argument(
        "--float16", action="store_true", help="write the outputs of the float16 simulation"
    )
    input_flags.add_file_flags(parser)
    add_device_flags(parser)
    return parser


def _infer_with_tensorflow(flags: argparse.Namespace) -> None:
    input_flags.require_graph(flags.graph)
    if flags.float16 and flags.device == "npu":
        raise InputError("--float16 is a simulation on the CPU. Leave out --device npu.")
    wanted = "cpu" if flags.float16 else flags.device
    device = choose_device(wanted, flags.precision_mode, flags.allow_unproven_npu)
    if flags.output_dir.resolve() == flags.input_dir.resolve():
        raise InputError("--output_dir must be another folder than --input_dir.")
    expect_inputs_of(input_flags.first_input_file(flags.input_dir).stat().st_size)
    device.load()
    from ascend_mnist.board.model import infer_folder, load_model
    from ascend_mnist.float16.simulation import rounded_to_float16
    from ascend_mnist.graph.data_dependent import nms_nodes
    from ascend_mnist.graph.runner import Runner

    model = load_model(flags.graph)
    feeding = input_flags.feeding_from(flags, model)
    graph = model.with_shapes(feeding.shapes).graph
    graph = rounded_to_float16(graph) if flags.float16 else graph
    with Runner(graph, repeated=True, device=device) as runner, progress() as show:
        latency = infer_folder(model, runner, feeding, flags.output_dir, "infer", show)
    simulated = ", with float16 simulated" if flags.float16 else ""
    print(f"Ran {feeding.folder.record} on: {runner.device_used}{simulated}")
    input_flags.print_preprocessing(feeding)
    print(f"{latency}\nOutputs: {flags.output_dir}")
    if len(model.graph.outputs) > 1:
        print("\n".join(f"  {index}: {name}" for index, name in enumerate(model.graph.outputs)))
    if nms_nodes(model.graph):
        report(
            "Note: after NMS, a tiny error can reorder the boxes, and then compare fails. "
            f"{COMMAND} check prints the command that cuts the graph in front of NMS."
        )
    elif device.adapter is None and not flags.float16:
        _record_simulation(model, feeding, flags.output_dir)


def _record_simulation(model: Model, feeding: Feeding, folder: Path) -> None:
    """Records float16's error, from which `compare` takes its limits."""
    from ascend_mnist.board.outputs import read_outputs
    from ascend_mnist.board.precision import simulate

    try:
        model.require_repeatable()
        with progress() as show:
            expected = read_outputs(folder)
            simulated = simulate(model, feeding, expected, (), _MOST_SIMULATED_BATCHES, show)
    except CommandError as error:
        report(f"Note: no float16 simulation is recorded for compare. {error}")
    else:
        record_float16(folder, simulated.float16)


def _infer_on_board(flags: argparse.Namespace) -> None:
    """Runs an .om through pyACL, with no TensorFlow."""
    for name in ("float16", "dtype", "batch_size", "mean", "std", "bgr", "precision_mode"):
        if getattr(flags, name):
            raise InputError(f"An .om takes the files as bins wrote them. Leave out --{name}.")
    if flags.device == "cpu":
        raise InputError("An .om runs only on an Ascend chip. For the CPU, give the .pb.")
    inputs = open_inputs(flags.input_dir)
    with opened_om(flags.graph) as (model, chip), progress() as show:
        latency = run_folder(model, inputs, flags.output_dir, "infer", show=show)
    print(f"Ran {len(latency.seconds):,} files on: {chip}\n{latency}\nOutputs: {flags.output_dir}")
