"""The flags that say what .bin files hold, for bins, infer, precision and kit."""

from __future__ import annotations

import argparse
import math
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.commands.command import positive_int, report
from ascend_mnist.commands.flags import add_labels_flag, add_preparation_flags, local_path
from ascend_mnist.errors import InputError

if TYPE_CHECKING:
    from ascend_mnist.board.bins import Encoding, Feeding
    from ascend_mnist.board.model import Model
    from ascend_mnist.pictures.normalisation import Normalisation


def add_pixel_flags(parser: argparse.ArgumentParser) -> None:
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


def add_batch_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--batch_size", type=positive_int, help="rows in a file (default: the graph's own, or 1)"
    )


def add_file_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags for reading .bin files."""
    _add_dtype_flag(parser)
    add_batch_flag(parser)
    add_pixel_flags(parser)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags for writing .bin files."""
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
    _add_dtype_flag(parser)
    add_pixel_flags(parser)


def encoding_from(flags: argparse.Namespace, default: Normalisation | None = None) -> Encoding:
    """`default` is the model's own preprocessing, where that is known."""
    from ascend_mnist.board.bins import Encoding

    if flags.std and max(flags.std) < 1:
        report("Note: --mean and --std apply to pixels from 0 to 255. Is yours meant for 0 to 1?")
    return Encoding(flags.dtype, flags.mean, flags.std, flags.bgr, default)


def feeding_from(flags: argparse.Namespace, model: Model) -> Feeding:
    from ascend_mnist.board.bins import open_feeding
    from ascend_mnist.files.description import describe

    encoding = encoding_from(flags, describe(model.path).normalisation)
    return open_feeding(flags.input_dir, model.inputs, encoding, flags.batch_size)


def first_input_file(folder: Path) -> Path:
    """Refuses a folder that has no .bin file, without the wait for TensorFlow."""
    from ascend_mnist.files.writing import recover_folder

    recover_folder(folder)
    first = next(folder.rglob("[!.]*.bin"), None)
    if first is None:
        raise InputError(f"{folder} is not a folder with .bin files.")
    return first


def print_preprocessing(feeding: Feeding) -> None:
    for spec, steps in zip(feeding.inputs, feeding.normalisations):
        if steps:
            print(f"{spec.name} was fed {steps}, as AIPP would feed it")


def _add_dtype_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dtype",
        choices=("float32", "float16", "uint8"),
        help="of the files (default: the graph's own). uint8 is raw pixels, for AIPP",
    )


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
