"""Measures what float16 costs on a folder of inputs, and finds the nodes to keep in float32."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Callable, Collection, Iterator, Sequence

import numpy as np

from ascend_mnist.board.bins import Feeding
from ascend_mnist.board.comparison import ComparedOutput, Comparison
from ascend_mnist.board.folders import Show, show_nothing
from ascend_mnist.board.model import Model, infer_folder
from ascend_mnist.board.outputs import Output, read_outputs
from ascend_mnist.board.rule import ENOUGH, MOST_TOLERANCE, Columns, ErrorTally, Rows, Rule
from ascend_mnist.chips import DEFAULT_SOC_VERSION, Chip, find_chip, has_float32_kernel
from ascend_mnist.errors import COMMAND, CommandError, InputError
from ascend_mnist.float16.blame import LayerError, layer_errors
from ascend_mnist.float16.simulation import rounded_to_float16, roundings, with_roundings
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.ops import ENTERS
from ascend_mnist.graph.runner import Runner

_FEWEST_SAMPLES = 8  # of each value's error. One sample may be near 0 by chance
# The share of the limits that the worst rows may use, in each attempt. It shrinks when a set that
# was enough for them fails on other rows.
_SHARES = (1, 0.5, 0.25)
_FEW_NODES, _CLEAN_SHARE = 16, 0.1  # if so few nodes bring the error this low, keep them all
# TensorFlow's optimiser pays off over many runs, and makes several copies of the weights.
_MANY_BATCHES, _SMALL_GRAPH_BYTES = 100, 2**24
_WORST_ROWS = 3
# Past these limits the set is still enough, but it may not be the smallest.
_MOST_TRIALS = 48
_MOST_SECONDS = 15


@dataclass(frozen=True)
class Precision:
    """What float16 costs on some inputs, and the nodes to keep in float32."""

    chip: Chip
    plain: Comparison  # float32 against float16
    layers: dict[str, LayerError]  # measured on `worst_files`, with the worst layer first
    worst_files: list[str]
    keep: list[str]  # empty if plain float16 is enough
    kept: Comparison  # float32 against float16 with `keep`, on every file
    cannot_keep: list[str]  # those of `keep` that have no float32 kernel on the chip

    @property
    def warnings(self) -> list[str]:
        """Names the outputs that pass, though a top-1 class or an integer changes."""
        found = []
        for each in self.plain.outputs:
            changed = np.count_nonzero(each.verdict.rows.agreement < 1)
            if changed and each.verdict.passed and len(each.expected.file_shape) == 2:
                found.append(f"float16 changes output {each.index}'s top-1 in {changed} row(s).")
        return found

    def for_chip(self) -> tuple[list[str], Comparison]:
        """Returns the nodes to keep and their simulation, or raises if the answers are unusable."""
        if self.kept.passed and not self.cannot_keep:
            return self.keep, self.kept
        rules = (
            Rule.for_enough(each.columns, MOST_TOLERANCE / ENOUGH) for each in self.plain.outputs
        )
        if all(map(Rule.allows, rules, self.plain.float16)):
            return [], self.plain
        reason = "no set of nodes kept in float32 was enough"
        if self.cannot_keep:
            reason = f"{self.chip.name} cannot keep {', '.join(self.cannot_keep[:5])} in float32"
        raise CommandError(
            f"{self.plain}\n\nIn simulated float16 the answers are wrong, and {reason}.\nScale the "
            f"values down, or use another chip. {COMMAND} precision shows where the error enters."
        )


def study_precision(
    model: Model,
    feeding: Feeding,
    expected_dir: Path,
    chip: Chip | None = None,
    written_by: str = "precision",
    show: Show = show_nothing,
) -> Precision:
    """Simulates float16, and if that fails, searches for nodes to keep in float32.

    It leaves float32's outputs in `expected_dir`. Call `expect_single_runs` first.
    With no `chip`, it judges for the 310, which has the fewest float32 kernels.
    """
    chip = chip or find_chip(DEFAULT_SOC_VERSION)
    with _runner(model.with_shapes(feeding.shapes).graph, model, feeding) as runner:
        infer_folder(model, runner, feeding, expected_dir, written_by, show)
    expected = read_outputs(expected_dir)
    plain = simulate(model, feeding, expected, show=show)

    show("Measuring the error of each layer")
    sampler = Sampler(model, feeding)
    samples = sampler.worst(plain)
    layers = layer_errors(sampler.graph, [sample.feed for sample in samples])
    worst_files = list(dict.fromkeys(sample.file for sample in samples))
    if plain.passed:
        return Precision(chip, plain, layers, worst_files, [], plain, [])

    kept = plain
    for share in _SHARES:
        keep = _search(sampler, samples, kept, layers, chip, share, show)
        kept = simulate(model, feeding, expected, keep, show=show)
        if kept.passed:
            break
        samples = sampler.worst(kept) + samples
    cannot_keep = [name for name in keep if not has_float32_kernel(model.graph[name].op, chip)]
    return Precision(chip, plain, layers, worst_files, keep, kept, cannot_keep)


def _search(
    sampler: Sampler,
    samples: list[Sample],
    comparison: Comparison,
    layers: dict[str, LayerError],
    chip: Chip,
    share: float,
    show: Show,
) -> list[str]:
    """Prefers the nodes that the chip can keep, and among them those that add the most error."""
    graph = sampler.graph
    with Trials(graph, samples, comparison, show) as trials:
        groups = [*(each.nodes for each in layers.values()), *(p.nodes for p in trials.places)]
        suspects = list(dict.fromkeys(name for group in groups for name in sorted(group)))
        keepable = [name for name in suspects if has_float32_kernel(graph[name].op, chip)]
        if trials.is_enough(keepable[:_FEW_NODES], _CLEAN_SHARE):
            suspects, share = keepable[:_FEW_NODES], _CLEAN_SHARE
        elif trials.is_enough(keepable, share):
            suspects = keepable
        needed = small_enough_set(suspects, partial(trials.is_enough, share=share))
    return [name for name in graph.nodes if name in needed]


def simulate(
    model: Model,
    feeding: Feeding,
    expected: Sequence[Output],
    keep: Collection[str] = (),
    most_batches: int | None = None,
    show: Show = show_nothing,
) -> Comparison:
    """Compares the simulation with float32's outputs, by the limits within which it is enough.

    With `most_batches`, it runs only so many, spread evenly over the folder.
    """
    columns = [Columns(output) for output in expected]
    for output, each in zip(expected, columns):
        if not each.is_finite:
            raise InputError(
                f"The output {output.name} has NaN or infinity even in float32, so float16 cannot "
                "be judged. Check the inputs and their scale."
            )
    record, graph = feeding.folder.record, model.with_shapes(feeding.shapes).graph
    batches = range(0, record.batches, -(-record.batches // (most_batches or record.batches)))
    runs = -(-_FEWEST_SAMPLES // min(output.rows for output in expected))
    rules, tallies = list(map(Rule.for_enough, columns)), [ErrorTally(c, runs) for c in columns]
    measured: list[list[Rows]] = [[] for _ in expected]

    def blocks(rounded: Graph, repeats: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yields an output's index, and the same rows in float32 and in the simulation."""
        step = min(output.files_at_once for output in expected)
        with _runner(rounded, model, feeding) as run:
            for start in [*range(0, len(batches), step)] * repeats:
                results = []
                for batch in batches[start : start + step]:
                    show(f"Simulating float16 on batch {batch + 1:,} of {record.batches:,}")
                    results.append(run(model.feed(feeding.read(batch))))
                for index, arrays in enumerate(zip(*results)):
                    wanted = expected[index].read(batches[start : start + step])
                    yield index, wanted, _as_rows(arrays, expected[index])[: len(wanted)]

    for index, wanted, got in blocks(rounded_to_float16(graph, keep), 1):
        measured[index].append(rules[index].measure(wanted, got))
        tallies[index].add(wanted, got)
    if runs > 1:
        for index, wanted, got in blocks(rounded_to_float16(graph, keep, at_random=True), runs - 1):
            tallies[index].add(wanted, got)
    outputs = [
        ComparedOutput(index, output, output.dtype, columns[index], rule.verdict(rows))
        for index, (output, rule, rows) in enumerate(zip(expected, rules, measured))
    ]
    return Comparison(outputs, float16=[tally.summary() for tally in tallies])


