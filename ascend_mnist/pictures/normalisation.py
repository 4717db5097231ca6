"""How pixels from 0 to 255 become a graph's input, on the CPU and in the chip's AIPP."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Sequence

import numpy as np

from ascend_mnist.errors import InputError

_AIPP_FORMATS = {1: "YUV400_U8", 3: "RGB888_U8"}  # by the number of channels


@dataclass(frozen=True)
class Normalisation:
    """(pixel - mean) / std, with one value or one for each channel.

    As in AIPP, red and blue are swapped first, so `mean` and `std` are in the graph's order.
    """

    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    bgr: bool = False
    channels_first: bool = False

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:g}" for value in each) for each in (self.mean, self.std))
        order = ", in BGR order" if self.bgr else ""
        layout = ", channels first" if self.channels_first else ""
        return f"(pixel - {mean}) / {std}{order}{layout}"

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Turns RGB or grey pixels, channels last, into float32 in the graph's layout."""
        values = (pixels[..., ::-1] if self.bgr else pixels).astype(np.float32)
        values -= np.array(self.mean, np.float32)
        values /= np.array(self.std, np.float32)
        return np.moveaxis(values, -1, -3) if self.channels_first else values

    def require_channels(self, channels: int) -> None:
        for flag, values in (("--mean", self.mean), ("--std", self.std)):
            if len(values) not in (1, channels):
                raise InputError(
                    f"{flag} has {len(values)} values, and the input has {channels} channel(s). "
                    "Give one value, or one for each channel."
                )
        if self.bgr and channels != 3:
            raise InputError(f"--bgr is for 3 channels, and the input has {channels}.")

    def aipp_config(self, height: int, width: int, channels: int, input_index: int = 0) -> str:
        """Returns one block of the file for atc's --insert_op_conf."""
        if not all(0 <= mean <= 255 for mean in self.mean):
            raise InputError("AIPP takes a --mean from 0 to 255. Use --dtype float32 instead.")
        fields: dict[str, object] = {
            "aipp_mode": "static",
            "related_input_rank": input_index,
            "input_format": _AIPP_FORMATS[channels],
            "csc_switch": "false",
            "rbuv_swap_switch": "true" if self.bgr else "false",
            "src_image_size_w": width,
            "src_image_size_h": height,
        }
        means, stds = (np.broadcast_to(each, channels) for each in (self.mean, self.std))
        for channel, (mean, std) in enumerate(zip(means, stds)):
            # AIPP's mean is an integer, so its "min" carries the fraction.
            fields[f"mean_chn_{channel}"] = math.floor(mean)
            fields[f"min_chn_{channel}"] = f"{mean % 1:.6f}"
            fields[f"var_reci_chn_{channel}"] = f"{1 / std:.9f}"
        lines = "".join(f"  {name}: {value}\n" for name, value in fields.items())
        return f"aipp_op {{\n{lines}}}\n"


ZERO_TO_ONE = Normalisation(std=(255.0,))


def unknown_scale(graph_input: str) -> InputError:
    """Asks how pixels were scaled in training, which a graph does not say."""
    return InputError(
        f"How were pixels scaled for the input {graph_input} in training? "
        "Each becomes (pixel - mean) / std, so give one of:\n"
        "  --mean 0 --std 255          for 0 to 1\n"
        "  --mean 127.5 --std 127.5    for -1 to 1\n"
        "  --mean 0 --std 1            for 0 to 255, as when the model has its own Rescaling\n"
        "or one value for each channel, such as --mean 123.7,116.3,103.5 --std 58.4,57.1,57.4"
    )
