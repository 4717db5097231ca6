"""Flags that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import json
import re
from pathlib import Path
from typing import Iterator

from ascend_mnist.commands.command import report
from ascend_mnist.errors import CommandError
from ascend_mnist.runtime.device import DEVICES, PRECISION_MODES


def local_path(text: str) -> Path:
    if re.match(r"\w+://", text):
        raise argparse.ArgumentTypeError(
            f"{text} is not a local path. On ModelArts, set it as the job's input or output, so "
            "that the platform passes a local folder, or copy it with moxing.file.copy_parallel."
        )
    return Path(text).expanduser()


@contextlib.contextmanager
def errors_as_json(flags: argparse.Namespace) -> Iterator[None]:
    """With --json, prints an error as JSON too, so that stdout always holds a result."""
    try:
        yield
    except CommandError as error:
        if flags.json:
            print(json.dumps({"ok": False, "error": str(error)}, indent=2))
        raise


def add_device_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=DEVICES, default="auto", help="auto takes the NPU if it has an adapter"
    )
    parser.add_argument(
        "--precision_mode",
        metavar="MODE",
        help=f"on an NPU: {', '.join(PRECISION_MODES)} (default: the chip's own)",
    )
    parser.add_argument(
        "--allow_unproven_npu", action="store_true", help="carry on if the offload is not proved"
    )


def parse_with_platform_flags(
    parser: argparse.ArgumentParser, argv: list[str]
) -> argparse.Namespace:
    """Parses the flags, and ignores those that ModelArts adds to a job with --train_url."""
    if not any(word.partition("=")[0] == "--train_url" for word in argv):
        return parser.parse_args(argv)
    flags, unknown = parser.parse_known_args(argv)
    if unknown:
        report(f"Ignoring flags that are not ours: {' '.join(unknown)}")
    return flags


def add_data_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        "--data_url",
        type=local_path,
        help="a folder of pictures, an .npz, a CSV, IDX files or a sprite (default: MNIST)",
    )


def add_labels_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        type=local_path,
        metavar="FILE",
        help="a list of file names and labels, or the labels of an array's rows. Or say where "
        "they are: outer or inner for folders, first or last for the columns of a CSV",
    )


def add_preparation_flags(parser: argparse.ArgumentParser, default_resize: str = "") -> None:
    """Adds --resize and --fit. They are None unless given, so that a model's own can apply."""
    from ascend_mnist.pictures.preparation import FITS, RESIZES

    parser.add_argument(
        "--resize",
        choices=RESIZES,
        help="bilinear is Keras's and OpenCV's. smooth averages the pixels, as Pillow does "
        f"(default: {default_resize or 'as recorded for the model, or else bilinear'})",
    )
    parser.add_argument(
        "--fit",
        choices=FITS,
        help="stretch the picture, crop its middle, pad it with black, or find one handwritten "
        "character and draw it as MNIST does (default: as the model was trained, or else stretch)",
    )


def add_image_size_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--image_size",
        type=_image_size,
        metavar="SIZE",
        help="resize the data to this: 64, or 48x64 for height and width (default: its own size)",
    )


def _image_size(text: str) -> tuple[int, int]:
    sides = re.fullmatch(r"(\d+)(?:[xX,](\d+))?", text)
    if not sides:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64 or 48x64")
    return int(sides[1]), int(sides[2] or sides[1])
