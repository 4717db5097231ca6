"""Where float16's error enters a graph: by overflow, underflow or cancellation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, Mapping, Sequence

import numpy as np

from ascend_mnist.float16.simulation import Rounding, roundings, with_roundings
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import FLOAT16_MAX, node_name

Feed = Mapping[str, np.ndarray]

_VALUES_AT_ONCE = 2**26  # 256 MB
_SMALLEST = 2.0**-25  # below this, float16 has only 0
_LOST = 0.002  # rounding in float16's normal range loses at most a quarter of this
_CANCELLED = 8  # a result this much smaller than its inputs has lost 3 of its 11 bits
_SENSITIVE_NEAR_ZERO = ("Div", "DivNoNan", "Inv", "Log", "Pow", "RealDiv", "Reciprocal", "Rsqrt")


@dataclass(frozen=True)
class Values:
    """One tensor over all the feeds. The errors are shares of its size, and at most 1."""

    low: float
    high: float
    least: float  # the smallest size but 0
    loss: float  # from rounding the float32 values
    error: float  # in the simulation

    @property
    def largest(self) -> float:
        return max(self.high, -self.low)

    def __str__(self) -> str:
        return f"{self.low:.5g}" if self.low == self.high else f"{self.low:.5g} to {self.high:.5g}"


@dataclass(frozen=True)
class ErrorSource:
    node: str  # a layer's bias and activation count as part of it
    cause: str  # overflow, underflow, cancellation or rounding
    read: Values | None  # the input that is to blame, or else the largest
    result: Values
    added: float  # to the error that it inherits
    nodes: frozenset[str]  # to keep, so that neither its inputs nor its result are rounded


def first_overflows(graph: Graph, imported: Imported, feed: Feed) -> dict[str, float]:
    """The nodes at which values first pass 65,504, with the largest of each. It runs once."""
    places = [each for each in _visible(graph, roundings(graph, imported)) if each.makers]
    makers = {place.tensor: place.makers for place in places}
    found = {}
    for tensor, values in zip(makers, _values_of(imported, list(makers), feed)):
        low, high = _range(values)
        if max(high, -low) > FLOAT16_MAX:
            found[tensor] = max(high, -low)
    later = graph.descendants(p.reader for p in places if p.reader and p.tensor in found)
    firsts = {_first(graph, makers[tensor]): largest for tensor, largest in found.items()}
    return {name: largest for name, largest in firsts.items() if name not in later}


def error_sources(graph: Graph, feeds: Sequence[Feed]) -> list[ErrorSource]:
    """Runs float32 beside the simulation. The nodes that add the most error come first."""
    exact = Imported(graph)
    places = roundings(graph, exact)
    simulated = Imported(with_roundings(graph, places)[0])
    places = _visible(graph, places)
    measured = _measure(exact, simulated, list({place.tensor: 0 for place in places}), feeds)
    read_by: dict[str | None, list[Rounding]] = {}
    readers: dict[str, set[str]] = {}
    for place in places:
        read_by.setdefault(place.reader, []).append(place)
        readers.setdefault(place.tensor, set()).update(place.nodes)

    sources: dict[str, ErrorSource] = {}
    for tensor, makers in {place.tensor: place.makers for place in places if place.makers}.items():
        inputs = [place for name in sorted(makers) for place in read_by.get(name, [])]
        # A weight or an input has no row of its own, so its error counts as its reader's.
        inherited = [measured[place.tensor] for place in inputs if place.makers]
        result = measured[tensor]
        added = max(
            result.error - max((each.error for each in inherited), default=0),
            result.loss - max((each.loss for each in inherited), default=0),
        )
        node = _first(graph, makers)
        cause, read = _cause(graph[node].op, [measured[place.tensor] for place in inputs], result)
        nodes = frozenset(readers[tensor]).union(*(place.nodes for place in inputs))
        if node not in sources or added > sources[node].added:
            sources[node] = ErrorSource(node, cause, read, result, added, nodes)
    return sorted(sources.values(), key=lambda source: -source.added)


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
    found: dict[str, list[tuple[float, ...]]] = {tensor: [] for tensor in tensors}
    for feed in feeds:
        both = zip(_values_of(exact, tensors, feed), _values_of(simulated, tensors, feed))
        for tensor, (wanted, got) in zip(tensors, both):
            low, high = _range(wanted)
            sizes = np.abs(wanted)
            least = float(np.min(sizes, where=sizes > 0, initial=np.inf))
            errors = [_rounded_error(each, wanted, max(high, -low)) for each in (wanted, got)]
            found[tensor].append((low, high, least, *errors))
    measured = {}
    for tensor, rows in found.items():
        lows, highs, leasts, losses, errors_seen = zip(*rows)
        measured[tensor] = Values(min(lows), max(highs), min(leasts), max(losses), max(errors_seen))
    return measured


def _rounded_error(values: np.ndarray, wanted: np.ndarray, largest: float) -> float:
    is_finite = np.isfinite(wanted)
    if not is_finite.all():
        values, wanted = values[is_finite], wanted[is_finite]
    if values.shape != wanted.shape:  # it depends on the data
        return 1.0
    with np.errstate(all="ignore"):
        # Scaled, so that the squares fit float32.
        error = np.linalg.norm(np.ravel(values.astype(np.float16) - wanted) / (largest or 1))
        share = error / np.linalg.norm(np.ravel(wanted) / (largest or 1)) if error else 0
    return float(share) if share < 1 else 1.0


def _range(values: np.ndarray) -> tuple[float, float]:
    """Infinity is left out: float16 has it too, and masks use it on purpose."""
    if not values.size:
        return 0.0, 0.0
    low, high = float(values.min()), float(values.max())
    return (low, high) if np.isfinite(high - low) else _range(values[np.isfinite(values)])


def _values_of(imported: Imported, tensors: list[str], feed: Feed) -> Iterator[np.ndarray]:
    """Runs the graph again for each group of tensors, so that they are never all held at once."""
    group: list[str] = []
    held = 0
    for name in tensors:
        size = int(np.prod([size or 1 for size in imported.shape(name) or ()]))
        if group and held + size > _VALUES_AT_ONCE:
            yield from imported.run(group, feed)
            group, held = [], 0
        group.append(name)
        held += size
    yield from imported.run(group, feed) if group else ()


def _visible(graph: Graph, places: list[Rounding]) -> list[Rounding]:
    """TensorFlow cannot return a tensor from inside a loop or a branch."""
    after: set[str] = set()
    for node in graph:  # a constant is tied to its loop by a control edge alone
        if node.op in ("Enter", "Switch") or after.intersection(map(node_name, node.input)):
            after.add(node.name)
    before = graph.ancestors(node.input[0] for node in graph.of_type("Exit", "NextIteration"))
    before |= graph.ancestors(edge for node in graph.of_type("Merge") for edge in node.input)
    inside = after & before
    return [place for place in places if node_name(place.tensor) not in inside]


def _first(graph: Graph, makers: frozenset[str]) -> str:
    """Of a layer with its bias and activation, the layer."""
    return min(makers, key=lambda name: (graph.source(graph[name].input[0]).name in makers, name))
