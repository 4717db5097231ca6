"""manifest.json says what a folder's model is, and which files we wrote."""

from __future__ import annotations

import contextlib
import json
import math
from pathlib import Path
from typing import Any, Dict

from ascend_mnist.errors import InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import is_inside, sha256
from ascend_mnist.pictures import mnist

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
Manifest = Dict[str, Any]


def read_manifest(folder: Path) -> Manifest | None:
    path = folder / MANIFEST
    if not path.exists():
        return None
    try:
        manifest: Manifest = json.loads(path.read_text(encoding="utf-8-sig"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a later ascend-mnist. Upgrade to open it.")
        if not all(is_inside(name) for name, _ in manifest["files"].items()):
            raise ValueError("it lists a file outside its folder")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is not ours. Move it away, or choose another --output_dir."
        ) from error
    return manifest


def write_manifest(folder: Path, facts: Manifest, kept_files: dict[str, str]) -> None:
    """Lists every file in the folder, and `kept_files`, which stay from the run before."""
    files = {**kept_files, **{name: sha256(folder / name) for name in files_in(folder)}}
    manifest = {"format_version": FORMAT_VERSION, **facts, "files": dict(sorted(files.items()))}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


def files_in(folder: Path) -> list[str]:
    """By the names that a manifest gives them."""
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


# What the verbs rely on. `int` is a whole number above 0, and `float` is any number from 0 up.
_REQUIRED = {
    "model": str,
    "network": {
        "convolutions": [
            {"size": int, "filters": int, "pool": bool, "padding": str, "stride": int}
        ],
        "units": int,
        "dropout": float,
        "average": bool,
        "image_shape": [int],
        "classes": int,
    },
    "class_names": [str],
    "handwriting": bool,
    "data_checksum": str,
    "device": str,
    "train_seconds": float,
    "versions": {},
}
# A graph that was never scored has none of these.
SCORES = {
    "validation_accuracy": float,
    "test_images": int,
    "test_accuracy": float,
    "float16_simulation": {"test_accuracy": float},
}
_WANTED = {
    str: "text",
    bool: "true or false",
    int: "a whole number above 0",
    float: "a number",
    list: "a list",
    dict: "an object",
}


def read_model(folder: Path) -> Manifest | None:
    """The folder's manifest in today's format, or None if it has none."""
    manifest = read_manifest(folder)
    if manifest is None:
        return None
    try:
        if manifest["format_version"] == 1:
            manifest = _from_format_1(manifest)
        _require_kinds(manifest)
    except ValueError as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged: {error}. Undo the edit to it, or train again."
        ) from error
    height, width, channels = manifest["network"]["image_shape"]
    fit = "handwriting" if manifest["handwriting"] else "stretch"
    preparation = {"height": height, "width": width, "channels": channels}
    preparation.update(resize="smooth", fit=fit, white=None)
    return {"preparation": preparation, **manifest, **interface(manifest["network"])}


def model_of(graph: Path, output_dir: Path = layout.DEFAULT_OUTPUT_DIR) -> Manifest | None:
    """The manifest of the model in this .pb or .om, if it lies around it or in `output_dir`."""
    checksum = sha256(graph) if graph.is_file() else None
    with contextlib.suppress(KeyError, OSError, TypeError, ValueError):  # no record of ours
        record = json.loads(Path(f"{graph}.json").read_bytes())
        if record["om_sha256"] == checksum:
            checksum = record["graph_sha256"]
    for folder in (*list(graph.resolve().parents)[:2], output_dir):
        if checksum and _frozen_checksum(folder) == checksum:
            return read_model(folder)
    return None


def interface(network: Manifest) -> Manifest:
    """The frozen graph's input and output."""
    image_shape, classes = network["image_shape"], network["classes"]
    return {
        "input": {"name": layout.INPUT, "dtype": "float32", "shape": [None, *image_shape]},
        "output": {"name": layout.OUTPUT, "dtype": "float32", "shape": [None, classes]},
    }


def _frozen_checksum(folder: Path) -> str | None:
    try:
        manifest = read_manifest(folder)
    except InputError:  # many programs call a file manifest.json
        return None
    return manifest["files"].get(layout.FROZEN) if manifest else None


def _from_format_1(manifest: Manifest) -> Manifest:
    """Format 1 knew only 28x28 grey digits, and no strides."""
    _require(manifest.get("network"), {"convolutions": [{}]}, "network")
    convolutions = [{**layer, "stride": 1} for layer in manifest["network"]["convolutions"]]
    added = {"average": False, "image_shape": list(mnist.SHAPE), "classes": len(mnist.DIGITS)}
    return {
        **manifest,
        "network": {**manifest["network"], "convolutions": convolutions, **added},
        "class_names": list(mnist.DIGITS),
        "handwriting": True,
    }


def _require_kinds(manifest: Manifest) -> None:
    kinds: dict[str, Any] = dict(_REQUIRED)
    if manifest.get("data_path") is not None:
        kinds["data_path"] = str
    if manifest.keys() & SCORES.keys():
        kinds.update(SCORES)
    for key, kind in kinds.items():
        _require(manifest.get(key), kind, key)

    network = manifest["network"]
    if len(network["image_shape"]) != 3:
        raise ValueError("network.image_shape should be a height, a width and the channels")
    if manifest.get("image_size") not in (None, network["image_shape"][:2]):
        raise ValueError("image_size should be the height and the width of network.image_shape")
    if any(layer["padding"].lower() not in ("valid", "same") for layer in network["convolutions"]):
        raise ValueError('each padding should be "valid" or "same"')
    if len(manifest["class_names"]) != network["classes"]:
        raise ValueError(f"class_names should hold {network['classes']} names")


def _require(value: Any, kind: Any, key: str) -> None:
    wanted = kind if isinstance(kind, type) else type(kind)
    if wanted is float:
        fits = type(value) in (int, float) and 0 <= value < math.inf
    elif wanted is int:
        fits = type(value) is int and value > 0
    else:
        fits = type(value) is wanted
    if not fits:
        raise ValueError(f"{key} is {json.dumps(value)[:40]}, and should be {_WANTED[wanted]}")
    if wanted is dict:
        for name, inner in kind.items():
            _require(value.get(name), inner, f"{key}.{name}")
    elif wanted is list:
        for index, item in enumerate(value):
            _require(item, kind[0], f"{key}[{index}]")
