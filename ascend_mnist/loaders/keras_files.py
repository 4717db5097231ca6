"""Opens a Keras file with the Keras that wrote it, without running code that is stored in it."""

from __future__ import annotations

import dataclasses
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any, Mapping

from ascend_mnist.errors import CommandError, InputError, first_line
from ascend_mnist.graph.imported import filters
from ascend_mnist.loaders.keras_safety import (
    LIVE_MODEL,
    limited_variables,
    require_no_code,
    require_small_inputs,
    training_stand_ins,
)
from ascend_mnist.loaders.keras_storage import StoredModel, read_stored_model
from ascend_mnist.loaders.keras_versions import (
    as_written,
    keras_for,
    masks_as_written,
    name_op_modules,
    require_same_meaning,
)
from ascend_mnist.loaders.live_models import open_keras_model
from ascend_mnist.loaders.source import Source
from ascend_mnist.runtime.internals import eager_mode
from ascend_mnist.runtime.startup import onednn_is_on
from ascend_mnist.tensors import Shape


def open_keras_file(path: Path, shapes: Mapping[str, Shape]) -> Source:
    try:
        stored = read_stored_model(path)
    except CommandError:
        raise
    except Exception as error:  # zipfile and h5py raise many kinds
        raise InputError(f"{path} is damaged or cut short: {first_line(error)}") from error
    with eager_mode(), warnings.catch_warnings():
        warnings.filterwarnings("error", "Skipping nested")  # Keras 3 would keep random weights
        model = _load(stored)
        with masks_as_written(model, stored):
            source = open_keras_model(model, shapes)
    if onednn_is_on() and filters(source.graph):  # Keras's own call would be 30 times slower
        original = dataclasses.replace(source.original, call_model=None)
        source = dataclasses.replace(source, original=original)
    if stored.json_file is None:
        return dataclasses.replace(source, files=[path])
    notes = [f"Model: {stored.json_file}. Weights: {stored.path}.", *source.notes]
    return dataclasses.replace(source, notes=notes, files=[stored.json_file, stored.path])


def _load(stored: StoredModel) -> Any:
    keras = keras_for(stored)
    try:
        name_op_modules(stored.config, stored)
        require_no_code(stored.path, stored.config, keras)
        require_same_meaning(stored)
        require_small_inputs(stored)
        stand_ins = training_stand_ins(stored.config, keras)
        with as_written(keras, stored) as names, limited_variables(stored):
            return _read(keras, stored, {**stand_ins, **names})
    except Exception as error:  # Keras raises every kind
        causes = [error]  # and wraps each in others, ours too
        while isinstance(causes[-1].__context__, Exception):
            causes.append(causes[-1].__context__)
        ours = next((cause for cause in causes if isinstance(cause, CommandError)), None)
        raise ours or InputError(
            f"Keras {getattr(keras, '__version__', 2)} cannot load {stored.path}, which Keras "
            f"{stored.version} wrote: {first_line(causes[-1])}\n"
            f"Install the Keras that wrote it, if this one is older. {LIVE_MODEL}"
        ) from None


def _read(keras: Any, stored: StoredModel, custom_objects: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        # Keras goes by the suffix, and hands the path to functions that take [ and * for patterns.
        link = Path(scratch, f"model{stored.suffix}")
        link.symlink_to(stored.path.resolve())
        if stored.json_file is None:
            return keras.models.load_model(str(link), custom_objects, compile=False)
        model = keras.models.model_from_json(json.dumps(stored.config), custom_objects)
        model.load_weights(str(link))
        return model
