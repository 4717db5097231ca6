"""The builders. Each module has `build(images, network, training)`, which returns logits."""

from __future__ import annotations

import importlib
from typing import Any, Callable

from models.network import Network

# To add a builder, add its line. They are imported late, so that --help needs no TensorFlow.
BUILDERS = {
    "raw": "models.raw",
    "keras": "models.keras_functional",
    "keras_seq": "models.keras_sequential",
}

Builder = Callable[[Any, Network, bool], Any]


def load_builder(name: str) -> Builder:
    builder: Builder = importlib.import_module(BUILDERS[name]).build
    return builder
