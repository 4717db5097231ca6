"""How a picture becomes the pixels that a model sees. Every command prepares it here."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np

RESIZES = ("bilinear", "nearest", "smooth")
FITS = ("stretch", "crop", "letterbox", "handwriting")
SCHEMA = {
    "height": int,
    "width": int,
    "channels": (1, 3),
    "resize": RESIZES,
    "fit": FITS,
    "white": (float, None),
}


@dataclass(frozen=True)
class Preparation:
    """The steps from a picture to uint8 pixels. A record holds its fields by name."""

    height: int
    width: int
    channels: int  # 1 for grey, or 3 for RGB
    resize: str = "bilinear"  # as Keras and OpenCV do it, with no smoothing
    fit: str = "stretch"
    white: float | None = None  # the stored value that means white, for the whole dataset

    def pixels(self, picture: Any) -> np.ndarray | None:
        """Prepares a path, a Pillow image or an RGB array as uint8 [height, width, channels].

        Returns None if `fit` is "handwriting" and the page is blank.
        """
        from ascend_mnist.pictures.decode import read_pixels

        return read_pixels(Path(picture), self.height, self.width, self.channels)
