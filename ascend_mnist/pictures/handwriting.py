"""Finds one handwritten character in a photo, and draws it as MNIST does.

1. Take the colour channel with the most contrast.
2. Zoom in on the sharp edges of narrow marks.
3. Separate the ink from the paper, and the character from grain, specks, shadows and ruled lines.
4. Draw it in a box of 20x20 pixels, centred by its mass in 28x28.
"""

from __future__ import annotations

import math

import numpy as np
from PIL import Image, ImageOps

from ascend_mnist.pictures.morphology import (
    blurred,
    border,
    bounds,
    closed,
    components,
    dilated,
    gradient_magnitude,
    local_mean,
    resized,
    sharpness,
)

WORKING_SIDE = 1024  # pixels: enough for a ballpoint's line in a photo of a whole page
_SIDE, _BOX = 28, 20
_STROKE = 2.2  # pixels within the box: a typical MNIST stroke

# The longer side, in pixels, of each way to look at a picture.
_SEARCH_SIDE = 256  # a ballpoint's line on a whole page still shows
_FINE_SIDE = 128
_COARSE_SIDE = 48  # heavy grain averages away
_SMALLEST_CLOSE_UP = 64  # pixels of the picture. In less, grain looks like strokes
_WIDEST_EDGE = 5  # pixels, in the search. A shadow's edge is wider
_FEWEST_EDGES = 16  # pixels of them. Fewer are grain, or what is left of a ruled line
_SMOOTHEST_PAPER = 0.0011  # the gradient that rounding to 8 bits leaves
_LEGIBLE = 6  # the signal-to-noise ratio that grain alone does not reach
_CLEAR = 14  # the ratio past which a coarser look gains nothing
_SOFTEST_EDGE = 1 / 14  # of the close-up's side. Only a shadow's edge is wider

_DARKEST_PAPER = 0.3  # dividing by less would only magnify the camera's noise

_FAINTEST_STROKE = 0.22  # of the strongest one. A ballpoint fades this much within one digit
_SMALLEST_PIECE = 0.06  # of the main mark's area. Anything less is a speck
_DULLEST_PIECE = 0.005  # of the main mark's weight. The edge of a desk has less
_WIDEST_GAP = 0.4  # of the digit's length, as between the bar and the body of a 5

_SLOPES = np.linspace(-0.15, 0.15, 21)  # a page held up to 9 degrees from level


def to_mnist(picture: Image.Image) -> np.ndarray | None:
    """Returns uint8 [28, 28, 1], or None if the picture holds no digit."""
    grey = _clearest_channel(picture)
    for image in (grey, 1 - grey):
        if _is_prepared(image):
            return _as_pixels(image)
    digit = _find_digit(grey)
    if digit is None:
        return None
    small = resized(_thickened(digit), _BOX)
    return _as_pixels(_centred(1.15 * small / small.max()))  # MNIST's strokes saturate


def _clearest_channel(picture: Image.Image) -> np.ndarray:
    """Returns the channel with the most edges, from 0 to 1. In grey, red on green can vanish."""
    if np.max(picture.getextrema()) < 16:  # a mask of 0s and 1s, or only its low bits are used
        picture = ImageOps.autocontrast(picture)
    picture = picture.reduce(math.ceil(max(picture.size) / WORKING_SIDE))
    channels = [np.asarray(channel, np.float32) / 255 for channel in picture.split()]
    return max(
        channels, key=lambda channel: np.square(gradient_magnitude(resized(channel, 64))).sum()
    )


def _is_prepared(ink: np.ndarray) -> bool:
    """Whether it is drawn as MNIST is. Drawing it a second time would only blur it."""
    if ink.shape != (_SIDE, _SIDE) or ink.max() < 0.9:
        return False
    is_boxed = _BOX - 3 <= max(ink[bounds(ink > 0)].shape) <= _BOX
    return bool(is_boxed and np.abs(_centre_of_mass(ink) - _SIDE / 2).max() < 1)


