"""Reads a model's weights from its checkpoint, for freezing. It runs no restore op."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.graph.functions import inline_calls
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import require_stored
from ascend_mnist.graph.nodes import port
from ascend_mnist.loaders.original import Variables, assign, run_with_variables
from ascend_mnist.loaders.source import Weights
from ascend_mnist.loaders.variables import variable_of

RESTORES = ("Restore", "RestoreSlice", "RestoreV2")
# The old format has no index. It is one file with no suffix, or shards such as -00000-of-00002.
WEIGHTS_SUFFIX = re.compile(r"(\.index|(\.data)?-[\d?]{5}-of-\d{5})$")


class Checkpoint:
    """The files of weights whose names start with one prefix."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        self.files = weight_files(prefix)
        # TensorFlow takes [, * and \ in a path for a pattern, so it gets links with plain names.
        self._links = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, self._links, ignore_errors=True)
        for file in self.files:
            suffix = file.name[len(prefix.name) :]
            Path(self._links, f"weights{suffix}").symlink_to(file.resolve())
        has_index = any(file.suffix == ".index" for file in self.files)
        self.pattern = f"{self._links}/weights{'' if has_index else '*'}"
        with self._errors_explained():
            self._reader = tf.train.NewCheckpointReader(self.pattern)
            self.shapes = self._reader.get_variable_to_shape_map()
        declared = sum(np.prod(shape, dtype=float) for shape in self.shapes.values())
        stored = sum(file.stat().st_size for file in self.files)
        require_stored(declared, prefix, stored)

    def read(self, key: str) -> np.ndarray | None:
        if key not in self.shapes:
            return None
        with self._errors_explained():
            value = self._reader.get_tensor(key)
        return np.asarray(value, object if isinstance(value, bytes) else None)

    def keys_by_object(self) -> dict[int, str]:
        """Returns each variable's key, by the number that TensorFlow 2 gives its object."""
        with self._errors_explained():
            stored = self._reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
        return {
            number: value.checkpoint_key
            for number, each in enumerate(TrackableObjectGraph.FromString(stored).nodes)
            for value in each.attributes
            if value.name == "VARIABLE_VALUE"
        }

    @contextlib.contextmanager
    def _errors_explained(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
            cause = first_line(error).replace(f"{self._links}/weights", str(self.prefix))
            raise InputError(
                f"The weights in {self.prefix} are damaged or incomplete: {cause}"
            ) from error


def weight_files(prefix: Path) -> list[Path]:
    files = sorted(prefix.parent.glob("*"))
    return [file for file in files if prefix_of(file) == prefix and file.is_file()]


def prefix_of(file: Path) -> Path:
    return file.parent / WEIGHTS_SUFFIX.sub("", file.name)


def assigned_weights(graph: Graph, set_up: Sequence[str], checkpoint: Checkpoint | None) -> Weights:
    """Works out what the nodes of `set_up`, a restore op and initialisers, would assign."""
    assigned = {}
    for name in set_up:
        part = inline_calls(graph.pruned_to([name]))
        for write in part.of_type("Assign", "AssignVariableOp"):
            variable = variable_of(part, write.input[0])
            if variable is not None:
                assigned[variable.name] = (part, write.input[1])

    def weights(name: str) -> np.ndarray | None:
        return _value(*assigned[name], checkpoint, weights) if name in assigned else None

    return weights


def _value(graph: Graph, edge: str, checkpoint: Checkpoint | None, weights: Weights) -> Any:
    while graph[edge].op == "Identity":
        edge = graph[edge].input[0]
    if graph[edge].op in RESTORES:
        return _restored(graph, edge, checkpoint)

    def restore(session: tf.Session, variables: Variables) -> None:
        assign({name: weights(name) for name in variables}, session, variables)

    return run_with_variables(graph, restore, [{}], [edge])[0][0]


def _restored(graph: Graph, edge: str, checkpoint: Checkpoint | None) -> np.ndarray | None:
    def text(index: int) -> str:
        strings = graph.source(graph[edge].input[index]).attr["value"].tensor.string_val
        return str(strings[min(port(edge), len(strings) - 1)].decode()) if strings else ""

    value = checkpoint.read(text(1)) if checkpoint else None
    if value is None or graph[edge].op == "Restore" or not text(2):
        return value
    # A part of a partitioned variable, as "8 3 0,4:-": the whole shape, then start,length by axis.
    parts = [re.findall(r"\d+", part) for part in text(2).split()[-1].split(":")]
    return value[
        tuple(slice(int(p[0]), int(p[0]) + int(p[1])) if p else slice(None) for p in parts)
    ]
