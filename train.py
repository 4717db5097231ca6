"""Trains on MNIST or your own images, and exports the model in four formats.

To follow the way to the .pb, read `main` below, then a builder in models/, training/step.py,
training/loop.py and export/formats.py.
"""

from __future__ import annotations

import argparse
import sys
from typing import Callable

import ascend_mnist
from data import load_data
from models import BUILDERS, builder_checksum
from training.recipes import OPTIMIZERS, RECIPES, choose_recipe


def main(argv: list[str]) -> int:
    flags = parse_flags(argv)
    settings = {"model": flags.model, "model_checksum": builder_checksum(flags.model)}
    device = ascend_mnist.open_device(flags)
    dataset = load_data(flags, RECIPES[flags.recipe].photo_size)
    recipe = choose_recipe(flags, dataset)
    settings.update(seed=flags.seed, weights=flags.weights, **recipe.settings())

    with ascend_mnist.open_run(flags, dataset, device, settings) as run:
        # These import TensorFlow. They come late, so that a mistake is reported without that wait.
        from export.formats import export
        from training.loop import train

        weights = train(run)
        if run.folder:  # of several cards, only the first writes
            export(run.folder, weights, flags.model, flags.soc_version)
    return 0


def parse_flags(argv: list[str]) -> argparse.Namespace:
    count = number(int, "an integer above 0", lambda value: value > 0)
    amount = number(float, "a number above 0", lambda value: 0 < value < float("inf"))
    fraction = number(float, "from 0 to below 1", lambda value: 0 <= value < 1)
    seed = number(int, "an integer from 0 to 2147483647", lambda value: 0 <= value < 2**31)

    parser = ascend_mnist.Flags("train", __doc__.splitlines()[0])
    add = parser.add
    add("--model", default="raw", help=f"{', '.join(BUILDERS)} or a .py file (default: raw)")
    add("--weights", metavar="FOLDER", help="for pretrained (default: from the Hugging Face hub)")
    add("--recipe", choices=RECIPES, help="default: default, or transfer for pretrained")
    add("--optimizer", choices=OPTIMIZERS, help="adam needs more epochs (default: the recipe's)")
    add("--epochs", type=amount, help="may be a fraction (default: the recipe's)")
    add("--batch_size", type=count, help="images in each step (default: the recipe's)")
    add("--learning_rate", type=amount, help="at its peak (default: the recipe's)")
    add("--dropout", type=fraction, help="the share to drop before the last layer (default: 0)")
    add("--seed", type=seed, default=0, help="the same seed gives the same weights (default: 0)")
    flags = parser.parse(argv)  # with those for the data, the device and the output folder
    flags.recipe = flags.recipe or ("transfer" if flags.model == "pretrained" else "default")
    return flags


def number(kind: type, wanted: str, accept: Callable[[float], bool]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not accept(kind(text)):
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return kind(text)

    return number


if __name__ == "__main__":
    sys.exit(ascend_mnist.run_command(lambda: main(sys.argv[1:])))