def _thickened(digit: np.ndarray) -> np.ndarray:
    """Widens thin strokes to MNIST's. A hairline would fade to nothing in 20 pixels."""
    digit = resized(digit, 6 * _BOX)  # room to thicken by a fraction of a pixel
    outline = gradient_magnitude(np.pad(digit, 1)).sum()
    stroke = float(2 * digit.sum() / outline)
    share = _STROKE / _BOX
    # Dilating by a square adds about 2.5 radii to a stroke, on average over its directions.
    radius = round((share * max(digit.shape) - stroke) / (1 - share) / 2.5)
    return dilated(np.pad(digit, radius), radius) if radius > 0 else digit


def _centre_of_mass(ink: np.ndarray) -> np.ndarray:
    return np.asarray((np.indices(ink.shape) * ink).sum(axis=(1, 2)) / ink.sum())


def _centred(small: np.ndarray) -> np.ndarray:
    corner = np.round(_SIDE / 2 - _centre_of_mass(small)).astype(int)
    top, left = np.clip(corner, 0, _SIDE - np.array(small.shape))
    image = np.zeros((_SIDE, _SIDE))
    image[top : top + small.shape[0], left : left + small.shape[1]] = small
    return image


def _as_pixels(ink: np.ndarray) -> np.ndarray:
    return np.round(255 * np.clip(ink, 0, 1)).astype(np.uint8)[..., None]


def _find_digit(grey: np.ndarray) -> np.ndarray | None:
    """Returns the digit's ink from 0 to 1, cropped to it, or None for a blank page."""
    paper = border(blurred(grey))
    # Ink covers a tenth of a tight crop, so its mean stands out from that of the border.
    is_tight_crop = abs(grey.mean() - paper.mean()) > max(2 * paper.std(), 0.1 * np.ptp(grey))
    best: float = 0
    digit = None
    for side in (_COARSE_SIDE, _FINE_SIDE) if is_tight_crop else (_FINE_SIDE, _COARSE_SIDE):
        look = _look_at(_close_up(grey) if side == _FINE_SIDE else grey, side)
        if look[0] > best:
            best, digit = look
        if best > _CLEAR:
            break
    return digit if best > _LEGIBLE else None


