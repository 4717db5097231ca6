"""What `fix` returns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ascend_mnist.checker import Report
from ascend_mnist.tensors import State


@dataclass(frozen=True)
class FixReport(Report):
    """`check`'s report on the written graph, and what `fix` did to get there."""

    changes: list[str]  # what was chosen, dropped, set or renamed, and what a rewrite had to leave
    states: list[State]
    rewrites: list[str]  # the names of those that changed something
    ops_before: Counter[str]
    ops_after: Counter[str]
    difference: float  # the largest, between the original and the result
