"""Opens a TensorFlow 1 checkpoint: a .meta graph, and the weights of one step.

The name that the weights' files have in common is their prefix.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path

import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.loaders.file_kinds import decoded
from ascend_mnist.loaders.original import Original, Restore
from ascend_mnist.loaders.restore import (
    require_safe_set_up,
    restore_by_name,
    restore_in_session,
    subgraph,
)
from ascend_mnist.loaders.source import Source, Weights
from ascend_mnist.loaders.weights import (
    WEIGHTS_SUFFIX,
    Checkpoint,
    assigned_weights,
    prefix_of,
    weight_files,
)


def open_checkpoint(meta: Path, meta_graph: tf.MetaGraphDef, prefix: Path) -> Source:
    graph = Graph.from_graph_def(meta_graph.graph_def)
    if not graph.of_type(*VARIABLES):
        return Source("checkpoint", graph, Original(graph), files=[meta])
    if not weight_files(prefix):
        raise InputError(f"{meta} is a checkpoint without its weights: {prefix}.index is missing.")
    checkpoint = Checkpoint(prefix)
    weights: Weights = checkpoint.read
    restore: Restore = functools.partial(restore_by_name, graph, checkpoint)
    restore_op = meta_graph.saver_def.restore_op_name
    if restore_op:
        require_safe_set_up(subgraph(meta_graph.graph_def, [restore_op]))
        # Local variables are not saved. Every program that uses them runs their initialisers.
        local = meta_graph.collection_def[tf.GraphKeys.LOCAL_VARIABLES].bytes_list.value
        set_up = [*(VariableDef.FromString(each).initializer_name for each in local), restore_op]
        weights = assigned_weights(graph, set_up, checkpoint)
        restore = functools.partial(restore_in_session, meta_graph, set_up, checkpoint)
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
    prefix = prefix_of(path)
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
    return prefix_of(folder / name) if name else None


def _all_prefixes(folder: Path) -> list[Path]:
    files = folder.glob("*")
    weights = (f for f in files if WEIGHTS_SUFFIX.search(f.name) or _own_meta(f).is_file())
    return sorted({prefix_of(file) for file in weights})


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
