"""Runs the original model, as it was saved, beside the result. It imports no rewrite."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from typing import Sequence

import numpy as np

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.fixer.differences import disagreement, has_numbers, largest_difference
from ascend_mnist.fixer.job import Job
from ascend_mnist.fixer.noise import dropout_feed, with_fixed_noise
from ascend_mnist.fixer.trials import (
    SIDES,
    Trial,
    calls_from_rows,
    fits_live_call,
    is_large,
    single_changes,
    unequal_batches,
    usual_trials,
    with_sides,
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

    def largest_difference(self, rows: Feed | None = None) -> float:
        """Compares on seeded inputs, and on the user's `rows`. Raises if the two disagree."""
        try:
            side = self._compare_at_a_side_that_works()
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
        """Whether a graph from between the rewrites disagrees with the original too."""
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
            sized = Imported(with_sides(self._result, side)) if has_sides else self._imported
            self._is_large = is_large(sized)
            if not fits_live_call(sized):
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
        """A batch that has become dynamic must also work above the one that was fixed."""
        freed = [old for name, old in self._old_batches.items() if self._shapes[name][0] is None]
        if freed:
            return [Trial(side, batch=max(freed) + 1)]
        return unequal_batches(side, self._shapes)

    def _compare_if_original_runs(self, trials: Sequence[Trial]) -> None:
        for trial in trials:
            with contextlib.suppress(OriginalFails):
                self._compare_trials([trial])

    def _compare_trials(self, trials: Sequence[Trial]) -> None:
        trials = [trial for trial in trials if trial.has_one_row or not self._is_large]
        feeds = [trial.feed(self._graph, self._shapes, seed) for seed, trial in enumerate(trials)]
        for feed in feeds:
            feed.update({n: np.array(np.floor(abs(feed[n])), feed[n].dtype) for n in self._ids})
        if feeds:
            self._compare(feeds, "seeded inputs")

    def _compare_rows(self, rows: Feed) -> None:
        names = {key: self._name_of(edge) for key, edge in self._source.inputs.items()}
        inputs = [each for each in graph_inputs(self._result) if each.name in self._shapes]
        calls = calls_from_rows({names.get(key, key): rows[key] for key in rows}, inputs)
        for start in range(0, len(calls), _CALLS_AT_ONCE):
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
