"""The sizes of a convolution or a pooling, by axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import attribute, is_channels_first
from ascend_mnist.graph.ops import CONVOLUTIONS


@dataclass(frozen=True)
class Window:
    """Each list has the height and then the width. An unknown size is 0."""

    size: list[int]
    strides: list[int]
    dilations: list[int]
    input: list[int]
    output: list[int]
    moves_over_batch_or_channels: bool

    @property
    def is_global(self) -> bool:
        return self.size == self.input

    @property
    def cells(self) -> int:
        return self.size[0] * self.size[1]


def window_of(node: tf.NodeDef, imported: Imported) -> Window:
    def in_nhwc(values: Sequence[int | None] | None) -> list[int]:
        known = [value or 0 for value in values] if values and len(values) == 4 else [0] * 4
        return [known[0], *known[2:], known[1]] if is_channels_first(node) else known

    size, strides, dilations = (
        in_nhwc(attribute(node, name).list.i) for name in ("ksize", "strides", "dilations")
    )
    if node.op in CONVOLUTIONS:
        filter_shape = imported.shape(node.input[1]) or (None, None)
        size = [1, filter_shape[0] or 0, filter_shape[1] or 0, 1]
    data = node.input[2] if node.op == "Conv2DBackpropInput" else node.input[0]
    return Window(
        size=size[1:3],
        strides=strides[1:3],
        dilations=dilations[1:3],
        input=in_nhwc(imported.shape(data))[1:3],
        output=in_nhwc(imported.shape(node.name))[1:3],
        moves_over_batch_or_channels=any(max(v[0], v[3]) > 1 for v in (size, strides, dilations)),
    )
