"""Prepares a picture as MNIST was prepared: in a 20x20 box, centred by its mass in 28x28."""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageOps

from ascend_mnist.pictures.handwriting.finding import find_digit
from ascend_mnist.pictures.handwriting.morphology import bounds, dilated, resized, steepness
from ascend_mnist.pictures.mnist import SIDE

WORKING_SIDE = 1024  # pixels: enough for a ballpoint's line in a photo of a whole page
_BOX = 20
_STROKE = 2.2  # pixels within the box: a typical MNIST stroke


def to_mnist(picture: Image.Image) -> np.ndarray | None:
    """uint8 [28, 28, 1], or None if the picture holds no digit."""
    grey = _clearest_channel(picture)
    for image in (grey, 1 - grey):
        if _is_prepared(image):
            return _as_pixels(image)
    digit = find_digit(grey)
    if digit is None:
        return None
    small = resized(_thickened(digit), _BOX)
    return _as_pixels(_centred(1.15 * small / small.max()))  # MNIST's strokes saturate


def _clearest_channel(picture: Image.Image) -> np.ndarray:
    """From 0 to 1. In plain grey, red ink would vanish on green paper."""
    if np.max(picture.getextrema()) < 16:  # a mask of 0s and 1s, or only its low bits are used
        picture = ImageOps.autocontrast(picture)
    picture = picture.reduce(math.ceil(max(picture.size) / WORKING_SIDE))
    channels = [np.asarray(channel, np.float32) / 255 for channel in picture.split()]
    return max(channels, key=lambda channel: np.square(steepness(resized(channel, 64))).sum())


def _is_prepared(ink: np.ndarray) -> bool:
    """Preparing it a second time would only blur it."""
    if ink.shape != (SIDE, SIDE) or ink.max() < 0.9:
        return False
    is_boxed = _BOX - 3 <= max(ink[bounds(ink > 0)].shape) <= _BOX
    return bool(is_boxed and np.abs(_centre_of_mass(ink) - SIDE / 2).max() < 1)


def _thickened(digit: np.ndarray) -> np.ndarray:
    """A hairline would fade to nothing in 20 pixels."""
    digit = resized(digit, 6 * _BOX)  # room to thicken by a fraction of a pixel
    outline = steepness(np.pad(digit, 1)).sum()
    stroke = float(2 * digit.sum() / outline)
    share = _STROKE / _BOX
    # Dilating by a square adds about 2.5 radii to a stroke, on average over its directions.
    radius = round((share * max(digit.shape) - stroke) / (1 - share) / 2.5)
    return dilated(np.pad(digit, radius), radius) if radius > 0 else digit


def _centre_of_mass(ink: np.ndarray) -> np.ndarray:
    return np.asarray((np.indices(ink.shape) * ink).sum(axis=(1, 2)) / ink.sum())


def _centred(small: np.ndarray) -> np.ndarray:
    corner = np.round(SIDE / 2 - _centre_of_mass(small)).astype(int)
    top, left = np.clip(corner, 0, SIDE - np.array(small.shape))
    image = np.zeros((SIDE, SIDE))
    image[top : top + small.shape[0], left : left + small.shape[1]] = small
    return image


def _as_pixels(ink: np.ndarray) -> np.ndarray:
    return np.round(255 * np.clip(ink, 0, 1)).astype(np.uint8)[..., None]
