"""Tells model files apart by their content. A plainly wrong one is refused without TensorFlow."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any

from ascend_mnist.errors import COMMAND, InputError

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
    """Says whether it is a .keras, an .h5, or the JSON that goes with weights."""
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


def read_protobuf(path: Path) -> tuple[Any, bool]:
    """Returns a GraphDef, SavedModel or MetaGraphDef, and whether the file is text."""
    import tensorflow.compat.v1 as tf
    from google.protobuf import message, text_format
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    content = path.read_bytes()
    kinds = [tf.GraphDef, SavedModel, tf.MetaGraphDef]
    if path.suffix == ".meta":  # an old protobuf logs an error for each wrong try
        kinds.reverse()
    for is_text in (False, True):
        for kind in kinds:
            proto = kind()
            try:
                if is_text:
                    text_format.Parse(decoded(content), proto, allow_unknown_field=True)
                else:
                    proto.ParseFromString(content)
            except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
                continue
            inner = next(iter(getattr(proto, "meta_graphs", ())), proto)
            nodes = getattr(getattr(inner, "graph_def", inner), "node", ())
            if nodes and all(node.name and node.op for node in nodes):
                return proto, is_text
    raise InputError(f"{path} is not a TensorFlow graph, or is damaged or cut short.")


def read_graph_def(path: Path) -> tuple[Any, bool]:
    """Returns the GraphDef and whether it is text. Any other kind of model is sent on to `fix`."""
    source = path = saved_model_file(path) or path
    if path.is_dir() and any(path.glob("*.meta")):
        kind = "a checkpoint"
    elif is_keras_file(path):
        kind = "a Keras model"
    else:
        proto, is_text = read_protobuf(path)
        if hasattr(proto, "node"):
            return proto, is_text
        kind = "a SavedModel" if hasattr(proto, "meta_graphs") else "a checkpoint's .meta graph"
        source = path.parent if path.name == "saved_model.pb" else path
    raise InputError(
        f"{path} is {kind}, and atc needs a frozen graph.\n"
        f"Freeze it with: {COMMAND} fix {shlex.quote(str(source))} --output model.pb"
    )
