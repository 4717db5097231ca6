"""The one loop that trains every builder, on the CPU or on NPUs."""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist import GraphModel, Split, TrainingRun
from ascend_mnist import distributed as hvd
from models import load_builder
from training.batches import Batches
from training.optimizer import rate_at
from training.recipes import Recipe
from training.step import Step, fit_temperature


def train(run: TrainingRun) -> dict[str, np.ndarray]:
    """Takes the run to its end, and returns the weights."""
    recipe, seed = Recipe.from_settings(run.settings), run.settings["seed"]
    model = GraphModel(load_builder(run.settings["model"]), recipe.network, seed)
    with model.graph.as_default():
        step = Step(model, recipe, run.device.adapter is None, run.device.may_use_float16)
    steps = recipe.steps(len(run.dataset.train))
    steps_per_epoch = recipe.steps_per_epoch(len(run.dataset.train))

    with run.open_session(model.graph, steps, step.branches) as session:
        model.initialise(session)
        saved = run.saved_state  # empty, unless an interrupted run resumes
        if saved:
            model.load_state(session, [saved[k] for k in saved if k not in ("chances", "queue")])
        session.run(step.broadcast)

        with run.progress(steps, steps_per_epoch):
            training = values_at(step.inputs, run.dataset.train, run, step)
            validation = values_at(step.validation.features, run.dataset.validation, run, step)
            batches = Batches(training, recipe, seed, saved)

            def validation_logits() -> np.ndarray:
                call = step.validation
                return run.predict(call.logits, call.features, validation.images)

            for index in range(run.steps_done, steps):
                rows, images = batches.take(index)
                feed = {
                    step.inputs: np.split(images, hvd.size())[hvd.rank()],  # this card's share
                    step.y_num: np.split(training.labels[rows], hvd.size())[hvd.rank()],
                    step.rate: rate_at(index, steps, recipe),
                }
                loss, logits = run.step(step.update, step.outputs, feed)
                if recipe.mnist_tricks and recipe.epochs > 1:
                    batches.learn(rows, logits)
                run.record_step(float(loss))

                if (index + 1) % steps_per_epoch == 0 or index + 1 == steps:
                    model.measure_batch_norm(session, step.training, step.inputs, training.images)
                    state = model.read_state(session)
                    state.update(chances=batches.chances, queue=batches.queue)
                    run.record_epoch(lambda: validation.accuracy(validation_logits()), state)

        temperature = 1.0
        if not recipe.mnist_tricks:
            temperature = fit_temperature(validation_logits(), validation.labels)
        run.record_model(model, temperature)
        return dict(session.run(model.weights))


def values_at(tensor: tf.Tensor, split: Split, run: TrainingRun, step: Step) -> Split:
    """Returns what to feed to `tensor`: the images, or their features from the frozen layers."""
    if tensor is step.x_img:
        return split
    print(f"Running the frozen layers once, on {len(split):,} images", file=sys.stderr)
    return replace(split, images=run.predict(tensor, step.x_img, split.images))
