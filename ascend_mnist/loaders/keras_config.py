"""Reads a Keras file's config, and refuses one that names other code than Keras's own."""

from __future__ import annotations

import contextlib
import io
import json
import operator
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator

import h5py  # comes with TensorFlow
import numpy as np
import tensorflow
import tensorflow.compat.v1 as tf
from google.protobuf import json_format

from ascend_mnist.errors import InputError
from ascend_mnist.graph.limits import (
    require_stored,
)
from ascend_mnist.graph.safety import require_safe
from ascend_mnist.loaders.file_kinds import HDF5, ZIP, require_model_file

_WEIGHTS_SUFFIXES = (".h5", ".hdf5", ".hd5")
LIVE_MODEL = 'Load the model in your own program, and call ascend_mnist.fix(model, "model.pb").'

_CARRY_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
# A vocabulary may be the name of a file.
_LOOK_UP = ("StringLookup", "IntegerLookup", "TextVectorization", "DenseFeatures")
_FAMILIES = "layers|initializers|regularizers|constraints|optimizers|losses|metrics|quantizers"
_FOR_TRAINING = {"initializer": "Zeros", "regularizer": "L1L2", "constraint": "NonNeg"}
_UNLISTED_CLASSES = re.compile(
    "Model|Functional|Sequential|BatchNormalizationV[12]|CuDNN(LSTM|GRU)|.*Policy|TensorShape"
    "|TFOpLambda|SlicingOpLambda|TensorFlowOpLayer|AddLoss|AddMetric"
    "|__(tuple|slice|ellipsis|bytes|numpy|tensor|keras_tensor)__"
)
_KERAS_MODULE = re.compile(
    rf"(tf_)?keras((\.src)?\.({_FAMILIES}|activations|models|engine|ops|applications"
    r"|dtype_policies|mixed_precision|legacy\.layers)(\.\w+)*)?"
)
_ARITHMETIC_MODULE = re.compile(
    r"tensorflow\.python\.(framework\.tensor_conversion|ops\.(gen_)?(array|math|special_math|nn|clip"
    r"|image|linalg|signal|spectral|sort|manip|embedding|bitwise|bincount|random|check|weak_tensor"
    r"|tensor_getitem|tensor_math|override_binary)[\w.]*)"
)


@dataclass(frozen=True)
class StoredModel:
    path: Path  # the file that holds the weights
    config: Any
    version: str  # of the Keras that wrote it
    backend: str
    suffix: str  # by which Keras knows the format
    json_file: Path | None = None  # where the config is, if it is not with the weights


def read_stored_model(path: Path) -> StoredModel:
    """Reads the config of a .keras, an .h5, or weights beside a JSON. It needs no Keras."""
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
        require_stored(unpacked, path, path.stat().st_size)
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        config = json.loads(archive.read("config.json"))
        # In memory, because each seek backwards in an archive reads it again from the start.
        with h5py.File(io.BytesIO(archive.read("model.weights.h5")), "r") as file:
            _require_own_data(path, file)
    return StoredModel(path, config, version, "tensorflow", ".keras")


def _from_hdf5(path: Path, json_file: Path | None) -> StoredModel:
    with h5py.File(str(path), "r") as file:
        _require_own_data(path, file)
        version, backend, text = (
            tf.compat.as_str(file.attrs.get(key, ""))
            for key in ("keras_version", "backend", "model_config")
        )
        suffix = ".weights.h5" if "vars" in file else ".h5"
    if text and json_file is None:
        return StoredModel(path, json.loads(text), version, backend, suffix)
    if json_file is None:
        models = [each for each in sorted(path.parent.glob("*.json")) if _config_in(each)]
        json_file = _partner(path, models, "weights, but no model", "JSON from model.to_json()")
    config = _config_in(json_file)
    version = config.get("keras_version", "3")  # Keras 3 is the first to leave it out
    backend = backend or config.get("backend", "")
    return StoredModel(path, config, version, backend, suffix, json_file)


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


def _require_own_data(path: Path, file: h5py.File) -> None:
    """Refuses links to other files, and data far larger than the file."""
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
    size = sum(each.size * each.dtype.itemsize for each in datasets)
    require_stored(size, path, path.stat().st_size)


