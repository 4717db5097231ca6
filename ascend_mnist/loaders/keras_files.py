"""Opens a Keras file so that each layer means what it meant to the Keras that wrote it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import json
import re
import tempfile
import warnings
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping
from unittest import mock

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, InputError, first_line
from ascend_mnist.graph.imported import filters
from ascend_mnist.loaders.keras_config import (
    LIVE_MODEL,
    StoredModel,
    arguments,
    limited_variables,
    objects_in,
    read_stored_model,
    require_no_code,
    training_stand_ins,
)
from ascend_mnist.loaders.live_models import open_keras_model
from ascend_mnist.loaders.source import Source
from ascend_mnist.runtime.internals import eager_mode
from ascend_mnist.runtime.startup import onednn_is_on
from ascend_mnist.tensors import Shape

_TENSORFLOW = tuple(map(int, tf.__version__.split(".")[:2]))
_FIRST_WITH_KERAS_3 = (2, 16)
_UNDER_TENSORFLOW_1 = f"Install Python 3.7, tensorflow==1.15.5 and keras==2.2.4. {LIVE_MODEL}"
_OP_MODULES = ("numpy", "nn", "math", "linalg", "image", "core")
# The last Keras 2 in which a layer ignored masks, and the first known to use or pass on them.
# TensorFlow 2.3 and 2.4, between which Softmax changed, both call their Keras 2.4.
_MASK_CHANGES = {
    "ReLU": ((2, 4), (2, 6)),
    "Softmax": ((2, 3), (2, 5)),
    "MultiHeadAttention": ((2, 9), (2, 10)),
    "GroupNormalization": ((2, 13), (2, 14)),
}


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
        with _masks_as_written(model, stored):
            source = open_keras_model(model, shapes)
    if onednn_is_on() and filters(source.graph):  # Keras's own call would be 30 times slower
        original = dataclasses.replace(source.original, call_model=None)
        source = dataclasses.replace(source, original=original)
    if stored.json_file is None:
        return dataclasses.replace(source, files=[path])
    notes = [f"Model: {stored.json_file}. Weights: {stored.path}.", *source.notes]
    return dataclasses.replace(source, notes=notes, files=[stored.json_file, stored.path])


def _load(stored: StoredModel) -> Any:
    keras = _keras_for(stored)
    try:
        _name_op_modules(stored.config, stored)
        require_no_code(stored.path, stored.config, keras)
        _require_same_meaning(stored)
        stand_ins = training_stand_ins(stored.config, keras)
        with _as_written(keras, stored) as names, limited_variables(stored.path):
            return _read(keras, stored, {**stand_ins, **names})
    except Exception as error:  # Keras raises every kind
        causes = [error]  # and wraps each in others, ours too
        while isinstance(causes[-1].__context__, Exception):
            causes.append(causes[-1].__context__)
        ours = next((cause for cause in causes if isinstance(cause, CommandError)), None)
        reader = getattr(keras, "__version__", "2")
        advice = f"Install the Keras that wrote it, if this one is older. {LIVE_MODEL}"
        if reader == stored.version:
            advice = 'Build it again in Python, and call ascend_mnist.fix(model, "model.pb").'
        raise ours or InputError(
            f"Keras {reader} cannot load {stored.path}, which Keras {stored.version} wrote: "
            f"{first_line(causes[-1])}\n{advice}"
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


def _keras_for(stored: StoredModel) -> Any:
    """Imports the writer's generation of Keras. Keras 3 misreads many files of Keras 2."""
    written = f"{stored.path} was written by Keras {stored.version or 'of an unknown version'}"
    if not stored.version.startswith(("2", "3")):
        raise InputError(f"{written}, which no Keras of today reads.\n{_UNDER_TENSORFLOW_1}")
    if _TENSORFLOW < _FIRST_WITH_KERAS_3:
        if stored.version.startswith("3"):
            raise InputError(
                f"{written}, and TensorFlow {tf.__version__} has Keras 2.\nRun fix in another "
                "environment, with Python 3.10 or later: pip install tensorflow"
            )
        return importlib.import_module("tensorflow").keras
    if stored.version.startswith("3"):
        keras = importlib.import_module("keras")
        if keras.backend.backend() != "tensorflow":
            raise InputError(f"{written}. Set KERAS_BACKEND=tensorflow before Keras is imported.")
        return keras
    try:
        return importlib.import_module("tf_keras")
    except ImportError as error:
        raise InputError(
            f"{written}, and only Keras 2 reads it rightly.\n"
            f'Install that with: pip install "tf-keras=={_TENSORFLOW[0]}.{_TENSORFLOW[1]}.*"'
        ) from error


