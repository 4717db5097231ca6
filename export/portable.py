"""Makes a SavedModel from a newer TensorFlow load in 1.15, which Ascend machines often have."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ascend_mnist.files import layout
from ascend_mnist.graph.tensorflow_1 import without_new_defaults

_VARIABLES = ("variables", "trainable_variables", "local_variables")


def make_portable(folder: Path, weights: Iterable[tf.Variable]) -> None:
    """Call it while the graph that was saved is the default graph."""
    path = folder / "saved_model.pb"
    saved_model = SavedModel.FromString(path.read_bytes())
    (meta,) = saved_model.meta_graphs

    # New random ops draw the first values of the weights, which loading replaces anyway.
    nodes = {node.name: node for node in meta.graph_def.node}
    for weight in weights:
        node = nodes[weight.initial_value.op.name]
        if node.op == "Const":  # other nodes may read it too
            continue
        zeros = tf.make_tensor_proto(0, weight.dtype.base_dtype, weight.shape.as_list())
        attr = {"dtype": tf.AttrValue(type=zeros.dtype), "value": tf.AttrValue(tensor=zeros)}
        node.CopyFrom(tf.NodeDef(name=node.name, op="Const", attr=attr))

    # Keep only what a loader looks up, and what that needs.
    needed = [layout.OUTPUT, meta.saver_def.save_tensor_name, meta.saver_def.restore_op_name]
    for key in list(meta.collection_def):
        if key == tf.saved_model.MAIN_OP_KEY:
            needed += meta.collection_def[key].node_list.value
        elif key in _VARIABLES:
            for variable in (variable.to_proto() for variable in tf.get_collection(key)):
                needed += [variable.initializer_name, variable.snapshot_name]
        else:
            del meta.collection_def[key]
    graph_def = tf.graph_util.extract_sub_graph(
        meta.graph_def, [name.partition(":")[0] for name in needed if name]
    )

    for node in graph_def.node:  # 1.15 refuses an attribute that it does not know
        if "debug_name" in node.attr:
            del node.attr["debug_name"]
        node.CopyFrom(without_new_defaults(node))
    meta.graph_def.CopyFrom(graph_def)
    meta.meta_info_def.ClearField("stripped_op_list")
    path.write_bytes(saved_model.SerializeToString(deterministic=True))
