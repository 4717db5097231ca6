"""Finds where float16's error enters a graph: by overflow, underflow or cancellation."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

import numpy as np

from ascend_mnist.float16.simulation import Rounding, roundings, with_roundings
from ascend_mnist.graph.control_flow import nesting_depths
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import FLOAT16_MAX, node_name
from ascend_mnist.graph.ops import DIVISIONS
from ascend_mnist.graph.runner import Runner

Feed = Mapping[str, np.ndarray]

_VALUES_AT_ONCE = 2**26  # 256 MB
_SAMPLE_SIZE = 2**14  # of a larger tensor, errors are measured on this many values
_SMALLEST = 2.0**-25  # below this, float16 has only 0
_LOST = 0.002  # rounding in float16's normal range loses at most a quarter of this
_CANCELLED = 8  # a result this much smaller than its inputs has lost 3 of its 11 bits
_SENSITIVE_NEAR_ZERO = (*DIVISIONS, "DivNoNan", "Inv", "Log", "Pow", "Reciprocal", "Rsqrt")


@dataclass(frozen=True)
class Values:
    """One tensor over all the feeds. The errors are shares of its norm, and at most 1."""

    low: float
    high: float
    least: float  # the smallest magnitude that is not 0
    loss: float  # from rounding the float32 values
    error: float  # in the simulation

    @property
    def largest(self) -> float:
        return max(self.high, -self.low)

    def __str__(self) -> str:
        return f"{self.low:.5g}" if self.low == self.high else f"{self.low:.5g} to {self.high:.5g}"


@dataclass(frozen=True)
class LayerError:
    """The float16 error of one node. A layer's bias and activation count as part of it."""

    node: str
    cause: str  # overflow, underflow, cancellation or rounding
    read: Values | None  # the input that is to blame, or else the largest
    result: Values
    added: float  # to the error that it inherits, as far as that lasts to an output
    nodes: frozenset[str]  # to keep, so that neither its inputs nor its result are rounded

    @property
    def error(self) -> float:
        return self.result.error


def first_overflows(graph: Graph, imported: Imported, feed: Feed) -> dict[str, float]:
    """Finds the nodes at which values first pass 65,504, with the largest value of each."""
    places = [each for each in _visible(graph, roundings(graph, imported)) if each.makers]
    makers = {place.tensor: place.makers for place in places}
    found = {}
    for tensor, values in _values_of(imported, list(makers), [feed]):
        low, high = finite_range(values)
        if max(high, -low) > FLOAT16_MAX:
            found[tensor] = max(high, -low)
    later = graph.descendants(p.reader for p in places if p.reader and p.tensor in found)
    firsts = {_first(graph, makers[tensor]): largest for tensor, largest in found.items()}
    return {name: largest for name, largest in firsts.items() if name not in later}


def layer_errors(graph: Graph, feeds: Sequence[Feed]) -> dict[str, LayerError]:
    """Runs float32 beside the simulation. The nodes that add the most error come first."""
    exact = Imported(graph)
    places = roundings(graph, exact)
    simulated = Imported(with_roundings(graph, places)[0])
    places = _visible(graph, places)
    measured = _measure(exact, simulated, list({place.tensor: 0 for place in places}), feeds)
    read_by: dict[str | None, list[Rounding]] = defaultdict(list)
    readers: dict[str, set[str]] = defaultdict(set)
    for place in places:
        read_by[place.reader].append(place)
        readers[place.tensor].update(place.nodes)

    lasting = _lasting_errors(graph, measured)
    layers: dict[str, LayerError] = {}
    for tensor, makers in {place.tensor: place.makers for place in places if place.makers}.items():
        inputs = [place for name in sorted(makers) for place in read_by[name]]
        # A weight or an input has no row of its own, so its error counts as its reader's.
        inherited = [measured[place.tensor] for place in inputs if place.makers]
        result = measured[tensor]
        added = max(
            result.error - max((each.error for each in inherited), default=0),
            result.loss - max((each.loss for each in inherited), default=0),
            0,
        )
        added = min(added, lasting[node_name(tensor)])
        node = _first(graph, makers)
        cause, read = _cause(graph[node].op, [measured[place.tensor] for place in inputs], result)
        nodes = frozenset(readers[tensor]).union(*(place.nodes for place in inputs))
        if node not in layers or added > layers[node].added:
            layers[node] = LayerError(node, cause, read, result, added, nodes)
    return dict(sorted(layers.items(), key=lambda item: -item[1].added))


