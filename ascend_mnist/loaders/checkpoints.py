"""Reads the weights of a checkpoint, and opens one of TensorFlow 1 with its .meta graph.

The name that the weights' files have in common is their prefix.
"""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Iterator, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.graph.functions import inline_calls
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import require_stored
from ascend_mnist.graph.nodes import port
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.loaders.file_kinds import decoded
from ascend_mnist.loaders.original import (
    RESTORES,
    Original,
    Restore,
    Variables,
    assign,
    require_safe_set_up,
    restore_by_name,
    restore_in_session,
    run_with_variables,
    subgraph,
)
from ascend_mnist.loaders.source import Source, Weights
from ascend_mnist.loaders.variables import variable_of

# The old format has no index. It is one file with no suffix, or shards such as -00000-of-00002.
_WEIGHTS_SUFFIX = re.compile(r"(\.index|(\.data)?-[\d?]{5}-of-\d{5})$")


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
    return [file for file in files if _prefix_of(file) == prefix and file.is_file()]


def _prefix_of(file: Path) -> Path:
    return file.parent / _WEIGHTS_SUFFIX.sub("", file.name)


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


def open_checkpoint(meta: Path, meta_graph: tf.MetaGraphDef, prefix: Path) -> Source:
    graph = Graph.from_graph_def(meta_graph.graph_def)
    if not graph.of_type(*VARIABLES):
        return Source("checkpoint", graph, Original(graph), files=[meta])
    if not weight_files(prefix):
        raise InputError(f"{meta} is a checkpoint without its weights: {prefix}.index is missing.")
    checkpoint = Checkpoint(prefix)
    weights: Weights = checkpoint.read
    restore: Restore = functools.partial(restore_by_name, graph, checkpoint.pattern)
    restore_op = meta_graph.saver_def.restore_op_name
    if restore_op:
        require_safe_set_up(subgraph(meta_graph.graph_def, [restore_op]))
        # Local variables are not saved. Every program that uses them runs their initialisers.
        local = meta_graph.collection_def[tf.GraphKeys.LOCAL_VARIABLES].bytes_list.value
        set_up = [*(VariableDef.FromString(each).initializer_name for each in local), restore_op]
        weights = assigned_weights(graph, set_up, checkpoint)
        restore = functools.partial(restore_in_session, meta_graph, set_up, checkpoint.pattern)
    files = [meta, meta.with_name("checkpoint"), *checkpoint.files]
    original = Original(graph, restore)
    return Source("checkpoint", graph, original, weights, notes=[_note(prefix)], files=files)


def find_checkpoint(path: Path) -> tuple[Path, Path] | None:
    """Finds the .meta and the prefix, from a folder, a prefix, or a file of weights."""
    if path.is_dir() or path.name == "checkpoint":
        folder = path if path.is_dir() else path.parent
        metas = sorted(folder.glob("*.meta"))
        prefix = _latest_prefix(folder) or (metas[0].with_suffix("") if metas else None)
        return (_meta_for(prefix), prefix) if prefix else None
    prefix = _prefix_of(path)
    is_other_file = path == prefix and path.exists() and not _own_meta(path).is_file()
    return None if is_other_file or not weight_files(prefix) else (_meta_for(prefix), prefix)


def prefix_for(meta: Path) -> Path:
    """Returns the .meta's own step, unless a later step was saved with no .meta of its own."""
    own, named = meta.with_suffix(""), _named_prefix(meta.parent)
    if not weight_files(own):
        return _latest_prefix(meta.parent) or own
    if named and weight_files(named) and not _own_meta(named).is_file():
        return named if _run_name(named) == _run_name(own) else own
    return own


def _step_of(prefix: Path) -> str:
    return prefix.name[len(_run_name(prefix)) + 1 :]


def _named_prefix(folder: Path) -> Path | None:
    """Reads the `checkpoint` file. The folder in it is often that of another machine."""
    record = folder / "checkpoint"
    if not record.is_file():
        return None
    try:
        state = text_format.Merge(decoded(record.read_bytes()), CheckpointState())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(f"{record} is damaged: {error}\nCorrect it, or delete it.") from error
    name = re.split(r"[/\\]", state.model_checkpoint_path)[-1]
    return _prefix_of(folder / name) if name else None


def _all_prefixes(folder: Path) -> list[Path]:
    files = folder.glob("*")
    weights = (f for f in files if _WEIGHTS_SUFFIX.search(f.name) or _own_meta(f).is_file())
    return sorted({_prefix_of(file) for file in weights})


def _latest_prefix(folder: Path) -> Path | None:
    named, found = _named_prefix(folder), _all_prefixes(folder)
    if named and weight_files(named):
        return named
    if len(found) > 1:
        raise InputError(
            f"{folder} holds several checkpoints, and no checkpoint file names one of them.\n"
            f"Give one as the model: {', '.join(map(str, found))}"
        )
    return found[0] if found else None


def _meta_for(prefix: Path) -> Path:
    """Returns the step's own .meta, or after write_meta_graph=False that of another step."""
    if _own_meta(prefix).is_file():
        return _own_meta(prefix)
    metas = sorted(prefix.parent.glob("*.meta"), key=lambda meta: (len(meta.name), meta.name))
    same_run = [meta for meta in metas if _run_name(meta.with_suffix("")) == _run_name(prefix)]
    if same_run or len(metas) == 1:
        return (same_run or metas)[-1]
    if metas:
        raise InputError(
            f"{prefix} has no .meta of its own, and it could belong to any of "
            f"{', '.join(meta.name for meta in metas)}.\nCopy the right one to {_own_meta(prefix)}"
        )
    raise InputError(
        f"{prefix} is a checkpoint without {prefix.name}.meta: weights, but no graph.\n"
        'Build the model in Python, load them, and call ascend_mnist.fix(model, "model.pb").'
    )


def _own_meta(prefix: Path) -> Path:
    return prefix.parent / f"{prefix.name}.meta"


def _run_name(prefix: Path) -> str:
    return re.sub(r"-\d+$", "", prefix.name)


def _note(prefix: Path) -> str:
    step, named = _step_of(prefix), _named_prefix(prefix.parent)
    note = f"Checkpoint: {prefix}, step {step}." if step else f"Checkpoint: {prefix}."
    if named and not weight_files(named):
        note += f" The checkpoint file names {named.name}, which is not there."
    if len(_all_prefixes(prefix.parent)) > 1:
        note += " For another step, give its prefix as the model."
    return note
