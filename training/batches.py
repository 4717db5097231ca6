"""Picks each step's images: all of them once, and from then on mostly the hard ones."""

from __future__ import annotations

import numpy as np

from ascend_mnist.pictures.dataset import Split, to_float
from training.distortion import distort
from training.recipes import Recipe

# An image is sure to come back while the best wrong class holds a quarter of what it and the
# right class hold together. One that meets its smoothed target comes back one time in ten.
_HARD_SHARE = 0.25
_LEAST_CHANCE = 0.05  # so that no image is dropped for good
# The last tenth of the steps sees the images as they really are. Without that, `best` makes about
# a quarter more mistakes.
_DISTORTED_SHARE = 0.9


class Batches:
    """Randomness comes from the seed and the step, so `chances` and `queue` are all the state."""

    def __init__(self, split: Split, recipe: Recipe, seed: int) -> None:
        self._split, self._recipe, self._seed = split, recipe, seed
        self.chances = np.ones(len(split), np.float32)  # of being in the next pass
        self.queue = np.zeros(0, np.int64)  # the rows that are left of this pass

    def take(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows and their images, always a full batch."""
        recipe = self._recipe
        random = np.random.default_rng([self._seed, step])
        while len(self.queue) < recipe.batch_size:
            chosen = np.flatnonzero(random.random(len(self.chances)) < self.chances)
            self.queue = np.concatenate([self.queue, random.permutation(chosen)])
        rows, self.queue = self.queue[: recipe.batch_size], self.queue[recipe.batch_size :]

        images = to_float(self._split.images[rows])
        if recipe.distortion and step < _DISTORTED_SHARE * recipe.steps(len(self._split)):
            images = distort(images, recipe.distortion, random)
        return rows, images

    def learn(self, rows: np.ndarray, logits: np.ndarray) -> None:
        """The closer a wrong class came to the right one, the likelier an image is to return."""
        is_label = self._split.labels[rows, None] == np.arange(logits.shape[1])
        right, best_wrong = logits[is_label], np.where(is_label, -np.inf, logits).max(axis=1)
        wrong_share = np.exp(best_wrong - np.logaddexp(right, best_wrong))
        self.chances[rows] = np.clip(wrong_share / _HARD_SHARE, _LEAST_CHANCE, 1)
