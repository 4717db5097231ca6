"""Uses the test split of a dataset as a graph's inputs."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ascend_mnist.board.sources import Source
from ascend_mnist.files.description import Description, describe
from ascend_mnist.files.manifest import model_of
from ascend_mnist.pictures import mnist
from ascend_mnist.pictures.dataset import load_dataset
from ascend_mnist.pictures.recorded_data import find_dataset


def split_source(
    graph: Path,
    data: Path | None,
    labels: Path | None = None,
    resize: str | None = None,
    fit: str | None = None,
) -> Source:
    """Opens the test split of `data`.

    With no `data`, it is MNIST's for a model of digits, and otherwise the model's own.
    """
    manifest, description = model_of(graph), describe(graph)
    if manifest and not data and not _reads_digits(description):
        dataset = find_dataset(manifest, graph.parent.parent)
    else:
        steps = description.preparation if data else None
        steps = steps and replace(steps, resize=resize or steps.resize, fit=fit or steps.fit)
        names = (data and description.class_names) or None
        dataset = load_dataset(
            data, None, names, labels=labels, resize=resize, fit=fit, preparation=steps
        )
    return Source(
        "the test split",
        [dataset.test.images],
        dataset.test.labels.tolist(),
        list(dataset.class_names),
        preparation=description.preparation or dataset.preparation,
        left_out=dataset.left_out,
    )


def _reads_digits(description: Description) -> bool:
    steps = description.preparation
    is_like_mnist = steps and steps.fit == "handwriting" and steps.shape == mnist.SHAPE
    return bool(is_like_mnist) and list(description.class_names) == list(mnist.DIGITS)
