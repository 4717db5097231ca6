"""Runs the original model, as it was saved, beside the result. It imports no rewrite."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import List, Sequence

import numpy as np

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.fixer.differences import disagreement, has_numbers, largest_difference
from ascend_mnist.fixer.dropout_feed import dropout_feed, with_masks_fed_in_functions
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.trials import (
    SIDES,
    Trial,
    fits_live_call,
    is_large,
    single_changes,
    unequal_batches,
    usual_trials,
)
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes, with_input_shapes
from ascend_mnist.graph.nodes import dtype_of
from ascend_mnist.graph.settings import set_inputs, shaped
from ascend_mnist.loaders.source import Feed

Answers = List[List[np.ndarray]]  # for each call, each output
_NUDGE = 1e-5  # about a hundred times float32's rounding


class OriginalFails(CommandError):
    """The original does not run on our inputs, so nothing can be compared."""


class Comparison:
    def __init__(self, job: Job, result: Graph) -> None:
        self.job, self.result = job, result
        self.graph = set_inputs(job.graph, job.settings)
        self.imported = Imported(result)
        states = {name for state in job.states for name in (state.input, state.output)}
        self.outputs = [name for name in job.graph.outputs if name not in states]
        self.shapes = {n: s or () for n, s in input_shapes(self.graph).items() if n not in states}
        self.fixed_feed = {
            name: shaped(job.graph, name, job.settings[name]) for name in job.settings
        }
        self.fixed_feed.update(dropout_feed(self.graph))
        self.source = with_masks_fed_in_functions(job.source)
        self.is_large = False
        self.difference = 0.0
        self.compared: set[str] = set()  # the outputs that have held a number

    def largest_difference(self) -> float:
        """Raises if the two disagree."""
        side = self._compare_at_a_side_that_works()
        self._compare_if_original_runs(unequal_batches(side, self.shapes))
        for name in self.outputs:
            if name not in self.compared:
                raise OriginalFails(f"The original gives only NaN or infinity for {name}.")
        return self.difference

    def _compare_at_a_side_that_works(self) -> int:
        has_sides = any(None in shape[1:] for shape in self.shapes.values())
        for side in SIDES if has_sides else SIDES[:1]:
            sized = Imported(_with_sides(self.result, side)) if has_sides else self.imported
            self.is_large = is_large(self.result, sized)
            if not fits_live_call(self.result, sized):
                self.source = dataclasses.replace(self.source, call_model=None)
            with contextlib.suppress(OriginalFails):
                self._compare(usual_trials(side))
                return side
            try:
                self._compare([Trial(side), Trial(side)])
            except OriginalFails as error:
                failure = error
            else:
                self._compare_if_original_runs(single_changes(side))
                return side
        raise failure

    def _compare_if_original_runs(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            with contextlib.suppress(OriginalFails):
                self._compare([trial])

    def _compare(self, trials: Sequence[Trial]) -> None:
        trials = [trial for trial in trials if trial.has_one_row or not self.is_large]
        if not trials:
            return
        feeds = [trial.feed(self.graph, self.shapes, seed) for seed, trial in enumerate(trials)]
        rows = [trial.batch for trial in trials]
        try:
            # The result goes first: a live model cannot be stopped at the time limit.
            found = self._run_result(feeds, rows)
        except InputError:
            raise
        except CommandError as failure:
            self._run_original(feeds)
            raise CommandError(f"The result and the original disagree. {failure}") from failure
        expected = self._run_original(feeds, like=found)
        if self._problem(expected, found, expected):
            if self._problem(expected, self._run_original(feeds, like=found), expected):
                raise CommandError(
                    "The original gives another answer on each run, so nothing can be compared. "
                    "Export it with training=False."
                )
            nudged = self._run_original(list(map(_nudged, feeds)), like=found)
            problem = self._problem(expected, found, nudged)
            if problem:
                raise CommandError(f"The result and the original disagree on {problem}.")
        for wants, gots in zip(expected, found):
            for name, want, got in zip(self.outputs, wants, gots):
                self.difference = max(self.difference, largest_difference(want, got))
                if has_numbers(want):
                    self.compared.add(name)

    def _problem(self, expected: Answers, found: Answers, nudged: Answers) -> str | None:
        for call in zip(expected, found, nudged):
            for name, want, got, other in zip(self.outputs, *call):
                problem = disagreement(want, got, other)
                if problem:
                    return f"{name}: {problem}"
        return None

    def _run_result(self, feeds: Sequence[Feed], rows: Sequence[int]) -> Answers:
        """Each call gets the state that the last one gave."""
        states = self.job.states
        state = {each.input: each.initial for each in states}
        answers = []
        with self.imported.runner([*self.outputs, *(each.output for each in states)]) as run:
            for feed, count in zip(feeds, rows):
                values = run(self._for_result({**feed, **state}, count))
                answers.append(values[: len(self.outputs)])
                state = dict(zip(state, values[len(self.outputs) :]))
        return answers

    def _for_result(self, feed: Feed, open_rows: int) -> Feed:
        """With a new batch, the result gets the first rows of what the original gets."""
        fed = {}
        for name, shape in input_shapes(self.result).items():
            if name in feed:
                fed[name] = feed[name].astype(dtype_of(self.result[name]).as_numpy_dtype)
                if shape and self.shapes.get(name, shape)[0] not in (None, shape[0]):
                    fed[name] = np.take(fed[name], range(shape[0] or open_rows), 0, mode="wrap")
        return fed

    def _run_original(
        self, feeds: Sequence[Feed], like: Sequence[list[np.ndarray]] = ()
    ) -> Answers:
        origin = self.job.origin
        feeds = [{**{origin(n): feed[n] for n in feed}, **self.fixed_feed} for feed in feeds]
        try:
            answers = self.source.run(feeds, list(map(origin, self.outputs)))
        except InputError:
            raise
        except CommandError as failure:
            raise OriginalFails(str(failure)) from failure
        if not self.job.batches:
            return answers
        return [list(map(_same_rows, wants, gots)) for wants, gots in zip(answers, like)]


def _with_sides(graph: Graph, side: int) -> Graph:
    """With the largest sizes that a trial of one row has."""
    shapes = {name: shape for name, shape in input_shapes(graph).items() if shape}
    sizes = Trial(side, is_wide=True).sizes(shapes)
    return with_input_shapes(graph, {name: tuple(sizes[name]) for name in sizes})


def _nudged(feed: Feed) -> Feed:
    """Whole numbers stay as they are, as they may be indices."""
    random = np.random.RandomState(0)
    nudged = dict(feed)
    for name, value in feed.items():
        if value.dtype.kind == "f":
            moved = value * random.uniform(1 - _NUDGE, 1 + _NUDGE, value.shape)
            nudged[name] = np.where(value == np.floor(value), value, moved).astype(value.dtype)
    return nudged


def _same_rows(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """The original's answers for the rows that the result got. The batch is where they differ."""
    axes = [axis for axis, sizes in enumerate(zip(want.shape, got.shape)) if len(set(sizes)) > 1]
    if want.ndim != got.ndim or len(axes) != 1:
        return want
    return np.take(want, range(got.shape[axes[0]]), axes[0], mode="wrap")
