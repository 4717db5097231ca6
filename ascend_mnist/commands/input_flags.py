"""The flags that name a model and say what it is fed, with their checks."""

from __future__ import annotations

import argparse
import glob
import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.board.bins import FILE_DTYPES, Encoding, Feeding, open_feeding
from ascend_mnist.commands.command import positive_int, report
from ascend_mnist.commands.fix import add_fix_flags
from ascend_mnist.commands.flags import (
    add_data_flag,
    add_labels_flag,
    add_preparation_flags,
    local_path,
)
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.files import layout
from ascend_mnist.files.writing import recover_folder
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.metadata.description import describe
from ascend_mnist.metadata.model_folder import finish_publishing_near
from ascend_mnist.pictures.normalisation import Normalisation

if TYPE_CHECKING:
    from ascend_mnist.board.model import Model

OUR_GRAPH = layout.DEFAULT_OUTPUT_DIR / layout.FROZEN


def add_graph_flag(parser: argparse.ArgumentParser, what: str) -> None:
    parser.add_argument(
        "--graph", type=Path, default=OUR_GRAPH, help=f"{what} (default: {OUR_GRAPH})"
    )


def add_class_names_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--class_names", type=Path, metavar="FILE", help="one name a line, in the model's order"
    )


def add_pixel_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mean",
        type=_numbers,
        help="a pixel from 0 to 255 becomes (pixel - mean) / std. One value, or one for each "
        "channel, such as 123.7,116.3,103.5",
    )
    parser.add_argument("--std", type=_numbers, help="see --mean")
    parser.add_argument(
        "--bgr", action="store_true", help="swap red and blue, before --mean and --std apply"
    )


def add_file_flags(parser: argparse.ArgumentParser, takes_list: bool = False) -> None:
    """Adds the flags that say what .bin files hold."""
    parser.add_argument(
        "--dtype",
        choices=FILE_DTYPES,
        help="of the files (default: the graph's own). uint8 is raw pixels, for AIPP",
    )
    several = ", or a list such as 1,4" if takes_list else ""
    parser.add_argument(
        "--batch_size",
        type=str if takes_list else positive_int,
        help=f"rows in a batch{several} (default: the graph's own, or 1)",
    )
    add_pixel_flags(parser)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that say which rows go into .bin files."""
    parser.add_argument(
        "--source",
        type=local_path,
        help="a picture, a folder of pictures, an .npy, or an .npz keyed by input name",
    )
    add_data_flag(parser)
    add_labels_flag(parser)
    add_preparation_flags(parser)
    parser.add_argument(
        "--count", type=positive_int, help="take only this many rows, from every class"
    )


def require_model(path: Path) -> None:
    """Checks any model that `fix` takes. A checkpoint's prefix is not the name of a file."""
    finish_publishing_near(path)
    if path == OUR_GRAPH and not path.exists():
        raise InputError(f"{path} does not exist. Run {COMMAND} train, or name another model.")
    is_prefix = not path.exists() and any(path.parent.glob(f"{glob.escape(path.name)}.*"))
    if not (path.is_dir() or is_prefix):
        require_model_file(path)


def require_graph(path: Path) -> None:
    """Checks a frozen graph as far as that is possible without TensorFlow."""
    require_model(path)
    if not path.exists():
        require_model_file(path)


def without_fix_flags(command: str, argv: list[str]) -> str:
    """Spells the user's command for a question of `fix`, which adds its own flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    add_fix_flags(parser)
    return " ".join(map(shlex.quote, [command, *parser.parse_known_args(argv)[1]]))


def encoding_from(flags: argparse.Namespace, default: Normalisation | None = None) -> Encoding:
    """Collects the flags for files. `default` is the model's own normalisation, if known."""
    encoding = Encoding(flags.dtype, flags.mean, flags.std, flags.bgr, default)
    if flags.std and max(flags.std) < 1:
        report("Note: --mean and --std apply to pixels from 0 to 255. Is yours meant for 0 to 1?")
    return encoding


def feeding_from(flags: argparse.Namespace, model: Model) -> Feeding:
    encoding = encoding_from(flags, describe(model.path).normalisation)
    return open_feeding(flags.input_dir, model.inputs, encoding, flags.batch_size)


def first_input_file(folder: Path) -> Path:
    """Refuses a folder that has no .bin file, without the wait for TensorFlow."""
    recover_folder(folder)
    first = next(folder.rglob("[!.]*.bin"), None)
    if first is None:
        raise InputError(f"{folder} is not a folder with .bin files.")
    return first


def print_preprocessing(feeding: Feeding) -> None:
    for spec, steps in zip(feeding.inputs, feeding.normalisations):
        if steps:
            print(f"{spec.name} was fed {steps}, as AIPP would feed it")


def _numbers(text: str) -> tuple[float, ...]:
    try:
        values = tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers with commas")
    return values
