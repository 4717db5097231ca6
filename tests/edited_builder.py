"""A fourth builder, with the layers that users add."""

from tensorflow import keras
from tensorflow.keras import layers


def build(images, network, training):
    stack = [
        keras.Input((28, 28, 1), name="x_img"),
        layers.Conv2D(8, 5, strides=2),
        layers.BatchNormalization(momentum=0.7),
        layers.ReLU(),
        layers.SpatialDropout2D(0.1),
        layers.Flatten(),
        layers.Dense(network.units),
        layers.BatchNormalization(momentum=0.7),
        layers.ReLU(),
        layers.Dropout(0.3),
        layers.Dense(10),
    ]
    return keras.Sequential(stack)(images, training=training)
