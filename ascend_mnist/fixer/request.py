"""What the user asked `fix` for, and what they must still say."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ascend_mnist.chips import DEFAULT_SOC_VERSION
from ascend_mnist.errors import COMMAND, InputError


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

    def as_call(self) -> str:
        """The command that makes this request, or for a live model the Python call."""
        keywords: dict[str, Any] = {
            "signature": self.signature,
            "soc_version": self.soc_version != DEFAULT_SOC_VERSION and self.soc_version,
            "target": self.target != "atc" and self.target,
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
class Questions:
    """Each step adds what it lacks and goes on with its best guess, so that all is asked at once.

    `suggested` is the user's request with those guesses in it.
    """

    suggested: Request
    reasons: list[str] = field(default_factory=list)

    def raise_if_any(self) -> None:
        if not self.reasons:
            return
        values = [*self.suggested.input_shape.values(), *self.suggested.settings.values()]
        blanks = [word for word in ("SIZES", "VALUE") if word in values]
        lead = f"Fill in {' and '.join(blanks)}, and run" if blanks else "If that is right, run"
        raise InputError("\n".join([*self.reasons, f"{lead}:", f"  {self.suggested.as_call()}"]))
