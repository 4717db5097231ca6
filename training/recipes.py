"""The recipes, and how they adapt to other data. docs/benchmarks.md has what they reach.

Their numbers were chosen on training images, with a part held out.
"""

from __future__ import annotations

import argparse
import math
import sys
from dataclasses import asdict, dataclass, replace
from typing import Any

import ascend_mnist
from data import MNIST_CHECKSUM
from models import SMALL_BUILDERS, builder_checksum
from models.network import Convolution, Network

OPTIMIZERS = ("muon", "adam")
ADAM_RATE = 0.005  # for --optimizer adam, whose rates are on another scale than Muon's


@dataclass(frozen=True)
class Distortion:
    degrees: float  # the most rotation, and about the most shear
    zoom: float  # the most stretch along each axis, as a fraction
    shift: float  # in pixels
    wobble: float = 0.0  # in pixels: the typical move of a smooth, elastic warp
    warps: int = 1  # how many different ones a batch gets


@dataclass(frozen=True)
class Recipe:
    name: str
    network: Network
    epochs: float
    learning_rate: float  # at its peak
    weight_decay: float  # each step shrinks the hidden kernels by this times the rate
    momentum: float = 0.8
    distortion: Distortion | None = None
    batch_size: int = 128
    optimizer: str = "muon"
    peak_until: float = 0.05  # the share of the steps after which the rate starts to fall
    mnist_tricks: bool = True  # label smoothing (step.py), and repeating hard images (batches.py)
    photo_size: tuple[int, int] | None = None  # for pictures of mixed sizes

    def steps_per_epoch(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def steps(self, rows: int) -> int:
        return math.ceil(self.epochs * self.steps_per_epoch(rows))

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Recipe:
        """Reads the recipe from the result of `choose_settings`."""
        network = Network.from_dict({**settings["network"], "weights": settings.get("weights")})
        fields = dict(settings["hyperparameters"])
        fields["distortion"] = fields["distortion"] and Distortion(**fields["distortion"])
        return cls(settings["recipe"], network, **fields)


# Each first layer strides: a CPU is slow at a layer with one input channel, and this quarters it.
_QUICK = Recipe(
    "quick",
    # With AVX2, 24 and 72 filters take a fifth less time than 32 and 64, and learn as well.
    Network((Convolution(6, 24, pool=True, stride=2), Convolution(3, 72, pool=True)), units=128),
    epochs=0.58,  # about the fewest that stay above 99%. No image comes twice, so no distortion
    learning_rate=0.12,
    weight_decay=0.05,
    momentum=0.85,
    batch_size=192,  # learns as much from an image as 128 does, in fewer steps
    peak_until=0.25,
)
_DEFAULT = Recipe(
    "default",
    Network((Convolution(6, 24, pool=True, stride=2), Convolution(3, 96, pool=True)), units=128),
    epochs=2.7,
    learning_rate=0.1,  # a longer run wants a lower rate
    weight_decay=0.07,
    momentum=0.85,
    distortion=Distortion(degrees=10, zoom=0.08, shift=1.5, warps=2),  # mild, for a short run
    batch_size=192,
    peak_until=0.25,
)
_BEST = Recipe(
    "best",
    Network(
        (
            Convolution(4, 32, stride=2),
            Convolution(3, 64, padding="same"),
            Convolution(3, 64, pool=True),
            Convolution(3, 128, padding="same"),
            Convolution(3, 128),
        ),
        average=True,
    ),
    epochs=3.6,
    learning_rate=0.06,
    weight_decay=0.04,
    distortion=Distortion(degrees=12, zoom=0.1, shift=2, wobble=0.5, warps=8),
    peak_until=0.35,
)
# For new layers behind a frozen network. With no distortion, that network runs only once.
_TRANSFER = Recipe(
    "transfer",
    replace(_DEFAULT.network, dropout=0.2),
    epochs=2,
    learning_rate=0.005,
    weight_decay=0.0,
    momentum=0.9,
    batch_size=32,
    optimizer="adam",
    mnist_tricks=False,
    photo_size=(192, 192),
)
RECIPES = {recipe.name: recipe for recipe in (_QUICK, _DEFAULT, _BEST, _TRANSFER)}

_MNIST_ROWS = 55_000
_PHOTO_EPOCHS = 3  # times as many: photos vary far more than pen strokes do
_MOST_EPOCHS = 30  # by then, a small dataset has taught what it can
_FEWEST_STEPS_PER_EPOCH = 8
_PIXELS_PER_BATCH = 2**19  # 32 images of 128x128, which keeps the activations near 100 MB


def choose_settings(flags: argparse.Namespace, dataset: ascend_mnist.Dataset) -> dict[str, Any]:
    """Returns all that decides the weights, as a snapshot and a manifest record it."""
    recipe = asdict(choose_recipe(flags, dataset))
    name, network = recipe.pop("name"), recipe.pop("network")
    del network["weights"], network["is_trained"], recipe["photo_size"]
    return {
        "model": flags.model,
        "model_checksum": builder_checksum(flags.model),
        "weights": flags.weights,
        "seed": flags.seed,
        "recipe": name,
        "network": network,
        "hyperparameters": recipe,
    }


def choose_recipe(flags: argparse.Namespace, dataset: ascend_mnist.Dataset) -> Recipe:
    """Fits --recipe to the data, and then applies the other flags."""
    recipe = fit_recipe(RECIPES[flags.recipe], dataset)
    is_mnist = dataset.is_handwriting and dataset.checksum() == MNIST_CHECKSUM
    if not is_mnist or flags.model not in SMALL_BUILDERS:
        recipe = replace(recipe, mnist_tricks=False)
    if flags.optimizer and flags.optimizer != recipe.optimizer:
        rate = ADAM_RATE if flags.optimizer == "adam" else _DEFAULT.learning_rate
        recipe = replace(recipe, optimizer=flags.optimizer, learning_rate=rate)

    if recipe.optimizer == "muon" and (flags.learning_rate or 1) < recipe.learning_rate / 5:
        print(
            f"warning: --learning_rate {flags.learning_rate} is too low for Muon, whose rate here "
            f"is {recipe.learning_rate}. For Adam's usual rates, add --optimizer adam.",
            file=sys.stderr,
        )
    if flags.model in SMALL_BUILDERS and dataset.image_shape[2] == 3:
        print("For photos, --model pretrained is usually far more accurate.", file=sys.stderr)
    dropout = recipe.network.dropout if flags.dropout is None else flags.dropout
    return replace(
        recipe,
        network=replace(recipe.network, dropout=dropout),
        epochs=flags.epochs or recipe.epochs,
        batch_size=flags.batch_size or recipe.batch_size,
        learning_rate=flags.learning_rate or recipe.learning_rate,
    )


def fit_recipe(recipe: Recipe, dataset: ascend_mnist.Dataset) -> Recipe:
    """Adapts a recipe to the data. On MNIST, it changes nothing."""
    rows, is_handwriting = len(dataset.train), dataset.is_handwriting
    height, width, _ = dataset.image_shape

    for_few_rows = 2 ** int(math.log2(max(8, rows / _FEWEST_STEPS_PER_EPOCH)))
    for_large_images = 8 * (_PIXELS_PER_BATCH // (8 * height * width))  # 8 cards can share it
    batch_size = min(recipe.batch_size, for_few_rows, for_large_images)
    # A smaller batch has a noisier gradient, and the noise goes with the square root.
    learning_rate = recipe.learning_rate * math.sqrt(batch_size / recipe.batch_size)

    # With fewer images than MNIST has, take more epochs, to see as many images in all.
    epochs = recipe.epochs * max(1, _MNIST_ROWS / rows) * (1 if is_handwriting else _PHOTO_EPOCHS)

    distortion = recipe.distortion
    if distortion and not is_handwriting:  # a pen stroke may bend, but a photo's lines may not
        scale = min(height, width) / min(recipe.network.image_shape[:2])
        distortion = replace(distortion, shift=distortion.shift * scale, wobble=0.0)
    return replace(
        recipe,
        network=recipe.network.fitted_to(dataset.image_shape, len(dataset.class_names)),
        batch_size=batch_size,
        learning_rate=round(learning_rate, 4),
        epochs=round(min(epochs, _MOST_EPOCHS), 2),
        distortion=distortion,
    )
