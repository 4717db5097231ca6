"""Flags that say what .bin files hold, for bins, infer, precision and kit."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING

from ascend_mnist.commands.command import positive_int, report
from ascend_mnist.commands.flags import add_labels_flag, add_preparation_flags, local_path

if TYPE_CHECKING:
    from ascend_mnist.board.encoding import Encoding
    from ascend_mnist.pictures.normalisation import Normalisation


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float32", "float16", "uint8"),
        help="of the files (default: the graph's own). uint8 is raw pixels, for AIPP",
    )
    parser.add_argument(
        "--batch_size", type=positive_int, help="rows in a file (default: the graph's own, or 1)"
    )
    parser.add_argument(
        "--mean",
        type=_numbers,
        help="a pixel from 0 to 255 becomes (pixel - mean) / std. One value, or one for each "
        "channel, such as 123.7,116.3,103.5",
    )
    parser.add_argument("--std", type=_divisors, help="see --mean")
    parser.add_argument(
        "--bgr", action="store_true", help="swap red and blue, before --mean and --std apply"
    )


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        type=local_path,
        help="a picture, a folder of pictures, an .npy, or an .npz keyed by input name",
    )
    add_labels_flag(parser)
    add_preparation_flags(parser)
    parser.add_argument(
        "--count", type=positive_int, help="take only this many rows, from every class"
    )
    parser.add_argument(
        "--input_shape", help="for sizes that the graph leaves open, such as x:1,224,224,3"
    )
    add_file_flags(parser)


def encoding_from(flags: argparse.Namespace, default: Normalisation | None = None) -> Encoding:
    """`default` is the model's own preprocessing, where that is known."""
    from ascend_mnist.board.encoding import Encoding

    if flags.std and max(flags.std) < 1:
        report("Note: --mean and --std apply to pixels from 0 to 255. Is yours meant for 0 to 1?")
    return Encoding(flags.dtype, flags.mean, flags.std, flags.bgr, default)


def _numbers(text: str) -> tuple[float, ...]:
    try:
        values = tuple(float(word) for word in text.replace(",", " ").split())
    except ValueError:
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers with commas")
    return values


def _divisors(text: str) -> tuple[float, ...]:
    if min(_numbers(text)) <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return _numbers(text)
