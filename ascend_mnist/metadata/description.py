"""What a frozen graph cannot say of itself: its class names, its pictures and its state.

`train` records this in its manifest, `fix` in GRAPH.json beside the graph, and `kit` in the kit.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.files.records import Fields, read_record, sha256, write_record
from ascend_mnist.files.writing import replace_file
from ascend_mnist.metadata.manifest import model_of
from ascend_mnist.pictures import preparation
from ascend_mnist.pictures.normalisation import ZERO_TO_ONE, Normalisation
from ascend_mnist.pictures.preparation import Preparation
from ascend_mnist.tensors import State, TensorSpec

_VERSION = 3
NORMALISATION = {"mean": [float], "std": [float], "bgr": bool, "channels_first": bool}
SCHEMA = {
    "class_names": [str],
    "preparation": (preparation.SCHEMA, None),
    "normalisation": (NORMALISATION, None),
    "states": [{"input": str, "output": str, "dtype": str, "shape": [int], "initial": list}],
}


@dataclass(frozen=True)
class Description:
    """Each part is empty or None where nobody has said it."""

    class_names: Sequence[str] = ()
    preparation: Preparation | None = None
    normalisation: Normalisation | None = None
    states: Sequence[State] = ()

    def without_state(self, tensors: Sequence[TensorSpec]) -> list[TensorSpec]:
        names = {name for state in self.states for name in (state.input, state.output)}
        return [each for each in tensors if each.name not in names]

    def to_fields(self) -> Fields:
        return {
            "class_names": list(self.class_names),
            "preparation": self.preparation and asdict(self.preparation),
            "normalisation": self.normalisation and asdict(self.normalisation),
            "states": [_state_fields(state) for state in self.states],
        }

    @classmethod
    def from_fields(cls, fields: Fields) -> Description:
        """The inverse of `to_fields`, for a record that fits SCHEMA."""
        return cls(
            fields["class_names"],
            fields.get("preparation") and Preparation(**fields["preparation"]),
            fields.get("normalisation") and Normalisation(**fields["normalisation"]),
            [_state_from(each) for each in fields["states"]],
        )


def describe(graph: Path) -> Description:
    """Reads what is recorded for a .pb, or for the graph that an .om was made from."""
    manifest = model_of(graph)
    if manifest:
        prepared = Preparation(**manifest["preparation"])
        return Description(manifest["class_names"], prepared, ZERO_TO_ONE)
    if graph.suffix != ".om" and graph.is_file() and is_description(_beside(graph)):
        fields = _read(_beside(graph))
        if fields["graph_sha256"] == sha256(graph):
            return Description.from_fields(fields)
    return Description()


def write_description(graph: Path, description: Description) -> None:
    """Writes GRAPH.json if there is anything to say, and otherwise removes an earlier one."""
    path = _beside(graph)
    if any(description.to_fields().values()):
        with replace_file(path, is_description) as partial:
            fields = {"graph_sha256": sha256(graph), **description.to_fields()}
            write_record(partial, fields, _VERSION)
    elif is_description(path):
        path.unlink()


def _beside(graph: Path) -> Path:
    return Path(f"{graph}.json")


def _read(path: Path) -> Fields:
    return read_record(path, {"graph_sha256": str, **SCHEMA}, _VERSION)


def is_description(path: Path) -> bool:
    return path.is_file() and b'"graph_sha256"' in path.read_bytes()[:100]


def _state_fields(state: State) -> Fields:
    values = state.initial
    return {
        "input": state.input,
        "output": state.output,
        "dtype": values.dtype.name,
        "shape": list(values.shape),
        "initial": values.ravel().tolist() if values.any() else [],  # empty means zeros
    }


def _state_from(fields: Fields) -> State:
    try:
        values = np.array(fields["initial"] or np.zeros(fields["shape"]), fields["dtype"])
        return State(fields["input"], fields["output"], values.reshape(fields["shape"]))
    except (TypeError, ValueError) as error:
        raise InputError(f"The record of the state {fields['input']} is damaged.") from error
