"""A model on its way through `fix`, before any rewrite."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ascend_mnist.fixer.request import Questions, Request
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.settings import Settings
from ascend_mnist.loaders.source import Source
from ascend_mnist.tensors import State


@dataclass
class Job:
    request: Request
    source: Source
    graph: Graph  # the part of the source that is wanted, with its inputs and outputs as chosen
    questions: Questions
    notes: list[str]  # each change to the model's interface, for the user to read
    # For an input or output of `graph` with a new name, its tensor in the source.
    origins: dict[str, str] = field(default_factory=dict)
    batches: dict[str, int | None] = field(default_factory=dict)  # in place of a fixed one
    settings: Settings = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)  # optional inputs that keep their default
    states: list[State] = field(default_factory=list)

    @classmethod
    def start(cls, request: Request, source: Source) -> Job:
        suggested = replace(
            request,
            outputs=list(request.outputs),
            input_shape=dict(request.input_shape),
            settings=dict(request.settings),
        )
        return cls(request, source, source.graph, Questions(suggested), list(source.notes))

    def origin(self, name: str) -> str:
        return self.origins.get(name, name)
