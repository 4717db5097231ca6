"""Parses a file as the kind of protobuf that it is, whatever its name says."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from google.protobuf import message, text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.loaders.file_kinds import decoded, is_keras_file, saved_model_file


def read_protobuf(path: Path) -> tuple[Any, bool]:
    """Returns a GraphDef, SavedModel or MetaGraphDef, and whether the file is text."""
    content = path.read_bytes()
    for is_text in (False, True):
        for kind in (tf.GraphDef, SavedModel, tf.MetaGraphDef):
            proto = kind()
            try:
                if is_text:
                    text_format.Parse(decoded(content), proto, allow_unknown_field=True)
                else:
                    proto.ParseFromString(content)
            except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
                continue
            nodes = graph_def_in(proto).node
            if nodes and all(node.name and node.op for node in nodes):
                return proto, is_text
    raise InputError(f"{path} is not a TensorFlow graph, or is damaged or cut short.")


def graph_def_in(proto: Any) -> tf.GraphDef:
    if isinstance(proto, SavedModel):
        return proto.meta_graphs[0].graph_def if proto.meta_graphs else tf.GraphDef()
    return proto if isinstance(proto, tf.GraphDef) else proto.graph_def


def read_graph_def(path: Path) -> tuple[tf.GraphDef, bool]:
    """Returns the graph and whether it is text. Any other kind of model is sent on to `fix`."""
    source = path = saved_model_file(path) or path
    if path.is_dir() and any(path.glob("*.meta")):
        kind = "a checkpoint"
    elif is_keras_file(path):
        kind = "a Keras model"
    else:
        proto, is_text = read_protobuf(path)
        if isinstance(proto, tf.GraphDef):
            return proto, is_text
        kind = "a SavedModel" if isinstance(proto, SavedModel) else "a checkpoint's .meta graph"
        source = path.parent if path.name == "saved_model.pb" else path
    raise InputError(
        f"{path} is {kind}, and atc needs a frozen graph.\n"
        f"Freeze it with: {COMMAND} fix {shlex.quote(str(source))} --output model.pb"
    )
