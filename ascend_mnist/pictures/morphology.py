"""The few image operations that finding ink needs, fast for any window size."""

from __future__ import annotations

import numpy as np
from PIL import Image


def resized(values: np.ndarray, longer_side: int) -> np.ndarray:
    height, width = (max(1, round(size * longer_side / max(values.shape))) for size in values.shape)
    picture = Image.fromarray(np.asarray(values, np.float32))
    return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))


def dilated(values: np.ndarray, radius: int) -> np.ndarray:
    """Takes the maximum within a square around each pixel."""
    return _window_maxima(np.pad(values, radius, "edge"), 2 * radius + 1)


def closed(values: np.ndarray, radius: int) -> np.ndarray:
    """Fills each dark mark that is narrower than the square. Shadows and slopes stay."""
    width = 2 * radius + 1
    return -_window_maxima(-_window_maxima(np.pad(values, 2 * radius, "edge"), width), width)


def _window_maxima(values: np.ndarray, width: int) -> np.ndarray:
    covered = 1
    while covered < width:  # doubling, so a wide window costs little more than a narrow one
        step = min(covered, width - covered)
        values = np.maximum(values[step:], values[:-step])
        values = np.maximum(values[:, step:], values[:, :-step])
        covered += step
    return values


def components(mask: np.ndarray) -> np.ndarray:
    """Numbers each set of touching pixels from 1. It joins runs, as they are few."""
    changes = np.diff(np.pad(mask, ((0, 0), (1, 1))).astype(np.int8)).ravel()
    starts, ends = np.flatnonzero(changes == 1), np.flatnonzero(changes == -1)
    stride = mask.shape[1] + 1
    firsts_above = np.searchsorted(ends, starts - stride).tolist()
    ends_above = np.searchsorted(starts, ends - stride, side="right").tolist()
    parents = list(range(len(starts)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for run, (first, end) in enumerate(zip(firsts_above, ends_above)):
        for above in range(first, end):
            parents[root(run)] = root(above)
    numbers = np.unique([root(run) for run in range(len(parents))], return_inverse=True)[1] + 1
    labels = np.zeros(mask.shape, np.int32)
    labels[mask] = np.repeat(numbers, ends - starts)
    return labels


def bounds(mask: np.ndarray) -> tuple[slice, slice]:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def blurred(values: np.ndarray) -> np.ndarray:
    """Mixes each pixel with its neighbours, as 1:2:1 in both directions."""
    values = np.pad(values, 1, "edge")
    rows = values[:-2] + 2 * values[1:-1] + values[2:]
    return np.asarray((rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16)


def local_mean(padded: np.ndarray, radius: int) -> np.ndarray:
    """Takes the mean within a square around each pixel, of values that were padded by `radius`."""
    width = 2 * radius + 1
    sums = np.pad(padded, (1, 0)).cumsum(axis=0, dtype=float).cumsum(axis=1)
    rows = sums[width:] - sums[:-width]
    return np.asarray((rows[:, width:] - rows[:, :-width]) / width**2)


def gradient_magnitude(values: np.ndarray) -> np.ndarray:
    values = np.pad(values, 1, "edge")
    down, across = values[2:, 1:-1] - values[:-2, 1:-1], values[1:-1, 2:] - values[1:-1, :-2]
    return np.asarray(np.sqrt(down * down + across * across) / 2)


def sharpness(values: np.ndarray, radius: int) -> np.ndarray:
    """Returns the gradient magnitude, without that of slopes which are wider than the radius."""
    return gradient_magnitude(values - local_mean(np.pad(values, radius, "edge"), radius)).astype(
        np.float32
    )


def border(values: np.ndarray) -> np.ndarray:
    """Returns the outermost pixels."""
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
