"""Trains with sess.run, and writes a frozen graph: python examples/session_run.py [OUTPUT.pb]"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # the checkout, for its data

import tensorflow.compat.v1 as tf

import ascend_mnist

ascend_mnist.use_npu()  # the one line
tf.disable_v2_behavior()

BATCH = 100  # the same in every call, because a new shape makes the card compile again
output = sys.argv[1] if len(sys.argv) > 1 else "session_run.pb"
data = ascend_mnist.load_dataset()


def batches(split):
    for start in range(0, len(split) - BATCH + 1, BATCH):
        rows = split[start : start + BATCH]
        yield {images: rows.images / 255, labels: rows.labels}


def weights(*shape):
    return tf.Variable(tf.glorot_uniform_initializer()(shape))


images = tf.placeholder(tf.float32, [None, 28, 28, 1], name="images")
labels = tf.placeholder(tf.int32, [None], name="labels")
features = tf.nn.relu(tf.nn.conv2d(images, weights(5, 5, 1, 16), strides=2, padding="SAME"))
logits = tf.matmul(tf.reshape(features, [-1, 14 * 14 * 16]), weights(14 * 14 * 16, 10))
probabilities = tf.nn.softmax(logits, name="probabilities")
loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
train = tf.train.AdamOptimizer(0.005).minimize(loss)

with tf.Session() as session, tempfile.TemporaryDirectory() as folder:
    session.run(tf.global_variables_initializer())
    for feed in batches(data.train):
        session.run(train, feed)

    right = sum(
        (session.run(probabilities, feed).argmax(axis=1) == feed[labels]).sum()
        for feed in batches(data.test)  # 10,000 images, so none is left over
    )
    print(f"Test accuracy: {right / len(data.test):.2%}")

    saved = f"{folder}/model"
    tf.saved_model.simple_save(session, saved, {"images": images}, {"probabilities": probabilities})
    ascend_mnist.fix(saved, output)
print(f"Wrote {output}")
