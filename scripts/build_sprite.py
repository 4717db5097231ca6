"""Builds a sprite pair from IDX files: python -m scripts.build_sprite IDX_FOLDER OUTPUT_FOLDER"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from ascend_mnist.commands.command import new_parser, run
from ascend_mnist.errors import InputError
from ascend_mnist.pictures.dataset import load_dataset
from ascend_mnist.pictures.formats import write_sprite
from ascend_mnist.pictures.preparation import DIGITS, MNIST_SIDE


def main(argv: list[str]) -> int:
    parser = new_parser("build_sprite", __doc__)
    parser.prog = "python -m scripts.build_sprite"
    parser.add_argument("source", type=Path, help="grey images with labels from 0 to 9")
    parser.add_argument("output_dir", type=Path, help="gets the picture and the label file")
    flags = parser.parse_args(argv)

    dataset = load_dataset(flags.source, (MNIST_SIDE, MNIST_SIDE), DIGITS)
    if dataset.image_shape[2] != 1:
        raise InputError(f"{flags.source} is in colour, and a sprite is grey.")
    splits = (dataset.validation, dataset.train, dataset.test)  # the order in which they came
    images = np.concatenate([split.images for split in splits])
    write_sprite(flags.output_dir, images, np.concatenate([split.labels for split in splits]))
    print(f"Wrote {len(images):,} rows to {flags.output_dir}")
    return 0


if __name__ == "__main__":
    sys.exit(run(lambda: main(sys.argv[1:])))
