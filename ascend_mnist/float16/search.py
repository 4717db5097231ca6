"""Searches for a small set of nodes that is enough to keep in float32."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass
from typing import Callable, Collection, Iterator, Sequence

import numpy as np

from ascend_mnist.board.bins import Feeding
from ascend_mnist.board.comparison import Comparison
from ascend_mnist.board.folders import Show
from ascend_mnist.board.model import Model
from ascend_mnist.board.rule import Rule
from ascend_mnist.float16.simulation import rounded_to_float16, roundings, with_roundings
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.ops import ENTERS
from ascend_mnist.graph.runner import Runner

_WORST_ROWS = 3
# Past these limits the set is still enough, but it may not be the smallest.
_MOST_TRIALS = 48
_MOST_SECONDS = 15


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
    """`suspects` has the likeliest first. All of them are returned if no fewer are enough."""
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
