"""Opens a SavedModel, of TensorFlow 1 or 2, from its graph and its checkpoint."""

from __future__ import annotations

import contextlib
import functools
import json
import tempfile
from pathlib import Path
from typing import Any, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import MOST_SECONDS, require_small_constants
from ascend_mnist.graph.nodes import attribute, node_name
from ascend_mnist.graph.ops import CALLS, VARIABLES
from ascend_mnist.graph.runner import RUN_ERRORS, run_error
from ascend_mnist.graph.safety import require_safe
from ascend_mnist.loaders.checkpoints import Checkpoint, assigned_weights, weight_files
from ascend_mnist.loaders.original import (
    CANNOT_LOAD,
    Feed,
    Original,
    Variables,
    assign,
    read_variable,
    require_safe_set_up,
    restore_in_session,
    subgraph,
)
from ascend_mnist.loaders.source import Source, Weights, with_keys_as_names
from ascend_mnist.runtime.internals import eager_mode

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
    initialisers = _initialisers(meta_graph)
    set_up = [*filter(None, [meta_graph.saver_def.restore_op_name]), *initialisers]
    require_safe_set_up(subgraph(meta_graph.graph_def, set_up))
    pattern = checkpoint.pattern if checkpoint else ""
    restore = functools.partial(restore_in_session, meta_graph, set_up, pattern)
    declared = meta_graph.signature_def[name]  # an empty one, if there is none
    inputs, outputs = _tensors(declared.inputs), _tensors(declared.outputs)
    metadata = path.with_name("keras_metadata.pb")
    files = [path, metadata, path.with_name("fingerprint.pb")]
    files += checkpoint.files if checkpoint else []

    if not meta_graph.HasField("object_graph_def"):  # TensorFlow 1 wrote it, and names are kept
        graph = Graph.from_graph_def(meta_graph.graph_def)
        places = {node.name: index for index, node in enumerate(meta_graph.graph_def.node)}
        inputs = dict(sorted(inputs.items(), key=lambda item: places[node_name(item[1])]))
        weights = assigned_weights(graph, set_up, checkpoint)
        return Source(
            _KIND, graph, Original(graph, restore), weights, inputs, outputs, notes, files
        )

    if not name:
        raise InputError(
            f"{path.parent} has no signature. Save it with model.export() or signatures=, "
            'or load it in Python and call ascend_mnist.fix(function, "model.pb").'
        )
    graph = subgraph(meta_graph.graph_def, [*inputs.values(), *outputs.values()])
    call = graph[next(iter(outputs.values()))]
    inputs = _in_own_order(inputs, graph, call, metadata)
    captured = _captured_objects(meta_graph, name, call)

    def restore_all(session: tf.Session, variables: Variables) -> None:
        missed = variables.keys() - restore(session, variables)
        if missed & captured.keys():
            values = _restore_objects(path.parent, meta_graph, name, [graph[n] for n in captured])
            assign(values, session, variables)

    initialised = assigned_weights(subgraph(meta_graph.graph_def, initialisers), initialisers, None)
    weights = _object_weights(captured, checkpoint, initialised)
    original = Original(graph, restore_all)
    source = Source(_KIND, graph, original, weights, inputs, outputs, notes, files)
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
    """Finds the node that a loader runs after the restore op, under any of its three names."""
    if _INITIALISER in meta_graph.signature_def:
        return [node_name(meta_graph.signature_def[_INITIALISER].outputs[_INITIALISER].name)]
    lists = (meta_graph.collection_def[key] for key in ("saved_model_main_op", "legacy_init_op"))
    return [node_name(name) for each in lists for name in each.node_list.value][:1]


def _in_own_order(
    inputs: Mapping[str, str], graph: Graph, call: tf.NodeDef, metadata: Path
) -> dict[str, str]:
    """Puts the inputs in the model's order. A signature sorts them by name."""
    order = _keras_input_keys(metadata)
    if set(order) != set(inputs):
        # The signature's function is a wrapper, which passes them on in the model's order.
        functions = {each.signature.name: each for each in graph.header.library.function}
        wrapper = functions[attribute(call, "f").func.name or call.op]
        keys = {node_name(edge): key for key, edge in inputs.items()}
        arguments = dict(zip((each.name for each in wrapper.signature.input_arg), call.input))
        passed = (edge for node in wrapper.node_def if node.op in CALLS for edge in node.input)
        order = [keys[arguments[edge]] for edge in passed if arguments.get(edge) in keys]
    return {key: inputs[key] for key in (*order, *inputs)}


def _keras_input_keys(metadata: Path) -> list[str]:
    """Lists the keys of a Keras 2 model's dictionary of inputs. Only its metadata has the order."""
    with contextlib.suppress(OSError, RecursionError, ValueError):
        text = metadata.read_text(encoding="utf-8", errors="replace").partition('"save_spec": ')[2]
        if text.startswith("{"):
            return list(json.JSONDecoder().raw_decode(text)[0])
    return []


def _captured_objects(
    meta_graph: tf.MetaGraphDef, signature: str, call: tf.NodeDef
) -> dict[str, int]:
    """Returns the object's number for each node that the signature's call captures."""
    objects = meta_graph.object_graph_def

    def child(index: int, name: str) -> int:
        return int({each.local_name: each.node_id for each in objects.nodes[index].children}[name])

    function = objects.nodes[child(child(0, "signatures"), signature)].bare_concrete_function
    numbers = objects.concrete_functions[function.concrete_function_name].bound_inputs
    return dict(zip(call.input[-len(numbers) :], numbers))


def _object_weights(
    captured: Mapping[str, int], checkpoint: Checkpoint | None, initialised: Weights
) -> Weights:
    """Reads each variable by its object's number, because Keras 3's restore op misses some."""
    keys = checkpoint.keys_by_object() if captured and checkpoint else {}

    def weights(name: str) -> np.ndarray | None:
        value = initialised(name)
        if value is None and checkpoint and captured.get(name) in keys:
            return checkpoint.read(keys[captured[name]])
        return value

    return weights


def _restore_objects(
    folder: Path, meta_graph: tf.MetaGraphDef, signature: str, captured: Sequence[tf.NodeDef]
) -> Feed:
    """Restores the variables that a signature captures with tf.saved_model.load.

    That is slow, and fails on the optimiser of a Keras 2 model. It is only for the variables of
    Keras 3, which the file's restore op can miss.
    """
    graph_def, objects = meta_graph.graph_def, meta_graph.object_graph_def
    calls = [tf.NodeDef(name=name, op=name) for name in objects.concrete_functions]
    require_safe(calls, graph_def.library)  # the loader may call any of them
    require_small_constants([*graph_def.node, *calls], graph_def.library)
    with tempfile.TemporaryDirectory() as scratch, eager_mode():
        # The loader gets only the graph that was scanned, under a path that is no pattern.
        saved_model = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
        Path(scratch, "saved_model.pb").write_bytes(saved_model.SerializeToString())
        Path(scratch, "variables").symlink_to(folder.resolve() / "variables")
        try:
            model = tf.saved_model.load_v2(scratch)
            handles = model.signatures[signature].captured_inputs
            return {
                node.name: np.array(read_variable(handle, node))
                for node, handle in zip(captured, handles)
                if node.op in VARIABLES
            }
        except (AttributeError, LookupError, OSError, RuntimeError, *RUN_ERRORS) as error:
            raise run_error(error, CANNOT_LOAD, MOST_SECONDS) from error
