"""Reads the config of a .keras, an .h5, or weights beside a JSON. It needs no Keras."""

from __future__ import annotations

import contextlib
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py  # comes with TensorFlow
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.limits import MOST_UNPACKED_BYTES, require_at_most
from ascend_mnist.loaders.file_kinds import HDF5, ZIP, require_model_file

_WEIGHTS_SUFFIXES = (".h5", ".hdf5", ".hd5")


@dataclass(frozen=True)
class StoredModel:
    path: Path  # the file that holds the weights
    config: Any
    version: str  # of the Keras that wrote it
    backend: str
    weight_count: int  # how many numbers the file holds
    suffix: str  # by which Keras knows the format
    json_file: Path | None = None  # where the config is, if it is not with the weights


def read_stored_model(path: Path) -> StoredModel:
    start = require_model_file(path)
    if start.startswith(ZIP):
        return _from_zip(path)
    if start.startswith(HDF5):
        return _from_hdf5(path, None)
    if _config_in(path) is None:
        raise InputError(f"{path} is a JSON file, but not the whole of one from model.to_json().")
    weights = [each for each in sorted(path.parent.iterdir()) if each.suffix in _WEIGHTS_SUFFIXES]
    return _from_hdf5(_partner(path, weights, "a model, but no weights", ".h5"), path)


def _from_zip(path: Path) -> StoredModel:
    with zipfile.ZipFile(path) as archive:
        if not {"config.json", "metadata.json", "model.weights.h5"} <= set(archive.namelist()):
            raise InputError(f"{path} is a zip archive, but not a .keras model. Unpack it first.")
        unpacked = sum(entry.file_size for entry in archive.infolist())
        _require_stored(path, unpacked)
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        config = json.loads(archive.read("config.json"))
        with archive.open("model.weights.h5") as weights, h5py.File(weights, "r") as file:
            count = _count_weights(path, file)
    return StoredModel(path, config, version, "tensorflow", count, ".keras")


def _from_hdf5(path: Path, json_file: Path | None) -> StoredModel:
    with h5py.File(str(path), "r") as file:
        count = _count_weights(path, file)
        version, backend, text = (
            tf.compat.as_str(file.attrs.get(key, ""))
            for key in ("keras_version", "backend", "model_config")
        )
        suffix = ".weights.h5" if "vars" in file else ".h5"
    if text and json_file is None:
        return StoredModel(path, json.loads(text), version, backend, count, suffix)
    if json_file is None:
        models = [each for each in sorted(path.parent.glob("*.json")) if _config_in(each)]
        json_file = _partner(path, models, "weights, but no model", "JSON from model.to_json()")
    config = _config_in(json_file)
    version = config.get("keras_version", "3")  # Keras 3 is the first to leave it out
    backend = backend or config.get("backend", "")
    return StoredModel(path, config, version, backend, count, suffix, json_file)


def _config_in(path: Path) -> Any:
    with contextlib.suppress(ValueError):
        config = json.loads(path.read_bytes())
        if isinstance(config, str):  # json.dump(model.to_json()) quotes it once more
            config = json.loads(config)
        if isinstance(config, dict) and "class_name" in config:
            return config
    return None


def _partner(path: Path, candidates: list[Path], has: str, wanted: str) -> Path:
    """Returns the candidate of the same name, or else the only one."""

    def name(file: Path) -> str:
        return file.stem.replace(".weights", "").replace("_weights", "")

    found = [each for each in candidates if name(each) == name(path)] or candidates
    if len(found) == 1:
        return found[0]
    others = f" It could be any of {', '.join(each.name for each in found)}." if found else ""
    raise InputError(
        f"{path} holds {has}.{others}\nPut the {wanted} beside it under the same name, "
        'or load both in Python and call ascend_mnist.fix(model, "model.pb").'
    )


def _count_weights(path: Path, file: h5py.File) -> int:
    """Counts the numbers. Refuses links to other files, and data far larger than the file."""
    items: list[Any] = [file]
    file.visititems(lambda name, item: items.append(item))  # which follows no link
    groups = [item for item in items if isinstance(item, h5py.Group)]
    datasets = [item for item in items if isinstance(item, h5py.Dataset) and item.size]
    links = [group.get(name, getlink=True) for group in groups for name in group]
    is_linked = any(isinstance(link, h5py.ExternalLink) for link in links)
    if is_linked or any(each.external or each.is_virtual for each in datasets):
        raise InputError(
            f"{path} refers to data in other files, which we never read. Keras writes no such file."
        )
    _require_stored(path, sum(each.size * each.dtype.itemsize for each in datasets))
    return sum(int(each.size) for each in datasets)


def _require_stored(path: Path, size: int) -> None:
    what = f"What {path} declares beyond its own size"
    require_at_most(size - path.stat().st_size, MOST_UNPACKED_BYTES, what)
