"""What every kind of model is opened as."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, Dict, List, Mapping, Optional, Sequence

import numpy as np

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import is_channels_first
from ascend_mnist.loaders.running import Run, failure_explained

Feed = Dict[str, np.ndarray]
# From the inputs of each call in a row to its outputs, both in the signature's order.
Calls = Callable[[List[List[np.ndarray]]], List[List[np.ndarray]]]
# From the name of a variable's node to its saved value, or to None if it has none.
Weights = Callable[[str], Optional[np.ndarray]]


@dataclass(frozen=True)
class Source:
    """A model as it was saved. `graph` is whole, and still has its variables."""

    kind: str
    graph: Graph
    weights: Weights = lambda name: None
    inputs: Mapping[str, str] = field(default_factory=dict)  # the signature's, as key: tensor
    outputs: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()  # what was chosen or renamed, for the user to read
    files: Sequence[Path] = ()
    call_model: Calls | None = None  # the live model, where there is one
    updates: Sequence[str] = ()  # the writes that each call runs beside its outputs

    def run(self, feeds: Sequence[Feed], fetches: Sequence[str]) -> list[list[np.ndarray]]:
        """Runs the original once for each feed, in a row, starting from the saved state.

        Any tensor of `graph` can be fed or fetched. Other keys of a feed are ignored.
        """
        feeds = [self._known_part(feed) for feed in feeds]
        names = [_without_port_0(edge) for edge in fetches]
        is_whole = set(feeds[0]) == set(self.inputs) and set(names) <= set(self.outputs)
        run = Run(self.graph, self.weights, feeds, fetches, self.updates)
        # On a CPU, TensorFlow runs few channels-first ops as they are.
        if self.call_model is None or not is_whole or any(map(is_channels_first, self.graph)):
            return run.results()
        with failure_explained():
            calls = self.call_model([[feed[name] for name in self.inputs] for feed in feeds])
        return [[dict(zip(self.outputs, results))[name] for name in names] for results in calls]

    def _known_part(self, feed: Feed) -> Feed:
        known = (edge for edge in feed if edge.partition(":")[0] in self.graph.nodes)
        return {_without_port_0(edge): feed[edge] for edge in known}


def _without_port_0(edge: str) -> str:
    return edge[:-2] if edge.endswith(":0") else edge
