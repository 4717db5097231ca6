"""Finds and opens pictures, and brings them upright, to 8 bits and to a size."""

from __future__ import annotations

import contextlib
import os
import threading
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple, Tuple, Union

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from ascend_mnist.errors import InputError

Picture = Union[Path, str, Image.Image, np.ndarray]
Box = Tuple[int, int, int, int]  # left, top, width, height
_Axis = Tuple[float, float]

MAX_PIXELS = 250_000_000  # above the largest phone sensor
WHITES = (1, 255, 1023, 4095, 65535)  # fractions or a mask, and 8, 10, 12 or 16 bits
# EXIF orientations, by how the upright picture's axes are stored.
_SIDEWAYS, _RIGHT_TO_LEFT, _BOTTOM_TO_TOP = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)
_NUDGE = 1e-6  # settles which pixel a point on an edge belongs to
_ORIENTATION_TAG = 0x0112
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_LIMIT_LOCK = threading.Lock()
_SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm"),
    *(".avif", ".heic", ".heif"),  # we cannot read these, and say so instead of skipping them
}
_OVERSHOOT = 1.2  # resizing in floats can end this far past white
_TOO_PALE_FOR_WHITE = 200


def is_picture(path: Path) -> bool:
    """Judges by the name alone. Hidden files, such as macOS's ._a.jpg, are not pictures."""
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def find_pictures(paths: Iterable[Path]) -> list[Path]:
    """Returns files as they are named, and the pictures anywhere in folders, sorted by name."""
    found = []
    for path in paths:
        inside = sorted(filter(is_picture, walk(path))) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no pictures.")
        found += inside
    return found


def walk(top: Path) -> Iterator[Path]:
    """Yields the files under a folder. It follows links, and skips hidden folders."""
    visited = set()  # a link may lead back to a folder above it
    for folder, subfolders, names in os.walk(top, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in visited
        ]
        yield from (Path(folder, name) for name in names)


@contextlib.contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    """Yields a picture as a Pillow image. A file is not decoded yet, and its errors name it."""
    if not isinstance(picture, (str, os.PathLike)):
        yield picture if isinstance(picture, Image.Image) else _from_array(np.asarray(picture))
        return
    try:
        with _open_header(picture) as image:
            yield image
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{picture} is not a picture in BMP, GIF, JPEG, PNG, PPM, TIFF or WEBP form."
        ) from None
    except Exception as error:  # decoders raise every kind on damaged bytes
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{picture} cannot be read: {reason}") from error


