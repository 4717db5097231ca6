"""Warps a batch of images. All share one warp, which makes it a cheap gather."""

from __future__ import annotations

import numpy as np

from data.files import PIXELS, SIDE
from training.recipes import Distortion

_CENTRE = (SIDE - 1) / 2
_GRID = np.indices((SIDE, SIDE)).reshape(2, PIXELS) - _CENTRE
# Six overlapping bumps along an axis. Random mixes of them are smooth, and have a variance of 1.
_BUMPS = np.exp(-0.5 * ((np.arange(SIDE)[:, None] - np.linspace(0, SIDE - 1, 6)) / 4) ** 2)
_BUMPS /= np.linalg.norm(_BUMPS, axis=1, keepdims=True)


def distort(images: np.ndarray, limits: Distortion, random: np.random.Generator) -> np.ndarray:
    angle, shear = np.radians(limits.degrees) * random.uniform(-1, 1, 2)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    matrix = rotation * (1 + limits.zoom * random.uniform(-1, 1, (2, 1)))
    matrix[1, 0] += 0.7 * shear
    wobble = (_BUMPS @ random.normal(0, limits.wobble, (2, 6, 6)) @ _BUMPS.T).reshape(2, PIXELS)
    shift = limits.shift * random.uniform(-1, 1, (2, 1))
    return _sample(images, matrix @ _GRID + _CENTRE + shift + wobble)


def _sample(images: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Bilinear interpolation at a (row, column) for each pixel."""
    (down, right), (row, column) = np.modf(np.clip(positions, 0, SIDE - 1.001))
    corners = (row * SIDE + column).astype(int) + np.array([[0], [1], [SIDE], [SIDE + 1]])
    shares = [(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right]
    by_pixel = np.ascontiguousarray(images.reshape(-1, PIXELS).T)  # so that a gather copies rows
    warped = np.einsum("cpi,cp->pi", by_pixel[corners], np.array(shares, np.float32))
    return np.ascontiguousarray(warped.T).reshape(images.shape)
