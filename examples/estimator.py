"""Trains an Estimator on TensorFlow 1.15 or 2.6.5: python examples/estimator.py [OUTPUT.pb]"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # the checkout, for its data

import tensorflow.compat.v1 as tf

import ascend_mnist

ascend_mnist.use_npu()  # the one line
tf.disable_v2_behavior()
if not hasattr(tf, "estimator"):
    sys.exit("This TensorFlow has no Estimator. Use TensorFlow 1.15 or 2.6.5.")

BATCH = 100  # the same in every step, because a new shape makes the card compile again
output = sys.argv[1] if len(sys.argv) > 1 else "estimator.pb"
data = ascend_mnist.load_dataset()


def dataset(split):
    def batches():
        for start in range(0, len(split) - BATCH + 1, BATCH):
            rows = split[start : start + BATCH]
            yield {"images": rows.images / 255}, rows.labels

    types, shapes = ({"images": tf.float32}, tf.int32), ({"images": [BATCH, 28, 28, 1]}, [BATCH])
    return tf.data.Dataset.from_generator(batches, types, shapes)


def model_fn(features, labels, mode):
    hidden = tf.layers.conv2d(features["images"], 16, 5, 2, "same", activation=tf.nn.relu)
    logits = tf.layers.dense(tf.layers.flatten(hidden), 10)
    if mode == tf.estimator.ModeKeys.PREDICT:
        return tf.estimator.EstimatorSpec(mode, {"probabilities": tf.nn.softmax(logits)})
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    train = tf.train.AdamOptimizer(0.005).minimize(loss, tf.train.get_global_step())
    metrics = {"accuracy": tf.metrics.accuracy(labels, tf.argmax(logits, axis=1))}
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=train, eval_metric_ops=metrics)


def serving_input():
    inputs = {"images": tf.placeholder(tf.float32, [None, 28, 28, 1], name="images")}
    return tf.estimator.export.ServingInputReceiver(inputs, inputs)


with tempfile.TemporaryDirectory() as folder:
    estimator = tf.estimator.Estimator(model_fn, folder)
    estimator.train(lambda: dataset(data.train))
    print(f"Test accuracy: {estimator.evaluate(lambda: dataset(data.test))['accuracy']:.2%}")
    saved = estimator.export_saved_model(f"{folder}/export", serving_input)
    ascend_mnist.fix(saved.decode(), output)
print(f"Wrote {output}")
