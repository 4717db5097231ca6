"""Describes a model's inputs, outputs and state. It needs no TensorFlow, so a board can use it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Optional, Tuple

if TYPE_CHECKING:
    import numpy as np

Shape = Tuple[Optional[int], ...]  # None is a dynamic dimension
_PICTURE_CHANNELS = (1, 3)


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of a model."""

    name: str
    dtype: str  # NumPy's name for it, or "unknown"
    shape: Shape | None  # None if the rank is unknown
    channels_first: bool = False  # as the first layer that reads the input shows

    def __str__(self) -> str:
        return f"{self.name} ({self.dtype} {shape_text(self.shape)})"

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @property
    def has_dynamic_batch(self) -> bool:
        return self.shape is None or None in self.shape[:1]

    @property
    def picture_shape(self) -> Shape | None:
        """Height, width and channels, if the tensor can hold a batch of grey or colour pictures."""
        if self.shape is None or len(self.shape) != 4:
            return None
        sizes = (*self.shape[2:], self.shape[1]) if self.channels_first else self.shape[1:]
        return sizes if sizes[2] in _PICTURE_CHANNELS else None


@dataclass(frozen=True)
class State:
    """A value that a model carries from call to call.

    Feed `initial` to the input at first, and from then on the last value of the output.
    """

    input: str
    output: str
    initial: np.ndarray


def shape_text(shape: Shape | None) -> str:
    if shape is None:
        return "of unknown rank"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
