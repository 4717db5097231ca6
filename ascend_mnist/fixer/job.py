"""Holds one run of `fix`: the user's request, the open questions, and the model so far."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Callable

from ascend_mnist.chips import DEFAULT_SOC_VERSION
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.settings import Settings
from ascend_mnist.loaders.original import Feed
from ascend_mnist.loaders.source import Source
from ascend_mnist.tensors import State


@dataclass(frozen=True)
class Request:
    model: Any
    output: Path
    outputs: list[str]
    input_shape: dict[str, str]  # the sizes as they are written, such as "1,224,224,3"
    settings: dict[str, str]
    signature: str | None
    soc_version: str
    target: str
    inputs: Path | None = None  # the user's own rows, for the comparison

    def as_call(self) -> str:
        """Returns the command that makes this request, or for a live model the Python call."""
        keywords: dict[str, Any] = {
            "signature": self.signature,
            "soc_version": self.soc_version != DEFAULT_SOC_VERSION and self.soc_version,
            "target": self.target != "atc" and self.target,
            "inputs": self.inputs and str(self.inputs),
            "outputs": ",".join(self.outputs),
            "input_shape": ";".join(f"{name}:{sizes}" for name, sizes in self.input_shape.items()),
        }
        if not isinstance(self.model, (str, os.PathLike)):
            keywords["set"] = self.settings
            given = "".join(f", {key}={value!r}" for key, value in keywords.items() if value)
            return f"ascend_mnist.fix(model, {str(self.output)!r}{given})"
        words = ["fix", os.fspath(self.model), "--output", str(self.output)]
        words += [word for key, value in keywords.items() if value for word in (f"--{key}", value)]
        words += [word for item in self.settings.items() for word in ("--set", "=".join(item))]
        return f"{COMMAND} {' '.join(map(shlex.quote, words))}"


@dataclass
class Job:
    request: Request
    source: Source
    rows: Feed | None  # the user's own, for the comparison
    progress: Callable[[str], None]
    graph: Graph  # the part of the source that is wanted, with its inputs and outputs as chosen
    notes: list[str]  # each change to the model's interface, for the user to read
    # Steps collect their questions, so that one message asks for all that is missing. Each also
    # adds its flag to `suggested`, with a blank in capitals where only the user knows the value.
    suggested: Request
    questions: list[str] = field(default_factory=list)
    # For an input or output of `graph` with a new name, its tensor in the source.
    origins: dict[str, str] = field(default_factory=dict)
    batches: dict[str, int | None] = field(default_factory=dict)  # in place of a fixed one
    settings: Settings = field(default_factory=dict)
    defaults: list[str] = field(default_factory=list)  # optional inputs that keep their default
    states: list[State] = field(default_factory=list)

    @classmethod
    def start(
        cls, request: Request, source: Source, rows: Feed | None, progress: Callable[[str], None]
    ) -> Job:
        suggested = replace(
            request,
            outputs=list(request.outputs),
            input_shape=dict(request.input_shape),
            settings=dict(request.settings),
        )
        return cls(request, source, rows, progress, source.graph, list(source.notes), suggested)

    def origin(self, name: str) -> str:
        return self.origins.get(name, name)

    def raise_questions(self) -> None:
        """Raises InputError with the open questions and the command to run, if there are any."""
        if not self.questions:
            return
        call = self.suggested
        values = " ".join([*call.outputs, *call.input_shape.values(), *call.settings.values()])
        blanks = dict.fromkeys(re.findall(r"\b(?:NODES|BATCH|SIZES?|VALUE)\b", values))
        lead = f"Fill in {' and '.join(blanks)}, and run" if blanks else "If that is right, run"
        raise InputError("\n".join([*self.questions, f"{lead}:", f"  {call.as_call()}"]))
