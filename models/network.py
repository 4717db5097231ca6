"""The layer sizes that every builder follows. The manifest stores them with the weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

IMAGE_SHAPE = (28, 28, 1)
CLASSES = 10


@dataclass(frozen=True)
class Convolution:
    size: int
    filters: int
    pool: bool = False
    padding: str = "valid"


@dataclass(frozen=True)
class Network:
    convolutions: tuple[Convolution, ...]
    units: int  # of the hidden dense layer
    dropout: float = 0.0  # after that layer

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Network:
        convolutions = tuple(Convolution(**layer) for layer in fields["convolutions"])
        return cls(convolutions, fields["units"], fields["dropout"])
