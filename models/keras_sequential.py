"""The network as a Keras Sequential."""

from __future__ import annotations

import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

from models.network import CLASSES, IMAGE_SHAPE, Network


def build_model(network: Network) -> keras.Model:
    """An ordinary model with logits for its output: `compile` and `fit` work on it too."""
    stack = [keras.Input(IMAGE_SHAPE, name="x_img")]
    for index, conv in enumerate(network.convolutions, 1):
        stack += [layers.Conv2D(conv.filters, conv.size, padding=conv.padding, name=f"conv{index}")]
        if conv.pool:  # before ReLU: the same result from a quarter of the work
            stack += [layers.MaxPool2D()]
        stack += [layers.Activation("relu")]
    stack += [layers.Flatten()]
    stack += [layers.Dense(network.units, activation="relu", name="hidden")]
    stack += [layers.Dropout(network.dropout)]
    return keras.Sequential([*stack, layers.Dense(CLASSES, name="logits")])


def build(images: tf.Tensor, network: Network, training: bool) -> tf.Tensor:
    return build_model(network)(images, training=training)
