"""Tells model files apart by their first bytes, before TensorFlow is imported."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from ascend_mnist.errors import InputError

PROTOBUF_LIMIT = 2**31 - 1

ZIP, HDF5 = b"PK\x03\x04", b"\x89HDF"
_NOT_OURS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Run: git lfs pull",
    b"<": "an HTML page, not a model. Download it again.",
    b"IMOD": "an .om model, which atc has already converted.",
    b"\x1f\x8b": "a gzip archive. Unpack it first.",
}


def decoded(content: bytes) -> str:
    """Decodes UTF-8, or the UTF-16 that Windows writes."""
    return content.decode(json.detect_encoding(content))


def is_keras_file(path: Path) -> bool:
    """Whether it is a .keras, an .h5, or the JSON that goes with weights."""
    return require_model_file(path).startswith((ZIP, HDF5)) or path.suffix == ".json"


def saved_model_file(folder: Path) -> Path | None:
    """Finds the folder's saved_model.pb. In an Estimator's export folder, that is the newest."""
    versions = [each for each in folder.glob("*") if each.name.isdecimal()]
    for each in (folder, *sorted(versions, key=lambda each: -int(each.name))):
        for name in ("saved_model.pb", "saved_model.pbtxt"):
            if (each / name).is_file():
                return each / name
    return None


def require_model_file(path: Path) -> bytes:
    """Refuses what is plainly no TensorFlow model, or too large. Returns the first bytes."""
    if not path.is_file():
        raise InputError(f"{path} is a folder." if path.is_dir() else f"{path} does not exist.")
    size = path.stat().st_size
    if size == 0:
        raise InputError(f"{path} is empty.")
    if size > PROTOBUF_LIMIT:
        raise InputError(f"{path} is {size:,} bytes, past protobuf's and atc's limit of 2 GB.")
    with path.open("rb") as file:
        start = file.read(64)
    for signature, what in _NOT_OURS.items():
        if start.startswith(signature):
            raise InputError(f"{path} is {what}")
    if start[4:8] == b"TFL3":
        raise InputError(f"{path} is a TensorFlow Lite model. Use the model that it was made from.")
    # Both ONNX and a SavedModel open with a version number. A SavedModel's is 1, ONNX's is higher.
    if b"\x08\x02" <= start[:2] <= b"\x08\x20":
        raise InputError(f"{path} is an ONNX model, which atc takes directly, with --framework=5.")
    if path.suffix == ".json":
        require_not_tensorflow_js(path)
    return start


def require_not_tensorflow_js(path: Path) -> None:
    content = path.read_bytes() if path.is_file() else b""
    if b'"weightsManifest"' not in content:
        return
    advice = "Use the SavedModel or the frozen graph that it was made from."
    if b'"class_name"' in content:  # Keras layers, which can be converted back
        advice = (
            "Convert it to a Keras file (pip install tensorflowjs), and use that:\n"
            "  tensorflowjs_converter --input_format=tfjs_layers_model --output_format=keras "
            f"{shlex.quote(str(path))} model.h5"
        )
    raise InputError(f"{path} is a TensorFlow.js model, which TensorFlow cannot load.\n{advice}")
