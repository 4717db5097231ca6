"""Draws contact sheets, which are grids of pictures with captions."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from ascend_mnist.pictures.decode import read_picture

if TYPE_CHECKING:
    from ascend_mnist.pictures.dataset import Split

_TILE = 56
_CAPTION, _GAP = 14, 6
_LONGEST_NAME = 20
_MOST_MISTAKES = 400
_SIGNATURE = ("Software", "ascend-mnist")


def write_sheet(path: Path, tiles: Sequence[Image.Image], captions: Sequence[str]) -> None:
    """Writes tiles of one size as a PNG."""
    tile_width, tile_height = tiles[0].size if tiles else (_TILE, _TILE)
    measure = ImageDraw.Draw(Image.new("RGB", (1, 1))).textlength
    width = math.ceil(max([tile_width, *map(measure, set(captions))])) + _GAP
    height = tile_height + _CAPTION + _GAP
    columns = max(1, math.ceil(math.sqrt(len(tiles) * height / width)))
    rows = max(1, math.ceil(len(tiles) / columns))
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "gainsboro")
    pen = ImageDraw.Draw(sheet)
    for index, (tile, caption) in enumerate(zip(tiles, captions)):
        left, top = _GAP + index % columns * width, _GAP + index // columns * height
        sheet.paste(tile, (left, top))
        pen.text((left, top + tile.height + 1), caption, fill="black")
    signature = PngInfo()
    signature.add_text(*_SIGNATURE)
    sheet.save(path, format="PNG", compress_level=1, pnginfo=signature)


def is_sheet(path: Path) -> bool:
    """Says whether we wrote this file, and so may replace it."""
    with path.open("rb") as file:
        return "\0".join(_SIGNATURE).encode() in file.read(128)


def drawable_names(class_names: Sequence[str]) -> list[str]:
    """Replaces a name by its class number if Pillow's own Latin font cannot draw it."""
    return [
        name[:_LONGEST_NAME] if name.isascii() and name.isprintable() else f"#{number}"
        for number, name in enumerate(class_names)
    ]


def write_mistakes(
    path: Path, test: Split, answers: np.ndarray, class_names: Sequence[str]
) -> None:
    wrong = np.flatnonzero(answers != test.labels)[:_MOST_MISTAKES]
    names = drawable_names(class_names)
    captions = [f"{names[test.labels[row]]} as {names[answers[row]]}" for row in wrong]
    write_sheet(path, [_as_tile(test.images[row]) for row in wrong], captions)


def before_and_after(picture: Path, image: np.ndarray | None) -> Image.Image:
    """Draws a picture beside what the model saw of it."""
    tile = Image.new("RGB", (2 * _TILE, _TILE), "gainsboro")
    tile.paste(_fitted(read_picture(picture, _TILE)))
    if image is not None:
        tile.paste(_as_tile(image), (_TILE, 0))
    return tile


def _as_tile(image: np.ndarray) -> Image.Image:
    """Makes a tile of uint8 [height, width, channels]."""
    return _fitted(Image.fromarray(image[..., 0] if image.shape[2] == 1 else image))


def _fitted(picture: Image.Image) -> Image.Image:
    """Scales a picture to a tile. A small one keeps its pixels sharp."""
    scale = _TILE / max(picture.size)
    width, height = (max(1, round(scale * side)) for side in picture.size)
    resampling = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BOX
    return picture.resize((width, height), resampling)
