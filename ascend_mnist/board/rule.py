"""The one rule for whether an output equals the expected one.

A value may differ by 5 times the largest error that the float16 simulation made on the same inputs
in columns of a similar or smaller size, plus 0.4% of its column's largest value. With a tolerance
T, it may instead differ by T times the output's largest value, and far smaller columns are judged
apart. NaN and infinity fail, probabilities must still add up to 1, and integers may change only 5
times as often as they did in the simulation.

A column is one index along an axis, such as a class or a channel, and its size is its largest
expected value. No limit here depends on the output under test.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Iterable, Iterator, NamedTuple, Sequence

import numpy as np

DEFAULT_TOLERANCE = 0.02  # where no simulation is recorded, or its answers are wrong
ENOUGH = 0.05  # float16 is enough for a model if the simulation passes with this tolerance
_ENOUGH_CHANGED = 0.01  # and changes at most this share of integers, as near ties do
MOST_TOLERANCE = 0.25  # with more, a wrong board would pass

_ROOM = 5  # a chip rounds at other places, so its errors are like the simulation's but not equal
_APPROXIMATION = 2.0**-8  # for the chip's Exp, Rsqrt and the like, which the simulation lacks
_SMALLEST_NORMAL = 2.0**-14  # of float16. An Ascend 310's Sigmoid never goes below 2^-16
_SUM_LIMIT = 0.01  # float16 moves the sum of a softmax by about 0.001
_SIMILAR = 4  # columns up to this many times larger share their errors, which gives more samples
_GAP = 8  # sizes this far apart are different kinds of value, such as scores beside coordinates
_FEWEST_SAMPLES = 4  # with fewer values that are not 0, a column may be small by chance


@dataclass(frozen=True)
class Float16Error:
    """What the simulation did to one output."""

    runs: int  # over each input
    sizes: list[float]  # powers of 2, ascending
    errors: list[float]  # the largest in all columns up to each size
    changed: float  # the share of values that changed, for an integer output


FLOAT16_SCHEMA = {"runs": int, "sizes": [float], "errors": [float], "changed": float}


class Rows(NamedTuple):
    """Measurements of an output. Each array has an entry for each row."""

    differences: np.ndarray  # the largest
    excess: np.ndarray  # the largest difference, as a multiple of its limit
    limits: np.ndarray  # the limit at that place
    sum_errors: np.ndarray  # how far probabilities are from adding up to 1
    cosines: np.ndarray
    agreement: np.ndarray  # the share of top-1 answers, or of integers, that stayed the same
    expected_classes: np.ndarray
    actual_classes: np.ndarray


@dataclass(frozen=True)
class Verdict:
    rows: Rows
    failures: list[str]

    @property
    def passed(self) -> bool:
        return not self.failures


class Columns:
    """Describes the expected values of one output, from its blocks of [rows, ...]."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._peaks = self._nonzero = np.zeros(())  # for each position in a row
        self.is_finite, self.is_0_to_1, softmax_axes = True, True, [-1, 1]
        for block in blocks:
            self.is_integer = block.dtype.kind != "f"
            self.is_finite &= bool(np.isfinite(block).all())
            values = np.nan_to_num(block.astype(float), posinf=0, neginf=0)
            self._peaks = np.maximum(self._peaks, np.abs(values).max(axis=0))
            self._nonzero = self._nonzero + (values != 0).sum(axis=0)
            self.is_0_to_1 &= bool(values.min() >= 0 and values.max() <= 1)
            softmax_axes = [a for a in softmax_axes if np.abs(values.sum(a) - 1).max() < 0.005]
        self.largest = float(self._peaks.max())
        self.softmax_axis = softmax_axes[0] if softmax_axes and self.is_0_to_1 else None

    def sizes(self, runs: int) -> np.ndarray:
        """Returns the size of the smallest column through each position of a row."""
        return reduce(np.minimum, self._sizes_by_axis(runs))

    def scales(self) -> np.ndarray:
        """Returns the output's largest value, but below a gap in the sizes, the largest there."""
        scales = []
        for sizes in self._sizes_by_axis(runs=1):
            ordered = np.unique(sizes)
            tops = ordered[np.append(ordered[1:] > _GAP * ordered[:-1], True)]
            scales.append(tops[np.searchsorted(tops, sizes)])
        return reduce(np.minimum, scales)

    def _sizes_by_axis(self, runs: int) -> Iterator[np.ndarray]:
        axes = range(self._peaks.ndim)
        for axis in axes:
            others = tuple(each for each in axes if each != axis)
            samples = runs * self._nonzero.sum(others, keepdims=True)
            # A chip's small probabilities are not accurate in ratio, so they share one size.
            has_own_size = (samples >= _FEWEST_SAMPLES) & (not self.is_0_to_1)
            yield np.where(has_own_size, self._peaks.max(others, keepdims=True), self.largest)


