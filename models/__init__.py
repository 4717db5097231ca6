"""The builders. Each is a module with one of these two functions:

build_model(network)               returns a Keras model
build(images, network, training)   returns logits, from raw ops
"""

from __future__ import annotations

import importlib.util
import runpy
import sys
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ascend_mnist import InputError

# They are imported late, so that --help needs no TensorFlow.
BUILDERS = {
    "raw": "models.raw",
    "keras": "models.keras_functional",
    "keras_seq": "models.keras_sequential",
    "pretrained": "models.pretrained",
}
# These three build the recipe's network, so their checkpoints are interchangeable.
SMALL_BUILDERS = ("raw", "keras", "keras_seq")


def find_builder(name: str) -> Path:
    """Returns a builder's file, and does not import it."""
    module = importlib.util.find_spec(BUILDERS[name]) if name in BUILDERS else None
    path = Path(str(module.origin) if module else name)
    if path.suffix != ".py" or not path.is_file():
        names = ", ".join(BUILDERS)
        raise InputError(f"There is no builder {name}. --model takes a .py file, or: {names}")
    return path


def builder_checksum(name: str) -> str:
    """Returns a checksum that shows an edit, after which an interrupted run does not resume."""
    return f"{zlib.crc32(find_builder(name).read_bytes()):08x}"


def load_builder(name: str) -> Any:
    """Imports one of BUILDERS, or a .py file, which can import the files beside it."""
    if name in BUILDERS:
        return importlib.import_module(BUILDERS[name])
    sys.path.append(str(Path(name).resolve().parent))
    return SimpleNamespace(**runpy.run_path(name))
