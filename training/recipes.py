"""The three recipes, and how they adapt to other data. docs/benchmarks.md has what they reach.

Their numbers were chosen by trial on MNIST's training images, with a part held out.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from models.network import Convolution, Network

if TYPE_CHECKING:
    from ascend_mnist.pictures.dataset import Dataset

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
    momentum: float = 0.8  # 0.65 was clearly worse, and 0.9 no better
    distortion: Distortion | None = None
    batch_size: int = 128
    optimizer: str = "muon"
    peak_until: float = 0.05  # the share of the steps after which the rate starts to fall

    def steps_per_epoch(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def steps(self, rows: int) -> int:
        return math.ceil(self.epochs * self.steps_per_epoch(rows))


# Each first layer strides: a CPU is slow at a layer with one input channel, and this quarters it.
_QUICK = Recipe(
    "quick",
    # With AVX2, 24 and 72 filters take a fifth less time than 32 and 64, and learn as well.
    Network((Convolution(6, 24, pool=True, stride=2), Convolution(3, 72, pool=True)), units=128),
    epochs=0.58,  # about the fewest that stay above 99%. No image comes twice, so no distortion
    learning_rate=0.12,  # 0.17 was worse
    weight_decay=0.05,  # 0.2 was worse
    momentum=0.85,
    batch_size=192,  # learns as much from an image as 128 does, in fewer steps. 256 a bit less
    peak_until=0.25,
)
_DEFAULT = Recipe(
    "default",
    # In the same time, a wider second layer did as well as a third layer, or better.
    Network((Convolution(6, 24, pool=True, stride=2), Convolution(3, 96, pool=True)), units=128),
    epochs=2.7,  # 2.2 with a wider first layer took as long, and made more mistakes
    learning_rate=0.1,  # a longer run wants a lower rate
    weight_decay=0.07,
    momentum=0.85,
    distortion=Distortion(degrees=10, zoom=0.08, shift=1.5, warps=2),  # mild, for a short run
    batch_size=192,
    peak_until=0.25,
)
_BEST = Recipe(
    "best",
    # Depth and the final average gained. Batch norm and four times the arithmetic did not.
    Network(
        (
            Convolution(4, 32, stride=2),
            Convolution(3, 64, padding="same"),
            Convolution(3, 64, pool=True),
            Convolution(3, 128, padding="same"),
            Convolution(3, 128),
        ),
        units=128,
        average=True,
    ),
    epochs=3.6,  # more gained nothing
    learning_rate=0.06,
    weight_decay=0.04,
    distortion=Distortion(degrees=12, zoom=0.1, shift=2, wobble=0.5, warps=8),  # nor did stronger
    peak_until=0.35,
)
RECIPES = {recipe.name: recipe for recipe in (_QUICK, _DEFAULT, _BEST)}

_MNIST_ROWS = 55_000
_PHOTO_EPOCHS = 3  # times as many: photos vary far more than pen strokes do
_MOST_EPOCHS = 30  # by then, a small dataset has taught what it can
_FEWEST_STEPS_PER_EPOCH = 8
_PIXELS_PER_BATCH = 2**19  # 32 images of 128x128, which keeps the activations near 100 MB


def most_images_per_batch(network: Network) -> int:
    height, width, _ = network.image_shape
    return max(1, _PIXELS_PER_BATCH // (height * width))


def fit_recipe(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Adapts a recipe to the data. On MNIST, it changes nothing."""
    rows, is_handwriting = len(dataset.train), dataset.is_handwriting
    network = recipe.network.fitted_to(dataset.image_shape, len(dataset.class_names))

    for_few_rows = 2 ** int(math.log2(max(8, rows / _FEWEST_STEPS_PER_EPOCH)))
    batch_size = min(recipe.batch_size, for_few_rows, most_images_per_batch(network))
    # A smaller batch has a noisier gradient, and the noise goes with the square root.
    learning_rate = recipe.learning_rate * math.sqrt(batch_size / recipe.batch_size)

    # With fewer images than MNIST has, take more epochs, to see as many images in all.
    epochs = recipe.epochs * max(1, _MNIST_ROWS / rows) * (1 if is_handwriting else _PHOTO_EPOCHS)

    distortion = recipe.distortion
    if distortion and not is_handwriting:  # a pen stroke may bend, but a photo's lines may not
        scale = min(dataset.image_shape[:2]) / min(recipe.network.image_shape[:2])
        distortion = replace(distortion, shift=distortion.shift * scale, wobble=0.0)
    return replace(
        recipe,
        network=network,
        batch_size=batch_size,
        learning_rate=round(learning_rate, 4),
        epochs=round(min(epochs, _MOST_EPOCHS), 2),
        distortion=distortion,
    )


def change_recipe(
    recipe: Recipe,
    *,
    optimizer: str = "muon",
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    dropout: float | None = None,
) -> Recipe:
    """With the user's flags. None keeps the recipe's value."""
    if optimizer == "adam" and recipe.optimizer != "adam":
        recipe = replace(recipe, learning_rate=ADAM_RATE)
    if dropout is not None:
        recipe = replace(recipe, network=replace(recipe.network, dropout=dropout))
    return replace(
        recipe,
        optimizer=optimizer,
        epochs=epochs or recipe.epochs,
        batch_size=batch_size or recipe.batch_size,
        learning_rate=learning_rate or recipe.learning_rate,
    )
