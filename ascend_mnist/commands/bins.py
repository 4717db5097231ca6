"""Writes .bin inputs for a board, in folders that msame and ais_bench can read as they are."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
from pathlib import Path
from typing import Sequence

from ascend_mnist.board.bins import write_inputs
from ascend_mnist.board.folders import Record, aipp_path, record_path
from ascend_mnist.board.interface import read_class_names
from ascend_mnist.board.sources import Source, open_source, open_test_split
from ascend_mnist.commands import input_flags
from ascend_mnist.commands.command import new_parser, progress, report
from ascend_mnist.commands.flags import local_path
from ascend_mnist.errors import InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import read_record
from ascend_mnist.metadata.description import Description, describe
from ascend_mnist.pictures.normalisation import ZERO_TO_ONE
from ascend_mnist.runtime.startup import load_tensorflow
from ascend_mnist.tensors import TensorSpec

_MOST_CLASSES_SHOWN = 10


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    if flags.source and flags.data:
        raise InputError("Give either --source or --data, not both.")
    if flags.class_names and not flags.source:
        raise InputError("--class_names numbers the classes of --source. Give that too.")

    # The test images can be written before any model is trained.
    needs_graph = bool(flags.source) or flags.graph != input_flags.OUR_GRAPH
    if needs_graph:
        input_flags.require_graph(flags.graph)
    description = describe(flags.graph)
    default = description.normalisation if needs_graph else ZERO_TO_ONE
    names = read_class_names(flags.class_names) if flags.class_names else description.class_names
    choices = {"labels": flags.labels, "resize": flags.resize, "fit": flags.fit}
    inputs = _inputs_of(flags.graph, description, flags.input_shape)
    if flags.source:
        source = open_source(flags.source, inputs, names, description.preparation, **choices)
    else:
        source = open_test_split(flags.graph, flags.data, inputs, **choices)
        images, *shape = source.values[0].shape
        if (flags.batch_size or 0) > images:
            raise InputError(f"--batch_size is too large: the test split has {images:,} images.")
        inputs = inputs or [TensorSpec(layout.INPUT, "float32", (None, *shape))]

    encoding = input_flags.encoding_from(flags, default)
    with progress() as show:
        record = write_inputs(
            flags.output_dir, inputs, source, encoding, flags.batch_size, flags.count, show
        )
    for note in source.left_out:
        report(note)
    if encoding.has_scale and not any(record.preprocessing):
        report("Note: --mean and --std were not applied. Floats are written as they are.")
    _print_written(flags.output_dir, record, source)
    _print_board_commands(flags.output_dir, record, inputs, _om_of(flags.graph))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("bins", __doc__)
    parser.add_argument("--output_dir", type=local_path, required=True, help="the folder to write")
    input_flags.add_graph_flag(parser, "the frozen graph that the inputs are for")
    input_flags.add_source_flags(parser)
    input_flags.add_file_flags(parser)
    input_flags.add_class_names_flag(parser)
    parser.add_argument("--input_shape", help="for dynamic dimensions, such as x:1,224,224,3")
    return parser


def _inputs_of(graph: Path, description: Description, input_shape: str | None) -> list[TensorSpec]:
    """Lists the graph's inputs. For a model that `train` wrote, that needs no TensorFlow."""
    if description.preparation:
        return [TensorSpec(layout.INPUT, "float32", (None, *description.preparation.shape))]
    if not graph.exists():
        return []
    load_tensorflow()
    from ascend_mnist.board.model import load_model

    return load_model(graph, input_shape).inputs


def _print_written(folder: Path, record: Record, source: Source) -> None:
    unit = "images" if any(record.preprocessing) else "rows"
    print(f"Wrote {record.rows:,} {unit} to {folder}, as {record}")
    if record.sources:
        print(f"Pictures: {source.preparation}")
    for name, dtype, steps in zip(record.names, record.dtypes, record.preprocessing):
        if steps:
            print(f"{name}: {'raw pixels, for AIPP to make ' if dtype == 'uint8' else ''}{steps}")
    if record.class_names and record.sources:
        classes = [f"{number} {name}" for number, name in enumerate(record.class_names)]
        more = ", ..." if len(classes) > _MOST_CLASSES_SHOWN else ""
        print(f"Labels: {', '.join(classes[:_MOST_CLASSES_SHOWN])}{more}")
    facts = "type, shape and labels" if record.labels else "type and shape"
    print(f"Their {facts} are in {os.path.relpath(record_path(folder))}")
    if record.aipp_config():
        config = shlex.quote(os.path.relpath(aipp_path(folder)))
        print(f"Convert with make atc AIPP={config}, or give atc --insert_op_conf={config}")


def _om_of(graph: Path) -> str:
    """Returns the name that atc.sh gives to the .om."""
    if not graph.match(layout.FROZEN):
        return f"{graph.stem}.om"
    folder = graph.absolute().parents[1].name
    return f"{'hand_write' if folder == layout.DEFAULT_OUTPUT_DIR.name else folder}.om"


def _print_board_commands(
    folder: Path, record: Record, inputs: Sequence[TensorSpec], om: str
) -> None:
    folders = [str(folder / os.path.dirname(file)) for file in record.files_of(0)]
    if any("," in each or ".bin" in each for each in folders):
        report('Note: msame misreads a path with a comma or ".bin" in it. Rename the folder.')
    converted_shape = None
    with contextlib.suppress(InputError, OSError):  # make atc has not converted it yet
        path = Path("output", f"{om}.json")
        converted_shape = read_record(path, {"input_shape": str}, version=3)["input_shape"]
    words = ["--model", om, "--input", ",".join(folders), "--output", "board", "--outfmt", "BIN"]
    if ":-1," in (converted_shape or ""):
        words += ["--dymBatch", str(record.batch_size)]
    flags = " ".join(map(shlex.quote, words))
    print(f"On the board, run either of:\n  msame {flags}\n  python3 -m ais_bench {flags}")
    if converted_shape is None and any(each.has_dynamic_batch for each in inputs):
        print(f"If you convert with several batch sizes, add: --dymBatch {record.batch_size}")
