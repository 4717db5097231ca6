"""Gives `predict` the probabilities of images: from a .pb on the CPU, or from an .om on a board."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Sequence

import numpy as np

from ascend_mnist.board.om import is_om, opened_om
from ascend_mnist.commands.frozen_input import open_model
from ascend_mnist.errors import InputError
from ascend_mnist.pictures.normalisation import ZERO_TO_ONE

_CPU_BATCH = 125  # small enough for the activations to stay in the cache
# By the bytes of one value. A model with AIPP takes uint8.
_DTYPES: dict[float, str] = {1: "uint8", 2: "float16", 4: "float32"}


def probabilities(graph: Path, images: Sequence[np.ndarray], classes: int) -> np.ndarray:
    """A row for each uint8 image."""
    scores = (_on_board if is_om(graph) else _on_cpu)(graph, images).astype(np.float32)
    if scores.shape[1] != classes:
        raise _unknown_model(graph, f"give {classes} scores for an image")
    if not np.isfinite(scores).all():
        raise InputError(f"{graph} gives NaN or infinity. Its values may overflow float16.")
    if scores.min() < 0 or not np.allclose(scores.sum(axis=1), 1, atol=0.01):  # they are logits
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
    return scores


def _on_cpu(graph: Path, images: Sequence[np.ndarray]) -> np.ndarray:
    with open_model(graph) as model:
        fixed_batch, *sizes = model.input_shape or (None, *images[0].shape)
        if np.prod([size or 0 for size in sizes]) != images[0].size:
            raise _unknown_model(graph, f"take {_kind(images[0])}")
        return _in_batches(
            lambda batch: model.run(_as_input(batch, model.input_dtype).reshape(-1, *sizes))[0],
            images,
            fixed_batch or min(len(images), _CPU_BATCH),
        )


def _on_board(om: Path, images: Sequence[np.ndarray]) -> np.ndarray:
    """The .om's own sizes say which batch and type it was converted for."""
    with opened_om(om) as (model, _):
        sizes = model.batch_sizes or model.output_shape(0)[:1] or [1]
        dtype = _DTYPES.get(model.input_sizes[0] / sizes[-1] / images[0].size)
        if dtype is None or len(model.input_sizes) > 1:
            raise _unknown_model(om, f"take {_kind(images[0])}")
        batch_size = next((size for size in sizes if size >= len(images)), sizes[-1])
        return _in_batches(lambda batch: model([_as_input(batch, dtype)])[0], images, batch_size)


def _in_batches(
    run: Callable[[np.ndarray], np.ndarray], images: Sequence[np.ndarray], size: int
) -> np.ndarray:
    """The last batch is padded, so that the shape never changes."""
    batches = (images[start : start + size] for start in range(0, len(images), size))
    scores = [run(np.resize(batch, (size, *images[0].shape))) for batch in batches]
    return np.concatenate([each.reshape(size, -1) for each in scores])[: len(images)]


def _as_input(pixels: np.ndarray, dtype: str) -> np.ndarray:
    return (ZERO_TO_ONE.apply(pixels) if "float" in dtype else pixels).astype(dtype)


def _kind(image: np.ndarray) -> str:
    height, width, channels = image.shape
    return f"{height}x{width} {'grey' if channels == 1 else 'colour'} images"


def _unknown_model(graph: Path, ability: str) -> InputError:
    return InputError(
        f"{graph} does not {ability}.\nFor a model that you trained on other data, put its "
        "manifest.json beside it, and for an .om also the .om.json that make atc wrote."
    )
