"""Finds which .meta and which weights a user means. The weights' common name is their prefix."""

from __future__ import annotations

import re
from pathlib import Path

from google.protobuf import text_format
from tensorflow.python.training.checkpoint_state_pb2 import CheckpointState

from ascend_mnist.errors import InputError
from ascend_mnist.loaders.file_kinds import decoded

# The old format has no index. It is one file with no suffix, or shards such as -00000-of-00002.
_WEIGHTS_SUFFIX = re.compile(r"(\.index|(\.data)?-[\d?]{5}-of-\d{5})$")


def find_checkpoint(path: Path) -> tuple[Path, Path] | None:
    """The .meta and the prefix, from a folder, a prefix, or a file of weights."""
    if path.is_dir() or path.name == "checkpoint":
        folder = path if path.is_dir() else path.parent
        metas = sorted(folder.glob("*.meta"))
        prefix = _latest_prefix(folder) or (metas[0].with_suffix("") if metas else None)
        return (_meta_for(prefix), prefix) if prefix else None
    prefix = _prefix_of(path)
    is_other_file = path == prefix and path.exists() and not _own_meta(path).is_file()
    return None if is_other_file or not weight_files(prefix) else (_meta_for(prefix), prefix)


def prefix_for(meta: Path) -> Path:
    """A .meta stands for its own step, unless later steps were saved with no .meta of their own."""
    own, named = meta.with_suffix(""), named_prefix(meta.parent)
    if not weight_files(own):
        return _latest_prefix(meta.parent) or own
    if named and weight_files(named) and not _own_meta(named).is_file():
        return named if _run_name(named) == _run_name(own) else own
    return own


def weight_files(prefix: Path) -> list[Path]:
    files = sorted(prefix.parent.glob("*"))
    return [file for file in files if _prefix_of(file) == prefix and file.is_file()]


def step_of(prefix: Path) -> str:
    return prefix.name[len(_run_name(prefix)) + 1 :]


def named_prefix(folder: Path) -> Path | None:
    """What the `checkpoint` file names. Its folder is often that of another machine."""
    record = folder / "checkpoint"
    if not record.is_file():
        return None
    try:
        state = text_format.Merge(decoded(record.read_bytes()), CheckpointState())
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise InputError(f"{record} is damaged: {error}\nCorrect it, or delete it.") from error
    name = re.split(r"[/\\]", state.model_checkpoint_path)[-1]
    return _prefix_of(folder / name) if name else None


def all_prefixes(folder: Path) -> list[Path]:
    files = folder.glob("*")
    weights = (f for f in files if _WEIGHTS_SUFFIX.search(f.name) or _own_meta(f).is_file())
    return sorted({_prefix_of(file) for file in weights})


def _latest_prefix(folder: Path) -> Path | None:
    named, found = named_prefix(folder), all_prefixes(folder)
    if named and weight_files(named):
        return named
    if len(found) > 1:
        raise InputError(
            f"{folder} holds several checkpoints, and no checkpoint file names one of them.\n"
            f"Give one as the model: {', '.join(map(str, found))}"
        )
    return found[0] if found else None


def _meta_for(prefix: Path) -> Path:
    """Its own, else that of another step, as write_meta_graph=False leaves it."""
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


def _prefix_of(file: Path) -> Path:
    return file.parent / _WEIGHTS_SUFFIX.sub("", file.name)


def _own_meta(prefix: Path) -> Path:
    return prefix.parent / f"{prefix.name}.meta"


def _run_name(prefix: Path) -> str:
    return re.sub(r"-\d+$", "", prefix.name)
