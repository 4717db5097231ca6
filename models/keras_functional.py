"""The network in Keras's functional style. The comments give the sizes in the default recipe."""

from __future__ import annotations

from tensorflow import keras
from tensorflow.keras import layers

from models.network import Network


def build_model(network: Network) -> keras.Model:
    x = images = keras.Input(network.image_shape)  # 28x28x1
    for index, conv in enumerate(network.convolutions, 1):  # 24 filters of 6x6, then 96 of 3x3
        name = f"conv{index}"
        x = layers.Conv2D(conv.filters, conv.size, conv.stride, conv.padding, name=name)(x)
        if conv.pool:  # before ReLU: the same result from a quarter of the work
            x = layers.MaxPool2D()(x)
        x = layers.Activation("relu")(x)  # 6x6x24, then 2x2x96
    if network.average:
        x = layers.GlobalAveragePooling2D()(x)
    else:
        x = layers.Flatten()(x)  # 384
        x = layers.Dense(network.units, activation="relu", name="hidden")(x)  # 128
    x = layers.Dropout(network.dropout)(x)
    logits = layers.Dense(network.classes, name="logits")(x)  # 10
    return keras.Model(images, logits)
