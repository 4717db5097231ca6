"""Runs our recipes and the peers in turn, so that all meet the same machine in the same mood."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Iterator

import numpy as np

from benchmarks.contestants import Contestants, Result, measured
from benchmarks.report import draw, inference_table, training_tables
from data.dataset import load_dataset
from export.layout import FROZEN
from models import BUILDERS


def write_npz(path: Path) -> None:
    mnist = load_dataset()
    np.savez(
        path,
        x_train=np.concatenate([mnist.validation.images, mnist.train.images])[..., 0],
        y_train=np.concatenate([mnist.validation.labels, mnist.train.labels]),
        x_test=mnist.test.images[..., 0],
        y_test=mnist.test.labels,
    )


def rounds(
    contestants: Contestants, count: int, first_seed: int, only_quick: bool
) -> Iterator[Result]:
    """The two slowest run in every other round. No two runs of a recipe share a seed.

    The builders take turns to go first, so that none always follows a peer.
    """
    builders = list(BUILDERS)
    for index in range(count):
        seed = first_seed + index * len(builders)
        for recipe, epochs in [("quick", 1)] if only_quick else [("quick", 1), ("default", 4)]:
            for turn in range(len(builders)):
                builder = builders[(index + turn) % len(builders)]
                yield contestants.ours(recipe, builder, seed + turn)
            yield contestants.pytorch(epochs, seed)
        if index % 2 == 0 and not only_quick:
            yield contestants.ours("best", builders[index // 2 % len(builders)], seed)
            yield contestants.keras(seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensorflow_python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--first_seed", type=int, default=1000)
    parser.add_argument("--only_quick", action="store_true", help="and its peer: a few minutes")
    parser.add_argument("--plot", type=Path, default=Path("docs/accuracy-against-time.png"))
    flags = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        contestants = Contestants(flags.tensorflow_python, Path(scratch, "mnist.npz"))
        write_npz(contestants.npz)
        results = []
        for result in rounds(contestants, max(1, flags.rounds), flags.first_seed, flags.only_quick):
            print(result, file=sys.stderr)
            results.append(result)
        print(training_tables(results))
        if flags.only_quick:
            return
        timer = (flags.tensorflow_python, "-m", "benchmarks.inference")
        ours = json.loads(measured(*timer, Path(scratch, "default", FROZEN))[0])
        keras = json.loads(measured(*timer)[0])

    print(inference_table(ours, keras))
    print(f"A large float32 matmul reaches {ours['matmul']:.0f} GFLOP/s here.")
    draw(results, flags.plot)


if __name__ == "__main__":
    main()
