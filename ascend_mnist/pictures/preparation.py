"""How a picture becomes the pixels that a model sees. Every command prepares it here.

It runs on a board too, so it needs only NumPy, and Pillow once there is a picture to read.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

import numpy as np

if TYPE_CHECKING:
    from PIL import Image

    from ascend_mnist.pictures.decode import Box, Picture

RESIZES = ("bilinear", "nearest", "smooth")
FITS = ("stretch", "crop", "letterbox", "handwriting")
SCHEMA = {
    "height": int,
    "width": int,
    "channels": (1, 3),
    "resize": RESIZES,
    "fit": FITS,
    "white": (float, None),
    "blend_alpha": (bool, None),
}
KERAS_WHITE = 65535  # Keras keeps the high byte of a 16-bit picture, however dark it is
MNIST_SIDE, MNIST_SHAPE, DIGITS = 28, (28, 28, 1), tuple("0123456789")

_MOST_THREADS = 4  # each holds a whole decoded photo
_LEAST_BYTES_FOR_THREADS = 8000  # in a smaller file, Python's own work outweighs the decoding


@dataclass(frozen=True)
class Preparation:
    """The steps from a picture to uint8 pixels. A record holds its fields by name.

    The defaults give the pixels of Keras's `image_dataset_from_directory`, except that a photo is
    first turned upright by its EXIF tag.
    """

    height: int
    width: int
    channels: int  # 1 for grey, or 3 for RGB
    resize: str = "bilinear"  # as Keras and OpenCV do it, with no smoothing
    fit: str = "stretch"
    white: float | None = None  # the stored value that means white, for the whole dataset
    blend_alpha: bool = False  # lay a transparent picture on white. Keras ignores transparency

    def __str__(self) -> str:
        size = f"{self.height}x{self.width} {'grey' if self.channels == 1 else 'RGB'}"
        resize = "" if self.fit == "handwriting" else f"--resize {self.resize} "
        return f"{size}, by {resize}--fit {self.fit}"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def is_before_format_3(self) -> bool:
        """Whether the model is from a release that scaled each 16-bit picture by itself."""
        return self.resize == "smooth" and self.white is None

    def pixels(self, picture: Picture) -> np.ndarray | None:
        """Prepares a path, a Pillow image or an RGB array as uint8 [height, width, channels].

        Returns None if `fit` is "handwriting" and the page is blank.
        """
        prepared = self._digit(picture) if self.fit == "handwriting" else self._fitted(picture)
        return None if prepared is None else np.array(prepared).reshape(self.shape)

    def stack(self, pictures: Sequence[Picture] | np.ndarray) -> np.ndarray:
        """Prepares many pictures as [rows, height, width, channels]. A blank page is all zeros."""
        images = np.zeros((len(pictures), *self.shape), np.uint8)

        def prepare(rows: np.ndarray) -> None:
            for row in rows:
                pixels = self.pixels(pictures[row])
                if pixels is not None:
                    images[row] = pixels

        some = pictures[:: 1 + len(pictures) // 16]
        sizes = [each.stat().st_size for each in some if isinstance(each, Path) and each.is_file()]
        are_large = sum(sizes) > _LEAST_BYTES_FOR_THREADS * len(some)
        with ThreadPoolExecutor(
            min(_MOST_THREADS, os.cpu_count() or 1) if are_large else 1
        ) as pool:
            list(pool.map(prepare, np.array_split(np.arange(len(images)), 1 + len(images) // 8)))
        return images

    def to_photo(self, points: Any, picture: Picture) -> np.ndarray:
        """Maps coordinates in the prepared pixels to the upright picture's own, and clips to it.

        The last axis of `points` holds x, y pairs: [x, y], or a box as [x1, y1, x2, y2].
        """
        from ascend_mnist.pictures.decode import read_header

        if self.fit == "handwriting":
            raise ValueError("A digit is drawn anew, so its pixels have no place in the photo.")
        height, width, *_ = read_header(picture)
        source, target = np.array(self._boxes(height, width), float)
        pairs = (np.reshape(points, (-1, 2)) - target[:2]) * source[2:] / target[2:] + source[:2]
        return np.asarray(pairs.clip(0, (width, height)).reshape(np.shape(points)))

    def _boxes(self, height: int, width: int) -> tuple[Box, Box]:
        """Returns the part of a picture that is used, and its place in the result.

        They are those of Keras's `crop_to_aspect_ratio` and `pad_to_aspect_ratio`.
        """
        source, target = (0, 0, width, height), (0, 0, self.width, self.height)
        if self.fit == "crop":
            columns = max(1, min(width, height * self.width // self.height))
            rows = max(1, min(height, width * self.height // self.width))
            source = ((width - columns) // 2, (height - rows) // 2, columns, rows)
        if self.fit == "letterbox":  # in float32, to round as TensorFlow does
            own, room = np.array([source[2:], target[2:]], np.float32)
            size = own / (own / room).max()
            left, top = np.maximum((room - size) // 2, 0)
            target = (int(left), int(top), max(1, int(size[0])), max(1, int(size[1])))
        return source, target

    def _fitted(self, picture: Picture) -> Image.Image:
        from ascend_mnist.pictures import decode

        mode = "L" if self.channels == 1 else "RGB"
        with decode.opened(picture) as image:
            _, (left, top, width, height) = self._boxes(*decode.upright_size(image))
            if image is not picture and self.resize == "smooth":
                # From three times the size, the result cannot be told from that of a full decode.
                image.draft(None, (3 * max(self.height, self.width),) * 2)
            elif image is not picture:
                image.draft(mode, image.size)  # as in Keras, grey is a JPEG's own luminance
            orientation = decode.load_orientation(image)
            plain = decode.in_mode(self._in_8_bits(image), mode)
            source, _ = self._boxes(*decode.upright_size(image))  # a draft is smaller

        plain = decode.resized(plain, orientation, source, (width, height), self.resize)
        if self.fit == "letterbox":  # Pillow fills with black what lies outside the picture
            return plain.crop((-left, -top, self.width - left, self.height - top))
        return plain

    def _in_8_bits(self, image: Image.Image) -> Image.Image:
        from ascend_mnist.pictures.decode import in_8_bits

        if self.is_before_format_3:
            return in_8_bits(image, None, blend_alpha=True)
        return in_8_bits(image, self.white or KERAS_WHITE, bool(self.blend_alpha))

    def _digit(self, picture: Picture) -> Image.Image | None:
        from ascend_mnist.pictures import decode
        from ascend_mnist.pictures.handwriting import WORKING_SIDE, to_mnist

        digit = to_mnist(decode.read_picture(picture, WORKING_SIDE // 2))
        return None if digit is None else Preparation(*self.shape)._fitted(digit)
