"""A run as it stood after an epoch, from which --resume carries on."""

from __future__ import annotations

import json
import zipfile
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import replace_file
from ascend_mnist.npu.device import Device
from ascend_mnist.pictures import mnist
from models.network import Network
from training.recipes import Distortion, Recipe
from training.run import Run

START_AFRESH = "Leave out --resume to start afresh."


@dataclass(frozen=True)
class Point:
    """One point on TensorBoard's curves."""

    step: int  # how many steps were done
    loss: float  # the mean of the last few steps, or of a whole epoch
    wall_time: float


@dataclass(frozen=True)
class Epoch(Point):
    validation_accuracy: float
    seconds: float  # of training so far


@dataclass
class Snapshot:
    run: Run
    epochs: list[Epoch] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    device_used: str = ""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    class_names: list[str] | None = None  # None takes them from the data

    @property
    def step(self) -> int:
        return self.epochs[-1].step if self.epochs else 0

    def description(self) -> dict[str, Any]:
        """For the manifest, once the run has ended."""
        return {
            **self.run.description(),
            "device": self.device_used,
            "train_seconds": round(self.epochs[-1].seconds, 3),
            "validation_accuracy": self.epochs[-1].validation_accuracy,
        }

    def save(self, path: Path) -> None:
        facts = {
            "settings": self.run.settings(),
            "epochs": [asdict(epoch) for epoch in self.epochs],
            "points": [asdict(point) for point in self.points],
            "device_used": self.device_used,
            "class_names": self.class_names,
        }
        arrays: dict[str, Any] = self.arrays
        with replace_file(path, Path.is_file) as partial:
            np.savez(partial, facts=json.dumps(facts), **arrays)

    @classmethod
    def load(cls, path: Path) -> Snapshot:
        try:
            with np.load(path) as file:
                arrays = dict(file)
            facts = json.loads(arrays.pop("facts").item())
            epochs = [Epoch(**epoch) for epoch in facts["epochs"]]
            # Format 1 has no points but its epochs, and always the ten digits for its classes.
            class_names = facts.get("class_names", list(mnist.DIGITS))
            points = [
                Point(point["step"], point["loss"], point["wall_time"])
                for point in facts.get("points", facts["epochs"])
            ]
            run = _stored_run(facts["settings"])
            return cls(run, epochs, points, facts["device_used"], arrays, class_names)
        except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{path} is damaged. {START_AFRESH}") from error

    def resumed_as(self, run: Run) -> Snapshot:
        stored = self.run.settings()
        changes = [
            f"  {name} was {stored[name]}, and is now {value}"
            for name, value in run.settings().items()
            if stored[name] != value
        ]
        if changes:
            advice = "Use the same settings, or leave out --resume to start afresh."
            raise InputError(
                "\n".join(["The interrupted run had other settings:", *changes, advice])
            )
        return replace(self, run=run)


def _stored_run(settings: dict[str, Any]) -> Run:
    """The reverse of `Run.settings`. What format 1 lacks is the same as each field's default."""

    def values_for(kind: Any) -> dict[str, Any]:
        return {f.name: settings[f.name] for f in fields(kind) if f.name in settings}

    recipe = {
        **values_for(Recipe),
        "name": settings["recipe"],
        "network": Network.from_dict(values_for(Network)),
        "distortion": settings["distortion"] and Distortion(**settings["distortion"]),
    }
    adapter = None if settings["device"] == "cpu" else settings["device"]
    return Run(
        model=settings["model"],
        recipe=Recipe(**recipe),
        seed=settings["seed"],
        device=Device(adapter, settings["precision_mode"]),
        data_checksum=settings["data_checksum"],
    )
