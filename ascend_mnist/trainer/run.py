"""What a loop needs around its steps: a session, the progress, the curves and the snapshots."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions
from tqdm import tqdm

from ascend_mnist import distributed as hvd
from ascend_mnist.errors import CommandError
from ascend_mnist.files import layout
from ascend_mnist.files.records import Fields
from ascend_mnist.pictures.dataset import Dataset
from ascend_mnist.runtime.device import Device
from ascend_mnist.runtime.proof import run_and_prove
from ascend_mnist.runtime.session import config_for, open_session
from ascend_mnist.trainer.folder import ModelFolder, say
from ascend_mnist.trainer.graph_model import GraphModel, as_input
from ascend_mnist.trainer.results import in_fixed_batches
from ascend_mnist.trainer.snapshot import Snapshot

_POINTS = 100  # or more, on the curve of the loss
_STEPS_TO_OPTIMISE = 300  # in a shorter run, Grappler costs more time than it saves


class TrainingRun:
    """A run in progress. Of several ranks, only rank 0 writes its records."""

    def __init__(
        self, snapshot: Snapshot, dataset: Dataset, device: Device, folder: ModelFolder | None
    ) -> None:
        self.settings = snapshot.settings
        self.dataset, self.device = dataset, device
        self.folder = folder  # None on the ranks that write nothing
        self.saved_state = snapshot.arrays  # empty, unless the run resumes
        self.steps_done = snapshot.epochs[-1]["step"] if snapshot.epochs else 0
        self._snapshot, self._is_proved = snapshot, False
        self._calls: dict[tuple[str, ...], Callable[..., Any]] = {}
        self._losses: list[float] = []  # of this epoch

    @contextlib.contextmanager
    def open_session(self, graph: tf.Graph, steps: int, branches: int = 1) -> Iterator[tf.Session]:
        """Opens the session. `branches` is how many parts of a step can run side by side."""
        if self.device.adapter is not None:
            self._session = open_session(graph, self.device, training=True)
        else:
            config = config_for(self.device, training=True)
            if branches >= _cores():  # a core for each branch wastes less than sharing each op
                config.intra_op_parallelism_threads = 1
            config.graph_options.rewrite_options.disable_meta_optimizer = steps < _STEPS_TO_OPTIMISE
            self._session = tf.Session(graph=graph, config=config)
            self._snapshot.device_used = "cpu"
        with self._session:
            yield self._session
        hvd.shutdown()  # which compares the ranks' weights

    def step(
        self, update: tf.Operation, outputs: Sequence[tf.Tensor], feed: dict[tf.Tensor, Any]
    ) -> list[np.ndarray]:
        """Runs `update`, and returns `outputs`. On an NPU, the first step proves the offload."""
        if self.device.adapter is None:
            return self._fast_step(update, outputs, feed)
        if self._is_proved:
            return self._session.run([*outputs, update], feed)[:-1]
        self._is_proved = True
        results, self._snapshot.device_used = run_and_prove(
            self._session, [*outputs, update], feed, self.device
        )
        return results[:-1]

    def predict(self, output: tf.Tensor, source: tf.Tensor, rows: np.ndarray) -> np.ndarray:
        """Computes `output` for any number of rows, which it feeds to `source` batch by batch."""

        def compute(batch: np.ndarray) -> np.ndarray:
            return np.asarray(self._session.run(output, {source: as_input(batch)}))

        return in_fixed_batches(compute, rows, int(source.shape[0]))

    @contextlib.contextmanager
    def progress(self, steps: int, steps_per_epoch: int) -> Iterator[None]:
        """Starts the clock, the TensorBoard log and, on a terminal, a progress bar."""
        snapshot, done = self._snapshot, self.steps_done
        name = f"Training {self.settings['model']}, recipe {self.settings['recipe']}"
        say(f"{name}: {steps:,} steps{f', resuming after step {done:,}' if done else ''}")
        self._header = "  epoch    loss  validation  seconds\n"
        self._steps_per_point, self._steps_per_epoch = max(1, steps // _POINTS), steps_per_epoch
        log = f"{layout.LOGS}/{layout.log_name(f'{time.time():.6f}')}"
        self._bar = tqdm(total=steps, initial=done, unit="step", leave=False, disable=None)
        with self._bar, _event_log(self.folder.path / log if self.folder else None) as self._log:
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
        """Counts a step, and adds its loss to the curve. It stops the run if that is NaN."""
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
        accuracy = validate()
        epoch = {**self._point(self._losses), "validation_accuracy": accuracy, "seconds": seconds}
        self._losses.clear()
        self._snapshot.epochs.append(epoch)
        self._snapshot.arrays = state
        if self.folder:
            self._snapshot.save()
        self._log(epoch)
        count = self.steps_done / self._steps_per_epoch
        line = f"{count:7.2f} {epoch['loss']:7.4f} {accuracy:11.2%} {seconds:8.1f}"
        self._bar.write(self._header + line, sys.stderr)
        self._header = ""

    def record_model(self, model: GraphModel, temperature: float) -> None:
        """Records the sizes that the builder read, and the divisor of the exported logits."""
        if self.folder:
            network = self.settings["network"]
            used = {name: network[name] for name in network if name in model.fields_read}
            self.folder.facts.update(network=used, temperature=temperature)

    def _fast_step(
        self, update: tf.Operation, outputs: Sequence[tf.Tensor], feed: dict[tf.Tensor, Any]
    ) -> list[np.ndarray]:
        """Skips the Python of `session.run`, which is a tenth of a step on MNIST."""
        fed, fetched = [each.name for each in feed], [each.name for each in outputs]
        key = (update.name, *fed, *fetched)
        if key not in self._calls:
            options = CallableOptions(feed=fed, fetch=fetched, target=[update.name])
            self._calls[key] = self._session._make_callable_from_options(options)
        values = (np.asarray(value, tensor.dtype.as_numpy_dtype) for tensor, value in feed.items())
        return self._calls[key](*values)

    def _point(self, losses: list[float]) -> Fields:
        return {"step": self.steps_done, "loss": float(np.mean(losses)), "wall_time": time.time()}

    def _require_finite(self, values: list[Any]) -> None:
        """Tests in NumPy, as the adapters do not support TensorFlow's own test."""
        if not all(np.isfinite(value).all() for value in values):
            raise CommandError(
                f"The loss or a weight turned NaN or infinite by step {self.steps_done}, so "
                "nothing is exported.\nTry a lower --learning_rate."
            )


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def _event_log(path: Path | None) -> Iterator[Callable[[Fields], None]]:
    """Yields a function that adds a point, which TensorBoard can read at once.

    tf.summary.FileWriter would put the host's name into the file's.
    """
    if path is None:
        yield lambda point: None
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(os.fsencode(path)) as writer:  # bytes, as a name may not be UTF-8

        def write(**fields: object) -> None:
            writer.write(tf.Event(**fields).SerializeToString())
            writer.flush()

        def add(point: Fields) -> None:
            tag = "validation_accuracy" if "validation_accuracy" in point else "loss"
            summary = tf.Summary(value=[tf.Summary.Value(tag=tag, simple_value=point[tag])])
            write(wall_time=point["wall_time"], step=point["step"], summary=summary)

        write(wall_time=time.time(), file_version="brain.Event:2")
        # This makes TensorBoard drop the curves of the folder's earlier model.
        write(wall_time=time.time(), session_log=tf.SessionLog(status=tf.SessionLog.START))
        yield add
