"""The one place that opens a picture. However it was saved, it comes out upright, in 8 bits."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Iterable, Iterator

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from ascend_mnist.errors import InputError

MAX_PIXELS = 250_000_000  # above the largest phone sensor
_DECODERS = (PngImageFile, JpegImageFile, BmpImageFile, GifImageFile, PpmImageFile, TiffImageFile)
_SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm"),
    *(".avif", ".heic", ".heif"),  # we cannot read these, and say so instead of skipping them
}
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_TOO_PALE_FOR_WHITE = 200


def is_picture(path: Path) -> bool:
    """Judged by its name alone. Hidden files, such as macOS's ._a.jpg, are not pictures."""
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def find_pictures(paths: Iterable[Path]) -> list[Path]:
    """Files as they are named, and the pictures anywhere within folders, sorted by name."""
    found = []
    for path in paths:
        inside = sorted(_pictures_within(path)) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no pictures.")
        found += inside
    return found


def _pictures_within(top: Path) -> Iterator[Path]:
    visited = set()  # a link may lead back to a folder above it
    for folder, subfolders, names in os.walk(top, followlinks=True):
        visited.add(os.path.realpath(folder))
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith(".") and os.path.realpath(Path(folder, name)) not in visited
        ]
        yield from filter(is_picture, (Path(folder, name) for name in names))


def picture_shape(path: Path) -> tuple[int, int, int]:
    """Height, width and channels (1 or 3) once it is upright, from the file's header."""
    with _opened(path) as picture:
        width, height = picture.size
        if isinstance(picture, TiffImageFile):  # only some Pillows have turned its size already
            width, height = picture.tag_v2[IMAGEWIDTH], picture.tag_v2[IMAGELENGTH]
        # A PNG's own getexif decodes the whole picture.
        if Image.Image.getexif(picture).get(_ORIENTATION_TAG) in _SIDEWAYS:
            width, height = height, width
        return height, width, 1 if _is_grey(picture) else 3


def read_pixels(path: Path, height: int, width: int, channels: int) -> np.ndarray:
    """uint8 [height, width, channels], grey or RGB. The whole picture is stretched to fit."""
    # From three times the size, the result cannot be told from that of a full decode.
    picture = read_picture(path, least_side=3 * max(height, width))
    picture = _in_mode(picture, "L" if channels == 1 else "RGB")
    picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(height, width, channels)


def read_picture(path: Path, least_side: int) -> Image.Image:
    """Upright, in mode L or RGB. A large JPEG may come smaller, but not below `least_side`."""
    with _opened(path) as picture:
        picture.draft(None, (least_side, least_side))  # many times faster than a full decode
        picture.load()
        # Pillow turns a TIFF as it loads it.
        orientation = 1 if picture.format == "TIFF" else picture.getexif().get(_ORIENTATION_TAG)
        plain = _in_8_bits(picture)
        return plain.transpose(_TURNS[orientation]) if orientation in _TURNS else plain


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with _open_header(path) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise InputError(f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels.")
            yield picture
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{path} is not a picture in BMP, GIF, JPEG, PNG, PPM, TIFF or WEBP form."
        ) from None
    except Exception as error:  # decoders raise every kind on damaged bytes
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}") from error


def _open_header(path: Path) -> Image.Image:
    """Image.open refuses a phone's largest photos, unless we change a setting of our caller's."""
    for decoder in _DECODERS:
        with contextlib.suppress(SyntaxError):  # Pillow's word for "not my format"
            return decoder(os.fspath(path))
    return Image.open(path, formats=["WEBP"])


def _is_grey(picture: Image.Image) -> bool:
    if picture.mode in ("P", "PA"):
        return not np.ptp(np.reshape(picture.getpalette() or [], (-1, 3)), axis=1).any()
    return Image.getmodebase(picture.mode) == "L"


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    """Converting to its own mode would copy a whole photo."""
    return picture if picture.mode == mode else picture.convert(mode)


def _in_8_bits(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):  # convert("L") would clip these
        values = np.nan_to_num(np.array(picture, np.float32), copy=False)
        # Cameras and scanners keep 8, 10 or 12 bits in a file that has room for 16.
        brightest = values.max()
        white = next((top for top in (1, 255, 1023, 4095, 65535) if brightest <= top), brightest)
        values *= 255 / white
        return Image.fromarray(values.round(out=values).clip(0, 255, out=values).astype(np.uint8))
    mode = "L" if _is_grey(picture) else "RGB"
    if "A" not in picture.getbands() and "transparency" not in picture.info:
        return _in_mode(picture, mode)
    see_through = _in_mode(picture, "RGBA")
    on_white = _on_background(see_through, mode, "white")
    is_invisible = np.min(on_white.getextrema()) > _TOO_PALE_FOR_WHITE
    return _on_background(see_through, mode, "black") if is_invisible else on_white


def _on_background(picture: Image.Image, mode: str, colour: str) -> Image.Image:
    background = Image.new(mode, picture.size, colour)
    background.paste(picture, mask=picture)
    return background
