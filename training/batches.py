"""Picks each step's images, and augments them."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ascend_mnist import Split
from training.recipes import Distortion, Recipe

# With MNIST's tricks, an image is sure to come back while the best wrong class holds a quarter of
# what it and the right class hold together. One that meets its target returns one time in ten.
_HARD_SHARE = 0.25
_LEAST_CHANCE = 0.05  # so that no image is dropped for good
_DISTORTED_SHARE = 0.9  # of the steps. The last ones see the images as they really are
_SHEAR_PER_TURN = 0.7  # a slant changes a shape more than a turn by the same angle does
_BUMPS = 6  # along each axis of the elastic warp: about one for each bend of a stroke


class Batches:
    """Randomness comes from the seed and the step, so `chances` and `queue` are all the state."""

    def __init__(
        self, split: Split, recipe: Recipe, seed: int, saved: dict[str, np.ndarray]
    ) -> None:
        self._split, self._recipe, self._seed = split, recipe, seed
        self.chances = saved.get("chances", np.ones(len(split), np.float32))  # of being drawn
        self.queue = saved.get("queue", np.zeros(0, np.int64))  # the rows left of this pass
        self._worker = ThreadPoolExecutor(1)
        self._next: Future[np.ndarray] | None = None

    def take(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the rows and the images of a full batch. Call it for each step in turn."""
        size = self._recipe.batch_size
        random = np.random.default_rng([self._seed, step])
        while len(self.queue) < size:
            chosen = np.flatnonzero(random.random(len(self.chances)) < self.chances)
            self.queue = np.concatenate([self.queue, random.permutation(chosen)])
        rows, self.queue = self.queue[:size], self.queue[size:]
        images = self._next.result() if self._next else self._images(rows, step, random)

        self._next = None
        if len(self.queue) >= size:  # the next batch is known, so make it while this one trains
            random = np.random.default_rng([self._seed, step + 1])
            self._next = self._worker.submit(self._images, self.queue[:size], step + 1, random)
        return rows, images

    def learn(self, rows: np.ndarray, logits: np.ndarray) -> None:
        """Makes an image likelier to return, the closer a wrong class came to the right one."""
        is_label = self._split.labels[rows, None] == np.arange(logits.shape[1])
        right, best_wrong = logits[is_label], np.where(is_label, -np.inf, logits).max(axis=1)
        wrong_share = np.exp(best_wrong - np.logaddexp(right, best_wrong))
        self.chances[rows] = np.clip(wrong_share / _HARD_SHARE, _LEAST_CHANCE, 1)

    def _images(self, rows: np.ndarray, step: int, random: np.random.Generator) -> np.ndarray:
        recipe, images = self._recipe, self._split.images[rows]
        if images.dtype == np.uint8:  # and not the features from frozen layers
            images = np.divide(images, 255, dtype=np.float32)
        if recipe.distortion and step < _DISTORTED_SHARE * recipe.steps(len(self._split)):
            images = distort(images, recipe.distortion, random)
        return images


def distort(images: np.ndarray, limits: Distortion, random: np.random.Generator) -> np.ndarray:
    """Turns, stretches and shifts a batch. Nothing is mirrored, as that turns `b` into `d`.

    Images share a warp, which makes it cheap.
    """
    size = images.shape[1:3]
    groups = np.array_split(images, min(limits.warps, len(images)))
    return np.concatenate([_sample(group, _random_warp(size, limits, random)) for group in groups])


def _random_warp(
    size: tuple[int, ...], limits: Distortion, random: np.random.Generator
) -> np.ndarray:
    """Returns, for each pixel, the row and the column to take it from: [2, pixels]."""
    angle, shear = np.radians(limits.degrees) * random.uniform(-1, 1, 2)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    matrix = rotation * (1 + limits.zoom * random.uniform(-1, 1, (2, 1)))
    matrix[1, 0] += _SHEAR_PER_TURN * shear
    moves = random.normal(0, limits.wobble, (2, _BUMPS, _BUMPS))
    wobble = (_bumps(size[0]) @ moves @ _bumps(size[1]).T).reshape(2, -1)
    shift = limits.shift * random.uniform(-1, 1, (2, 1))
    centre = (np.array(size)[:, None] - 1) / 2
    return np.asarray(matrix @ (np.indices(size).reshape(2, -1) - centre) + centre + shift + wobble)


def _bumps(side: int) -> np.ndarray:
    """Returns bell curves along an axis. A random mix of them is smooth, with variance 1."""
    distances = np.arange(side)[:, None] - np.linspace(0, side - 1, _BUMPS)
    bumps = np.exp(-0.5 * (distances * (_BUMPS + 1) / side) ** 2)
    return np.asarray(bumps / np.linalg.norm(bumps, axis=1, keepdims=True))


def _sample(images: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Interpolates bilinearly. Outside the image, its edge continues, whatever its colour."""
    count, height, width, channels = images.shape
    last = np.array([[height], [width]]) - 1.001  # so that each pixel has a next one
    (down, right), (row, column) = np.modf(np.clip(positions, 0, last))
    corners = (row * width + column).astype(int) + np.array([[0], [1], [width], [width + 1]])
    shares = [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right]
    # One row for each pixel, so that picking a pixel copies it from all images at once.
    by_pixel = np.ascontiguousarray(images.transpose(1, 2, 0, 3)).reshape(height * width, -1)
    warped = np.einsum("cpi,cp->pi", by_pixel[corners], np.array(shares, np.float32))
    return np.asarray(warped.reshape(height, width, count, channels).transpose(2, 0, 1, 3))
