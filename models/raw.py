"""The network from variables and tf.nn ops. The comments give the sizes in the default recipe.

`images` comes from the placeholder `x_img`, which training/step.py makes beside the labels.
"""

from __future__ import annotations

import tensorflow.compat.v1 as tf

from models.network import Network


def build(images: tf.Tensor, network: Network, training: bool) -> tf.Tensor:
    x = images  # 28x28x1
    for index, conv in enumerate(network.convolutions, 1):  # 24 filters of 6x6, then 96 of 3x3
        kernel, bias = weights(f"conv{index}", conv.size, conv.size, int(x.shape[-1]), conv.filters)
        x = tf.nn.bias_add(tf.nn.conv2d(x, kernel, conv.stride, conv.padding.upper()), bias)
        if conv.pool:  # before ReLU: the same result from a quarter of the work
            x = tf.nn.max_pool2d(x, 2, 2, "VALID")
        x = tf.nn.relu(x)  # 6x6x24, then 2x2x96
    if network.average:
        x = tf.reduce_mean(x, axis=[1, 2])
    else:
        x = tf.reshape(x, [-1, x.shape[1:].num_elements()])  # 384
        x = tf.nn.relu(dense("hidden", x, network.units))  # 128
    if training:
        x = tf.nn.dropout(x, rate=network.dropout)
    return dense("logits", x, network.classes)  # 10


def dense(name: str, x: tf.Tensor, units: int) -> tf.Tensor:
    kernel, bias = weights(name, int(x.shape[-1]), units)
    return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def weights(layer: str, *shape: int) -> tuple[tf.Variable, tf.Variable]:
    """Makes a kernel and a bias as Keras does, so that the checkpoints are interchangeable."""
    kernel = tf.glorot_uniform_initializer()(shape)
    return (
        tf.Variable(kernel, name=f"{layer}/kernel", use_resource=True),
        tf.Variable(tf.zeros(shape[-1]), name=f"{layer}/bias", use_resource=True),
    )
