"""What an export leaves to look at: the scores, mistakes.png and report.html."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path
from platform import python_version
from typing import Callable

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist import page
from ascend_mnist.checker import list_layers
from ascend_mnist.chips import Chip
from ascend_mnist.errors import InputError, first_line
from ascend_mnist.files import layout
from ascend_mnist.float16.simulation import rounded_to_float16
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.runner import Runner
from ascend_mnist.metadata.manifest import Manifest
from ascend_mnist.pictures.dataset import Dataset, Split, to_float
from ascend_mnist.pictures.sheets import write_mistakes

_PIXELS_PER_BATCH = 125 * 28 * 28  # few enough for the activations to stay in the cache
_MOST_MISTAKES = 60
_MOST_CLASSES_IN_MATRIX = 50


def in_fixed_batches(
    run: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, batch_size: int
) -> np.ndarray:
    """Returns a result for each row. The last batch is padded: a new shape makes an NPU compile."""
    from tqdm import tqdm

    results = []
    for start in tqdm(range(0, len(rows), batch_size), leave=False, disable=None, delay=2):
        batch = rows[start : start + batch_size]
        if len(batch) < batch_size:
            batch = np.resize(batch, (batch_size, *batch.shape[1:]))
        results.append(run(batch))
    return np.concatenate(results)[: len(rows)]


def read_checkpoint(folder: Path) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as plain:  # TensorFlow takes [ and * in a path for a pattern
        for name in layout.CHECKPOINT_WEIGHTS:
            shutil.copy(folder / name, plain)
        try:
            reader = tf.train.NewCheckpointReader(str(Path(plain, Path(layout.CHECKPOINT).name)))
            return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}
        except (tf.errors.OpError, RuntimeError) as error:
            raise InputError(
                f"{folder / layout.CHECKPOINT} cannot be read: {first_line(error)}"
            ) from error


def write_results(folder: Path, facts: Manifest, dataset: Dataset | None, chip: Chip) -> None:
    """Adds the versions and the frozen graph's scores to `facts`, and writes the files to read."""
    versions = facts.setdefault("versions", {})
    versions.setdefault("trained_with_tensorflow", tf.__version__)
    versions.update(tensorflow=tf.__version__, numpy=np.__version__, python=python_version())
    graph_def = tf.GraphDef.FromString((folder / layout.FROZEN).read_bytes())
    graph = Graph.from_graph_def(graph_def, [layout.OUTPUT])
    (folder / layout.FROZEN_TEXT).write_text(str(graph_def), encoding="utf-8")
    sections = {}
    if dataset:
        found = _add_scores(facts, graph, dataset)
        answers = found.argmax(axis=1)
        write_mistakes(folder / layout.MISTAKES, dataset.test, answers, dataset.class_names)
        sections = _class_sections(dataset, answers, found.max(axis=1))
    if not (folder / layout.REPORT).exists():
        sections = {
            "Result": _summary(facts),
            "Curves": _curves(folder),
            **sections,
            "Layers of the frozen graph": _layers(graph, chip),
        }
        title = f"{Path(facts['model']).name}, trained on {facts.get('data_path') or 'MNIST'}"
        (folder / layout.REPORT).write_text(page.page(title, sections), encoding="utf-8")


def _add_scores(facts: Manifest, graph: Graph, dataset: Dataset) -> np.ndarray:
    """Returns the probabilities for the test split."""
    splits = [dataset.validation, dataset.test] if dataset.has_test else [dataset.validation]
    found = _probabilities(graph, splits)
    facts["validation_accuracy"] = dataset.validation.accuracy(found[0])
    if dataset.has_test:
        (in_float16,) = _probabilities(rounded_to_float16(graph), [dataset.test])
        facts.update(
            test_images=len(dataset.test),
            test_accuracy=dataset.test.accuracy(found[-1]),
            test_confidence=round(float(found[-1].max(axis=1).mean()), 6),
            float16_simulation={"test_accuracy": dataset.test.accuracy(in_float16)},
        )
    return found[-1]


