"""What `train` and `export` print."""

from __future__ import annotations

import contextlib
import sys
import textwrap
from typing import TYPE_CHECKING, Callable, Iterator

from ascend_mnist.commands.command import report
from ascend_mnist.files import layout
from ascend_mnist.files.manifest import Manifest
from ascend_mnist.files.model_folder import OutputFolder
from ascend_mnist.findings import findings_text

if TYPE_CHECKING:
    from ascend_mnist.pictures.dataset import Dataset
    from export.exporting import Exported
    from training.snapshot import Epoch, Snapshot

_FLOAT16_ALLOWANCE = 0.0005  # 5 of MNIST's test images: near ties explain fewer than that


def print_data(dataset: Dataset) -> None:
    report(f"Data: {dataset}")
    names = dataset.class_names
    if not all(map(str.isdigit, names)):  # so that a folder that was meant as no class shows
        report(f"{len(names)} classes: {textwrap.shorten(', '.join(names), 300)}")


@contextlib.contextmanager
def showing_progress(snapshot: Snapshot, rows: int) -> Iterator[Callable[[Epoch | None], None]]:
    """A line for each epoch and, on a terminal, a bar."""
    from tqdm import tqdm

    run = snapshot.run
    steps, steps_per_epoch = run.recipe.steps(rows), run.recipe.steps_per_epoch(rows)
    resumed = f", resuming after step {snapshot.step:,}" if snapshot.step else ""
    report(f"Training {run.model}, recipe {run.recipe.name}: {steps:,} steps{resumed}")
    report("  epoch    loss  validation  seconds")
    with tqdm(total=steps, initial=snapshot.step, unit="step", leave=False, disable=None) as bar:

        def on_step(epoch: Epoch | None) -> None:
            bar.update()
            if epoch:
                columns = f"{epoch.step / steps_per_epoch:7.2f} {epoch.loss:7.4f}"
                bar.write(
                    f"{columns} {epoch.validation_accuracy:11.2%} {epoch.seconds:8.1f}", sys.stderr
                )

        yield on_step


def print_export(exported: Exported, folder: OutputFolder) -> None:
    manifest = exported.manifest
    print(f"Trained on: {manifest['device']}, in {manifest['train_seconds']:.1f} s")
    _print_scores(manifest)
    for label, name in (
        ("Checkpoint", layout.CHECKPOINT),
        ("Graph only", layout.GRAPH_ONLY),
        ("SavedModel", layout.SAVED_MODEL),
        ("Frozen, for atc", layout.FROZEN),
    ):
        print(f"{label + ':':16} {folder.path / name}")
    if exported.findings:
        report(findings_text(exported.findings, "atc"))
    for path in folder.set_aside:
        report(f"One of our files had been changed, so it is kept as {path}")


def _print_scores(manifest: Manifest) -> None:
    if "test_accuracy" not in manifest:
        print("Test accuracy: not known for this graph. To score it, pass --data.")
        return
    accuracy = manifest["test_accuracy"]
    in_float16 = manifest["float16_simulation"]["test_accuracy"]
    print(
        f"Test accuracy: {accuracy:.2%} of {manifest['test_images']:,} images "
        f"({in_float16:.2%} in simulated float16)"
    )
    if round(abs(accuracy - in_float16), 6) > _FLOAT16_ALLOWANCE:
        report("warning: float16 moves the accuracy by over 0.05 points. Compare on the board.")
