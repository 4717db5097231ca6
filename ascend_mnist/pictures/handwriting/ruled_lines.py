"""Removes the lines of ruled and squared paper."""

from __future__ import annotations

import numpy as np

from ascend_mnist.pictures.handwriting.morphology import closed, dilated

_SLOPES = np.linspace(-0.15, 0.15, 21)  # a page held up to 9 degrees from level


def without_ruled_lines(ink: np.ndarray) -> np.ndarray:
    spread = dilated(ink, 1)  # so that a line may wander by a pixel
    wide = -closed(np.pad(-ink, 1), max(1, max(ink.shape) // 24))[1:-1, 1:-1]
    thin = dilated(ink - wide, 1)
    lines = _lines_across(spread, thin) + _lines_across(spread.T, thin.T).T
    return np.where(ink > 1.3 * lines, ink, 0)  # a pen is darker than the line that it crosses


def _lines_across(ink: np.ndarray, thin: np.ndarray) -> np.ndarray:
    """The thin, straight lines that run from left to right, at the tilt that fits best."""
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