def _lasting_errors(graph: Graph, measured: Mapping[str, Values]) -> dict[str, float]:
    """Finds how much of each node's error lasts all the way to an output.

    A term near 0 may lose all its digits and yet change nothing after it.
    """
    errors: dict[str, float] = {}
    for tensor, values in measured.items():
        errors[node_name(tensor)] = max(values.error, errors.get(node_name(tensor), 0))
    lasting: dict[str, float] = {}
    for name in reversed(list(graph.nodes)):
        later = [lasting.get(reader.name, 1) for reader in graph.consumers(name)]
        is_output = name in map(node_name, graph.outputs)
        lasting[name] = min(errors.get(name, 1), 1 if is_output else max(later, default=0))
    return lasting


def _cause(op: str, inputs: list[Values], result: Values) -> tuple[str, Values | None]:
    largest = max(inputs, key=lambda each: each.largest, default=None)
    if max(each.largest for each in (*inputs, result)) > FLOAT16_MAX:
        return "overflow", largest
    for each in inputs:
        if each.loss > _LOST or (op in _SENSITIVE_NEAR_ZERO and each.least < _SMALLEST):
            return "underflow", each
    if result.loss > _LOST:
        return "underflow", largest
    has_grown = result.error > _CANCELLED * max((each.error for each in inputs), default=1)
    return "cancellation" if has_grown and op not in ("Exp", "Softmax") else "rounding", largest


def _measure(
    exact: Imported, simulated: Imported, tensors: list[str], feeds: Sequence[Feed]
) -> dict[str, Values]:
    ranges: dict[str, list[float]] = defaultdict(list)
    wanted, got = defaultdict(list), defaultdict(list)
    for tensor, values in _values_of(exact, tensors, feeds):
        ranges[tensor] += finite_range(values)
        wanted[tensor].append(_sample(values))
    for tensor, values in _values_of(simulated, tensors, feeds):
        got[tensor].append(_sample(values))

    measured = {}
    for tensor in tensors:
        magnitudes = np.abs(np.concatenate(wanted[tensor]))
        measured[tensor] = Values(
            low=min(ranges[tensor]),
            high=max(ranges[tensor]),
            least=float(np.min(magnitudes, where=magnitudes > 0, initial=np.inf)),
            loss=max(map(_rounded_error, wanted[tensor], wanted[tensor])),
            error=max(map(_rounded_error, got[tensor], wanted[tensor])),
        )
    return measured


def _sample(values: np.ndarray) -> np.ndarray:
    """Picks values at fixed places, and the two extremes, so that no overflow is missed."""
    flat = values.ravel()
    if flat.size <= _SAMPLE_SIZE:
        return flat
    places = np.arange(_SAMPLE_SIZE, dtype=np.int64) * 2_654_435_761 % flat.size  # a prime stride
    return np.append(flat[places], [flat.min(), flat.max()])


def _rounded_error(values: np.ndarray, wanted: np.ndarray) -> float:
    if values.shape != wanted.shape:  # its size depends on the data
        return 1.0
    is_finite = np.isfinite(wanted)
    values, wanted = values[is_finite], wanted[is_finite].astype(float)
    with np.errstate(all="ignore"):
        error = np.square(values.astype(np.float16) - wanted).sum()
        share = np.sqrt(error / np.square(wanted).sum()) if error else 0
    return float(share) if share < 1 else 1.0


def finite_range(values: np.ndarray) -> tuple[float, float]:
    """Returns the least and the largest value. Masks use infinity on purpose, so it is left out."""
    values = values.astype(np.float32) if values.itemsize < 4 else values  # for bfloat16
    if not values.size:
        return 0.0, 0.0
    low, high = float(values.min()), float(values.max())
    return (low, high) if np.isfinite(high - low) else finite_range(values[np.isfinite(values)])


def _values_of(
    imported: Imported, tensors: list[str], feeds: Sequence[Feed]
) -> Iterator[tuple[str, np.ndarray]]:
    """Runs the graph again for each group of tensors, so that they are never all held at once."""
    groups: list[list[str]] = []
    held = 0
    for name in tensors:
        size = int(np.prod([size or 1 for size in imported.shape(name) or ()]))
        if not groups or held + size > _VALUES_AT_ONCE:
            groups.append([])
            held = 0
        groups[-1].append(name)
        held += size
    for group in groups:
        with Runner(imported, group) as run:
            for feed in feeds:
                yield from zip(group, run(feed))


def _visible(graph: Graph, places: list[Rounding]) -> list[Rounding]:
    """Leaves out the places inside a loop or a branch, whose tensors cannot be fetched."""
    depths = nesting_depths(graph)
    return [place for place in places if not depths[node_name(place.tensor)]]


def _first(graph: Graph, makers: frozenset[str]) -> str:
    """Picks the layer from a layer with its bias and its activation."""
    return min(makers, key=lambda name: (graph.source(graph[name].input[0]).name in makers, name))
