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
    """Says how two outputs differ, or returns None if they agree. Integers must be equal.

    `nudged` is the original's answer to inputs that differ only in their last digits. Where that
    changes the answer, as at a tie between two classes, the result's rounding may do so too.
    """
    if want.shape != got.shape:
        return f"its shape should be {list(want.shape)}, and is {list(got.shape)}"
    if _is_integer(want) != _is_integer(got):
        return f"its type should be {want.dtype}, and is {got.dtype}"
    if np.array_equal(want, got):
        return None
    if nudged is None or nudged.shape != want.shape:
        nudged = want
    if _is_integer(want):
        wrong = np.count_nonzero(want != got)
        allowed = _UNSTEADY * np.count_nonzero(want != nudged)
        return f"{wrong} of its {want.size} integers differ" if wrong > allowed else None

    is_defined = ~np.isnan(_wide(want))  # where the original gives NaN, any result will do
    if (np.isfinite(_wide(want)) != np.isfinite(_wide(got)))[is_defined].any():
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


def _is_integer(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu"


def _wide(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "fc" else values.astype(np.float64)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the largest difference in each column."""
    with np.errstate(invalid="ignore", over="ignore"):
        return _largest_in_columns(_wide(first) - _wide(second))


def _largest_in_columns(values: np.ndarray) -> np.ndarray:
    """Returns the largest finite absolute value in each column."""
    sizes = np.abs(np.atleast_1d(values))
    sizes[~np.isfinite(sizes)] = 0
    return np.asarray(sizes.max(axis=tuple(range(sizes.ndim - 1)), initial=0))
