"""Runs the original model, as it was saved, beside the result. It imports no rewrite."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import Sequence

import numpy as np

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.trials import (
    LARGEST_BATCH,
    SIDES,
    Trial,
    calls_from_rows,
    dropout_feed,
    is_large,
    single_changes,
    unequal_batches,
    usual_trials,
    with_fixed_noise,
)
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import graph_inputs, input_shapes
from ascend_mnist.graph.nodes import data_inputs, dtype_of, is_random, node_name, plain_edge
from ascend_mnist.graph.ops import GATHERS, PLACEHOLDERS
from ascend_mnist.graph.runner import Runner, run_once
from ascend_mnist.graph.samples import seeded_values
from ascend_mnist.graph.settings import set_inputs, shaped
from ascend_mnist.loaders.original import Answers, Feed, with_inputs_at

_NUDGE = 1e-5  # about a hundred times float32's rounding
_CALLS_AT_ONCE = 64  # of the user's rows. All their answers are in memory together
_FILLING_SEED = 100  # no trial has it, so the rows that fill a batch differ from the real ones
_OWN_ROWS = "If it cannot take seeded values, give real ones with --inputs FILE.npz."
# Of the largest value in a column: far above float32's rounding, and about float16's.
TOLERANCE = 1e-3
# Of the largest value in the output: the rounding that large columns leave in small ones.
_FLOOR = 2e-5
# How many times the original's own unsteadiness the result may be off.
_UNSTEADY = 3


class OriginalFails(CommandError):
    """The original does not run on the seeded inputs, so nothing can be compared."""


class Disagreement(CommandError):
    """The result is wrong for the last of `feeds`, which are calls in a row."""

    def __init__(self, message: str, feeds: Sequence[Feed] = ()) -> None:
        super().__init__(message)
        self.feeds = feeds


class Comparison:
    """Compares the result of a job with the job's original."""

    def __init__(self, job: Job, result: Graph) -> None:
        self._job, self._result = job, result
        self._graph = set_inputs(job.graph, job.settings)
        self._imported = Imported(with_fixed_noise(result))
        states = {name for state in job.states for name in (state.input, state.output)}
        self._outputs = [name for name in job.graph.outputs if name not in states]
        before, after = input_shapes(self._graph), input_shapes(result)
        self._shapes = {n: after.get(n, before[n]) or () for n in before if n not in states}
        # For each input whose batch was changed, the one that the original needs.
        self._old_batches = {n: (before[n] or ())[0] or 1 for n in job.batches if n in self._shapes}
        indices = self._graph.ancestors(node.input[1] for node in self._graph.of_type(*GATHERS))
        # Float inputs that pick rows of a table may have become integers.
        self._ids = [
            n for n in indices & {*self._shapes} & {*after} if dtype_of(result[n]).is_integer
        ]
        self._fixed_feed = {n: shaped(job.graph, n, job.settings[n]) for n in job.settings}
        self._fixed_feed.update(dropout_feed(self._graph))
        self._source = job.source.edited(with_fixed_noise)
        self._is_large = False
        self._difference = 0.0
        self._compared: set[str] = set()  # the outputs that have held a number

    def largest_difference(self) -> float:
        """Compares on seeded inputs, and on the user's rows. Raises if the two disagree."""
        rows = self._job.rows
        try:
            side = self._compare_at_a_side_that_works()
            if not self._is_large:
                self._compare_if_original_runs(self._further_batches(side))
        except OriginalFails:
            if rows is None:
                raise
        if rows is not None:
            self._compare_rows(rows)
        for name in self._outputs:
            if name not in self._compared:
                self._refuse_nan_weights()
                raise OriginalFails(
                    f"The original gives only NaN or infinity for {name}.\n{_OWN_ROWS}"
                )
        return self._difference

    def is_wrong(self, stage: Graph, feeds: Sequence[Feed]) -> bool:
        """Says whether a graph from between the rewrites disagrees with the original too."""
        shapes = input_shapes(stage)
        if any((shapes.get(n) or ())[:1] == (batch,) for n, batch in self._old_batches.items()):
            feeds = [part for feed in feeds for part in self._in_old_batches(feed)]
        try:
            dropout = dropout_feed(stage)
            stage, names = with_inputs_at(stage, [dropout])
            masks = {name: dropout[edge] for edge, name in names.items()}
            found = self._run_result(Imported(with_fixed_noise(stage)), feeds, masks)
        except CommandError:
            return True
        return self._first_problem(feeds, found, self._run_original(feeds, found)) is not None

    def _compare_at_a_side_that_works(self) -> int:
        has_sides = any(None in shape[1:] for shape in self._shapes.values())
        for side in SIDES if has_sides else SIDES[:1]:
            self._is_large = is_large(self._imported, side)
            if self._is_large:  # Keras keeps each layer's result until the call ends
                original = dataclasses.replace(self._source.original, call_model=None)
                self._source = dataclasses.replace(self._source, original=original)
            with contextlib.suppress(OriginalFails):
                self._compare_trials(usual_trials(side))
                return side
            try:
                self._compare_trials([Trial(side), Trial(side)])
            except OriginalFails as error:
                failure = error
            else:
                self._compare_if_original_runs(single_changes(side))
                return side
        raise OriginalFails(f"{failure}\n{_OWN_ROWS}") from failure

    def _further_batches(self, side: int) -> list[Trial]:
        """Returns a trial above a batch that was fixed, or trials with unequal batches."""
        freed = [old for name, old in self._old_batches.items() if self._shapes[name][0] is None]
        if freed:
            return [Trial(side, batch=max(freed) + 1)]
        return unequal_batches(side, self._shapes)

    def _compare_if_original_runs(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            with contextlib.suppress(OriginalFails):
                self._compare_trials([trial])

    def _compare_trials(self, trials: Sequence[Trial]) -> None:
        if self._is_large:
            trials = [dataclasses.replace(trial, batch=1) for trial in trials]
        feeds = [trial.feed(self._graph, self._shapes, seed) for seed, trial in enumerate(trials)]
        for feed in feeds:
            feed.update({n: np.array(np.floor(abs(feed[n])), feed[n].dtype) for n in self._ids})
        self._compare(feeds, "seeded inputs")

    def _compare_rows(self, rows: Feed) -> None:
        names = {key: self._name_of(edge) for key, edge in self._source.inputs.items()}
        inputs = [each for each in graph_inputs(self._result) if each.name in self._shapes]
        calls = calls_from_rows(
            {names.get(key, key): rows[key] for key in rows},
            inputs,
            1 if self._is_large else LARGEST_BATCH,
        )
        for start in range(0, len(calls), _CALLS_AT_ONCE):
            self._job.progress(f"Comparing on your rows: {start / len(calls):.0%}")
            feeds = [self._as_saved(call) for call in calls[start : start + _CALLS_AT_ONCE]]
            try:
                self._compare(feeds, "the rows of --inputs")
            except OriginalFails as error:
                raise InputError(f"{error}\nCheck the values of --inputs.") from error

    def _name_of(self, edge: str) -> str:
        """Returns the name of the input at a tensor of the signature."""
        origins = {self._job.origin(name): name for name in self._shapes}
        return origins.get(plain_edge(edge), edge)

    def _as_saved(self, call: Feed) -> Feed:
        """Converts a call to the original's types, and adds the inputs that only it reads."""
        unused = {name: shape for name, shape in self._shapes.items() if name not in call}
        batch = max((len(value) for value in call.values() if value.ndim), default=1)
        feed = Trial(SIDES[0], batch=batch).feed(self._graph, unused, seed=0)
        feed.update({n: call[n].astype(dtype_of(self._graph[n]).as_numpy_dtype) for n in call})
        return feed

    def _compare(self, feeds: Sequence[Feed], origin: str) -> None:
        try:
            # The result goes first: a live model cannot be stopped at the time limit.
            found = self._run_result(self._imported, feeds, {})
        except InputError:
            raise
        except CommandError as failure:
            self._run_original(feeds)
            raise Disagreement(
                f"The result and the original disagree, on {origin}. {failure}", feeds
            ) from failure
        expected = self._run_original(feeds, found)
        problem = self._first_problem(feeds, found, expected)
        if problem:
            self._refuse_nan_weights()
            index, text = problem
            values = "; ".join(_summary(name, value) for name, value in feeds[index].items())
            raise Disagreement(
                f"The result and the original disagree on {text}.\nThat is for {origin}: {values}.",
                feeds[: index + 1],
            )
        for wants, gots in zip(expected, found):
            for name, want, got in zip(self._outputs, wants, gots):
                self._difference = max(self._difference, largest_difference(want, got))
                if has_numbers(want):
                    self._compared.add(name)

    def _first_problem(
        self, feeds: Sequence[Feed], found: Answers, expected: Answers
    ) -> tuple[int, str] | None:
        """Returns the first call that is wrong, and what is wrong with which output."""

        def first(got: Answers, nudged: Answers) -> tuple[int, str] | None:
            for index, call in enumerate(zip(expected, got, nudged)):
                for name, *answers in zip(self._outputs, *call):
                    problem = disagreement(*answers)
                    if problem:
                        return index, f"{name}: {problem}"
            return None

        if not first(found, expected):
            return None
        if first(self._run_original(feeds, found), expected):
            raise CommandError(
                "The original gives another answer on each run, so nothing can be compared. "
                "Export it with training=False."
            )
        return first(found, self._run_original([_nudged(feed) for feed in feeds], found))

    def _run_result(self, result: Imported, feeds: Sequence[Feed], masks: Feed) -> Answers:
        """Runs the calls in a row. Each gets the state that the last one gave."""
        states, count = self._job.states, len(self._outputs)
        state = {each.input: each.initial for each in states}
        inputs, answers = input_shapes(result.graph), []
        with Runner(result, [*self._outputs, *(each.output for each in states)]) as run:
            for feed in feeds:
                given = {**feed, **state, **masks}
                values = run({name: given[name] for name in inputs if name in given})
                answers.append(values[:count])
                state = dict(zip(state, values[count:]))
        return answers

    def _run_original(self, feeds: Sequence[Feed], found: Answers | None = None) -> Answers:
        """Runs the calls in a row. With a new batch, `found` shows which axis is the batch."""
        origin = self._job.origin
        parts = [self._in_old_batches(feed) for feed in feeds]
        named = [{origin(n): part[n] for n in part} for each in parts for part in each]
        try:
            answers = self._source.run(
                [{**feed, **self._fixed_feed} for feed in named], [*map(origin, self._outputs)]
            )
        except InputError:
            raise
        except CommandError as failure:
            raise OriginalFails(str(failure)) from failure
        if not self._old_batches or found is None:
            return answers
        name, old = next(iter(self._old_batches.items()))
        joined = []
        for feed, each, gots in zip(feeds, parts, found):
            by_output, answers = zip(*answers[: len(each)]), answers[len(each) :]
            joined.append([_joined(w, g, old, len(feed[name])) for w, g in zip(by_output, gots)])
        return joined

    def _in_old_batches(self, feed: Feed) -> list[Feed]:
        """Splits a call into the original's batches. Seeded rows fill up the last one."""
        olds = self._old_batches
        count = max((math.ceil(len(feed[name]) / olds[name]) for name in olds), default=1)
        missing = {n: [count * olds[n] - len(feed[n]), *feed[n].shape[1:]] for n in olds}
        filling = seeded_values(self._graph, missing, seed=_FILLING_SEED) if olds else {}
        split = {n: np.split(np.concatenate([feed[n], filling[n]]), count) for n in olds}
        return [{**feed, **{name: split[name][index] for name in olds}} for index in range(count)]

    def _refuse_nan_weights(self) -> None:
        """Raises if the model's own weights hold NaN, which no input and no rewrite can mend."""
        graph = self._graph
        variable = graph.descendants(n.name for n in graph if n.op in PLACEHOLDERS or is_random(n))
        imported = Imported(graph)
        read = {edge for name in variable for edge in data_inputs(graph[name])}
        weights = sorted(edge for edge in read if node_name(edge) not in variable)
        weights = [edge for edge in weights if imported.shape(edge)]  # a scalar NaN may be meant
        try:
            values = run_once(imported, weights, {})
        except CommandError:
            return
        for edge, value in zip(weights, values):
            if value.dtype.kind == "f" and np.isnan(value).any():
                cure = "Export it again from a step before its training diverged."
                if graph.source(edge).op == "Dequantize":
                    cure = "Its quantised range is empty. Use the model from before quantisation."
                raise CommandError(
                    f"The original itself is broken: its weight {edge} holds NaN.\n{cure}"
                )


def _summary(name: str, value: np.ndarray) -> str:
    return f"{name} {list(value.shape)} from {value.min():.4g} to {value.max():.4g}"


def _nudged(feed: Feed) -> Feed:
    """Changes the last digits of each float. Integers stay as they are, as they may be indices."""
    random = np.random.RandomState(0)
    nudged = dict(feed)
    for name, value in feed.items():
        if value.dtype.kind == "f":
            moved = value * random.uniform(1 - _NUDGE, 1 + _NUDGE, value.shape)
            nudged[name] = np.where(value == np.floor(value), value, moved).astype(value.dtype)
    return nudged


def _joined(parts: Sequence[np.ndarray], got: np.ndarray, old: int, new: int) -> np.ndarray:
    """Joins the original's answers for batches of `old` rows into its answer for `new` rows.

    The size comes from the two batches alone, and never from `got`, which only shows the axis.
    """
    first = parts[0]
    axes = [axis for axis, sizes in enumerate(zip(first.shape, got.shape)) if sizes[0] != sizes[1]]
    if not axes and all(np.array_equal(first, part) for part in parts):
        return first  # an output with no batch
    axis = axes[0] if axes else 0
    whole = np.concatenate([np.atleast_1d(part) for part in parts], axis)
    return np.take(whole, range(math.ceil(whole.shape[axis] * new / (old * len(parts)))), axis)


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
