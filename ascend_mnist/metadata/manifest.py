"""manifest.json says what an output folder's model is, and which files we wrote."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any

from ascend_mnist.errors import InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import (
    Fields,
    is_count,
    is_inside,
    read_record,
    require_kind,
    sha256,
    write_record,
)
from ascend_mnist.files.writing import files_under
from ascend_mnist.pictures import preparation

VERSION = 3
MANIFEST = "manifest.json"
Manifest = Fields
FORMAT_1_SHAPE, FORMAT_1_CLASSES = [28, 28, 1], list("0123456789")  # it knew only digits


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < float("inf")


def _is_image_shape(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 3 and all(map(is_count, value))


_FILES = {"files": {is_inside: str}}
_CONVOLUTION = {
    "size": is_count,
    "filters": is_count,
    "pool": bool,
    "padding": ("valid", "same", "VALID", "SAME"),
    "stride": (is_count, None),
}
# Only the sizes that the builder read are recorded.
NETWORK = {
    "image_shape": _is_image_shape,
    "classes": is_count,
    "convolutions": ([_CONVOLUTION], None),
    "units": (is_count, None),
    "dropout": (_is_amount, None),
    "average": (bool, None),
}
# A graph that was exported without its data has none of these.
SCORES = {
    "validation_accuracy": (_is_amount, None),
    "test_images": (is_count, None),
    "test_accuracy": (_is_amount, None),
    "test_confidence": (_is_amount, None),
    "float16_simulation": ({"test_accuracy": _is_amount}, None),
}
_SCHEMA = {
    "model": str,
    "network": NETWORK,
    "temperature": lambda value: _is_amount(value) and value > 0,
    "class_names": [str],
    "preparation": preparation.SCHEMA,
    "data_path": (str, None),
    "labels_path": (str, None),
    "data_checksum": str,
    "device": str,
    "train_seconds": _is_amount,
    "versions": {str: str},
    **SCORES,
    **_FILES,
}


def read_model(folder: Path) -> Manifest | None:
    """Returns the folder's manifest in today's format, or None if it has none."""
    path = folder / MANIFEST
    if not path.exists():
        return None
    manifest = read_record(path, _SCHEMA, VERSION, _upgraded)
    network, prepared = manifest["network"], manifest["preparation"]
    shape = [prepared["height"], prepared["width"], prepared["channels"]]
    if [shape, len(manifest["class_names"])] != [network["image_shape"], network["classes"]]:
        raise InputError(f"{path} is damaged: network does not fit class_names and preparation.")
    return {**manifest, **_interface(network)}


def recorded_files(folder: Path) -> dict[str, str]:
    """Returns the SHA-256 of each file that we wrote, by its name."""
    path = folder / MANIFEST
    return read_record(path, {**_FILES, "model": str}, VERSION)["files"] if path.exists() else {}


def write_manifest(folder: Path, facts: Manifest) -> None:
    """Records `facts`, and every file that is in the folder now."""
    fields = {key: facts[key] for key in facts if key not in ("format_version", "files")}
    files = {name: sha256(folder / name) for name in files_under(folder)}
    write_record(
        folder / MANIFEST, {**fields, **_interface(facts["network"]), "files": files}, VERSION
    )


def model_of(graph: Path, output_dir: Path = layout.DEFAULT_OUTPUT_DIR) -> Manifest | None:
    """Finds the manifest of the model in a .pb or an .om, around it or in `output_dir`."""
    checksum = sha256(graph) if graph.is_file() else None
    with contextlib.suppress(InputError, OSError):  # no record of ours
        record = read_om_record(Path(f"{graph}.json"))
        if record["om_sha256"] == checksum:
            checksum = record.get("graph_sha256")
    for folder in (*list(graph.resolve().parents)[:2], output_dir):
        if checksum and _frozen_checksum(folder) == checksum:
            return read_model(folder)
    return None


def read_om_record(path: Path) -> Fields:
    """Reads what atc.sh wrote beside an .om."""
    schema = {"om_sha256": str, "graph_sha256": (str, None), "weights": ({is_inside: str}, None)}
    return read_record(path, schema, VERSION)


def old_preparation(image_shape: list[int], is_handwriting: bool) -> Fields:
    """Returns the one way in which formats 1 and 2 prepared a picture."""
    height, width, channels = image_shape
    fit = "handwriting" if is_handwriting else "stretch"
    return {"height": height, "width": width, "channels": channels, "resize": "smooth", "fit": fit}


def _interface(network: Fields) -> Fields:
    image_shape, classes = network["image_shape"], network["classes"]
    return {
        "input": {"name": layout.INPUT, "dtype": "float32", "shape": [None, *image_shape]},
        "output": {"name": layout.OUTPUT, "dtype": "float32", "shape": [None, classes]},
    }


def _frozen_checksum(folder: Path) -> str | None:
    try:
        return recorded_files(folder).get(layout.FROZEN)
    except InputError:  # many programs call a file manifest.json
        return None


def _upgraded(old: Manifest) -> Manifest:
    if old["format_version"] == 1:
        network = {**old["network"], "image_shape": FORMAT_1_SHAPE, "classes": 10}
        old = {**old, "network": network, "class_names": FORMAT_1_CLASSES, "handwriting": True}
    require_kind(old, {"network": NETWORK, "handwriting": bool})
    prepared = old_preparation(old["network"]["image_shape"], old["handwriting"])
    return {**old, "temperature": 1.0, "preparation": prepared}
