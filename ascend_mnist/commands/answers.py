"""Prints a classifier's answers for pictures or camera frames.

`predict` and a kit's predict.py share this. On a board it needs only NumPy and Pillow.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Iterator, Sequence

import numpy as np
from PIL import Image

from ascend_mnist.board.interface import Classifier, answer_text
from ascend_mnist.board.loaded import LoadedModel
from ascend_mnist.commands.command import number, positive_int, progress, report
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import replace_file, require_replaceable
from ascend_mnist.pictures.decode import find_pictures
from ascend_mnist.pictures.preparation import Preparation
from ascend_mnist.pictures.sheets import before_and_after, drawable_names, is_sheet, write_sheet

_MOST_PREVIEWED = 2000
_MOST_THREADS = 4  # each may hold a whole decoded photo
_PICTURES_AT_ONCE = 500  # so that a folder of any size fits in memory


@dataclass
class Reading:
    source: str  # the file, or the frame's number
    pixels: np.ndarray | None  # what the model sees. None for a blank page
    tile: Image.Image | None = None
    ranked: list[tuple[str, float]] = field(default_factory=list)

    def text(self, names: Sequence[str]) -> str:
        if self.ranked:
            return answer_text(self.ranked)
        return "no digit" if "".join(names).isdecimal() else "no writing"

    def fields(self, top: int | None) -> dict[str, object]:
        name, confidence = self.ranked[0] if self.ranked else (None, None)
        digit = int(name) if name and name.isdecimal() else None
        fields = {"file": self.source, "digit": digit, "class": name, "confidence": confidence}
        ranked = [{"class": name, "confidence": value} for name, value in self.ranked]
        return {**fields, "top": ranked} if top else {**fields}


def add_answer_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pictures", type=Path, nargs="*", help="files or folders")
    parser.add_argument("--json", action="store_true", help="print the answers as JSON")
    parser.add_argument("--top", type=positive_int, metavar="K", help="show the K best classes")
    parser.add_argument(
        "--camera",
        type=number(int, "a camera's number, such as 0", lambda value: 0 <= value < 2**31),
        metavar="N",
        help="answer for each frame of this camera, until Ctrl-C. It needs OpenCV",
    )
    parser.add_argument("--preview", type=Path, help="a PNG of what the model saw of each picture")


def picture_paths(flags: argparse.Namespace) -> list[Path]:
    """Checks the flags and lists the pictures, before the model takes its time to open."""
    if bool(flags.pictures) == (flags.camera is not None):
        raise InputError("Give either pictures or folders, or --camera 0.")
    paths = find_pictures(flags.pictures) if flags.pictures else []
    if not flags.preview:
        return paths
    if flags.camera is not None:
        raise InputError("--preview is for picture files, not for --camera.")
    require_replaceable(flags.preview, is_sheet)
    return [path for path in paths if path.resolve() != flags.preview.resolve()]


def print_answers(model: LoadedModel, paths: list[Path], flags: argparse.Namespace) -> int:
    """Prints each answer. Returns 1 if some file was unreadable, and 2 if all were."""
    classifier, preparation = _require_classifier(model)
    if flags.camera is not None:
        for index, frame in enumerate(_frames(flags.camera)):
            reading = Reading(f"frame {index}", preparation.pixels(frame))
            _classify(model, classifier, [reading], flags.top)
            line = f"{reading.source}: {reading.text(classifier.names)}"
            print(json.dumps(reading.fields(flags.top)) if flags.json else line, flush=True)
        return 0

    readings: list[Reading] = []
    with progress() as show:
        for group in _read_in_groups(preparation, paths, _MOST_PREVIEWED if flags.preview else 0):
            _classify(model, classifier, group, flags.top)
            readings += group
            show(f"Read {len(readings):,} of {len(paths):,} pictures")
    if not readings:
        return 2
    if flags.json:
        print(json.dumps([reading.fields(flags.top) for reading in readings], indent=2))
    else:
        print("\n".join(f"{each.source}: {each.text(classifier.names)}" for each in readings))
    if flags.preview:
        _write_preview(flags.preview, readings, classifier.names)
    return 0 if len(readings) == len(paths) else 1


def _require_classifier(model: LoadedModel) -> tuple[Classifier, Preparation]:
    if model.preparation is None or len(model.inputs) > 1:
        problem = f"takes {', '.join(map(str, model.inputs))}, and not just a picture"
    elif model.classifier is None:
        classes = f"each of {len(model.class_names)} classes" if model.class_names else "each class"
        problem = f"gives {', '.join(map(str, model.outputs))}, and not a score for {classes}"
    else:
        return model.classifier, model.preparation
    raise InputError(f"The model {problem}.\nCall its kit from Python, with ascend_mnist.load.")


def _read_in_groups(
    preparation: Preparation, paths: list[Path], previewed: int
) -> Iterator[list[Reading]]:
    wants_tile = [index < previewed for index in range(len(paths))]
    threads = min(_MOST_THREADS, os.cpu_count() or 1)
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", module="PIL")  # about metadata, which we do not need
        for start in range(0, len(paths), _PICTURES_AT_ONCE):
            group = slice(start, start + _PICTURES_AT_ONCE)
            readings = pool.map(partial(_read, preparation), paths[group], wants_tile[group])
            yield [each for each in readings if each]


def _read(preparation: Preparation, path: Path, wants_tile: bool) -> Reading | None:
    """Prepares a picture, or reports it as unreadable, so that the rest are still read."""
    try:
        pixels = preparation.pixels(path)
        return Reading(str(path), pixels, before_and_after(path, pixels) if wants_tile else None)
    except InputError as error:
        report(str(error))
        return None


def _classify(
    model: LoadedModel, classifier: Classifier, readings: list[Reading], top: int | None
) -> None:
    """Fills in each reading's answer, and drops its pixels."""
    position = [each.name for each in model.outputs].index(classifier.output)
    seen = [(each, each.pixels) for each in readings if each.pixels is not None]
    for start in range(0, len(seen), model.batch_sizes[-1]):
        batch, pixels = zip(*seen[start : start + model.batch_sizes[-1]])
        rows = model.run_pixels(pixels)[position].reshape(len(batch), -1)
        for reading, scores in zip(batch, rows):
            reading.ranked, reading.pixels = classifier.ranked(scores, top or 1), None


def _frames(camera: int) -> Iterator[np.ndarray]:
    """Yields RGB frames until the camera stops."""
    try:
        import cv2
    except ImportError as error:
        raise InputError(
            f"--camera needs OpenCV ({error}). Install it: pip3 install opencv-python-headless"
        ) from error
    capture = cv2.VideoCapture(camera)
    try:
        for index in itertools.count():
            has_frame, frame = capture.read()
            if not has_frame and index == 0:
                raise InputError(f"Camera {camera} gives no picture. Is it /dev/video{camera}?")
            if not has_frame:
                return
            yield np.ascontiguousarray(frame[..., ::-1]) if frame.ndim == 3 else frame  # from BGR
    finally:
        capture.release()


def _write_preview(path: Path, readings: list[Reading], names: Sequence[str]) -> None:
    shown = dict(zip(names, drawable_names(names)))
    captions = [
        answer_text([(shown[name], value) for name, value in each.ranked[:1]]) or each.text(names)
        for each in readings
    ]
    with replace_file(path, is_sheet) as partial_file:
        write_sheet(partial_file, [each.tile for each in readings if each.tile], captions)
