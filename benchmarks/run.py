"""Runs our recipes and the peers in turn, so that all meet the machine under the same load."""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
from pathlib import Path
from typing import Iterator

import numpy as np

from ascend_mnist.commands.command import positive_int
from ascend_mnist.pictures.dataset import load_dataset
from benchmarks import report
from benchmarks.contestants import MNIST_RECIPES, Contestants, Result
from models import SMALL_BUILDERS

_PARTS = (*MNIST_RECIPES, "keras", "inference")
_PEER_EPOCHS = {"quick": 1, "default": 4}


def main() -> None:
    flags = parse_flags()
    seeds = itertools.count(flags.first_seed)  # only a run and the release's beside it share one
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        contestants = Contestants(flags.tensorflow_python, Path(scratch, "mnist.npz"))
        write_npz(contestants.npz)
        for result in training_runs(contestants, flags, seeds):
            print(result, file=sys.stderr)
            results.append(result)
        if results:
            print(report.accuracy_table(results), report.speed_tables(results), sep="\n")
        if "inference" in flags.parts:
            print(report.inference_table(*contestants.inference()))
    if flags.plot:
        report.draw(results, flags.plot)


def training_runs(
    contestants: Contestants, flags: argparse.Namespace, seeds: Iterator[int]
) -> Iterator[Result]:
    """The builders take turns to go first, so that none always follows a peer."""
    builders = list(SMALL_BUILDERS)
    for turn in range(flags.rounds):
        for recipe, epochs in _PEER_EPOCHS.items():
            if recipe in flags.parts:
                first = turn % len(builders)
                for builder in builders[first:] + builders[:first]:
                    seed = next(seeds)
                    yield contestants.ours(recipe, builder, seed)
                    if flags.release:
                        yield contestants.ours(recipe, builder, seed, flags.release)
                yield contestants.pytorch(epochs, next(seeds))
    if "best" in flags.parts:
        for builder in itertools.islice(itertools.cycle(builders), flags.best_runs):
            yield contestants.ours("best", builder, next(seeds))
    if "keras" in flags.parts:
        yield contestants.keras(next(seeds))


def write_npz(path: Path) -> None:
    mnist = load_dataset()
    np.savez(
        path,
        x_train=np.concatenate([mnist.validation.images, mnist.train.images])[..., 0],
        y_train=np.concatenate([mnist.validation.labels, mnist.train.labels]),
        x_test=mnist.test.images[..., 0],
        y_test=mnist.test.labels,
    )


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--parts", nargs="+", choices=_PARTS, default=_PARTS, help="what to measure")
    add("--rounds", type=positive_int, default=3, help="of quick and default, with their peers")
    add("--best_runs", type=positive_int, default=4, help="of the recipe best")
    add("--first_seed", type=int, default=1000, help="each run takes the next one")
    add("--plot", type=Path, help="draw accuracy against time into this PNG")
    add("--release", type=Path, help="a checkout whose quick and default run beside ours")
    add("--tensorflow_python", default=sys.executable, help="the Python that has TensorFlow")
    return parser.parse_args()


if __name__ == "__main__":
    main()
