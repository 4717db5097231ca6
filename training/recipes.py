"""The three recipes, chosen on the validation split. docs/benchmarks.md has what they reach."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from models.network import Convolution, Network

OPTIMIZERS = ("muon", "adam")
ADAM_RATE = 0.005  # for --optimizer adam, whose rates are on another scale than Muon's


@dataclass(frozen=True)
class Distortion:
    degrees: float  # the most rotation, and about the most shear
    zoom: float  # the most stretch along each axis, as a fraction
    shift: float  # in pixels
    wobble: float = 0.0  # in pixels: the typical move of a smooth, elastic warp


@dataclass(frozen=True)
class Recipe:
    name: str
    network: Network
    epochs: float
    learning_rate: float  # at its peak
    weight_decay: float
    momentum: float = 0.8
    distortion: Distortion | None = None
    batch_size: int = 128
    optimizer: str = "muon"

    def steps_per_epoch(self, rows: int) -> int:
        return math.ceil(rows / self.batch_size)

    def steps(self, rows: int) -> int:
        return math.ceil(self.epochs * self.steps_per_epoch(rows))


RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "quick",
            Network((Convolution(5, 16, pool=True), Convolution(3, 32, pool=True)), units=128),
            epochs=0.48,
            learning_rate=0.11,
            weight_decay=0.1,
        ),
        Recipe(
            "default",
            Network(
                (Convolution(5, 16, pool=True), Convolution(3, 32, pool=True), Convolution(3, 96)),
                units=96,
            ),
            epochs=1.5,
            learning_rate=0.1,
            weight_decay=0.07,
            distortion=Distortion(degrees=10, zoom=0.08, shift=1.5),
        ),
        Recipe(
            "best",
            Network(
                (
                    Convolution(5, 32, pool=True),
                    Convolution(3, 48),
                    Convolution(3, 64, pool=True),
                    Convolution(3, 128),
                ),
                units=128,
            ),
            epochs=10,
            learning_rate=0.05,
            weight_decay=0.04,
            distortion=Distortion(degrees=12, zoom=0.1, shift=2, wobble=0.5),
        ),
    )
}

# The recipes' epochs suit MNIST's size. A small dataset needs more of them to learn anything.
_FEWEST_STEPS, _MOST_ADDED_EPOCHS = 100, 20


def choose_recipe(
    name: str,
    rows: int,
    optimizer: str = "muon",
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    dropout: float | None = None,
) -> Recipe:
    """The named recipe for a training split of `rows`, with the user's changes."""
    recipe = RECIPES[name]
    recipe = replace(
        recipe,
        optimizer=optimizer,
        batch_size=batch_size or recipe.batch_size,
        learning_rate=learning_rate or (ADAM_RATE if optimizer == "adam" else recipe.learning_rate),
        network=recipe.network if dropout is None else replace(recipe.network, dropout=dropout),
    )
    enough = min(math.ceil(_FEWEST_STEPS / recipe.steps_per_epoch(rows)), _MOST_ADDED_EPOCHS)
    is_enough = recipe.steps(rows) >= _FEWEST_STEPS
    return replace(
        recipe, epochs=epochs or (recipe.epochs if is_enough else max(recipe.epochs, enough))
    )
