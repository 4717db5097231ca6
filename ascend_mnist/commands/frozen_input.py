"""The model that a command works on: the one that `train` wrote, unless the user names another."""

from __future__ import annotations

import argparse
import glob
from pathlib import Path

from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.files import layout
from ascend_mnist.files.model_folder import finish_publishing_near
from ascend_mnist.loaders.file_kinds import require_model_file

OUR_GRAPH = layout.DEFAULT_OUTPUT_DIR / layout.FROZEN


def add_graph_flag(
    parser: argparse.ArgumentParser, what: str = "a frozen graph, or on a board an .om"
) -> None:
    parser.add_argument(
        "--graph", type=Path, default=OUR_GRAPH, help=f"{what} (default: {OUR_GRAPH})"
    )


def add_class_names_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--class_names", type=Path, metavar="FILE", help="one name a line, in the model's order"
    )


def require_graph(path: Path) -> None:
    """Checks a frozen graph as far as that is possible without TensorFlow."""
    require_model(path)
    if not path.is_dir():
        require_model_file(path)


def require_model(path: Path) -> None:
    """Checks any model that `fix` takes. A checkpoint's prefix is not the name of a file."""
    finish_publishing_near(path)
    if path == OUR_GRAPH and not path.exists():
        raise InputError(f"{path} does not exist. Run {COMMAND} train, or name another model.")
    if path.is_file() or not (
        path.is_dir() or any(path.parent.glob(f"{glob.escape(path.name)}.*"))
    ):
        require_model_file(path)
