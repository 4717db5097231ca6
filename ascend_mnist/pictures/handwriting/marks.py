"""Tells the digit from the other marks on a page: grain, specks, ruled lines and page edges."""

from __future__ import annotations

import numpy as np

from ascend_mnist.pictures.handwriting.morphology import border, bounds, components, dilated
from ascend_mnist.pictures.handwriting.ruled_lines import without_ruled_lines

_FAINTEST_STROKE = 0.22  # of the strongest one. A ballpoint fades this much within one digit
_SMALLEST_PIECE = 0.06  # of the main mark's area. Anything less is a speck
_DULLEST_PIECE = 0.005  # of the main mark's weight. The edge of a desk has less
_WIDEST_GAP = 0.4  # of the digit's length, as between the bar and the body of a 5


def without_background(values: np.ndarray) -> np.ndarray:
    """Takes off ruled lines, and the level that grain gives to bare paper."""
    # Bare paper is most of the picture or, around a bold digit, most of its border.
    grain = float(min(np.percentile(values, 35), np.median(border(values))))
    return without_ruled_lines(np.maximum(values - grain, 0))


def faintest_stroke(values: np.ndarray) -> float:
    """The least value that belongs to a stroke. A speck has too few pixels to affect it."""
    return float(_FAINTEST_STROKE * np.sort(values, axis=None)[-1 - max(values.shape) // 4])


def main_mark(marked: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The mark with the most `edges`, and the pieces near it. All False if nothing is marked."""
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
