"""Looks for a small set of nodes that is enough to keep in float32."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Callable, Collection, Sequence

import numpy as np

from ascend_mnist.board.comparison import Comparison
from ascend_mnist.board.feeding import Feeding
from ascend_mnist.board.model import Model
from ascend_mnist.board.verdict import judge
from ascend_mnist.float16.simulation import roundings, with_roundings
from ascend_mnist.graph.imported import Imported

_MOST_TRIALS = 48  # past these the set is still enough, but may not be the smallest


class Simulation(contextlib.ExitStack):
    """Runs the model in float16 with any set of nodes kept. `with` closes its session.

    Loading a graph costs far more than running it, so one graph has a switch at every rounding.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.places = roundings(model.graph, Imported(model.graph))
        self._switchable = None
        if not model.graph.of_type("Enter"):  # a switch cannot reach into a loop
            variant, switches = with_roundings(model.graph, self.places, switchable=True)
            self._switchable = self.enter_context(model.opened(variant, switches))

    def run(self, keep: set[str], batches: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
        if self._switchable is None:
            with self.model.opened(self.model.in_float16(keep)) as run:
                return [run(*batch) for batch in batches]
        is_rounded = [np.array(not place.nodes <= keep) for place in self.places]
        return [self._switchable(*batch, *is_rounded) for batch in batches]


class Trials:
    """Tries sets of nodes on a few samples."""

    def __init__(self, simulation: Simulation, samples: list[Sample], plain: Comparison) -> None:
        self._simulation, self._samples, self._plain = simulation, samples, plain
        self._exact = self._outputs(simulation.model.graph.nodes)

    def is_enough(self, keep: Collection[str], margin: float = 1, is_strict: bool = False) -> bool:
        """Whether the samples pass, and use no more than `margin` of the tolerance.

        If `is_strict`, float32 stands for the simulation, so that no noise is allowed for.
        """
        sides = zip(self._exact, self._outputs(keep), self._plain.outputs)
        verdicts = (
            judge(wanted, got, output.limits, wanted if is_strict else None)
            for wanted, got, output in sides
        )
        return all(verdict.passed and verdict.rows.excess.max() <= margin for verdict in verdicts)

    def small_set(self, suspects: Sequence[str], margin: float, is_strict: bool) -> list[str]:
        return small_enough_set(suspects, lambda keep: self.is_enough(keep, margin, is_strict))

    def _outputs(self, keep: Collection[str]) -> list[list[np.ndarray]]:
        """For each output, a block of rows for each sample."""
        results = self._simulation.run(set(keep), [sample.inputs for sample in self._samples])
        return [
            [
                np.reshape(each[output.index], (-1, *output.expected.file_shape[1:]))[: sample.rows]
                for each, sample in zip(results, self._samples)
            ]
            for output in self._plain.outputs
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
    trials, step = 0, len(keep)
    while step > 1:
        step = (step + 1) // 2
        for start in reversed(range(0, len(keep), step)):
            fewer = keep[:start] + keep[start + step :]
            trials += 1
            if trials <= _MOST_TRIALS and fewer and is_enough(fewer):
                keep = fewer
    return keep


_WORST_ROWS = 3


@dataclass(frozen=True)
class Sample:
    file: str
    inputs: list[np.ndarray]
    rows: int  # those after them are padding


class Sampler:
    """A sample is one row where the graph works on one, and otherwise a whole batch.

    `model` takes the samples.
    """

    def __init__(self, model: Model, feeding: Feeding, comparison: Comparison) -> None:
        self._feeding = feeding
        size = feeding.folder.record.batch_size
        shapes = [feed.shape for feed in feeding.feeds]
        row_shapes = [(1, *shape[1:]) if shape[:1] == (size,) else shape for shape in shapes]
        self._by_row = size > 1 and _gives_one_row(model, row_shapes, comparison, size)
        self._shapes = row_shapes if self._by_row else shapes
        self.model = replace(model, graph=model.with_shapes(self._shapes))

    def worst(self, comparison: Comparison) -> list[Sample]:
        ranked = []
        for output in comparison.outputs:
            failed, excess = output.verdict.failed, output.verdict.rows.excess
            for row in output.verdict.worst_rows()[:_WORST_ROWS]:
                file, row_in_file = divmod(int(row), output.expected.file_shape[0])
                ranked.append((not failed[row], -excess[row], (file, row_in_file * self._by_row)))
        positions = list(dict.fromkeys(position for *_, position in sorted(ranked)))
        rows_in_sample = 1 if self._by_row else self._feeding.folder.record.batch_size
        return [self._sample(*each) for each in positions[: max(1, _WORST_ROWS // rows_in_sample)]]

    def _sample(self, file: int, row: int) -> Sample:
        record = self._feeding.folder.record
        batches = record.batches
        batch = self._feeding(self._feeding.folder.read(batches[file]))
        inputs = [
            values if values.shape == shape else values[row : row + 1].copy()
            for values, shape in zip(batch, self._shapes)
        ]
        rows = (record.rows or len(batches) * record.batch_size) - file * record.batch_size
        return Sample(PurePosixPath(batches[file][0]).stem, inputs, rows)


def _gives_one_row(
    model: Model, row_shapes: list[tuple[int, ...]], comparison: Comparison, batch_size: int
) -> bool:
    imported = Imported(model.with_shapes(row_shapes))
    for name, output in zip(model.graph.outputs, comparison.outputs):
        if output.expected.file_shape[0] != batch_size or (imported.shape(name) or ())[:1] != (1,):
            return False
    return True
