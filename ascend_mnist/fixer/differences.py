"""Judges one output of the result against the original's."""

from __future__ import annotations

import numpy as np

# Of the largest value in a column: far above float32's rounding, and about float16's.
TOLERANCE = 1e-3
# Of the largest value in the output: the rounding that large columns leave in small ones.
_FLOOR = 2e-5
# How many times the original's own unsteadiness the result may be off.
_UNSTEADY = 3


def disagreement(want: np.ndarray, got: np.ndarray, nudged: np.ndarray | None = None) -> str | None:
    """None if they agree. Whole numbers must be equal.

    `nudged` is the original's answer to inputs that differ only in their last digits. Where that
    changes the answer, as at a tie between two classes, the result's rounding may do so too.
    """
    if want.shape != got.shape:
        return f"its shape was {want.shape}, and is now {got.shape}"
    if _is_whole(want) != _is_whole(got):
        return f"its type was {want.dtype}, and is now {got.dtype}"
    if np.array_equal(want, got):
        return None
    if nudged is None or nudged.shape != want.shape:
        nudged = want
    if _is_whole(want):
        wrong = np.count_nonzero(want != got)
        allowed = _UNSTEADY * np.count_nonzero(want != nudged)
        return f"{wrong} of its {want.size} whole numbers differ" if wrong > allowed else None

    if (np.isfinite(_wide(want)) != np.isfinite(_wide(got))).any():
        return "one of them has NaN or infinity where the other has a number"
    columns = _largest_in_columns(_wide(want))
    limit = TOLERANCE * columns + (_FLOOR * columns.max(initial=0) + np.finfo(np.float32).tiny)
    if (_distances(want, got) > limit + _UNSTEADY * largest_difference(want, nudged)).any():
        return f"they differ by up to {largest_difference(want, got):.3g}"
    return None


def largest_difference(want: np.ndarray, got: np.ndarray) -> float:
    return 0.0 if np.array_equal(want, got) else float(_distances(want, got).max(initial=0))


def has_numbers(values: np.ndarray) -> bool:
    return not values.size or bool(np.isfinite(_wide(values)).any())


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu"


def _wide(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "fc" else values.astype(np.float64)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The largest in each column."""
    with np.errstate(invalid="ignore", over="ignore"):
        return _largest_in_columns(_wide(first) - _wide(second))


def _largest_in_columns(values: np.ndarray) -> np.ndarray:
    """Of the absolute values that are finite."""
    sizes = np.abs(np.atleast_1d(values))
    sizes[~np.isfinite(sizes)] = 0
    return np.asarray(sizes.max(axis=tuple(range(sizes.ndim - 1)), initial=0))
