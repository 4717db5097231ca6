"""Opens a TensorFlow 1 checkpoint: a .meta graph, and the weights of one step."""

from __future__ import annotations

from pathlib import Path

import tensorflow.compat.v1 as tf
from tensorflow.core.framework.variable_pb2 import VariableDef

from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.loaders.checkpoint_files import all_prefixes, named_prefix, step_of, weight_files
from ascend_mnist.loaders.source import Source, Weights
from ascend_mnist.loaders.weights import Checkpoint, assigned_weights, require_safe_set_up


def open_checkpoint(meta: Path, meta_graph: tf.MetaGraphDef, prefix: Path) -> Source:
    graph = Graph.from_graph_def(meta_graph.graph_def)
    if not graph.of_type(*VARIABLES):
        return Source("checkpoint", graph, files=[meta])
    if not weight_files(prefix):
        raise InputError(f"{meta} is a checkpoint without its weights: {prefix}.index is missing.")
    checkpoint = Checkpoint(prefix)
    files = [meta, meta.with_name("checkpoint"), *checkpoint.files]
    weights = _weights(meta_graph, graph, checkpoint)
    return Source("checkpoint", graph, weights, notes=[_note(prefix)], files=files)


def _weights(meta_graph: tf.MetaGraphDef, graph: Graph, checkpoint: Checkpoint) -> Weights:
    restore = meta_graph.saver_def.restore_op_name
    if not restore:  # export_meta_graph with no Saver: the keys are the variables' names
        return checkpoint.read
    require_safe_set_up(meta_graph.graph_def, [restore])
    # Local variables are not saved. Every program that uses them runs their initialisers.
    local = meta_graph.collection_def[tf.GraphKeys.LOCAL_VARIABLES].bytes_list.value
    initialisers = [VariableDef.FromString(each).initializer_name for each in local]
    return assigned_weights(graph, [*initialisers, restore], checkpoint)


def _note(prefix: Path) -> str:
    step, named = step_of(prefix), named_prefix(prefix.parent)
    note = f"Checkpoint: {prefix}, step {step}." if step else f"Checkpoint: {prefix}."
    if named and not weight_files(named):
        note += f" The checkpoint file names {named.name}, which is not there."
    if len(all_prefixes(prefix.parent)) > 1:
        note += " For another step, give its prefix as the model."
    return note
