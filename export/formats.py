"""Writes the four formats from a fresh inference graph, on the CPU."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Mapping

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError, first_line
from ascend_mnist.files import layout
from ascend_mnist.graph.graph import Graph
from ascend_mnist.npu.session import open_session
from ascend_mnist.rewrites.pipeline import rewrite_for_ascend
from export.portable import make_portable
from models import load_builder
from models.building import call_builder, fresh_graph, load_values, shape_mismatches
from models.network import Network
from models.placeholders import image_placeholder

SIGNATURE = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY


class InferenceModel:
    """A builder's network with trained weights. Use it in `with`, which closes its session."""

    def __init__(self, model: str, network: Network, weights: Mapping[str, np.ndarray]) -> None:
        build = load_builder(model)
        with fresh_graph() as graph:
            self._images = image_placeholder(network, batch_size=None)
            built = call_builder(lambda images: build(images, network, False), self._images)
            self._prediction = tf.nn.softmax(built.logits, name=layout.OUTPUT)
            self._saver = tf.train.Saver(built.weights, save_relative_paths=True)
            # Random state is no weight, but a loader that meets a variable expects a value.
            saved = {weight.name for weight in built.weights.values()}
            others = [v for v in tf.global_variables() if v.name not in saved]
            self._initialise_others = tf.variables_initializer(others)

        changed = shape_mismatches(built.weights, weights)
        if changed:
            raise InputError(
                f"The checkpoint does not fit the builder as it is now: {', '.join(changed)}.\n"
                "Undo the edit to the builder, or train again."
            )
        self._weights = built.weights
        self._session = open_session(graph, optimise=False)
        load_values(self._session, built.weights, weights)
        self._session.run(self._initialise_others)

    def __enter__(self) -> InferenceModel:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def predict(self, images: np.ndarray) -> np.ndarray:
        return np.asarray(self._session.run(self._prediction, {self._images: images}))

    def write_checkpoint(self, folder: Path) -> None:
        """The weights, by name."""
        with self._session.graph.as_default():
            self._saver.save(self._session, str(_with_parent(folder / layout.CHECKPOINT)))

    def write_graph_only(self, folder: Path) -> None:
        """The structure, with no weights."""
        _with_parent(folder / layout.GRAPH_ONLY).write_text(str(self._pruned()), encoding="utf-8")

    def write_saved_model(self, folder: Path) -> None:
        """The structure and the weights side by side, for TensorFlow's own loaders."""
        with self._session.graph.as_default():
            signature = tf.saved_model.predict_signature_def(
                {layout.INPUT: self._images}, {layout.OUTPUT: self._prediction}
            )
            builder = tf.saved_model.Builder(str(folder / layout.SAVED_MODEL))
            builder.add_meta_graph_and_variables(
                self._session,
                [tf.saved_model.SERVING],
                {SIGNATURE: signature},
                main_op=self._initialise_others,
                saver=self._saver,
            )
            builder.save()
            make_portable(folder / layout.SAVED_MODEL, self._weights.values())

    def write_frozen(self, folder: Path) -> None:
        """One file, with the weights as constants, for atc. It gets the rewrites of `fix`."""
        frozen = tf.graph_util.convert_variables_to_constants(
            self._session, self._pruned(), [layout.OUTPUT]
        )
        rewritten = rewrite_for_ascend(Graph.from_graph_def(frozen, [layout.OUTPUT]))
        graph_def = rewritten.graph.to_graph_def()
        _with_parent(folder / layout.FROZEN).write_bytes(
            graph_def.SerializeToString(deterministic=True)
        )
        (folder / layout.FROZEN_TEXT).write_text(str(graph_def), encoding="utf-8")

    def _pruned(self) -> tf.GraphDef:
        return tf.graph_util.extract_sub_graph(self._session.graph_def, [layout.OUTPUT])


def plain_folder() -> tempfile.TemporaryDirectory[str]:
    """Where TensorFlow reads and writes. It takes [, * and \\ in a user's path for a pattern."""
    return tempfile.TemporaryDirectory(prefix="ascend-mnist-")


def read_checkpoint(folder: Path) -> dict[str, np.ndarray]:
    with plain_folder() as copy:
        for name in layout.CHECKPOINT_WEIGHTS:
            shutil.copyfile(folder / name, _with_parent(Path(copy, name)))
        try:
            reader = tf.train.NewCheckpointReader(str(Path(copy, layout.CHECKPOINT)))
            return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
        except (tf.errors.OpError, RuntimeError) as error:
            raise InputError(
                f"{folder / layout.CHECKPOINT} cannot be read: {first_line(error)}"
            ) from error


def _with_parent(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
