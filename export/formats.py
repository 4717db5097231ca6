"""Writes the four formats from a fresh inference graph, on the CPU."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Mapping

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import ascend_mnist
from models import load_builder
from models.network import Network

CHECKPOINT = "checkpoint/saved_ckpt"
GRAPH_ONLY = "graph/saved_graph.pbtxt"
SAVED_MODEL = "trainsaver"
FROZEN = "whole_graph/saved_model.pb"


def export(
    folder: ascend_mnist.ModelFolder, weights: Mapping[str, np.ndarray], builder: str, chip: str
) -> None:
    network = replace(Network.from_dict(folder.facts["network"]), is_trained=True)
    model = ascend_mnist.GraphModel(load_builder(builder), network)
    out = folder.exports
    for name in (CHECKPOINT, GRAPH_ONLY):
        (out / name).parent.mkdir()

    config = ascend_mnist.session_config(device="cpu", training=False)
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # each op runs only once
    with tf.Session(graph=model.graph, config=config) as session:
        x_img = tf.placeholder(tf.float32, [None, *network.image_shape], name="x_img")
        logits = model(x_img, training=False).logits
        if folder.facts["temperature"] != 1:
            logits *= 1 / folder.facts["temperature"]
        prediction = tf.nn.softmax(logits, name="prediction")
        model.initialise(session, weights)

        # 1. The checkpoint: the weights, by name.
        saver = tf.train.Saver(model.weights, save_relative_paths=True)
        saver.save(session, str(out / CHECKPOINT))

        # 2. The graph alone: the structure, with no weights.
        structure = tf.graph_util.extract_sub_graph(session.graph_def, ["prediction"])
        (out / GRAPH_ONLY).write_text(str(structure), encoding="utf-8")

        # 3. The SavedModel: both, side by side, for TensorFlow's own loaders.
        signature = tf.saved_model.predict_signature_def(
            {"x_img": x_img}, {"prediction": prediction}
        )
        writer = tf.saved_model.Builder(str(out / SAVED_MODEL))
        writer.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            saver=saver,
            strip_default_attrs=True,
        )
        writer.save()
    _open_to_tensorflow_1(out / SAVED_MODEL / "saved_model.pb")

    # 4. The frozen graph: one file with the weights as constants, for atc. `fix` also checks it
    # for the chip, and compares it with the SavedModel.
    try:
        checked = ascend_mnist.fix(out / SAVED_MODEL, out / FROZEN, soc_version=chip)
    except ascend_mnist.CommandError as error:
        raise ascend_mnist.CommandError(
            f"{error}\nThe model cannot be frozen for {chip}, so nothing is exported. Change the "
            "builder or --soc_version. `train --resume` then exports with no more training."
        ) from error
    folder.publish(checked)


def _open_to_tensorflow_1(path: Path) -> None:
    """Removes the attribute that stops TensorFlow 1.15, which Ascend machines often have."""
    saved_model = SavedModel.FromString(path.read_bytes())
    (meta,) = saved_model.meta_graphs
    meta.meta_info_def.ClearField("stripped_op_list")
    for node in meta.graph_def.node:
        if "debug_name" in node.attr:
            del node.attr["debug_name"]
    path.write_bytes(saved_model.SerializeToString(deterministic=True))
