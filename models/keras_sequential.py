"""The network as a Keras Sequential. The comments give the sizes in the default recipe."""

from __future__ import annotations

from tensorflow import keras
from tensorflow.keras import layers

from models.network import Network


def build_model(network: Network) -> keras.Model:
    model = keras.Sequential()
    model.add(layers.InputLayer(network.image_shape))  # 28x28x1
    for index, conv in enumerate(network.convolutions, 1):  # 24 filters of 6x6, then 96 of 3x3
        name = f"conv{index}"
        model.add(layers.Conv2D(conv.filters, conv.size, conv.stride, conv.padding, name=name))
        if conv.pool:  # before ReLU: the same result from a quarter of the work
            model.add(layers.MaxPool2D())
        model.add(layers.Activation("relu"))  # 6x6x24, then 2x2x96
    if network.average:
        model.add(layers.GlobalAveragePooling2D())
    else:
        model.add(layers.Flatten())  # 384
        model.add(layers.Dense(network.units, activation="relu", name="hidden"))  # 128
    model.add(layers.Dropout(network.dropout))
    model.add(layers.Dense(network.classes, name="logits"))  # 10
    return model