def _close_up(grey: np.ndarray) -> np.ndarray:
    """Crops to the sharp edges of narrow marks. They hold the digit, if there is one."""
    if max(grey.shape) <= _SMALLEST_CLOSE_UP:
        return grey
    small = blurred(resized(grey, min(_SEARCH_SIDE, max(grey.shape))))
    edges = _without_background(sharpness(small, _WIDEST_EDGE))
    radius = max(small.shape) // 24  # wider than a pen, and narrower than a page's margin
    dark, light = (
        gradient_magnitude(closed(shades, radius) - shades) for shades in (small, -small)
    )
    narrow_edges = np.minimum(edges, np.maximum(dark, light))
    outline = _main_mark(edges > _faintest_stroke(narrow_edges), narrow_edges)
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
    """Returns the main mark's signal-to-noise ratio, and its ink."""
    side = min(side, max(close_up.shape) * side // _COARSE_SIDE)  # enlarging adds no detail
    grey = blurred(resized(close_up, side))
    ink = _without_background(_find_ink(grey))
    mark = _strokes(ink)
    outline = dilated(mark, 1) & dilated(~mark, 1)
    if not outline.any():
        return 0, None
    ink = ink / np.percentile(ink[mark], 70)
    if _is_stray(mark, outline, ink):
        return 0, None
    # Each part of a stroke is measured against the ink near it, so a faint part counts in full.
    nearby = dilated(ink * mark, max(1, max(mark[bounds(mark)].shape) // 10))
    ink = ink / np.clip(nearby, 0.2, 1)
    ink = np.interp(ink, (0.2, 0.9), (0, 1)) * dilated(mark, 1)  # MNIST's strokes are solid
    return _signal_to_noise(outline, gradient_magnitude(grey)), ink[bounds(ink > 0.15)]


def _strokes(ink: np.ndarray) -> np.ndarray:
    """Marks the character: ink that is twice as strong as the grain and shadows on the border."""
    faintest, on_border = _faintest_stroke(ink), border(ink).max()
    if on_border < 2.3 * faintest:  # past half the character's strength, it is the character
        faintest = np.clip(2 * on_border, faintest / 2, 2 * faintest)
    return _main_mark(ink > faintest, gradient_magnitude(ink))


def _signal_to_noise(outline: np.ndarray, edges: np.ndarray) -> float:
    """Returns how many times steeper the mark's edges are than the paper's grain."""
    # In a tight crop, as little as a tenth of the picture is bare paper.
    grain = max(np.percentile(edges, 10), _SMOOTHEST_PAPER)
    return float(np.percentile(edges[outline], 75) / grain)


def _is_stray(mark: np.ndarray, outline: np.ndarray, ink: np.ndarray) -> bool:
    """Whether it is a speck, a flat line, a blot, or a shadow: a soft band that meets the edge."""
    height, width = mark[bounds(mark)].shape
    side, length = max(mark.shape), max(height, width)
    perimeter = outline.sum() / 2  # the outline is two pixels thick
    thickness = 2 * mark.sum() / perimeter
    if height < side / 6 or height < width / 5 or thickness > length / 3:
        return True
    edge_width = 1 / np.percentile(gradient_magnitude(ink)[outline], 75)
    is_soft = edge_width > _SOFTEST_EDGE * max(side, _COARSE_SIDE)
    return bool(is_soft and perimeter < 2.5 * length and border(mark).any())


def _find_ink(grey: np.ndarray) -> np.ndarray:
    """Returns 0 for paper, and more for ink, whether the ink is dark or light."""
    if _is_ink_light(grey):
        grey = 1 - grey
    paper = _paper(grey)
    return np.asarray((paper - grey) / np.maximum(paper, _DARKEST_PAPER))


def _is_ink_light(grey: np.ndarray) -> bool:
    """Whether the ink is lighter than the paper. No single sign suits every pen and paper."""
    fine_pen, marker = (_vote_of_edges(grey, max(1, max(grey.shape) // part)) for part in (32, 3))
    paper = border(grey)
    above_border = (grey.mean() - paper.mean()) / (paper.std() + 1e-6)
    # Each edge vote is from -1 to 1, so the border can at most match the two of them.
    return fine_pen + marker + float(np.clip(above_border / 2, -2, 2)) > 0


def _vote_of_edges(grey: np.ndarray, radius: int) -> float:
    """Returns up to 1 if the sharp edges are lighter than their area, and down to -1 if darker.

    Ink covers less than half of any area, so its edges are on its own side of the area's mean.
    Grain and the edge of a shadow lie on both sides equally, and cancel out.
    """
    votes = _sharp_edges(grey, radius) * (grey - local_mean(_on_more_paper(grey, radius), radius))
    return float(votes.sum() / (np.abs(votes).sum() or 1))


def _paper(grey: np.ndarray) -> np.ndarray:
    """Fills in the strokes, and no wider than they need: a wide filling takes shadows for ink."""
    widest = max(1, max(grey.shape) // 4)
    # A stroke that lies along the edge of a tight crop is narrow only with paper beyond it.
    is_cropped = border(closed(grey, widest) - grey).max() > 0.4 * np.ptp(grey)
    page = _on_more_paper(grey, 1) if is_cropped else np.pad(grey, 1, "edge")
    edges = _sharp_edges(grey)

    def filled(radius: int) -> np.ndarray:
        return closed(page, radius)[1:-1, 1:-1]

    def edges_removed(radius: int) -> float:
        return float(np.maximum(edges - _sharp_edges(filled(radius)), 0).sum())

    enough = 0.7 * edges_removed(widest)  # the rest are at corners, or belong to shadows
    radius = 1
    while radius < widest and edges_removed(radius) < enough:
        radius += 1 + radius // 4
    return filled(min(2 * radius, widest))  # the ink is wider where two strokes meet


def _sharp_edges(grey: np.ndarray, widest: int = 0) -> np.ndarray:
    """Weights edges by their fourth power, so that a pen's outweigh grain and shadows."""
    widest = max(widest, max(grey.shape) // 12, 4)  # pixels. A blurred stroke's edge is narrower
    return np.asarray(np.square(np.square(sharpness(grey, widest))))


def _on_more_paper(grey: np.ndarray, margin: int) -> np.ndarray:
    return np.pad(grey, margin, constant_values=np.median(border(grey)))


def _without_background(values: np.ndarray) -> np.ndarray:
    """Takes off ruled lines, and the level that grain gives to bare paper."""
    # Bare paper is most of the picture or, around a bold digit, most of its border.
    grain = float(min(np.percentile(values, 35), np.median(border(values))))
    return _without_ruled_lines(np.maximum(values - grain, 0))


def _faintest_stroke(values: np.ndarray) -> float:
    """Returns the least value of a stroke. A speck has too few pixels to affect it."""
    return float(_FAINTEST_STROKE * np.sort(values, axis=None)[-1 - max(values.shape) // 4])


def _main_mark(marked: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Selects the mark with the most `edges`, and the pieces near it."""
    labels = components(marked)
    areas = np.bincount(labels.ravel(), marked.ravel())
    weights = np.bincount(labels.ravel(), (marked * np.square(edges)).ravel())
    weights[np.unique(border(labels))] /= 4  # these are more often a shadow or the page's edge
    main = weights.argmax()
    is_piece = (areas > _SMALLEST_PIECE * areas[main]) & (weights > _DULLEST_PIECE * weights[main])

    mark = marked & (labels == main)
    while mark.any():
        reach = round(_WIDEST_GAP * max(mark[bounds(mark)].shape))
        near = np.isin(np.arange(len(areas)), labels[dilated(mark, reach)])
        pieces = (near & is_piece)[labels]
        if not (pieces & ~mark).any():
            break
        mark |= pieces
    return np.asarray(mark)


def _without_ruled_lines(ink: np.ndarray) -> np.ndarray:
    spread = dilated(ink, 1)  # so that a line may wander by a pixel
    wide = -closed(np.pad(-ink, 1), max(1, max(ink.shape) // 24))[1:-1, 1:-1]
    thin = dilated(ink - wide, 1)
    lines = _lines_across(spread, thin) + _lines_across(spread.T, thin.T).T
    return np.where(ink > 1.3 * lines, ink, 0)  # a pen is darker than the line that it crosses


def _lines_across(ink: np.ndarray, thin: np.ndarray) -> np.ndarray:
    """Finds the thin, straight lines that run from left to right, at the tilt that fits best."""
    height, width = ink.shape
    if (ink.max(axis=0) > ink.max() / 8).mean() < 0.9:  # nothing reaches across: save the search
        return np.zeros_like(ink)
    rows, columns = np.ogrid[:height, :width]

    def tilted_rows(slope: float) -> np.ndarray:
        return np.clip(rows + np.round(slope * (columns - width / 2)).astype(int), 0, height - 1)

    def profile(values: np.ndarray, slope: float, share: float) -> np.ndarray:
        """For each tilted row, the value that all but `share` of its length reaches."""
        samples = np.sort(values[tilted_rows(slope)[:, ::4], columns[:, ::4]])
        return samples[:, [int(share * samples.shape[1])]]

    slope = max(_SLOPES, key=lambda slope: np.square(profile(ink, slope, 0.1)).sum())
    typical = profile(thin, slope, 0.5)
    lines = np.where(profile(ink, slope, 0.1) > typical / 2, typical, 0)
    is_single = np.ptp(np.flatnonzero(lines >= lines.max() / 4)) < max(ink.shape) / 8
    if is_single and lines.max() > ink.max() / 2:  # the stem or bar of a tightly cropped digit
        return np.zeros_like(ink)
    return np.asarray(lines[tilted_rows(-slope), 0])
