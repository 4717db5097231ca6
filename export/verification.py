"""Loads the exports back from disk, and compares them with the network that they came from."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.files import layout
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.runner import BULK_BATCH_SIZE, FrozenGraph, in_fixed_batches
from ascend_mnist.npu.session import open_session
from ascend_mnist.pictures.dataset import to_float
from export.formats import SIGNATURE
from models.network import Network
from training.recipes import most_images_per_batch

_TOLERANCE = 1e-4  # on a probability. Folding a batch norm changes the rounding


def batch_size_for(network: Network) -> int:
    return min(BULK_BATCH_SIZE, most_images_per_batch(network))


def made_up_images(network: Network) -> np.ndarray:
    """One batch of noise, from a few dim dots to bright all over."""
    random = np.random.RandomState(0)
    shape = (batch_size_for(network), *network.image_shape)
    density, brightness = random.rand(2, shape[0], 1, 1, 1)
    is_lit = random.rand(*shape) < density
    return np.asarray(is_lit * random.randint(0, 256, shape) * np.sqrt(brightness), np.uint8)


def read_frozen(folder: Path) -> Graph:
    graph_def = tf.GraphDef.FromString((folder / layout.FROZEN).read_bytes())
    return Graph.from_graph_def(graph_def, [layout.OUTPUT])


def probabilities(graph: Graph, images: np.ndarray, network: Network) -> np.ndarray:
    """From uint8 images."""
    with FrozenGraph(graph.to_graph_def(), layout.INPUT, graph.outputs) as run:
        batch_size = batch_size_for(network)
        return in_fixed_batches(lambda batch: run(to_float(batch))[0], images, batch_size)


def saved_model_probabilities(folder: Path, images: np.ndarray) -> np.ndarray:
    with open_session(tf.Graph(), optimise=False) as session:
        path = str(folder / layout.SAVED_MODEL)
        meta_graph = tf.saved_model.load(session, [tf.saved_model.SERVING], path)
        signature = meta_graph.signature_def[SIGNATURE]
        feed = {signature.inputs[layout.INPUT].name: to_float(images)}
        return np.asarray(session.run(signature.outputs[layout.OUTPUT].name, feed))


def require_equal(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    difference = np.abs(found - expected).max()
    if not difference <= _TOLERANCE:
        raise CommandError(
            f"The {what} differs from the checkpoint by {difference:.3g}, so nothing is exported.\n"
            "Does the builder do something random when `training` is False?"
        )


def answer_alike(old: Graph, new: Graph, network: Network) -> bool:
    """Each probability counts on its own scale, as a sure answer would hide a change."""
    images = made_up_images(network)
    before, after = (probabilities(graph, images, network) for graph in (old, new))
    return bool(np.allclose(before, after, rtol=1e-3, atol=1e-30))
