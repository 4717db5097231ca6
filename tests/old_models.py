"""Run by an old TensorFlow: saves models as its users did, each beside its own answers.

python -m tests.old_models KIND FOLDER
"""

import importlib
import random
import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from tests.keras_layers import cases, side_by_side
from tests.model_files import keras_of, values, with_seeded_weights

X = values(4, 6, 6, 2)


class LayersOrNone:
    """Gives None for a layer, or an argument, that this Keras does not have yet."""

    def __init__(self, layers):
        self.layers = layers

    def __getattr__(self, name):
        def layer(*arguments, **keywords):
            try:
                return getattr(self.layers, name)(*arguments, **keywords)
            except (AttributeError, TypeError, ValueError):
                return None

        return layer


def can_build(keras, shape, apply):
    try:
        apply(keras.Input(shape))
    except (AssertionError, TypeError, ValueError):
        return False
    return True


def keras_layers(folder, keras, left_out):
    def seeded():
        return cases(LayersOrNone(keras.layers), random.Random(keras.__version__).choice)

    names = [name for name, case in seeded().items() if can_build(keras, *case)]
    chosen = {name: case for name, case in seeded().items() if name in set(names) - set(left_out)}
    model, feed = side_by_side(keras, chosen, as_lists=True)
    model.save(str(folder / "model.h5"))
    (folder / "model.h5").rename(folder / "model")
    return feed, dict(zip(chosen, model.predict_on_batch(list(feed.values()))))


def tf_keras(folder):
    # These versions cannot run the first two on a CPU, and fix refuses their RandomCrop.
    return keras_layers(folder, keras_of(2), ["BatchNormalization", "Conv2D_groups", "RandomCrop"])


def standalone_keras(folder):
    # fix refuses its bilinear upsampling, which places pixels otherwise than later ones do.
    return keras_layers(folder, importlib.import_module("keras"), left_out=["UpSampling2D"])


def masks(folder, keras):
    """Each layer that has changed what it does with a mask."""
    layers = keras.layers
    ids = keras.Input((6,), dtype="int32", name="ids")
    x = layers.Embedding(9, 4, mask_zero=True)(ids)
    hidden = [layers.ReLU()(x), layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True))(x)]
    if hasattr(layers, "MultiHeadAttention"):
        hidden.append(layers.MultiHeadAttention(2, 2)(x, x))
    outputs = [layers.GlobalAveragePooling1D()(each) for each in hidden]
    outputs.append(layers.Activation("linear")(hidden[1]))
    model = with_seeded_weights(keras.Model(ids, outputs))
    model.save(str(folder / "model.h5"))
    (folder / "model.h5").rename(folder / "model")
    padded = np.int32([[3, 1, 4, 0, 0, 0], [0, 0, 5, 8, 2, 6]])
    return {"ids": padded}, dict(zip(model.output_names, model.predict_on_batch(padded)))


def tf_keras_masks(folder):
    return masks(folder, keras_of(2))


def standalone_masks(folder):
    return masks(folder, importlib.import_module("keras"))


def trained_keras(folder):
    keras = keras_of(2)
    layers = keras.layers
    x = y = keras.Input(X.shape[1:], name="x")
    for layer in (layers.BatchNormalization(), layers.Reshape((6, 12)), layers.Dropout(0.5)):
        y = layer(y)
    model = with_seeded_weights(keras.Model(x, layers.LSTM(3, name="y")(y)))
    model.compile("adam", "mse")
    model.fit(X, values(4, 3), verbose=0)
    model.save(str(folder / "model"), save_format="tf")
    return {"x": X}, {"y": model.predict_on_batch(X)}


def network(x, training):
    x = tf.layers.batch_normalization(tf.layers.conv2d(x, 4, 3), training=training, fused=True)
    x = tf.layers.dropout(tf.reshape(x, [-1, 4, 16]), training=training)
    _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(5), x, dtype=tf.float32)
    return tf.layers.dense(state.h, 3)


def training_step(logits):
    loss = tf.losses.sparse_softmax_cross_entropy([0, 1, 2, 0], logits)
    tf.summary.scalar("loss", loss)
    with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
        return loss, tf.train.AdamOptimizer(0.1).minimize(loss, tf.train.get_global_step())


def training_checkpoint(folder):
    x, training = tf.placeholder(tf.float32, [None, 6, 6, 2], "x"), tf.placeholder(tf.bool, [])
    logits = network(x, training)
    y, (_, step) = tf.nn.softmax(logits, name="y"), training_step(logits)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(step, {x: X, training: True})
        tf.train.Saver().save(session, str(folder / "model"))
        return {"x": X}, {"y": session.run(y, {x: X, training: False})}


def estimator(folder):
    def model_fn(features, mode):
        logits = network(features["x"], mode == "train")
        if mode == "train":
            loss, step = training_step(logits)
            return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)
        return tf.estimator.EstimatorSpec(mode, {"y": tf.nn.softmax(logits, name="y")})

    def serving_input():
        x = tf.placeholder(tf.float32, [None, 6, 6, 2], "x")
        return tf.estimator.export.ServingInputReceiver({"x": x}, {"x": x})

    model = tf.estimator.Estimator(model_fn, str(folder / "run"))
    model.train(lambda: {"x": tf.constant(X)}, steps=2)
    model.export_saved_model(str(folder / "model"), serving_input)
    return {"x": X}, next(model.predict(lambda: {"x": tf.constant(X)}, yield_single_examples=False))


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    feed, expected = globals()[sys.argv[1]](folder)
    np.savez(folder / "feed.npz", **feed)
    np.savez(folder / "expected.npz", **expected)
