"""The one form in which every kind of model is opened."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Mapping, Optional, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.limits import MOST_SECONDS, LimitError
from ascend_mnist.graph.nodes import is_channels_first, new_node, node_name, plain_edge, type_attr
from ascend_mnist.graph.runner import RUN_ERRORS, run_error
from ascend_mnist.loaders.original import (
    DOES_NOT_RUN,
    Answers,
    Feed,
    Original,
    Variables,
    run_with_variables,
)

# Gives the saved value of a variable's node, or None if it has none.
Weights = Callable[[str], Optional[np.ndarray]]


@dataclass(frozen=True)
class Source:
    """A model that `fix` has opened. `graph` is whole, and still has its variables."""

    kind: str
    graph: Graph
    original: Original
    weights: Weights = lambda name: None
    # The signature, as key: tensor. The inputs are in the model's own order.
    inputs: Mapping[str, str] = field(default_factory=dict)
    outputs: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()  # what was chosen or renamed, for the user to read
    files: Sequence[Path] = ()
    updates: Sequence[str] = ()  # the writes to state that run beside the outputs

    def run(self, feeds: Sequence[Feed], fetches: Sequence[str]) -> Answers:
        """Runs the original once for each feed, in a row, starting from the saved state.

        Any tensor of `graph` can be fed or fetched. Other keys of a feed are ignored.
        """
        known = [edge for edge in feeds[0] if node_name(edge) in self.graph.nodes]
        feeds = [{plain_edge(edge): feed[edge] for edge in known} for feed in feeds]
        fetches = [plain_edge(edge) for edge in fetches]
        original = self.original
        is_whole = set(feeds[0]) == set(self.inputs) and set(fetches) <= set(self.outputs)
        # On a CPU, TensorFlow runs few channels-first ops as they are.
        if original.call_model and is_whole and not any(map(is_channels_first, self.graph)):
            try:
                calls = original.call_model([[feed[key] for key in self.inputs] for feed in feeds])
            except RUN_ERRORS as error:
                raise run_error(error, DOES_NOT_RUN, MOST_SECONDS) from error
            return [[dict(zip(self.outputs, call))[key] for key in fetches] for call in calls]

        if all(node_name(self._saved(e)) in original.graph.nodes for e in (*feeds[0], *fetches)):
            try:
                return self._run_as_saved(feeds, fetches)
            except CommandError as error:
                if isinstance(error, LimitError) or not original.graph.header.library.function:
                    raise
        # A call runs whole or not at all. A part of one, such as all but its summaries or its
        # lookup of class names, can only be run once it is inlined.
        return run_with_variables(self.graph, self._restore, feeds, fetches, self.updates)

    def edited(self, edit: Callable[[Graph], Graph]) -> Source:
        """Applies an edit to what `run` runs. A live model cannot be edited, so its graph runs."""
        graph = edit(self.graph)
        if graph is self.graph:
            return self
        original = replace(self.original, graph=edit(self.original.graph), call_model=None)
        return replace(self, graph=graph, original=original)

    def _run_as_saved(self, feeds: Sequence[Feed], fetches: Sequence[str]) -> Answers:
        return run_with_variables(
            self.original.graph,
            self.original.restore,
            [{self._saved(edge): feed[edge] for edge in feed} for feed in feeds],
            [self._saved(edge) for edge in fetches],
            [self._saved(name) for name in self.updates],
        )

    def _restore(self, session: tf.Session, variables: Variables) -> None:
        self.original.restore(session, {self._saved(name): variables[name] for name in variables})

    def _saved(self, edge: str) -> str:
        return self.original.edges.get(edge, edge)


def with_keys_as_names(source: Source, output_types: Sequence[tf.DType]) -> Source:
    """Names each input and output after its key. Tracing calls every output Identity."""
    graph, keys, count = source.graph, [*source.inputs, *source.outputs], len(source.inputs)
    names = unique([_valid_name(key) for key in keys])
    ends = [
        new_node("Identity", graph.unused_name(f"output/{index}"), [tensor], T=type_attr(dtype))
        for index, (tensor, dtype) in enumerate(zip(source.outputs.values(), output_types))
    ]
    old_names = [*map(node_name, source.inputs.values()), *(end.name for end in ends)]
    moved = {graph.unused_name(name): name for name in names if name in graph.nodes}
    saved = map(plain_edge, [*source.inputs.values(), *source.outputs.values()])
    notes = [
        f"The {'input' if index < count else 'output'} {key} is named {name}, "
        "because a node's name must be plain and unique."
        for index, (key, name) in enumerate(zip(keys, names))
        if name != key
    ]
    return replace(
        source,
        graph=Graph([*graph, *ends], (), graph.header).renamed(dict(zip(old_names, names))),
        original=replace(source.original, edges={**moved, **dict(zip(names, saved))}),
        weights=lambda name: source.weights(moved.get(name, name)),
        inputs={name: name for name in names[:count]},
        outputs={name: name for name in names[count:]},
        notes=[*source.notes, *notes],
    )


def unique(names: Sequence[str]) -> list[str]:
    """Adds its position to each name that is taken: lstm, lstm_1, lstm_2."""
    found: list[str] = []
    for index, name in enumerate(names):
        while name in found:
            name = f"{name}_{index}"
        found.append(name)
    return found


def _valid_name(key: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_./-]", "_", key)
    return name if re.match("[A-Za-z0-9.]", name) else f"x{name}"