def _open_header(path: Path | str) -> Image.Image:
    """Applies our limit in the place of Pillow's, which refuses a phone's largest photos."""
    with _LIMIT_LOCK:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            image = Image.open(path, formats=_FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = theirs
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise InputError(f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels.")
    return image


def _from_array(array: np.ndarray) -> Image.Image:
    values = array[..., 0] if array.shape[2:] == (1,) else array
    is_grey = values.ndim == 2 and values.dtype in (np.uint8, np.uint16)
    is_colour = values.shape[2:] in ((3,), (4,)) and values.dtype == np.uint8
    if not (values.size and (is_grey or is_colour)):
        raise InputError(
            f"The array is {array.dtype} {list(array.shape)}. A picture must be uint8 from 0 to "
            "255: [height, width, 3] in RGB order, or [height, width] for grey."
        )
    return Image.fromarray(values)


class Header(NamedTuple):
    height: int  # once it is upright
    width: int
    channels: int  # 1 or 3
    is_deep: bool


def read_header(picture: Picture) -> Header:
    """Describes a picture, and does not decode it."""
    with opened(picture) as image:
        return Header(*upright_size(image), 1 if _is_grey(image) else 3, _is_deep(image))


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Returns the height and width that the picture has once it is turned."""
    width, height = image.size
    if isinstance(image, TiffImageFile):
        if not image.tile:  # it is loaded, and so turned
            return height, width
        width, height = image.tag_v2[IMAGEWIDTH], image.tag_v2[IMAGELENGTH]
    # A PNG's own getexif decodes the whole picture.
    is_sideways = Image.Image.getexif(image).get(_ORIENTATION_TAG) in _SIDEWAYS
    return (width, height) if is_sideways else (height, width)


def read_picture(picture: Picture, least_side: int) -> Image.Image:
    """Reads a picture to look at: upright, in mode L or RGB, with its own depth and transparency.

    A large JPEG may come smaller, but not below `least_side`.
    """
    with opened(picture) as image:
        if image is not picture:
            image.draft(None, (least_side, least_side))  # many times faster than a full decode
        orientation = load_orientation(image)
        return _turned(in_8_bits(image, None, blend_alpha=True), orientation)


def load_orientation(image: Image.Image) -> int:
    """Decodes a picture, and returns the EXIF orientation that is still to be applied."""
    image.load()  # which turns a TIFF
    return 1 if image.format == "TIFF" else image.getexif().get(_ORIENTATION_TAG, 1)


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    if orientation not in range(2, 9):
        return image
    bare = image.copy()
    bare.info.clear()  # exif_transpose encodes the other tags again, and fails on odd ones
    bare.getexif()[_ORIENTATION_TAG] = orientation
    return ImageOps.exif_transpose(bare)


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        return not np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any()
    return Image.getmodebase(image.mode) == "L"


def _is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits, which Pillow's `convert` would clip."""
    return image.mode.startswith(("I", "F"))


def stored_values(path: Path) -> np.ndarray:
    with opened(path) as image:
        return np.nan_to_num(np.asarray(image))


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Converts only if needed, since `convert` would copy a whole photo."""
    return image if image.mode == mode else image.convert(mode)


def in_8_bits(image: Image.Image, white: float | None, blend_alpha: bool) -> Image.Image:
    """Converts to mode L or RGB. `white` is the dataset's, or None to scale the picture alone."""
    if _is_deep(image):
        values = np.nan_to_num(np.asarray(image)).clip(0, None)
        if white is not None:
            return Image.fromarray(scaled(values, white_of(values, white)))
        white = next((each for each in WHITES if values.max() <= each), values.max())
        return Image.fromarray(np.rint(values.astype(np.float32) * (255 / white)).astype(np.uint8))

    mode = "L" if _is_grey(image) else "RGB"
    if "A" in image.getbands() or "transparency" in image.info:
        image = in_mode(image, "RGBA")
        if blend_alpha:
            on_white = _on_background(image, mode, "white")
            is_invisible = np.min(on_white.getextrema()) > _TOO_PALE_FOR_WHITE
            image = _on_background(image, mode, "black") if is_invisible else on_white
    image = in_mode(image, mode)
    is_mask = white == 1 and np.max(image.getextrema()) <= 1
    return image.point(lambda value: 255 * value) if is_mask else image


def _on_background(image: Image.Image, mode: str, colour: str) -> Image.Image:
    background = Image.new(mode, image.size, colour)
    background.paste(image, mask=image)
    return background


def least_white(peak: float, dtype: np.dtype) -> int:
    """Returns the smallest usual white that holds the value `peak`."""
    room = _OVERSHOOT if dtype.kind == "f" and peak <= 255 * _OVERSHOOT else 1
    return next((white for white in WHITES if peak <= white * room), WHITES[-1])


def white_of(values: np.ndarray, recorded: float) -> float:
    """Returns the white of new values: the recorded one, unless they cannot be on its scale."""
    least = least_white(float(values.max()), values.dtype)
    if values.dtype.kind == "f" and least <= 255 and (least == 1 or recorded not in WHITES[2:4]):
        return least
    if values.dtype.itemsize == 1:
        return 1 if least == recorded == 1 else 255
    if recorded > 255 or least <= recorded:
        return recorded
    return 255 if least == 255 else WHITES[-1]


def scaled(values: np.ndarray, white: float) -> np.ndarray:
    """Converts values from 0 to `white` to uint8."""
    if white == 255 and values.dtype == np.uint8:
        return values
    pixels = np.empty(values.shape, np.uint8)
    blocks = 1 + values.size // 2**19  # so that the floats take little memory
    for block, target in zip(np.array_split(values, blocks), np.array_split(pixels, blocks)):
        block = block.astype(np.float32).clip(0, white)
        # Of more bits, the highest 8 are kept, as in Keras and OpenCV.
        target[...] = (
            block // ((white + 1) // 256) if white > 255 else np.rint(block * (255 / white))
        )
    return pixels


def resized(
    image: Image.Image, orientation: int, box: Box, size: tuple[int, int], method: str
) -> Image.Image:
    """Resizes the part `box` of the upright picture to (width, height).

    "bilinear" and "nearest" sample as `tf.image.resize` does. They copy only the pixels that they
    need, since turning or cropping a whole photo takes as long as decoding it.
    """
    left, top, width, height = box
    if method == "smooth" or (width, height) == size:
        image = _turned(image, orientation)
        if image.size != (width, height):
            image = image.crop((left, top, left + width, top + height))
        return image.resize(size, Image.Resampling.BILINEAR)  # which widens to average all pixels
    x_step, y_step = width / size[0], height / size[1]

    def sample(right: float, down: float) -> Image.Image:
        """Takes the pixel at each centre of the result, moved by so many of the source's pixels."""
        x, y = (x_step, left + right + _NUDGE), (y_step, top + down + _NUDGE)
        return _sampled(image, orientation, x, y, size)

    def second_weights(length: int, step: float) -> np.ndarray:
        places = (np.arange(length) + 0.5) * step - 0.5
        weights = places - np.floor(places + _NUDGE)
        weights[places + _NUDGE < 0] = 1  # the first pixel lies outside the box
        weights[places > round(length * step) - 1] = 0  # the second does
        return weights.astype(np.float32)[:, None]

    if method == "nearest":
        return sample(0, 0)
    # Pillow's own bilinear transform rounds down.
    across, down = second_weights(size[0], x_step), second_weights(size[1], y_step)[:, None]
    across = np.repeat(across, len(image.getbands()), axis=1)  # NumPy is slow on a short last axis
    lines = []
    for y in (-0.5, 0.5):
        first, second = (np.atleast_3d(np.asarray(sample(x, y), np.float32)) for x in (-0.5, 0.5))
        lines.append(first + (second - first) * across)
    return _from_array(np.rint(lines[0] + (lines[1] - lines[0]) * down).astype(np.uint8))


def _sampled(
    image: Image.Image, orientation: int, x: _Axis, y: _Axis, size: tuple[int, int]
) -> Image.Image:
    """Takes a grid of pixels. `x` and `y` are its step and its start in the upright picture."""
    is_sideways = orientation in _SIDEWAYS
    width, height = image.size[::-1] if is_sideways else image.size
    if orientation in _RIGHT_TO_LEFT:
        x = (-x[0], width - x[1])
    if orientation in _BOTTOM_TO_TOP:
        y = (-y[0], height - y[1])
    if is_sideways:
        x, y, size = y, x, size[::-1]
    grid = image.transform(size, Image.Transform.AFFINE, (x[0], 0, x[1], 0, *y))
    return grid.transpose(Image.Transpose.TRANSPOSE) if is_sideways else grid