def _require_same_meaning(stored: StoredModel) -> None:
    """Refuses what is known to load with no error, and then to compute something else."""
    is_keras_3_h5 = stored.version.startswith("3") and stored.suffix == ".h5"
    is_standalone = stored.version.startswith(("2.2.", "2.3.")) and "-tf" not in stored.version
    is_before_2_7 = bool(re.match(r"2\.[0-6]\.", stored.version))
    for layer, _, part in objects_in(stored.config):
        name, given = part["class_name"], arguments(part)
        axis = given.get("axis", 0)
        is_one_axis = isinstance(axis, int) or (isinstance(axis, list) and len(axis) == 1)
        if is_keras_3_h5 and not stored.json_file and not is_one_axis:
            cause = "Keras 3 forgets its axes when it reads an .h5"
            advice = 'Save the model as .keras, or call ascend_mnist.fix(model, "model.pb") on it.'
        elif stored.backend == "theano" and "Conv" in name:
            cause, advice = "Theano stored its kernel flipped", _UNDER_TENSORFLOW_1
        elif is_standalone and given.get("interpolation") == "bilinear":
            cause, advice = f"Keras {stored.version} placed pixels otherwise", _UNDER_TENSORFLOW_1
        elif name == "RandomCrop" and is_before_2_7 != (_TENSORFLOW < (2, 7)):
            cause = "Keras has changed how it resizes since 2.6"
            advice = f"Run fix with the TensorFlow that has Keras {stored.version}."
        else:
            continue
        raise InputError(
            f"The layer {layer} of {stored.path} would load wrongly: {cause}.\n{advice}"
        )


@contextlib.contextmanager
def _as_written(keras: Any, stored: StoredModel) -> Iterator[dict[str, Any]]:
    """Gives the custom objects with which each name means what it meant to the file's writer."""
    if stored.version.startswith("3"):
        # Keras 3.4 wrote OrthogonalInitializer. That is still public, but the loader forgot it.
        public = {f"keras.initializers.{n}": v for n, v in vars(keras.initializers).items()}
        with mock.patch.dict(keras.src.api_export.REGISTERED_NAMES_TO_OBJS, public):
            yield {"Functional": _in_stored_order(keras, stored)}
        return
    layers = keras.layers
    names = {
        "relu6": tf.nn.relu6,  # from the first MobileNet
        # These need a GPU. Keras itself converts their weights for the plain layers.
        "CuDNNLSTM": functools.partial(layers.LSTM, recurrent_activation="sigmoid"),
        "CuDNNGRU": functools.partial(layers.GRU, recurrent_activation="sigmoid", reset_after=True),
    }
    grus = [part for _, _, part in objects_in(stored.config) if part["class_name"] == "GRU"]
    if any("reset_after" not in arguments(part) for part in grus):  # it came later, as the default
        names["GRU"] = functools.partial(layers.GRU, reset_after=False)
    yield names


