"""Opens any kind of model that `fix` takes."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any, Mapping

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.graph.functions import inline_calls
from ascend_mnist.graph.graph import Graph
from ascend_mnist.loaders.checkpoints import find_checkpoint, open_checkpoint, prefix_for
from ascend_mnist.loaders.file_kinds import (
    is_keras_file,
    read_protobuf,
    require_not_tensorflow_js,
    saved_model_file,
)
from ascend_mnist.loaders.keras_files import open_keras_file
from ascend_mnist.loaders.live_models import open_function, open_keras_model
from ascend_mnist.loaders.original import Original
from ascend_mnist.loaders.saved_models import open_saved_model
from ascend_mnist.loaders.source import Source
from ascend_mnist.tensors import Shape


def open_source(
    model: Any, signature: str | None = None, shapes: Mapping[str, Shape] | None = None
) -> Source:
    """Opens a path, a Keras model or a tf.function, and inlines its calls.

    `shapes` is used only for a model that does not record its inputs.
    """
    if isinstance(model, (str, os.PathLike)):
        try:
            source = _open_path(Path(model), signature, shapes or {})
        except KeyError as error:
            raise InputError(
                f"{model} is damaged: it refers to {error}, which it lacks."
            ) from error
        except (tf.errors.OpError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"TensorFlow cannot load {model}: {first_line(error)}") from error
    elif hasattr(model, "get_concrete_function") or hasattr(model, "structured_outputs"):
        source = open_function(model, shapes or {})
    elif hasattr(model, "get_weights"):
        source = open_keras_model(model, shapes or {})
    else:
        raise InputError(
            f"fix takes a path, a Keras model or a tf.function, and not a {type(model).__name__}."
        )
    if signature and source.kind != "SavedModel":
        raise InputError(f"--signature is for a SavedModel, and this is a {source.kind}.")
    return dataclasses.replace(source, graph=inline_calls(source.graph))


def _open_path(given: Path, signature: str | None, shapes: Mapping[str, Shape]) -> Source:
    path, prefix = saved_model_file(given) or given, None
    found = find_checkpoint(path)
    if found:
        path, prefix = found
    elif path.is_dir():
        require_not_tensorflow_js(path / "model.json")
        raise InputError(
            f"No model found in {path}. Expected saved_model.pb, or a checkpoint with a .meta file."
        )
    if is_keras_file(path):
        return open_keras_file(path, shapes)
    proto, _ = read_protobuf(path)
    if isinstance(proto, SavedModel):
        source = open_saved_model(path, proto, signature)
        newest = [] if given in (path, path.parent) else [f"The newest export: {path.parent}."]
        return dataclasses.replace(source, notes=[*newest, *source.notes])
    if isinstance(proto, tf.MetaGraphDef):
        return open_checkpoint(path, proto, prefix or prefix_for(path))
    graph = Graph.from_graph_def(proto)
    return Source("frozen graph", graph, Original(graph), files=[path])
