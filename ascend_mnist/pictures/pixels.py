"""Resizes uint8 images [rows, height, width, channels], and tells handwriting from the rest."""

from __future__ import annotations

import numpy as np
from PIL import Image

from ascend_mnist.pictures import mnist


def resized(images: np.ndarray, height: int, width: int) -> np.ndarray:
    if images.shape[1:3] == (height, width):
        return images
    result = np.empty((len(images), height, width, images.shape[3]), np.uint8)
    for image, target in zip(images, result):
        picture = Image.fromarray(image if image.shape[2] == 3 else image[..., 0])
        picture = picture.resize((width, height), Image.Resampling.BILINEAR)
        target[:] = np.asarray(picture).reshape(target.shape)
    return result


def looks_like_handwriting(images: np.ndarray) -> bool:
    """Whether they are prepared as MNIST is: thin bright strokes, centred on 28x28 of black."""
    if images.shape[1:] != mnist.SHAPE:
        return False
    sample = images[:1000, :, :, 0]
    ink = sample > 127
    if not ink.any() or np.median(sample) > 16:  # the paper is black, even after JPEG
        return False
    # A stroke is about 3 pixels wide, so little ink has more ink 2 pixels away on all sides.
    inside = ink[:, :-4, :-4] & ink[:, :-4, 4:] & ink[:, 4:, :-4] & ink[:, 4:, 4:]
    is_thin = (inside & ink[:, 2:-2, 2:-2]).sum() < 0.15 * ink.sum()
    # EMNIST centres the box around a letter, which leaves its ink a pixel or two off centre.
    from_centre = np.arange(mnist.SIDE) - (mnist.SIDE - 1) / 2
    offsets = ink.sum(axis=1) @ from_centre / np.maximum(ink.sum(axis=(1, 2)), 1)
    return bool(is_thin and np.abs(offsets).mean() < 2)