def _as_rows(arrays: Sequence[np.ndarray], output: Output) -> np.ndarray:
    if {each.size for each in arrays} != {np.prod(output.file_shape)}:
        raise InputError(f"The size of the output {output.name} depends on the data.")
    return np.reshape(arrays, (-1, *output.file_shape[1:]))


def _runner(graph: Graph, model: Model, feeding: Feeding) -> Runner:
    is_small = model.path.stat().st_size < _SMALL_GRAPH_BYTES
    return Runner(graph, repeated=is_small and feeding.folder.record.batches >= _MANY_BATCHES)


@dataclass(frozen=True)
class Sample:
    file: str
    feed: dict[str, np.ndarray]
    rows: int  # those after them are padding


class Sampler:
    """Picks the worst inputs: single rows if the graph can run one, and otherwise whole batches.

    `graph` has the shapes of the samples.
    """

    def __init__(self, model: Model, feeding: Feeding) -> None:
        self._model, self._feeding = model, feeding
        size = feeding.folder.record.batch_size
        one_row = [(1, *shape[1:]) if shape[:1] == (size,) else shape for shape in feeding.shapes]
        self._by_row = size > 1 and all(
            _leading_sizes(model.with_shapes(shapes).graph) == {(rows,)}
            for shapes, rows in ((one_row, 1), (feeding.shapes, size))
        )
        self._shapes = one_row if self._by_row else feeding.shapes
        self.graph = model.with_shapes(self._shapes).graph

    def worst(self, comparison: Comparison) -> list[Sample]:
        ranked = []
        for output in comparison.outputs:
            for row in output.worst_rows()[:_WORST_ROWS] or [0]:
                batch, index = divmod(row, output.expected.file_shape[0])
                place = (batch, index if self._by_row else 0)
                ranked.append((output.verdict.passed, -output.verdict.rows.excess[row], place))
        places = list(dict.fromkeys(place for _, _, place in sorted(ranked)))
        rows_in_sample = 1 if self._by_row else self._feeding.folder.record.batch_size
        return [self._sample(*place) for place in places[: max(1, _WORST_ROWS // rows_in_sample)]]

    def _sample(self, batch: int, row: int) -> Sample:
        record = self._feeding.folder.record
        arrays = [
            values if values.shape == shape else values[row : row + 1].copy()
            for values, shape in zip(self._feeding.read(batch), self._shapes)
        ]
        rows = record.rows - batch * record.batch_size
        return Sample(record.stem(batch), self._model.feed(arrays), rows)


def _leading_sizes(graph: Graph) -> set[tuple[int | None, ...]]:
    imported = Imported(graph)
    return {(imported.shape(name) or ())[:1] for name in graph.outputs}


class Trials(contextlib.ExitStack):
    """Tries sets of nodes on a few samples. `with` closes its session.

    Loading a graph costs far more than running it, so one graph has a switch at every rounding.
    """

    def __init__(self, graph: Graph, samples: list[Sample], plain: Comparison, show: Show) -> None:
        super().__init__()
        self._graph, self._samples, self._outputs, self._show = graph, samples, plain.outputs, show
        self._count = 0
        self.places = roundings(graph, Imported(graph))
        self._runner = None
        if not graph.of_type(*ENTERS):  # a switch cannot reach into a loop
            switchable, self._switches = with_roundings(graph, self.places, switchable=True)
            self._runner = self.enter_context(Runner(switchable))
        self._exact = list(self._run(set(graph.nodes)))

    def is_enough(self, keep: Collection[str], share: float) -> bool:
        """Says whether the samples stay within this share of the limits."""
        self._count += 1
        self._show(f"Trial {self._count}: {len(keep):,} node(s) in float32")
        rules = [Rule.for_enough(output.columns, share) for output in self._outputs]
        return all(
            rule.verdict([rule.measure(wanted, got)]).passed
            for exact, simulated in zip(self._exact, self._run(set(keep)))
            for rule, wanted, got in zip(rules, exact, simulated)
        )

    def _run(self, keep: set[str]) -> Iterator[list[np.ndarray]]:
        with contextlib.ExitStack() as stack:
            run, switches = self._runner, {}
            if run is None:
                run = stack.enter_context(Runner(rounded_to_float16(self._graph, keep)))
            else:
                switches = {s: not p.nodes <= keep for s, p in zip(self._switches, self.places)}
            for sample in self._samples:
                yield [
                    np.reshape(values, (-1, *output.expected.file_shape[1:]))[: sample.rows]
                    for values, output in zip(run({**sample.feed, **switches}), self._outputs)
                ]


def small_enough_set(
    suspects: Sequence[str], is_enough: Callable[[Collection[str]], bool]
) -> list[str]:
    """Finds few suspects that are enough, or returns all. The likeliest must come first."""
    size = 1
    while size < len(suspects) and not is_enough(suspects[:size]):
        size *= 2
    keep = list(suspects[:size])

    # Drops halves, then quarters and so on, the least likely first.
    trials, step, deadline = 0, len(keep), time.process_time() + _MOST_SECONDS
    while step > 1:
        step = (step + 1) // 2
        for start in reversed(range(0, len(keep), step)):
            trials += 1
            if trials > _MOST_TRIALS or time.process_time() > deadline:
                return keep
            fewer = keep[:start] + keep[start + step :]
            if fewer and is_enough(fewer):
                keep = fewer
    return keep
