"""Writes .bin inputs for a board, in folders that msame and ais_bench can read as they are."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

from ascend_mnist.commands.command import new_parser, report
from ascend_mnist.commands.flags import add_data_flag, local_path
from ascend_mnist.commands.frozen_input import OUR_GRAPH, add_graph_flag, require_graph
from ascend_mnist.commands.input_flags import add_source_flags, encoding_from
from ascend_mnist.errors import InputError
from ascend_mnist.files import layout
from ascend_mnist.files.manifest import Manifest, model_of
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.pictures import mnist
from ascend_mnist.runtime.startup import load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.board.graph_input import GraphInput
    from ascend_mnist.board.records import Record

_MOST_CLASSES_SHOWN = 10


def bins_parser() -> argparse.ArgumentParser:
    parser = new_parser("bins", __doc__)
    parser.add_argument("--output_dir", type=local_path, required=True, help="the folder to write")
    add_source_flags(parser)
    return parser


def inputs_of(graph: Path, input_shape: str | None) -> list[GraphInput]:
    if not graph.is_dir():
        require_model_file(graph)
    load_tensorflow()
    from ascend_mnist.board.model import load_model

    return load_model(graph, input_shape).inputs


def print_written(folder: Path, record: Record) -> None:
    from ascend_mnist.board.bins import aipp_path
    from ascend_mnist.board.records import record_path

    unit = "images" if any(record.preprocessing) else "rows"
    print(f"Wrote {record.rows:,} {unit} to {folder}, as {record}")
    for name, dtype, steps in zip(record.names, record.dtypes, record.preprocessing):
        if steps:
            print(f"{name}: {'raw pixels, for AIPP to make ' if dtype == 'uint8' else ''}{steps}")
    if record.labels and record.sources:
        classes = [f"{number} {name}" for number, name in enumerate(record.class_names)]
        more = ", ..." if len(classes) > _MOST_CLASSES_SHOWN else ""
        shown = ", ".join(classes[:_MOST_CLASSES_SHOWN]) or "each folder's number"
        print(f"Labels, from the class folders: {shown}{more}")
    facts = "type, shape and labels" if record.labels else "type and shape"
    print(f"Their {facts} are in {os.path.relpath(record_path(folder))}")
    if record.aipp_config():
        config = shlex.quote(os.path.relpath(aipp_path(folder)))
        print(f"Convert with make atc AIPP={config}, or give atc --insert_op_conf={config}")


def print_board_commands(
    folder: Path, record: Record, inputs: Sequence[GraphInput], om: str, is_dynamic: bool | None
) -> None:
    """`is_dynamic` says whether the .om has several batch sizes. None if it is not made yet."""
    folders = [str(folder / os.path.dirname(file)) for file in record.batches[0]]
    if any("," in each or ".bin" in each for each in folders):
        report('Note: msame misreads a path with a comma or ".bin" in it. Rename the folder.')
    words = ["--model", om, "--input", ",".join(folders), "--output", "board", "--outfmt", "BIN"]
    dynamic = ["--dymBatch", str(record.batch_size)]
    flags = " ".join(map(shlex.quote, words + dynamic if is_dynamic else words))
    print(f"On the board, run either of:\n  msame {flags}\n  python3 -m ais_bench {flags}")
    if is_dynamic is None and any(each.has_open_batch for each in inputs):
        print(f"If you convert with several batch sizes, add: {' '.join(dynamic)}")


if TYPE_CHECKING:
    from ascend_mnist.board.sources import Source


def main(argv: list[str]) -> int:
    parser = bins_parser()
    add_graph_flag(parser, "the frozen graph that the inputs are for")
    add_data_flag(parser)
    flags = parser.parse_args(argv)
    if flags.source and flags.data:
        raise InputError("Give either --source or --data, not both.")

    from ascend_mnist.board.bins import Batching, write_inputs
    from ascend_mnist.board.graph_input import GraphInput
    from ascend_mnist.board.sources import open_source
    from ascend_mnist.pictures.normalisation import ZERO_TO_ONE

    # The test images can be written before any model is trained.
    needs_graph = bool(flags.source) or flags.graph != OUR_GRAPH
    if needs_graph:
        require_graph(flags.graph)
    model = model_of(flags.graph)
    is_ours = model is not None or not needs_graph
    source = None if flags.source else split_source(flags, model)
    if model:
        inputs = [GraphInput(**model["input"])]
    elif source and is_ours:
        inputs = [GraphInput(layout.INPUT, "float32", (None, *source.values[0].shape[1:]))]
    else:
        inputs = inputs_of(flags.graph, flags.input_shape)
    source = source or open_source(flags.source, inputs, model["class_names"] if model else ())

    encoding = encoding_from(flags, ZERO_TO_ONE if is_ours else None)
    batching = Batching(flags.batch_size, flags.count)
    record = write_inputs(flags.output_dir, inputs, source, encoding, batching)
    print_written(flags.output_dir, record)
    om = f"{'hand_write' if is_ours else flags.graph.stem}.om"
    print_board_commands(flags.output_dir, record, inputs, om, _is_dynamic(Path("output", om)))
    return 0


def split_source(flags: argparse.Namespace, model: Manifest | None) -> Source:
    """The test split of --data. Without it, MNIST's if the model reads digits, or else its own."""
    from ascend_mnist.board.sources import Source
    from ascend_mnist.pictures.dataset import load_dataset
    from ascend_mnist.pictures.recorded_data import find_dataset

    if model is None or _reads_digits(model):
        dataset = load_dataset(flags.data)
    elif flags.data:
        _, height, width, _ = model["input"]["shape"]
        dataset = load_dataset(flags.data, (height, width), model["class_names"])
    else:
        dataset = find_dataset(model, flags.graph.parent.parent)
    test = dataset.test
    if (flags.batch_size or 0) > len(test):
        raise InputError(f"--batch_size is too large: the test split has {len(test):,} images.")
    return Source("the test split", [test.images], test.labels.tolist(), list(dataset.class_names))


def _reads_digits(model: Manifest) -> bool:
    is_like_mnist = model["handwriting"] and model["input"]["shape"] == [None, *mnist.SHAPE]
    return bool(is_like_mnist and model["class_names"] == list(mnist.DIGITS))


def _is_dynamic(om: Path) -> bool | None:
    """Whether `make atc` built it for several batch sizes. None if it has not built it."""
    with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
        return ":-1," in json.loads(Path(f"{om}.json").read_bytes())["input_shape"]
    return None
