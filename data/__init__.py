"""Loads the MNIST in this folder, or the user's own data."""

from __future__ import annotations

import argparse
from dataclasses import replace
from pathlib import Path

import ascend_mnist

MNIST_CHECKSUM = "d5bdc364"  # of its pixels and labels, in whichever format they are stored


def load_data(
    flags: argparse.Namespace, photo_size: tuple[int, int] | None
) -> ascend_mnist.Dataset:
    """Loads --data. Photos of mixed sizes get `photo_size`, unless --image_size is given."""
    dataset = ascend_mnist.load_dataset(
        flags.data or Path(__file__).parent,
        flags.image_size,
        labels=flags.labels,
        resize=flags.resize,
        fit=flags.fit,
        default_size=photo_size,
    )
    return dataset if flags.data else replace(dataset, left_out=())  # such as this very file
