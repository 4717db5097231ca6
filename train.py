"""Trains on MNIST or your own images, and exports the model in four formats.

To follow the way to the .pb, read `main` below, then a builder in models/, training/step.py,
training/loop.py and export/formats.py.
"""

from __future__ import annotations

import argparse
import sys

import ascend_mnist
from data import load_data
from models import BUILDERS, find_builder
from training.recipes import OPTIMIZERS, RECIPES, choose_settings


def main(argv: list[str]) -> int:
    flags = parse_flags(argv)
    device = ascend_mnist.open_device(flags)
    dataset = load_data(flags, RECIPES[flags.recipe].photo_size)
    settings = choose_settings(flags, dataset)

    with ascend_mnist.open_run(flags, dataset, device, settings) as run:
        # These import TensorFlow. They come late, so that a mistake is reported without that wait.
        from export.formats import export
        from training.loop import train

        weights = train(run)
        if run.folder:  # of several cards, only the first writes
            export(run.folder, weights, flags.model, flags.soc_version)
    return 0


def parse_flags(argv: list[str]) -> argparse.Namespace:
    parser = ascend_mnist.Flags("train", __doc__.splitlines()[0])
    count = parser.number(int, "an integer above 0", lambda value: value > 0)
    amount = parser.number(float, "a number above 0", lambda value: 0 < value < float("inf"))
    fraction = parser.number(float, "from 0 to below 1", lambda value: 0 <= value < 1)
    seed = parser.number(int, "an integer from 0 to 2147483647", lambda value: 0 <= value < 2**31)

    add = parser.add
    add("--model", default="raw", help=f"{', '.join(BUILDERS)} or a .py file (default: raw)")
    add("--weights", metavar="FOLDER", help="for pretrained (default: from the Hugging Face hub)")
    add("--recipe", choices=RECIPES, help="default: default, or transfer for pretrained")
    add("--optimizer", choices=OPTIMIZERS, help="adam needs more epochs (default: the recipe's)")
    add("--epochs", type=amount, help="may be a fraction (default: the recipe's)")
    add("--batch_size", type=count, help="images in each step (default: the recipe's)")
    add("--learning_rate", type=amount, help="at its peak (default: the recipe's)")
    add("--dropout", type=fraction, help="before the last layer (default: the recipe's)")
    add("--seed", type=seed, default=0, help="the same seed gives the same weights (default: 0)")
    flags = parser.parse(argv)  # with those for the data, the device and the output folder
    flags.recipe = flags.recipe or ("transfer" if flags.model == "pretrained" else "default")
    find_builder(flags.model)  # so that a mistake does not wait for the data
    return flags


if __name__ == "__main__":
    sys.exit(ascend_mnist.run_command(lambda: main(sys.argv[1:])))
