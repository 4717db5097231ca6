"""A run as it stood after an epoch, from which an interrupted run carries on."""

from __future__ import annotations

import itertools
import json
import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import Fields, damaged, require_kind
from ascend_mnist.files.writing import replace_file
from ascend_mnist.metadata.manifest import (
    FORMAT_1_CLASSES,
    FORMAT_1_SHAPE,
    NETWORK,
    VERSION,
)

_POINT = {"step": int, "loss": float, "wall_time": float}
_SCHEMA = {
    "settings": {"model": str, "recipe": str, "network": NETWORK, "hyperparameters": dict},
    "epochs": [{**_POINT, "validation_accuracy": float, "seconds": float}],
    "points": [_POINT],
    "device_used": str,
    "class_names": ([str], None),
}
_OLD_TOP_KEYS = ("model", "recipe", "seed", "precision_mode", "data_checksum", "device")


@dataclass
class Snapshot:
    path: Path
    settings: Fields  # all that decides the weights
    epochs: list[Fields] = field(default_factory=list)
    points: list[Fields] = field(default_factory=list)  # on the curve of the loss
    device_used: str = ""
    class_names: list[str] | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    format_version: int = VERSION

    @classmethod
    def new(cls, folder: Path, settings: Fields) -> Snapshot:
        """Takes a name that no other interrupted run in the output folder has."""
        endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
        paths = (folder / layout.SNAPSHOTS / f"snapshot{ending}.npz" for ending in endings)
        return cls(next(path for path in paths if not os.path.lexists(path)), settings)

    @classmethod
    def load(cls, path: Path) -> Snapshot:
        try:
            with np.load(path) as file:
                arrays = dict(file)
            facts = json.loads(arrays.pop("facts").item())
            version = facts.get("format_version", 2)
            if version > VERSION:
                raise InputError(f"{path} is from a later ascend-mnist. Upgrade to open it.")
            facts = facts if version == VERSION else _upgraded(facts)
            require_kind(facts, _SCHEMA)
            fields: Fields = {key: facts.get(key) for key in _SCHEMA}
            return cls(path, arrays=arrays, format_version=version, **fields)
        except (EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise damaged(path, "it is no snapshot of a run") from error

    def save(self) -> None:
        facts = {"format_version": VERSION, **{key: getattr(self, key) for key in _SCHEMA}}
        arrays: dict[str, Any] = self.arrays
        with replace_file(self.path, zipfile.is_zipfile) as partial:
            np.savez(partial, facts=json.dumps(facts), **arrays)

    def changes(self, settings: Fields) -> dict[str, str]:
        """Describes each setting that differs. One that an older format lacks does not count."""
        stored, now = _flat(self.settings), _flat(settings)
        changed = [name for name in now if stored.get(name, now[name]) != now[name]]
        return {name: f"{name} was {stored[name]}, and is now {now[name]}" for name in changed}


def snapshots_in(folder: Path) -> list[Path]:
    """Lists the output folder's snapshots, the newest first."""
    paths = (folder / layout.SNAPSHOTS).glob("snapshot*.npz")
    return sorted(paths, key=os.path.getmtime, reverse=True)


def _flat(settings: Fields) -> Fields:
    flat = dict(settings)
    flat.update(flat.pop("network"), **flat.pop("hyperparameters"))
    return flat


def _upgraded(old: Fields) -> Fields:
    """Formats 1 and 2 have flat settings. Format 1 has only digits, and no points but epochs."""
    flat = {"image_shape": FORMAT_1_SHAPE, "classes": 10, **old["settings"]}
    settings = {key: flat.pop(key) for key in _OLD_TOP_KEYS}
    network = {key: flat.pop(key) for key in NETWORK if key in flat}
    points = [{key: epoch[key] for key in _POINT} for epoch in old["epochs"]]
    return {
        "class_names": FORMAT_1_CLASSES,
        "points": points,
        **old,
        "settings": {**settings, "network": network, "hyperparameters": flat},
    }
