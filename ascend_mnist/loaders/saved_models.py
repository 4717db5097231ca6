"""Opens a SavedModel from its graph and checkpoint alone.

tf.saved_model.load would run the file's initialisers, revive every Python object, which takes
seconds, and fail on the optimiser of a Keras 2 model.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.functions import header_for
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import node_name
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.loaders.checkpoint_files import weight_files
from ascend_mnist.loaders.naming import with_keys_as_names
from ascend_mnist.loaders.source import Source, Weights
from ascend_mnist.loaders.weights import Checkpoint, assigned_weights, require_safe_set_up

_KIND = "SavedModel"
_INITIALISER = "__saved_model_init_op"


def open_saved_model(path: Path, saved_model: Any, signature: str | None) -> Source:
    serving = (each for each in saved_model.meta_graphs if "serve" in each.meta_info_def.tags)
    meta_graph = next(serving, saved_model.meta_graphs[0])
    prefix = path.parent / "variables" / "variables"
    checkpoint = Checkpoint(prefix) if weight_files(prefix) else None
    if not checkpoint and any(node.op in VARIABLES for node in meta_graph.graph_def.node):
        raise InputError(f"{path} is a {_KIND} without its weights: {prefix}.index is missing.")
    name, notes = _choose_signature(meta_graph, signature)
    restore = [meta_graph.saver_def.restore_op_name] if meta_graph.saver_def.restore_op_name else []
    initialisers = _initialisers(meta_graph)
    require_safe_set_up(meta_graph.graph_def, [*restore, *initialisers])
    declared = meta_graph.signature_def[name]  # an empty one, if there is none
    inputs, outputs = _tensors(declared.inputs), _tensors(declared.outputs)
    files = [path, path.with_name("keras_metadata.pb"), path.with_name("fingerprint.pb")]
    files += checkpoint.files if checkpoint else []

    if not meta_graph.HasField("object_graph_def"):  # TensorFlow 1 wrote it, with names that tell
        graph = Graph.from_graph_def(meta_graph.graph_def)
        weights = assigned_weights(graph, [*restore, *initialisers], checkpoint)
        return Source(_KIND, graph, weights, inputs, outputs, notes, files)

    if not name:
        raise InputError(
            f"{path.parent} has no signature. Save it with model.export() or signatures=, "
            'or load it in Python and call ascend_mnist.fix(function, "model.pb").'
        )
    graph = _part(meta_graph.graph_def, [*inputs.values(), *outputs.values()])
    initialised = assigned_weights(_part(meta_graph.graph_def, initialisers), initialisers, None)
    weights = _object_weights(meta_graph, name, graph, checkpoint, initialised)
    source = Source(_KIND, graph, weights, inputs, outputs, notes, files)
    return with_keys_as_names(source, [declared.outputs[key].dtype for key in outputs])


def _choose_signature(meta_graph: tf.MetaGraphDef, wanted: str | None) -> tuple[str, list[str]]:
    signatures = meta_graph.signature_def
    names = sorted(name for name in signatures if not name.startswith("__"))
    if wanted and wanted not in names:
        raise InputError(
            f"The SavedModel has no signature {wanted}. It has: {', '.join(names) or 'none'}"
        )
    if not names:
        return "", []

    def takes_text(name: str) -> bool:
        return any(info.dtype == tf.string for info in signatures[name].inputs.values())

    def gives_text(name: str) -> bool:
        return any(info.dtype == tf.string for info in signatures[name].outputs.values())

    def rank(name: str) -> tuple[bool, ...]:
        has_no_input = not signatures[name].inputs
        return has_no_input, takes_text(name), gives_text(name), name != "serving_default"

    # An Estimator's default signature takes a serialised tf.Example, and gives classes as text.
    name = wanted or min(names, key=rank)
    others = ", ".join(other for other in names if other != name)
    return name, [f"Signature: {name}." + (f" --signature can choose: {others}" if others else "")]


def _tensors(infos: Any) -> dict[str, str]:
    for key, info in infos.items():
        if not info.name:
            raise InputError(f"The signature's {key} is sparse or ragged. atc takes dense tensors.")
    return {key: infos[key].name for key in sorted(infos)}


def _initialisers(meta_graph: tf.MetaGraphDef) -> list[str]:
    """The node that a loader runs after the restore op, under any of its three names."""
    if _INITIALISER in meta_graph.signature_def:
        return [node_name(meta_graph.signature_def[_INITIALISER].outputs[_INITIALISER].name)]
    lists = (meta_graph.collection_def[key] for key in ("saved_model_main_op", "legacy_init_op"))
    return [node_name(name) for each in lists for name in each.node_list.value][:1]


def _part(graph_def: tf.GraphDef, tensors: list[str]) -> Graph:
    """Most of the file is functions for other signatures, for training and for saving."""
    nodes = {node.name: node for node in graph_def.node}
    needed = reachable(tensors, lambda name: nodes[name].input)
    kept = [node for node in graph_def.node if node.name in needed]
    return Graph(kept, (), header_for(kept, graph_def))


def _object_weights(
    meta_graph: tf.MetaGraphDef,
    signature: str,
    graph: Graph,
    checkpoint: Checkpoint | None,
    initialised: Weights,
) -> Weights:
    """Follows the objects, as tf.saved_model.load does. Keras 3's restore op misses variables."""
    objects = meta_graph.object_graph_def

    def child(index: int, name: str) -> int:
        return int({each.local_name: each.node_id for each in objects.nodes[index].children}[name])

    function = objects.nodes[child(child(0, "signatures"), signature)].bare_concrete_function
    captured = objects.concrete_functions[function.concrete_function_name].bound_inputs
    keys = {}
    if captured and checkpoint:
        by_object = checkpoint.keys_by_object()
        call = graph[next(iter(meta_graph.signature_def[signature].outputs.values())).name]
        arguments = zip(call.input[-len(captured) :], captured)
        keys = {name: by_object[number] for name, number in arguments if number in by_object}

    @functools.lru_cache(maxsize=None)
    def weights(name: str) -> np.ndarray | None:
        value = initialised(name)
        if value is None and checkpoint and name in keys:
            return checkpoint.read(keys[name])
        return value

    return weights