class ErrorTally:
    """Gathers the simulation's errors in one output, over `runs` runs on each input."""

    def __init__(self, columns: Columns, runs: int) -> None:
        self._sizes, self._runs = columns.sizes(runs), runs
        self._is_integer = columns.is_integer
        self._errors = np.zeros(self._sizes.shape)  # the largest at each position in a row
        self._changed = self._count = 0

    @np.errstate(all="ignore")
    def add(self, expected: np.ndarray, simulated: np.ndarray) -> None:
        errors = np.abs(simulated.astype(float) - expected)
        self._errors = np.maximum(self._errors, errors.max(axis=0))
        self._changed += int(np.count_nonzero(errors)) if self._is_integer else 0
        self._count += errors.size

    def summary(self) -> Float16Error:
        exponents = np.frexp(self._sizes)[1]
        steps = np.unique(exponents)
        largest = np.maximum.accumulate([self._errors[exponents == step].max() for step in steps])
        errors = np.nan_to_num(largest, nan=np.finfo(float).max)  # JSON has no NaN or infinity
        changed = float(self._changed / self._count)
        return Float16Error(self._runs, (2.0**steps).tolist(), errors.tolist(), changed)


class Rule:
    """The limits for one output. `changed` is the share of its integers that may differ."""

    def __init__(self, columns: Columns, tolerance: float, changed: float = 0) -> None:
        self.columns = columns
        self._least = min(_SMALLEST_NORMAL, tolerance * columns.largest)
        self._limits = np.maximum(tolerance * columns.scales(), self._least)
        self._changed = changed
        self._sum_limit = max(tolerance, _SUM_LIMIT)

    @classmethod
    def for_enough(cls, columns: Columns, factor: float = 1) -> Rule:
        """Makes the limits within which float16 is enough, times `factor`."""
        return cls(columns, factor * ENOUGH, factor * _ENOUGH_CHANGED)

    @classmethod
    def for_float16(cls, columns: Columns, float16: Float16Error | None) -> Rule:
        """Makes room for the simulation's error, unless that is so large that anything passes."""
        rule = cls(columns, DEFAULT_TOLERANCE)
        rule._sum_limit = _SUM_LIMIT
        if float16:
            sizes, seen = columns.sizes(float16.runs), _seen(columns, float16, _SIMILAR)
            most = MOST_TOLERANCE * columns.scales()
            room = np.minimum(_ROOM * np.minimum(seen, most) + _APPROXIMATION * sizes, most)
            rule._limits = np.where(seen <= most, np.maximum(room, rule._least), rule._limits)
            if float16.changed <= MOST_TOLERANCE:
                rule._changed = min(_ROOM * float16.changed, MOST_TOLERANCE)
        if columns.is_0_to_1:
            rule._limits = np.maximum(rule._limits, _SMALLEST_NORMAL)
        return rule

    def allows(self, float16: Float16Error) -> bool:
        """Says whether the error that a simulation recorded is within these limits."""
        if self.columns.is_integer:
            return float16.changed <= self._changed
        return bool((_seen(self.columns, float16, 1) <= self._limits).all())

    @np.errstate(all="ignore")
    def measure(self, expected: np.ndarray, actual: np.ndarray) -> Rows:
        """Measures one block of rows."""

        def flat(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(expected), -1)

        is_equal = expected == actual  # before the cast, which loses the last digits of an int64
        wanted, got = expected.astype(float), actual.astype(float)
        differences = np.nan_to_num(np.abs(got - wanted), nan=np.inf, posinf=np.inf)
        axis = self.columns.softmax_axis
        if self.columns.is_integer:
            limits, excess, is_same = np.zeros(1), flat(~is_equal) * 2.0, is_equal
        else:
            limits = self._limits.ravel()
            excess = flat(np.where(differences > 0, differences / self._limits, 0))
            is_same = wanted.argmax(axis or -1) == got.argmax(axis or -1)
        sums = got.sum(axis) if axis else np.ones(len(got))
        lengths = np.linalg.norm(flat(wanted), axis=1) * np.linalg.norm(flat(got), axis=1)
        cosines = np.nan_to_num(flat(wanted * got).sum(axis=1) / lengths)
        return Rows(
            differences=flat(differences).max(axis=1),
            excess=excess.max(axis=1),
            limits=limits.take(excess.argmax(axis=1), mode="clip"),
            sum_errors=np.nan_to_num(flat(np.abs(sums - 1)).max(axis=1)),
            cosines=np.where(flat(is_equal).all(axis=1), 1, cosines),
            agreement=flat(is_same).mean(axis=1),
            expected_classes=_classes(flat(wanted)),
            actual_classes=_classes(flat(got)),
        )

    def verdict(self, blocks: Sequence[Rows]) -> Verdict:
        """Judges an output from the measurements of all its blocks."""
        rows = Rows(*map(np.concatenate, zip(*blocks)))
        is_finite = np.isfinite(rows.differences)
        problems = {"NaN or infinity": ~is_finite}
        if not self.columns.is_integer:
            problems["Values differ too much"] = is_finite & (rows.excess > 1)
            problems["Probabilities do not add up to 1"] = rows.sum_errors > self._sum_limit
        elif (1 - rows.agreement).mean() > self._changed:
            problems["Integers differ"] = rows.agreement < 1
        found = [f"{text} in {bad.sum():,} row(s)" for text, bad in problems.items() if bad.any()]
        return Verdict(rows, found)


def _seen(columns: Columns, float16: Float16Error, factor: float) -> np.ndarray:
    """Returns the simulation's largest error in columns up to `factor` times each one's size."""
    steps = np.searchsorted(float16.sizes, 2 * factor * columns.sizes(float16.runs), side="right")
    return np.take(float16.errors, steps - 1, mode="clip")


def _classes(rows: np.ndarray) -> np.ndarray:
    """Returns the class of each row. A single number is a class, or the probability of class 1."""
    return np.asarray(rows.argmax(axis=1) if rows.shape[1] > 1 else np.rint(rows[:, 0]))