def _name_op_modules(config: Any, stored: StoredModel) -> None:
    """Adds the module to each op in a Keras 3 .h5, such as `x / 2`. Keras needs it to load them."""
    for _, key, part in objects_in(config) if stored.version.startswith("3") else ():
        # The op Add has the name of a layer, but only a layer is trainable.
        if key != "layers" or "module" in part or "trainable" in arguments(part):
            continue
        for module in (f"keras.src.ops.{name}" for name in _OP_MODULES):
            kind = getattr(importlib.import_module(module), str(part["class_name"]), None)
            if getattr(kind, "__module__", None) == module:
                part["module"] = module


@contextlib.contextmanager
def _masks_as_written(model: Any, stored: StoredModel) -> Iterator[None]:
    """Makes the layers of a Keras 2 model treat masks as they did under the file's writer.

    Trace the model inside it. It then refuses a mask that reached a layer where we cannot do that.
    """
    writer = _release(stored.version)
    reader = _TENSORFLOW if _TENSORFLOW >= (2, 0) else (2, 2)
    is_standalone = writer < (2, 4) and "-tf" not in stored.version
    reached: list[str] = []
    for layer in _layers_in(model) if writer < (3,) else ():
        kind = type(layer).__name__
        if kind == "Bidirectional" and is_standalone:  # a masked step repeated the last output
            for half in (layer.forward_layer, layer.backward_layer):
                half.zero_output_for_mask = False
        if kind not in _MASK_CHANGES:
            continue
        last_without, first_with = _MASK_CHANGES[kind]
        wrote_with = writer >= first_with or (kind == "ReLU" and is_standalone)
        if writer <= last_without and not wrote_with:
            layer.call = _without_masks(layer.call, lambda: None)
            layer.supports_masking = kind in ("Softmax", "GroupNormalization")
        elif not wrote_with or reader < first_with:
            layer.call = _without_masks(layer.call, functools.partial(reached.append, layer.name))
    yield
    if reached:
        raise InputError(
            f"The layer {reached[0]} of {stored.path} gets a mask, which this Keras may use "
            f"otherwise than Keras {stored.version} did.\n"
            f"Run fix with the TensorFlow that has Keras {stored.version}. {LIVE_MODEL}"
        )


def _layers_in(model: Any) -> list[Any]:
    """Lists the layers of nested models and wrappers too. `submodules` fails on an RNN's caches."""
    layers = [model]
    for layer in layers:  # which grows as we go
        inner = getattr(layer, "layers", None) or filter(None, [getattr(layer, "layer", None)])
        layers += [each for each in inner if each not in layers]
    return layers


def _release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def _without_masks(call: Callable[..., Any], on_mask: Callable[[], None]) -> Callable[..., Any]:
    def unmasked(value: Any) -> Any:
        if getattr(value, "_keras_mask", None) is None:
            return value
        on_mask()
        return tf.identity(value)

    @tf.autograph.experimental.do_not_convert
    def wrapper(*values: Any, **keywords: Any) -> Any:
        if keywords.get("mask") is getattr(values[0], "_keras_mask", None):  # Keras passed it
            keywords.pop("mask", None)
        values, keywords = tf.nest.map_structure(unmasked, (values, keywords))
        return call(*values, **keywords)

    return wrapper


def _in_stored_order(keras: Any, stored: StoredModel) -> type:
    """Returns a Functional that keeps its layers in the order of the file.

    Keras 3 hands out the weights by each layer's position. It also rebuilds an OrderedDict of
    outputs as a sorted one, which moves the layers.
    """

    class Functional(keras.Model):
        @classmethod
        def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
            positions = {layer["name"]: index for index, layer in enumerate(config["layers"])}
            _name_op_modules(config, stored)
            # From an .h5, Keras decodes the ... of x[..., 0] twice, and fails.
            ellipsis = {"class_name": "__ellipsis__", "config": {}}
            config = tf.nest.map_structure(lambda x: ellipsis if x is ... else x, config)
            model = keras.Model.from_config(config, custom_objects)
            for layers in (model._operations, model._layers):
                layers[:] = sorted(layers, key=lambda layer: positions.get(layer.name, -1))
            return model

    return Functional
