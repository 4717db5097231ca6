"""Says what is in each picture: the handwritten digit, or the class that your model gives it."""

from __future__ import annotations

import argparse
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Sequence

import numpy as np
from PIL import Image

from ascend_mnist.board.om import is_om
from ascend_mnist.commands.classifier import probabilities
from ascend_mnist.commands.command import new_parser, report
from ascend_mnist.commands.frozen_input import add_graph_flag, require_graph
from ascend_mnist.errors import InputError
from ascend_mnist.files.manifest import Manifest, model_of
from ascend_mnist.files.writing import replace_file, require_replaceable
from ascend_mnist.pictures import mnist
from ascend_mnist.pictures.decode import find_pictures, read_picture, read_pixels
from ascend_mnist.pictures.handwriting.digits import WORKING_SIDE, to_mnist
from ascend_mnist.pictures.sheets import before_and_after, drawable_names, is_sheet, write_sheet

_MOST_PREVIEWED = 2000
_MOST_THREADS = 4  # each may hold a whole decoded photo
_BLANK = np.zeros(mnist.SHAPE, np.uint8)
_DIGIT_READER: Manifest = {"class_names": list(mnist.DIGITS), "handwriting": True}


@dataclass
class Reading:
    path: Path
    image: np.ndarray | None  # what the network sees. None for a blank page
    tile: Image.Image | None
    answer: int | None = None
    confidence: float | None = None

    def text(self, names: Sequence[str]) -> str:
        if self.answer is None:
            return "no digit" if "".join(names).isdecimal() else "no writing"
        return f"{names[self.answer]} ({self.confidence:.1%})"

    def fields(self, names: Sequence[str]) -> dict[str, object]:
        name = None if self.answer is None else names[self.answer]
        digit = int(name) if name and name.isdecimal() else None
        confidence = self.confidence
        return {"file": str(self.path), "digit": digit, "class": name, "confidence": confidence}


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    if not (is_om(flags.graph) and flags.graph.is_file()):
        require_graph(flags.graph)
    paths = find_pictures(flags.pictures)
    if flags.preview:
        require_replaceable(flags.preview, is_sheet)
        paths = [path for path in paths if path.resolve() != flags.preview.resolve()]
    manifest = model_of(flags.graph)
    model = manifest or _DIGIT_READER
    names = model["class_names"]

    readings = _read_all(paths, model, _MOST_PREVIEWED if flags.preview else 0)
    if not readings:
        return 2
    _recognise(flags.graph, readings, len(names))
    if not manifest:
        report(f"No manifest describes {flags.graph}, so it is taken to read digits as MNIST's.")
    if flags.json:
        print(json.dumps([reading.fields(names) for reading in readings], indent=2))
    else:
        print("".join(f"{reading.path}: {reading.text(names)}\n" for reading in readings), end="")
    if flags.preview:
        _write_preview(flags.preview, readings, drawable_names(names))
    return 0 if len(readings) == len(paths) else 1


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("predict", __doc__)
    parser.add_argument("pictures", type=Path, nargs="+", help="files or folders")
    add_graph_flag(parser)
    parser.add_argument("--json", action="store_true", help="print the answers as JSON")
    parser.add_argument("--preview", type=Path, help="a PNG of what the network saw of each")
    return parser


def _read_all(paths: list[Path], model: Manifest, previewed: int) -> list[Reading]:
    """An unreadable file is reported, and the rest are still read."""
    wants_tile = [index < previewed for index in range(len(paths))]
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", module="PIL")  # about metadata, which we do not need
        return [each for each in pool.map(partial(_read, model), paths, wants_tile) if each]


def _read(model: Manifest, path: Path, wants_tile: bool) -> Reading | None:
    try:
        if model["handwriting"]:
            image = to_mnist(read_picture(path, WORKING_SIDE // 2))
        else:
            image = read_pixels(path, *model["input"]["shape"][1:])
        return Reading(path, image, before_and_after(path, image) if wants_tile else None)
    except InputError as error:
        report(str(error))
        return None


def _recognise(graph: Path, readings: list[Reading], classes: int) -> None:
    """Blank pages go through the graph too, so that a graph of the wrong kind is always refused."""
    images = [_BLANK if reading.image is None else reading.image for reading in readings]
    for reading, row in zip(readings, probabilities(graph, images, classes)):
        if reading.image is not None:
            reading.answer, reading.confidence = int(row.argmax()), round(float(row.max()), 4)


def _write_preview(path: Path, readings: list[Reading], names: list[str]) -> None:
    tiles = [reading.tile for reading in readings if reading.tile]
    with replace_file(path, Path.is_file) as partial_file:
        write_sheet(partial_file, tiles, [reading.text(names) for reading in readings])
