"""The frozen graph that the reference's verbs work on: ours, unless --graph names another."""

from __future__ import annotations

import argparse
import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.files import layout
from ascend_mnist.files.model_folder import finish_publishing_near
from ascend_mnist.loaders.file_kinds import require_model_file
from ascend_mnist.runtime.startup import load_tensorflow

if TYPE_CHECKING:
    from ascend_mnist.board.graph_input import Sizes
    from ascend_mnist.graph.runner import FrozenGraph

OUR_GRAPH = layout.DEFAULT_OUTPUT_DIR / layout.FROZEN


@dataclass(frozen=True)
class Model:
    run: FrozenGraph
    input_dtype: str
    input_shape: Sizes | None


def add_graph_flag(
    parser: argparse.ArgumentParser, what: str = "a frozen graph, or on a board an .om"
) -> None:
    parser.add_argument(
        "--graph", type=Path, default=OUR_GRAPH, help=f"{what} (default: {OUR_GRAPH})"
    )


def require_graph(path: Path) -> None:
    """All that can be checked without TensorFlow."""
    finish_publishing_near(path)
    if path == OUR_GRAPH and not path.exists():
        raise InputError(f"{path} does not exist. Run {COMMAND} train, or pass --graph.")
    if not path.is_dir():
        require_model_file(path)


@contextlib.contextmanager
def open_model(path: Path) -> Iterator[Model]:
    """A graph with one input, on the CPU."""
    load_tensorflow()
    from ascend_mnist.board.model import load_model

    model = load_model(path)
    if len(model.inputs) != 1:
        names = ", ".join(each.name for each in model.inputs)
        raise InputError(f"{path} must have one input, and has {names}. Run {COMMAND} check on it.")
    with model.opened() as run:
        yield Model(run, model.inputs[0].dtype, model.inputs[0].shape)
