"""Trains on several cards: python cli.py run --cards 8 examples/several_cards.py"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # the checkout, for its data

import numpy as np
import tensorflow.compat.v1 as tf

import ascend_mnist
import ascend_mnist.distributed as hvd

hvd.init()
tf.disable_v2_behavior()

BATCH = 25  # on each card
data = ascend_mnist.load_dataset()
own = data.train[hvd.rank() :: hvd.size()]
steps = len(data.train) // hvd.size() // BATCH  # the same on every rank, or HCCL would hang

images = tf.placeholder(tf.float32, [BATCH, 28, 28, 1])
labels = tf.placeholder(tf.int32, [BATCH])
kernel = tf.Variable(tf.random_normal([784, 10], stddev=0.01), name="kernel")
logits = tf.matmul(tf.reshape(images / 255, [BATCH, 784]), kernel)
loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
train = hvd.DistributedOptimizer(tf.train.AdamOptimizer(0.005)).minimize(loss)
mean_loss = hvd.allreduce(loss)
broadcast = hvd.broadcast_global_variables(0)  # after the optimiser has made its variables

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    session.run(broadcast)
    losses = []
    for step in range(steps):
        rows = own[step * BATCH : (step + 1) * BATCH]
        losses.append(
            session.run([mean_loss, train], {images: rows.images, labels: rows.labels})[0]
        )

if hvd.rank() == 0:
    print(f"Loss: {losses[0]:.2f} at first, and {np.mean(losses[-20:]):.2f} at the end")
