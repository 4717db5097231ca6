"""A Keras file names the code to run. Only Keras's own layers and plain TensorFlow ops pass."""

from __future__ import annotations

import operator
import re
from pathlib import Path
from typing import Any, Iterator

import tensorflow
import tensorflow.compat.v1 as tf
from google.protobuf import json_format

from ascend_mnist.errors import InputError
from ascend_mnist.graph.safety import require_safe

LIVE_MODEL = 'Load the model in your own program, and call ascend_mnist.fix(model, "model.pb").'

_CARRY_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer")
# A vocabulary may be the name of a file.
_LOOK_UP = ("StringLookup", "IntegerLookup", "TextVectorization", "DenseFeatures")
_FAMILIES = "layers|initializers|regularizers|constraints|optimizers|losses|metrics"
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


def objects_in(config: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each object that the config describes, after its layer's name and its own key."""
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
    built_in = {name for family in _FAMILIES.split("|") for name in dir(getattr(keras, family))}
    preprocessing = getattr(getattr(keras.layers, "experimental", None), "preprocessing", None)
    built_in.update(dir(preprocessing) if preprocessing else ())  # where Keras 2.6 has some layers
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


def training_stand_ins(config: Any, keras: Any) -> dict[str, type]:
    """For the user's own initialisers, regularisers and constraints, which inference never uses."""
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
    """Keras 2 stores `x + 1` as a layer that names a TensorFlow op or function: any at all."""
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
