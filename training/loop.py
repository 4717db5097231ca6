"""The one loop that trains every builder, on the CPU or the NPU."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Callable

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.npu.proof import run_and_prove
from ascend_mnist.npu.session import open_session
from ascend_mnist.pictures.dataset import Dataset
from models import load_builder
from models.building import fresh_graph, load_values, shape_mismatches
from training.batches import Batches
from training.events import event_log
from training.optimizer import rate_at
from training.snapshot import START_AFRESH, Epoch, Point, Snapshot
from training.step import Step

_POINTS = 100  # or more, on the curve of the loss


def train(
    snapshot: Snapshot,
    dataset: Dataset,
    snapshot_path: Path,
    log_path: Path,
    on_step: Callable[[Epoch | None], None],
) -> dict[str, np.ndarray]:
    """Takes the snapshot's run to its end, and returns the weights.

    `on_step` gets the epoch that each step finished, or None.
    """
    run, recipe = snapshot.run, snapshot.run.recipe
    steps = recipe.steps(len(dataset.train))
    steps_per_epoch = recipe.steps_per_epoch(len(dataset.train))
    steps_per_point = max(1, steps // _POINTS)
    with fresh_graph(run.seed) as graph:
        step = Step(load_builder(run.model), recipe, run.device)
        initialise = tf.global_variables_initializer()
    batches = Batches(dataset.train, recipe, run.seed)

    session = open_session(graph, run.device, training=True, optimise=False)
    with session, event_log(log_path) as log:
        session.run(initialise)
        if snapshot.epochs:
            _resume(snapshot, session, step, batches, log)
        first = snapshot.step
        losses = []  # of this epoch
        start = time.perf_counter() - (snapshot.epochs[-1].seconds if snapshot.epochs else 0)

        for index in range(first, steps):
            rows, images = batches.take(index)
            feed = {
                step.x_img: images,
                step.y_num: dataset.train.labels[rows],
                step.rate: rate_at(index, steps, recipe),
            }
            if index == first:  # on an NPU, make sure that the step really ran there
                result, snapshot.device_used = run_and_prove(
                    session, step.fetches, feed, run.device
                )
            else:
                result = session.run(step.fetches, feed)
            loss, logits, _ = result
            done = index + 1
            _require_finite([loss], done)
            batches.learn(rows, logits)
            losses.append(loss)

            # The rest keeps records: a point for TensorBoard, and each epoch's score and snapshot.
            if index % steps_per_point == 0:
                recent_loss = float(np.mean(losses[-steps_per_point:]))
                snapshot.points.append(Point(done, recent_loss, time.time()))
                log(snapshot.points[-1])
            epoch = None
            if done % steps_per_epoch == 0 or done == steps:
                seconds = time.perf_counter() - start
                state = session.run(step.state)
                _require_finite(list(state.values()), done)
                accuracy = step.accuracy(session, dataset.validation)
                epoch = Epoch(done, float(np.mean(losses)), time.time(), accuracy, seconds)
                losses.clear()
                snapshot.epochs.append(epoch)
                snapshot.arrays = {**state, "chances": batches.chances, "queue": batches.queue}
                snapshot.save(snapshot_path)
                log(epoch)
            on_step(epoch)

        return dict(session.run(step.weights))


def _resume(
    snapshot: Snapshot,
    session: tf.Session,
    step: Step,
    batches: Batches,
    log: Callable[[Point], None],
) -> None:
    arrays = dict(snapshot.arrays)
    batches.chances, batches.queue = arrays.pop("chances"), arrays.pop("queue")
    # By their order, since Keras names a variable after how its model was put together.
    state = dict(zip(step.state, arrays.values()))
    if len(arrays) != len(step.state) or shape_mismatches(step.state, state):
        raise InputError(
            "The interrupted run's variables do not fit this builder and TensorFlow. "
            f"{START_AFRESH}"
        )
    load_values(session, step.state, state)
    for point in sorted([*snapshot.points, *snapshot.epochs], key=lambda point: point.step):
        log(point)


def _require_finite(values: list[np.ndarray], step: int) -> None:
    """In NumPy, as the adapters do not support TensorFlow's own test."""
    if not all(np.isfinite(value).all() for value in values):
        raise CommandError(
            f"The loss or a weight turned NaN or infinite by step {step}, so nothing is exported.\n"
            "Try a lower --learning_rate."
        )
