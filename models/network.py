"""What a builder is told: the data's shape, and the layer sizes that the recipe suggests."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Convolution:
    size: int
    filters: int
    pool: bool = False  # whether a 2x2 max pool follows
    padding: str = "valid"
    stride: int = 1


@dataclass(frozen=True)
class Network:
    convolutions: tuple[Convolution, ...] = ()
    units: int = 128  # of the hidden dense layer
    dropout: float = 0.0  # before the last layer
    average: bool = False  # if so, each filter's mean takes the place of the hidden layer
    image_shape: tuple[int, ...] = (28, 28, 1)  # height, width, channels
    classes: int = 10
    weights: str | None = None  # the value of --weights
    is_trained: bool = False  # true in an export, where a builder need not load any weights

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Network:
        """Reads the network that a manifest or a snapshot records."""
        convolutions = tuple(Convolution(**layer) for layer in fields.get("convolutions", ()))
        image_shape = tuple(fields["image_shape"])
        return cls(**{**fields, "convolutions": convolutions, "image_shape": image_shape})

    def fitted_to(self, image_shape: tuple[int, ...], classes: int) -> Network:
        """Returns the same design for other images."""
        height, width, _ = image_shape
        convolutions = self.convolutions
        if (height, width) != self.image_shape[:2]:
            # Without padding, a small image would shrink to nothing, and others lose their edges.
            convolutions = tuple(replace(layer, padding="same") for layer in convolutions)
        # Halve a large image until it is near MNIST's size, so that the filters see whole shapes.
        while height * width > 48 * 48 and min(height, width) >= 32:
            convolutions = (Convolution(3, 16, padding="same", stride=2), *convolutions)
            height, width = height // 2, width // 2
        return replace(self, convolutions=convolutions, image_shape=image_shape, classes=classes)
