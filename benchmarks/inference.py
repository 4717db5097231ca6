"""Prints images a second, as JSON: for the frozen graph given, or else for the Keras example."""

from __future__ import annotations

import json
import sys
import timeit
from pathlib import Path
from typing import Any, Callable

import numpy as np

from ascend_mnist.files.layout import INPUT, OUTPUT
from ascend_mnist.pictures.dataset import load_dataset, to_float

_MATMUL_SIDE = 2048
_BULK_BATCH_SIZE = 125  # small enough for the activations to stay in the cache


def seconds(work: Callable[[], Any], repeats: int = 5) -> float:
    work()  # warm-up
    return float(np.median(timeit.repeat(work, number=1, repeat=repeats)))


def time_keras(images: np.ndarray) -> dict[str, float]:
    """In bulk, it gets whichever batch size suits it best."""
    from benchmarks.peer_keras import build_example

    model = build_example()  # untrained, which is as fast

    def predict(rows: np.ndarray, batch_size: int, repeats: int = 5) -> float:
        return len(rows) / seconds(lambda: model.predict(rows, batch_size, verbose=0), repeats)

    bulk = max(predict(images, batch_size) for batch_size in (32, 128, 512))
    return {"batch 1": predict(images[:1], 1, repeats=50), "bulk": bulk}


def time_ours(images: np.ndarray, graph: Path) -> dict[str, float]:
    import tensorflow.compat.v1 as tf

    from ascend_mnist.graph.graph import Graph
    from ascend_mnist.graph.runner import Runner

    frozen = Graph.from_graph_def(tf.GraphDef.FromString(graph.read_bytes()), [OUTPUT])
    batches = np.array_split(images, len(images) // _BULK_BATCH_SIZE)
    with Runner(frozen, repeated=True) as run:
        single = seconds(lambda: run({INPUT: images[:1]}), repeats=50)
        bulk = seconds(lambda: [run({INPUT: batch}) for batch in batches])
    return {"batch 1": 1 / single, "bulk": len(images) / bulk, "matmul": matmul_gigaflops()}


def matmul_gigaflops() -> float:
    import tensorflow as tf

    matrix = tf.random.uniform([_MATMUL_SIDE, _MATMUL_SIDE])
    fastest = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))
    return 2 * _MATMUL_SIDE**3 / fastest / 1e9


if __name__ == "__main__":
    test = to_float(load_dataset().test.images)
    print(json.dumps(time_ours(test, Path(sys.argv[1])) if sys.argv[1:] else time_keras(test)))
