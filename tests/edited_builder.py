"""A user's builder, with the layers that users add, at Keras's own defaults."""

from tensorflow import keras
from tensorflow.keras import layers


def build_model(network):
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(8, 5, strides=2, name="conv"),
            layers.BatchNormalization(name="first_norm"),
            layers.ReLU(),
            layers.SpatialDropout2D(0.1),
            layers.Flatten(),
            layers.Dense(network.units),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Dropout(0.3),
            layers.Dense(10, activation="softmax"),
        ]
    )
