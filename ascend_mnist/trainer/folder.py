"""An output folder while a command writes it. The old model stays until the new one is whole."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

import numpy as np

from ascend_mnist.errors import COMMAND, CommandError, InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.files.writing import recover_folder
from ascend_mnist.findings import findings_text
from ascend_mnist.metadata.manifest import MANIFEST, SCORES, Manifest, read_model, write_manifest
from ascend_mnist.metadata.model_folder import keep_changed_files, replace_model
from ascend_mnist.metadata.recorded_data import find_dataset, shareable_path
from ascend_mnist.pictures.dataset import Dataset
from ascend_mnist.runtime.device import CPU

if TYPE_CHECKING:
    from ascend_mnist.fixer.steps import FixReport

_FLOAT16_ALLOWANCE = 0.0005  # 5 of MNIST's test images: near ties explain fewer than that


class ModelFolder:
    """An output folder that this process has locked.

    Write the formats into `exports`, and then call `publish`. `facts` go into the manifest.
    """

    def __init__(self, path: Path, staging: Path, exports: Path) -> None:
        self.path, self.exports, self._staging = path, exports, staging
        self.facts: Manifest = {"files": {}}
        self.dataset: Dataset | None = None

    def read_weights(self) -> dict[str, np.ndarray]:
        """Reads the weights in the folder's checkpoint, by key."""
        from ascend_mnist.trainer.results import read_checkpoint

        return read_checkpoint(self.path)

    def publish(self, checked: FixReport) -> None:
        """Scores the frozen graph, and writes the report and the manifest.

        The new model takes the old one's place when the `with` block ends.
        """
        from ascend_mnist.trainer.results import write_results

        staging, facts = self._staging, self.facts
        for written in self.exports.iterdir():
            shutil.move(str(written), str(staging))
        staying = [name for name in facts["files"] if name.startswith(layout.LOGS)]
        is_same = is_unchanged(staging / layout.FROZEN, facts["files"].get(layout.FROZEN))
        if is_same and not self.dataset:
            staying += [layout.MISTAKES, layout.REPORT]
        else:
            for key in SCORES:
                facts.pop(key, None)
        for name in staying:
            if is_unchanged(self.path / name, facts["files"].get(name)):
                (staging / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(self.path / name, staging / name)

        for key in ("model", "weights", "data_path"):
            facts[key] = shareable_path(facts.get(key))
        write_results(staging, facts, self.dataset, checked.chip)
        write_manifest(staging, facts)
        for path in keep_changed_files(self.path, staging):
            say(f"One of our files had been changed, so it is kept as {path}")
        # `check` does not know that our pixels are divided by 255.
        findings = [each for each in checked.findings if "from 0 to 255" not in each.reason]
        if findings:
            say(findings_text(findings, "atc"))


@contextlib.contextmanager
def locked_folder(path: Path, spent: list[Path]) -> Iterator[ModelFolder]:
    """Locks the folder, and prints the result at the end. `spent` files go with the old model."""
    # Each session then has threads of its own, and not those of the process's first session.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
    # TensorFlow takes [, * and \ in a user's path for a pattern, so it writes to a plain one.
    with replace_model(path, spent) as staging, tempfile.TemporaryDirectory() as exports:
        folder = ModelFolder(path, staging, Path(exports))
        yield folder
        if not (staging / MANIFEST).exists():
            raise CommandError(f"No model was published, so {path} stays as it was.")
    with contextlib.suppress(OSError):  # unless it is empty
        (path / layout.SNAPSHOTS).rmdir()
    _print_result(path, folder.facts)


@contextlib.contextmanager
def reopen_model(flags: argparse.Namespace) -> Iterator[ModelFolder]:
    """Locks a finished --output_dir to export it again, finds its data, and loads TensorFlow."""
    path = flags.output_dir
    recover_folder(path)
    _read_finished_model(path)  # before the lock, which would make the folder's parents
    with locked_folder(path, []) as folder:
        folder.facts = facts = _read_finished_model(path)
        try:
            folder.dataset = find_dataset(facts, path, flags.data, flags.labels)
        except InputError as error:
            if flags.data:
                raise
            say(f"{error}\nThe recorded scores stay only if the frozen graph stays the same.")
        facts["data_path"] = flags.data or facts.get("data_path")
        CPU.load()
        yield folder


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _read_finished_model(folder: Path) -> Manifest:
    manifest = read_model(folder)
    if manifest is None:
        raise InputError(f"{folder} has no checkpoint with a {MANIFEST}. Run: {COMMAND} train")
    for name in layout.CHECKPOINT_WEIGHTS:
        if not is_unchanged(folder / name, manifest["files"].get(name)):
            raise InputError(
                f"{folder / name} is missing, damaged, or from another run than {MANIFEST}.\n"
                f"Train again, or freeze a checkpoint of your own with: {COMMAND} fix"
            )
    return manifest


def _print_result(folder: Path, facts: Manifest) -> None:
    print(f"Trained on: {facts['device']}, in {facts['train_seconds']:.1f} s")
    if "test_accuracy" in facts:
        exact, rounded = facts["test_accuracy"], facts["float16_simulation"]["test_accuracy"]
        count = f"{facts['test_images']:,} images"
        print(f"Test accuracy: {exact:.2%} of {count} ({rounded:.2%} in simulated float16)")
        if round(abs(exact - rounded), 6) > max(_FLOAT16_ALLOWANCE, 2 / facts["test_images"]):
            say("warning: float16 changes the accuracy. Compare the answers on the board.")
    elif "validation_accuracy" in facts:
        print(f"Validation accuracy: {facts['validation_accuracy']:.2%} (no test split)")
    else:
        print("Test accuracy: not known for this graph. To score it, pass --data.")
    print(f"Checkpoint:      {folder / layout.CHECKPOINT}")
    print(f"Graph only:      {folder / layout.GRAPH_ONLY}")
    print(f"SavedModel:      {folder / layout.SAVED_MODEL}")
    print(f"Frozen, for atc: {folder / layout.FROZEN}")
    print(f"Report:          {folder / layout.REPORT}")
    frozen = shlex.quote(str(folder / layout.FROZEN))
    print(f"Next: {COMMAND} atc --model {frozen} --soc_version YOUR_CHIP")
