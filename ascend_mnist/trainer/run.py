"""A training run in its output folder: it resumes by itself, and never harms the old model."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import platform
import shutil
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np

from ascend_mnist import distributed as hvd
from ascend_mnist.errors import COMMAND, CommandError, InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import Fields, is_unchanged
from ascend_mnist.files.writing import recover_folder
from ascend_mnist.findings import findings_text
from ascend_mnist.metadata.manifest import (
    MANIFEST,
    SCORES,
    Manifest,
    old_preparation,
    read_model,
    write_manifest,
)
from ascend_mnist.metadata.model_folder import keep_changed_files, replace_model
from ascend_mnist.metadata.recorded_data import describe_data, find_dataset, shareable_path
from ascend_mnist.npu.api import launch
from ascend_mnist.pictures.dataset import Dataset, load_dataset
from ascend_mnist.pictures.preparation import Preparation
from ascend_mnist.runtime.device import CPU, Device, choose_device
from ascend_mnist.trainer.snapshot import Snapshot, snapshots_in

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

    from ascend_mnist.fixer.report import FixReport
    from ascend_mnist.trainer.graph_model import GraphModel

_POINTS = 100  # or more, on the curve of the loss
_FLOAT16_ALLOWANCE = 0.0005  # 5 of MNIST's test images: near ties explain fewer than that


class ModelFolder:
    """An output folder that this process has locked.

    Write the formats into `exports`, and then call `publish`. `facts` go into the manifest.
    """

    def __init__(self, path: Path, staging: Path, exports: Path) -> None:
        self.path, self.exports, self._staging = path, exports, staging
        self.facts: Manifest = {}
        self.dataset: Dataset | None = None
        self._kept: list[Path] = []

    def read_weights(self) -> dict[str, np.ndarray]:
        """Reads the weights in the folder's checkpoint, by key."""
        from ascend_mnist.trainer.results import read_checkpoint

        return read_checkpoint(self.path)

    def publish(self, checked: FixReport) -> None:
        """Scores the frozen graph, and writes the report and the manifest.

        The new model takes the old one's place when the `with` block ends.
        """
        import tensorflow as tf

        from ascend_mnist.trainer.results import write_results

        staging, facts = self._staging, self.facts
        for written in self.exports.iterdir():
            shutil.move(str(written), str(staging))
        is_same = is_unchanged(staging / layout.FROZEN, facts.get("files", {}).get(layout.FROZEN))
        for key in () if is_same and not self.dataset else SCORES:
            facts.pop(key, None)
        if is_same and not self.dataset:
            self._carry_over([layout.MISTAKES, layout.REPORT])
        for key in ("model", "weights", "data_path"):
            facts[key] = shareable_path(facts.get(key))
        self._carry_over([name for name in facts["files"] if name.startswith(layout.LOGS)])
        write_results(staging, facts, self.dataset, checked)

        versions = {"tensorflow": tf.__version__, "numpy": np.__version__}
        facts["versions"] = {
            "trained_with_tensorflow": tf.__version__,
            **facts.get("versions", {}),
            **versions,
            "python": platform.python_version(),
        }
        write_manifest(staging, facts)
        self._kept = keep_changed_files(self.path, staging)
        if checked.findings:
            _say(findings_text(checked.findings, "atc"))

    def _carry_over(self, names: list[str]) -> None:
        for name in names:
            if is_unchanged(self.path / name, self.facts["files"].get(name)):
                (self._staging / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(self.path / name, self._staging / name)

    def _print_result(self) -> None:
        facts = self.facts
        print(f"Trained on: {facts['device']}, in {facts['train_seconds']:.1f} s")
        if "test_accuracy" in facts:
            exact, rounded = facts["test_accuracy"], facts["float16_simulation"]["test_accuracy"]
            count = f"{facts['test_images']:,} images"
            print(f"Test accuracy: {exact:.2%} of {count} ({rounded:.2%} in simulated float16)")
            if round(abs(exact - rounded), 6) > max(_FLOAT16_ALLOWANCE, 2 / facts["test_images"]):
                _say("warning: float16 changes the accuracy. Compare the answers on the board.")
        elif "validation_accuracy" in facts:
            print(f"Validation accuracy: {facts['validation_accuracy']:.2%} (no test split)")
        else:
            print("Test accuracy: not known for this graph. To score it, pass --data.")
        for label, name in (
            ("Checkpoint", layout.CHECKPOINT),
            ("Graph only", layout.GRAPH_ONLY),
            ("SavedModel", layout.SAVED_MODEL),
            ("Frozen, for atc", layout.FROZEN),
            ("Report", layout.REPORT),
        ):
            print(f"{label + ':':16} {self.path / name}")
        for path in self._kept:
            _say(f"One of our files had been changed, so it is kept as {path}")


class TrainingRun:
    """Keeps a run's records, on rank 0 alone: its progress, its curves and its snapshots."""

    def __init__(
        self, snapshot: Snapshot, dataset: Dataset, device: Device, folder: ModelFolder | None
    ) -> None:
        self.settings = snapshot.settings
        self.dataset, self.device = dataset, device
        self.folder = folder  # None on the ranks that write nothing
        self.saved_state = snapshot.arrays  # empty, unless the run resumes
        self.steps_done = snapshot.epochs[-1]["step"] if snapshot.epochs else 0
        self._snapshot, self._is_proved = snapshot, False
        self._losses: list[float] = []  # of this epoch

    @contextlib.contextmanager
    def open_session(self, graph: tf.Graph, branches: int = 1) -> Iterator[tf.Session]:
        """Opens the session. `branches` is how many parts of a step can run side by side."""
        from ascend_mnist.trainer.results import training_session

        with training_session(graph, self.device, branches) as self._session:
            yield self._session
        hvd.shutdown()  # which compares the ranks' weights

    def step(self, fetches: Any, feed: dict[Any, Any]) -> Any:
        """Runs a training step. On an NPU, the first one must prove that it ran there."""
        if self._is_proved:
            return self._session.run(fetches, feed)
        from ascend_mnist.runtime.proof import run_and_prove

        self._is_proved = True
        result, self._snapshot.device_used = run_and_prove(
            self._session, fetches, feed, self.device
        )
        return result

    def predict(self, output: tf.Tensor, source: tf.Tensor, rows: np.ndarray) -> np.ndarray:
        """Computes `output` for any number of rows, which it feeds to `source` batch by batch."""
        from ascend_mnist.trainer.graph_model import as_input
        from ascend_mnist.trainer.results import in_fixed_batches

        def compute(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self._session.run(output, {source: as_input(batch)}))

        return in_fixed_batches(compute, rows, int(source.shape[0]))

    @contextlib.contextmanager
    def progress(self, steps: int, steps_per_epoch: int) -> Iterator[None]:
        """Starts the clock, the TensorBoard log and, on a terminal, a progress bar."""
        from tqdm import tqdm

        from ascend_mnist.trainer.results import event_log

        snapshot, done = self._snapshot, self.steps_done
        name = f"Training {self.settings['model']}, recipe {self.settings['recipe']}"
        _say(f"{name}: {steps:,} steps{f', resuming after step {done:,}' if done else ''}")
        _say("  epoch    loss  validation  seconds")
        self._steps_per_point, self._steps_per_epoch = max(1, steps // _POINTS), steps_per_epoch
        log = f"{layout.LOGS}/{layout.log_name(f'{time.time():.6f}')}"
        self._bar = tqdm(total=steps, initial=done, unit="step", leave=False, disable=None)
        with self._bar, event_log(self.folder and self.folder.path / log) as self._log:
            for point in sorted(snapshot.points + snapshot.epochs, key=lambda each: each["step"]):
                self._log(point)
            self._start = time.perf_counter() - (snapshot.epochs[-1]["seconds"] if done else 0)
            yield
        if self.folder:
            (self.folder.exports / log).parent.mkdir()
            shutil.copyfile(self.folder.path / log, self.folder.exports / log)
            seconds = round(snapshot.epochs[-1]["seconds"], 3)
            self.folder.facts.update(device=snapshot.device_used, train_seconds=seconds)

    def record_step(self, loss: float) -> None:
        self.steps_done += 1
        self._require_finite([loss])
        self._losses.append(loss)
        self._bar.update()
        if (self.steps_done - 1) % self._steps_per_point == 0:
            self._snapshot.points.append(self._point(self._losses[-self._steps_per_point :]))
            self._log(self._snapshot.points[-1])

    def record_epoch(self, validate: Callable[[], float], state: dict[str, np.ndarray]) -> None:
        """Prints the accuracy that `validate` returns, and saves `state` to resume from."""
        seconds = time.perf_counter() - self._start
        self._require_finite(list(state.values()))
        epoch = {**self._point(self._losses), "validation_accuracy": validate(), "seconds": seconds}
        self._losses.clear()
        self._snapshot.epochs.append(epoch)
        self._snapshot.arrays = state
        if self.folder:
            self._snapshot.save()
        self._log(epoch)
        columns = f"{self.steps_done / self._steps_per_epoch:7.2f} {epoch['loss']:7.4f}"
        self._bar.write(
            f"{columns} {epoch['validation_accuracy']:11.2%} {seconds:8.1f}", sys.stderr
        )

    def record_model(self, model: GraphModel, temperature: float) -> None:
        """Records the sizes that the builder read, and the divisor of the exported logits."""
        if self.folder:
            network = self.settings["network"]
            used = {name: network[name] for name in network if name in model.fields_read}
            self.folder.facts.update(network=used, temperature=temperature)

    def _point(self, losses: list[float]) -> Fields:
        return {"step": self.steps_done, "loss": float(np.mean(losses)), "wall_time": time.time()}

    def _require_finite(self, values: list[Any]) -> None:
        """Tests in NumPy, as the adapters do not support TensorFlow's own test."""
        if not all(np.isfinite(value).all() for value in values):
            raise CommandError(
                f"The loss or a weight turned NaN or infinite by step {self.steps_done}, so "
                "nothing is exported.\nTry a lower --learning_rate."
            )


def open_device(flags: argparse.Namespace) -> Device:
    """Chooses the CPU or the NPU. With --cards N, it returns in each of N new processes."""
    device = choose_device(flags.device, flags.precision_mode, flags.allow_unproven_npu, True)
    launch(flags.cards, device)
    return device


@contextlib.contextmanager
def open_run(
    flags: argparse.Namespace, dataset: Dataset, device: Device, settings: Fields
) -> Iterator[TrainingRun]:
    """Locks --output_dir, finds an interrupted run with the same settings, and loads TensorFlow.

    `flags` are from `Flags`. `settings` hold all else that decides the weights:
    "model", "recipe", "network", "hyperparameters" and anything more.
    """
    given = {"device": device.adapter or "cpu", "precision_mode": device.precision_mode}
    settings = json.loads(json.dumps({**settings, **given, "data_checksum": dataset.checksum()}))
    _print_data(dataset)
    spent = [Path(layout.SNAPSHOTS, name) for name in ("lock", "live", "staging")]  # format 2's
    with (
        _locked(flags.output_dir, spent) if hvd.rank() == 0 else contextlib.nullcontext()
    ) as folder:
        snapshot, dataset = _find_snapshot(flags, dataset, settings)
        snapshot.class_names = list(dataset.class_names)
        spent.append(snapshot.path.relative_to(flags.output_dir))
        if folder:
            folder.dataset = dataset
            data = describe_data(dataset, flags.data, flags.labels)
            folder.facts = {
                **snapshot.settings,
                **data,
                "image_size": flags.image_size,
                "files": {},
            }
        device.load()
        yield TrainingRun(snapshot, dataset, device, folder)


@contextlib.contextmanager
def reopen_model(flags: argparse.Namespace) -> Iterator[ModelFolder]:
    """Locks a finished --output_dir to export it again, finds its data, and loads TensorFlow."""
    path = flags.output_dir
    recover_folder(path)
    _read_finished_model(path)  # before the lock, which would make the folder's parents
    with _locked(path, []) as folder:
        folder.facts = facts = _read_finished_model(path)
        try:
            folder.dataset = find_dataset(facts, path, flags.data, flags.labels)
        except InputError as error:
            if flags.data:
                raise
            _say(f"{error}\nThe recorded scores stay only if the frozen graph stays the same.")
        facts["data_path"] = flags.data or facts.get("data_path")
        CPU.load()
        yield folder


@contextlib.contextmanager
def _locked(path: Path, spent: list[Path]) -> Iterator[ModelFolder]:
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
    folder._print_result()


def _find_snapshot(
    flags: argparse.Namespace, dataset: Dataset, settings: Fields
) -> tuple[Snapshot, Dataset]:
    """Returns the interrupted run with these settings, or else a new one beside the others.

    With --resume, only the flags and the data must match: the run keeps its own recipe.
    """
    others = []
    for path in snapshots_in(flags.output_dir):
        try:
            snapshot, its_data = Snapshot.load(path), dataset
        except InputError as error:
            others.append(str(error))
            continue
        changes = snapshot.changes(settings)
        if flags.resume:
            if snapshot.format_version < 3 and "data_checksum" in changes:
                its_data = _as_before_format_3(flags, snapshot, dataset)
                changes = snapshot.changes({**settings, "data_checksum": its_data.checksum()})
            given = [name for name, value in vars(flags).items() if value is not None]
            binding = {*given, "data_checksum", "precision_mode"}
            changes = {name: changes[name] for name in changes.keys() & binding}
        if not changes:
            return snapshot, its_data
        lines = [f"The interrupted run in {path} had other settings:", *sorted(changes.values())]
        others.append("\n  ".join(textwrap.shorten(line, 200) for line in lines))

    if flags.resume and others:
        raise InputError(f"{others[0]}\nUse the same settings, or leave out --resume.")
    if others:
        _say(f"{others[0]}\nThis run starts afresh, and leaves that file as it is.")
    elif flags.resume:
        _say(f"Nothing to resume in {flags.output_dir}, so starting afresh.")
    return Snapshot.new(flags.output_dir, settings), dataset


def _as_before_format_3(flags: argparse.Namespace, snapshot: Snapshot, now: Dataset) -> Dataset:
    """Loads the data as the snapshot's release did, if it can."""
    steps = old_preparation(snapshot.settings["network"]["image_shape"], now.is_handwriting)
    try:
        return load_dataset(
            flags.data, None, snapshot.class_names, preparation=Preparation(**steps)
        )
    except InputError:
        return now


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


def _print_data(dataset: Dataset) -> None:
    _say(f"Data: {dataset}")
    names = dataset.class_names
    if not all(map(str.isdigit, names)):  # so that a folder that was meant as no class shows
        _say(f"{len(names)} classes: {textwrap.shorten(', '.join(names), 300)}")
    for sentence in dataset.left_out:
        _say(sentence)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