def _probabilities(graph: Graph, splits: list[Split]) -> list[np.ndarray]:
    _, height, width, _ = splits[0].images.shape
    batch_size = max(4, _PIXELS_PER_BATCH // (height * width))
    with Runner(graph, repeated=True) as run:
        return [
            in_fixed_batches(lambda x: run({layout.INPUT: to_float(x)})[0], each.images, batch_size)
            for each in splits
        ]


def _summary(facts: Manifest) -> str:
    in_float16 = facts.get("float16_simulation") or {}
    shares = {
        "Test accuracy": facts.get("test_accuracy"),
        "Test accuracy in simulated float16": in_float16.get("test_accuracy"),
        "Mean confidence on the test images": facts.get("test_confidence"),
        "Validation accuracy": facts.get("validation_accuracy"),
    }
    rows = [(name, f"{share:.2%}") for name, share in shares.items() if share is not None]
    rows += [
        ("Recipe", facts.get("recipe", "")),
        ("Trained on", f"{facts['device']}, in {facts['train_seconds']:.1f} s"),
        ("Input", facts.get("preprocessing", "")),
    ]
    return page.table((), rows)


def _curves(folder: Path) -> str:
    """Draws what the TensorBoard log holds."""
    points: dict[str, list[tuple[float, float]]] = {"loss": [], "validation_accuracy": []}
    for log in (folder / layout.LOGS).glob("*"):
        with contextlib.suppress(tf.errors.OpError):  # a log that is cut short
            for event in tf.train.summary_iterator(os.fsencode(log)):
                for value in event.summary.value:
                    points.get(value.tag, []).append((event.step, value.simple_value))
    return page.joined(
        page.chart(f"{name}, by step", points[tag], form)
        for tag, name, form in (
            ("loss", "Training loss", ".3g"),
            ("validation_accuracy", "Validation accuracy", ".1%"),
        )
        if points[tag]
    )


def _class_sections(dataset: Dataset, answers: np.ndarray, sureness: np.ndarray) -> dict[str, str]:
    names, test = dataset.class_names, dataset.test
    is_wrong = answers != test.labels
    counts = np.bincount(test.labels, minlength=len(names))
    misses = np.bincount(test.labels[is_wrong], minlength=len(names))
    rows = [
        (name, int(count), int(missed), f"{1 - missed / count:.1%}" if count else "")
        for name, count, missed in zip(names, counts, misses)
    ]

    shown = np.sort(np.argsort(-misses, kind="stable")[:_MOST_CLASSES_IN_MATRIX])
    given = (np.bincount(answers[test.labels == row], minlength=len(names)) for row in shown)
    matrix = page.heat_map([names[row] for row in shown], np.array([row[shown] for row in given]))
    key = "Each row is a true class, and each column is the model's answer."
    if len(shown) < len(names):
        key += f" These are the {len(shown)} classes with the most mistakes."

    wrong = sorted(np.flatnonzero(is_wrong), key=lambda row: -sureness[row])
    pictures = [
        page.picture(
            test.images[row],
            f"{names[test.labels[row]]}\nas {names[answers[row]]}, {sureness[row]:.0%}",
        )
        for row in wrong[:_MOST_MISTAKES]
    ]
    split = "test" if dataset.has_test else "validation"
    count = f"{len(wrong):,} of {len(test):,} {split} images are wrong."
    order = " The most confident mistakes come first." if pictures else ""
    return {
        "Classes": page.table(("Class", "Images", "Mistakes", "Accuracy"), rows),
        "Confusion matrix": page.joined([page.paragraph(key), matrix]),
        "Mistakes": page.joined([page.paragraph(count + order), *pictures]),
    }


def _layers(graph: Graph, chip: Chip) -> str:
    rows = [
        (
            layer.name,
            layer.op,
            " x ".join(map(str, (layer.shape or ())[1:])),
            layer.weights or "",
            layer.multiply_adds or "",
        )
        for layer in list_layers(graph, chip)
    ]
    return page.table(("Node", "Op", "Output", "Weights", "Multiply-adds"), rows)
