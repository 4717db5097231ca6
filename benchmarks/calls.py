"""Times the calls of a program on the board: preparing a photo, and `load`. verbs.py starts it."""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Callable

import keras
import numpy as np

import ascend_mnist
from ascend_mnist.board.model import load_model
from ascend_mnist.graph.runner import Runner


def compare(job: str, ours: Callable[[], object], peer: Callable[[], object], calls: int) -> None:
    """Prints both medians. The two take turns, so that the machine's drift cancels."""
    seconds: dict[Callable[[], object], list[float]] = {ours: [], peer: []}
    for call in [ours, peer] * calls:
        start = time.perf_counter()
        call()
        seconds[call].append(time.perf_counter() - start)
    medians = [f"{1000 * statistics.median(each):.3f}" for each in seconds.values()]
    print(f"| {job} | {' | '.join(medians)} |", flush=True)


def main() -> None:
    print("\n| Call | Ours, ms | The other, ms |\n|---|---|---|")
    with ascend_mnist.load("big") as resnet:
        preparation = resnet.preparation
    assert preparation
    compare(
        "A 12-megapixel JPEG to 224x224, beside Keras's `load_img`",
        lambda: preparation.pixels("large.jpg"),
        lambda: np.asarray(keras.utils.load_img("large.jpg", target_size=(224, 224))),
        calls=20,
    )
    digit = np.zeros([1, 28, 28, 1], np.float32)
    graph = load_model(Path("saved_model/whole_graph/saved_model.pb")).graph
    with ascend_mnist.load("kit") as model, Runner(graph, repeated=True) as runner:
        job = "One digit through `load`, beside the bare runner"
        compare(job, lambda: model(digit), lambda: runner({"x_img": digit}), calls=2000)


if __name__ == "__main__":
    main()
