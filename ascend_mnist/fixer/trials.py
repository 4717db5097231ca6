"""The made-up inputs on which a model and its result are compared."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

import numpy as np

from ascend_mnist.graph import limits
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.samples import seeded_values
from ascend_mnist.tensors import Shape

SIDES = (32, 256)  # for open sizes. The second is for networks that halve a picture many times
_LARGEST_BATCH = 4
_UNIT, _SIGNED, _PIXELS = (0, 1), (-3, 3), (0, 255)


@dataclass(frozen=True)
class Trial:
    side: int
    span: tuple[float, float] = _UNIT
    batch: int = 1
    first_batch: int | None = None  # for the first input, to show that two batches may differ
    is_wide: bool = False  # whether an input's last open size is twice the side
    is_padded: bool = False  # whether each input ends in zeros, which masks look for

    @property
    def has_one_row(self) -> bool:
        return self.batch == 1 and self.first_batch is None

    def sizes(self, shapes: Mapping[str, Shape]) -> dict[str, list[int]]:
        sizes = {}
        batch = self.first_batch or self.batch
        for name, shape in shapes.items():
            sizes[name] = [self.side if size is None else size for size in shape]
            open_axes = [axis for axis, size in enumerate(shape) if size is None]
            if self.is_wide and open_axes:
                sizes[name][open_axes[-1]] *= 2
            if 0 in open_axes:
                sizes[name][0], batch = batch, self.batch
        return sizes

    def feed(self, graph: Graph, shapes: Mapping[str, Shape], seed: int) -> dict[str, np.ndarray]:
        feed = seeded_values(graph, self.sizes(shapes), seed, *self.span)
        for value in feed.values() if self.is_padded else ():
            if value.ndim > 1:
                value[:, value.shape[1] - value.shape[1] // 4 :] = 0
        return feed


def is_large(graph: Graph, imported: Imported) -> bool:
    """Whether only a batch of 1 stays well inside the limits. Refuses what is past them."""
    inputs, outputs = (
        [tensor for name in names for tensor in imported.tensors(name)[:1]]
        for names in (input_shapes(graph), graph.outputs)
    )
    output_bytes = sum(map(limits.tensor_bytes, outputs))
    limits.require_at_most(
        output_bytes, limits.MOST_OUTPUT_BYTES, "The outputs", limits.SMALLER_SHAPE
    )
    limits.require_small_tensors(outputs)
    share_of_limit = max(
        sum(map(limits.tensor_bytes, inputs)) / limits.MOST_INPUT_BYTES,
        output_bytes / limits.MOST_OUTPUT_BYTES,
        limits.peak_memory(outputs)[0] / limits.MOST_TENSOR_BYTES,
    )
    return share_of_limit * _LARGEST_BATCH > 1


def fits_live_call(graph: Graph, imported: Imported) -> bool:
    """Keras keeps the result of every layer until the call ends, where a graph frees it at once."""
    computed = graph.value_descendants(input_shapes(graph))
    tensors = (tensor for name in computed for tensor in imported.tensors(name))
    return sum(map(limits.tensor_bytes, tensors)) * _LARGEST_BATCH <= limits.MOST_TENSOR_BYTES


def usual_trials(side: int) -> list[Trial]:
    """Calls in a row, which most models accept."""
    return [
        Trial(side),
        Trial(side, _SIGNED, batch=2, is_padded=True),
        Trial(side, _PIXELS, is_wide=True),
    ]


def single_changes(side: int) -> list[Trial]:
    """For a model that fails on the usual trials: each of their changes by itself."""
    return [
        Trial(side, _SIGNED),
        Trial(side, _PIXELS),
        Trial(side, batch=2),
        Trial(side, is_padded=True),
        Trial(side, is_wide=True),
    ]


def unequal_batches(side: int, shapes: Mapping[str, Shape]) -> list[Trial]:
    """Most models fail on these. One that does not must not lose that."""
    if sum(shape[:1] == (None,) for shape in shapes.values()) < 2:
        return []
    batches = ((_LARGEST_BATCH, 2), (1, 2), (2, 1))
    return [Trial(side, first_batch=first, batch=rest) for first, rest in batches]
