"""Times what `run` adds to a training step after the first. With no adapter, it is a rehearsal."""

from __future__ import annotations

import argparse
import statistics
import time
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

import ascend_mnist
from ascend_mnist.runtime.session import ToolkitSession

MODELS = {"784-10": (784, 10), "784-256-10": (784, 256, 10)}
IMAGES = np.random.RandomState(0).rand(100, 784).astype(np.float32)
LABELS = np.arange(100, dtype=np.int32) % 10


def training_step(widths: tuple[int, ...], source: str) -> tuple[list[Any], dict[Any, Any]]:
    """The fetches and the feeds. The batch size is left open, so that a rehearsal watches it."""
    if source == "feed_dict":
        values, labels = tf.placeholder(tf.float32, [None, 784]), tf.placeholder(tf.int32, [None])
        feeds = {values: IMAGES, labels: LABELS}
    else:
        batches = tf.data.Dataset.from_tensor_slices((IMAGES, LABELS)).batch(100).cache().repeat()
        (values, labels), feeds = tf.data.make_one_shot_iterator(batches).get_next(), {}
    for shape in zip(widths, widths[1:]):
        values = tf.matmul(values, tf.Variable(tf.random_normal(shape, stddev=0.01)))
    loss = tf.losses.sparse_softmax_cross_entropy(labels, values)
    return [tf.train.GradientDescentOptimizer(0.001).minimize(loss), loss], feeds


def median_seconds(fetches: list[Any], feeds: dict[Any, Any], steps: int) -> list[float]:
    """Plain, then watched. One session takes turns at both, so that the machine's drift cancels."""
    seconds: dict[type, list[float]] = {ToolkitSession: [], tf.Session: []}
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for session_class in [*seconds, *reversed([*seconds])] * (steps // 2):
            session.__class__ = session_class  # use_npu leaves a ToolkitSession alone
            start = time.perf_counter()
            session.run(fetches, feeds)
            seconds[session_class].append(time.perf_counter() - start)
    return [statistics.median(times) for times in seconds.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="for each figure")
    flags = parser.parse_args()

    ascend_mnist.use_npu()
    print("| Dense layers | Input | Step, microseconds | Added, microseconds | Added |")
    print("|---|---|---|---|---|")
    for name, widths in MODELS.items():
        for source in ("feed_dict", "tf.data"):
            with tf.Graph().as_default():
                plain, watched = median_seconds(*training_step(widths, source), flags.steps)
            print(
                f"| {name} | {source} | {plain * 1e6:,.0f} | {(watched - plain) * 1e6:.1f} "
                f"| {watched / plain - 1:.1%} |"
            )


if __name__ == "__main__":
    main()
