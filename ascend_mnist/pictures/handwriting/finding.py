"""Finds the digit: first its place in the whole picture, and then its strokes in a close-up."""

from __future__ import annotations

import numpy as np

from ascend_mnist.pictures.handwriting.ink import border_contrast, find_ink
from ascend_mnist.pictures.handwriting.marks import faintest_stroke, main_mark, without_background
from ascend_mnist.pictures.handwriting.morphology import (
    blurred,
    border,
    bounds,
    closed,
    dilated,
    resized,
    sharpness,
    steepness,
)

# The longer side, in pixels, of each way to look at a picture.
_SEARCH_SIDE = 256  # a ballpoint's line on a whole page still shows
_FINE_SIDE = 128
_COARSE_SIDE = 48  # heavy grain averages away
_SMALLEST_CLOSE_UP = 64  # pixels of the picture. In less, grain looks like strokes
_WIDEST_EDGE = 5  # pixels, in the search. A shadow's edge is wider
_FEWEST_EDGES = 16  # pixels of them. Fewer are grain, or what is left of a ruled line
_SMOOTHEST_PAPER = 0.0011  # the steepness that rounding to 8 bits leaves
_LEGIBLE = 6  # the clarity that grain alone does not reach
_CLEAR = 14  # the clarity past which a coarser look gains nothing
_SOFTEST_EDGE = 1 / 14  # of the close-up's side. Only a shadow's edge is wider


def find_digit(grey: np.ndarray) -> np.ndarray | None:
    """The digit's ink from 0 to 1, cropped to it, or None for a blank page."""
    is_tight_crop = abs(border_contrast(blurred(grey))) > 2  # much ink within an even border
    clarity: float = 0
    digit = None
    for side in (_COARSE_SIDE, _FINE_SIDE) if is_tight_crop else (_FINE_SIDE, _COARSE_SIDE):
        look = _look_at(_close_up(grey) if side == _FINE_SIDE else grey, side)
        if look[0] > clarity:
            clarity, digit = look
        if clarity > _CLEAR:
            break
    return digit if clarity > _LEGIBLE else None


def _close_up(grey: np.ndarray) -> np.ndarray:
    """The part around the sharp edges of narrow marks. It holds the digit, if there is one."""
    if max(grey.shape) <= _SMALLEST_CLOSE_UP:
        return grey
    small = blurred(resized(grey, min(_SEARCH_SIDE, max(grey.shape))))
    edges = without_background(sharpness(small, _WIDEST_EDGE))
    radius = max(small.shape) // 24  # wider than a pen, and narrower than a page's margin
    dark, light = (steepness(closed(shades, radius) - shades) for shades in (small, -small))
    narrow_edges = np.minimum(edges, np.maximum(dark, light))
    outline = main_mark(edges > faintest_stroke(narrow_edges), narrow_edges)
    if outline.sum() < _FEWEST_EDGES:
        return grey
    scale = max(grey.shape) / max(small.shape)
    length = scale * max(outline[bounds(outline)].shape)
    # Half its length on each side, for faint strokes that the search missed. A speck stays small.
    margin = max(length, _SMALLEST_CLOSE_UP - length, max(grey.shape) / 16) / 2
    rows, columns = (
        slice(max(0, int(scale * span.start - margin)), int(scale * span.stop + margin) + 1)
        for span in bounds(outline)
    )
    return grey[rows, columns]


def _look_at(close_up: np.ndarray, side: int) -> tuple[float, np.ndarray | None]:
    """The main mark's clarity, and its ink."""
    side = min(side, max(close_up.shape) * side // _COARSE_SIDE)  # enlarging adds no detail
    grey = blurred(resized(close_up, side))
    ink = without_background(find_ink(grey))
    mark = _strokes(ink)
    outline = dilated(mark, 1) & dilated(~mark, 1)
    if not outline.any():
        return 0, None
    ink = ink / np.percentile(ink[mark], 70)
    if _is_stray(mark, outline, ink):
        return 0, None
    ink = np.interp(ink, (0.2, 0.9), (0, 1)) * dilated(mark, 1)  # MNIST's strokes are solid
    return _clarity(outline, steepness(grey)), ink[bounds(ink > 0.15)]


def _strokes(ink: np.ndarray) -> np.ndarray:
    """Faint ink that leaves the picture is a shadow, and then a stroke must be darker than it."""
    faintest = faintest_stroke(ink)
    if faintest < border(ink).max() < 2.3 * faintest:  # up to half as strong as the digit
        faintest *= 2
    return main_mark(ink > faintest, steepness(ink))


def _clarity(outline: np.ndarray, edges: np.ndarray) -> float:
    """How many times steeper the mark's edges are than the paper's grain."""
    # In a tight crop, as little as a tenth of the picture is bare paper.
    grain = max(np.percentile(edges, 10), _SMOOTHEST_PAPER)
    return float(np.percentile(edges[outline], 75) / grain)


def _is_stray(mark: np.ndarray, outline: np.ndarray, ink: np.ndarray) -> bool:
    """A speck, a flat line, a blot, or a shadow: a soft band that leaves the picture."""
    height, width = mark[bounds(mark)].shape
    side, length = max(mark.shape), max(height, width)
    perimeter = outline.sum() / 2  # the outline is two pixels thick
    thickness = 2 * mark.sum() / perimeter
    if height < side / 6 or height < width / 5 or thickness > length / 3:
        return True
    edge_width = 1 / np.percentile(steepness(ink)[outline], 75)
    is_soft = edge_width > _SOFTEST_EDGE * max(side, _COARSE_SIDE)
    return bool(is_soft and perimeter < 2.5 * length and border(mark).any())
