"""Separates ink from paper. Paper is what remains once the narrow marks are filled in."""

from __future__ import annotations

import numpy as np

from ascend_mnist.pictures.handwriting.morphology import border, closed, local_mean, sharpness

_DARKEST_PAPER = 0.3  # dividing by less would only magnify the camera's noise


def find_ink(grey: np.ndarray) -> np.ndarray:
    """0 for paper, and more for ink, whether the ink is dark or light."""
    if _is_ink_light(grey):
        grey = 1 - grey
    paper = _paper(grey)
    return np.asarray((paper - grey) / np.maximum(paper, _DARKEST_PAPER))


def _is_ink_light(grey: np.ndarray) -> bool:
    """Three votes, as no single one suits every pen and paper."""
    fine_pen, marker = (_vote_of_edges(grey, max(1, max(grey.shape) // part)) for part in (32, 3))
    # Each edge vote is from -1 to 1, so the border can at most match the two of them.
    return fine_pen + marker + float(np.clip(border_contrast(grey) / 2, -2, 2)) > 0


def _vote_of_edges(grey: np.ndarray, radius: int) -> float:
    """Ink covers less than half of any area, so its edges are on its own side of the area's mean.

    Grain and the edge of a shadow lie on both sides equally, and cancel out.
    """
    votes = _sharp_edges(grey, radius) * (grey - local_mean(_on_more_paper(grey, radius), radius))
    return float(votes.sum() / (np.abs(votes).sum() or 1))


def border_contrast(grey: np.ndarray) -> float:
    """How much lighter the picture is than its border, in standard deviations of the border."""
    paper = border(grey)
    return float((grey.mean() - paper.mean()) / (paper.std() + 1e-6))


def _paper(grey: np.ndarray) -> np.ndarray:
    """Fills no wider than the strokes need, as a wide filling takes shadows for ink too."""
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
    """A fourth power, so that the pen's edges count for far more than grain and shadows."""
    widest = max(widest, max(grey.shape) // 12, 4)  # pixels. A blurred stroke's edge is narrower
    return np.asarray(np.square(np.square(sharpness(grey, widest))))


def _on_more_paper(grey: np.ndarray, margin: int) -> np.ndarray:
    return np.pad(grey, margin, constant_values=np.median(border(grey)))