def objects_in(config: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields each object that the config describes, after its layer's name and its own key."""
    waiting = [("", "", config)]
    while waiting:
        layer, key, part = waiting.pop()
        if isinstance(part, list):
            waiting += [(layer, key, each) for each in reversed(part)]
        elif isinstance(part, dict):
            if "class_name" in part:
                if key in ("", "layers"):
                    layer = str(arguments(part).get("name", ""))
                yield layer, key, part
            # With compile=False, Keras does not read how the outermost model was compiled.
            keys = [key for key in part if key != "compile_config" or part is not config]
            waiting += [(layer, "layers" if k == "config" else k, part[k]) for k in keys]


def arguments(part: dict[str, Any]) -> dict[str, Any]:
    config = part.get("config")
    return config if isinstance(config, dict) else {}


def require_no_code(path: Path, config: Any, keras: Any) -> None:
    """Refuses a Lambda, a lookup layer, and any class or function that is not Keras's own."""
    built_in = {name for family in _FAMILIES.split("|") for name in _names_in(keras, family)}
    experimental = getattr(keras.layers, "experimental", None)  # where Keras 2.6 has some layers
    built_in.update(
        _names_in(keras.layers, "experimental"), _names_in(experimental, "preprocessing")
    )
    for layer, key, part in objects_in(config):
        name = str(part["class_name"])
        if name in _CARRY_CODE:
            raise InputError(
                f"{path} holds code, in the {name.strip('_')} layer {layer}, "
                f"and we never run code from a file.\n{LIVE_MODEL}"
            )
        if name in _LOOK_UP:
            raise InputError(
                f"{path} has a lookup table, in the {name} layer {layer}, and atc has none.\n"
                "Save a model that starts after that layer, with numbers as its input."
            )
        if _is_built_in(part, built_in, keras):
            _require_plain_op(path, layer, part)
        elif "module" in part or not key.endswith(tuple(_FOR_TRAINING)):
            what = part.get("config") if name == "function" else name
            raise InputError(
                f"{path} needs {what}, in the layer {layer}. Keras cannot load that by itself, "
                f"and we never run code that a file names.\n{LIVE_MODEL}"
            )


def limited_variables(path: Path) -> ContextManager[Any]:
    """Refuses variables far past what the file holds. Keras makes them before it reads them."""
    count = 0.0
    scratch = tf.Graph()

    def create(next_creator: Callable[..., Any], **options: Any) -> Any:
        nonlocal count
        shape, value = options.get("shape"), options["initial_value"]
        if shape is None:
            with scratch.as_default():  # where an initialiser computes nothing
                shape = np.shape(value() if callable(value) else value)
        count += np.prod(tf.TensorShape(shape).as_list(), dtype=float)
        # Each byte of the file can hold an int8 weight, which may become a float32 in memory.
        require_stored(4 * count, path, 4 * path.stat().st_size)
        return next_creator(**options)

    scope: ContextManager[Any] = tf.variable_creator_scope(create)
    return scope


def training_stand_ins(config: Any, keras: Any) -> dict[str, type]:
    """Replaces the user's own initialisers, regularisers and constraints: inference uses none."""
    stand_ins = {}
    for _, _, part in objects_in(config):
        for key, value in arguments(part).items():
            kind = key.split("_")[-1]
            name = value.get("class_name") if isinstance(value, dict) else value
            if kind in _FOR_TRAINING and isinstance(name, str):
                family = getattr(keras, f"{kind}s")
                if not hasattr(family, name):
                    stand_ins[name] = _ignoring_config(getattr(family, _FOR_TRAINING[kind]))
    return stand_ins


def _ignoring_config(kind: type) -> type:
    return type("StandIn", (kind,), {"from_config": staticmethod(lambda config: kind())})


def _names_in(package: Any, module: str) -> list[str]:
    return dir(getattr(package, module)) if hasattr(package, module) else []


def _is_built_in(part: dict[str, Any], built_in: set[str], keras: Any) -> bool:
    name, module = str(part["class_name"]), part.get("module") or "keras"
    is_ours = bool(_KERAS_MODULE.fullmatch(module))
    if name == "function":
        return (is_ours or module == "builtins") and hasattr(keras.activations, part["config"])
    # Keras falls back on the registered name, and would follow the dots in it.
    if not is_ours or not all(str(n).isidentifier() for n in (name, part.get("registered_name"))):
        return False
    is_inner = ".src.ops." in module or ".src.applications." in module
    return is_inner or name in built_in or bool(_UNLISTED_CLASSES.fullmatch(name))


def _require_plain_op(path: Path, layer: str, part: dict[str, Any]) -> None:
    """Refuses an op layer that is not arithmetic. Keras 2 lets one name any op or function."""
    if part["class_name"] == "TensorFlowOpLayer":
        node = json_format.ParseDict(arguments(part)["node_def"], tf.NodeDef())
        require_safe([node], tf.GraphDef().library)
    elif part["class_name"] in ("TFOpLambda", "SlicingOpLambda"):
        name = arguments(part)["function"]
        module = getattr(operator.attrgetter(name)(tensorflow), "__module__", "")
        if "raw_ops." in name:
            require_safe([tf.NodeDef(name=layer, op=name.split(".")[-1])], tf.GraphDef().library)
        elif not _ARITHMETIC_MODULE.fullmatch(module) and name != "convert_to_tensor":
            raise InputError(
                f"{path} calls tf.{name}, in the layer {layer}. From a file we run only functions "
                f"that are known to touch nothing outside this process.\n{LIVE_MODEL}"
            )
