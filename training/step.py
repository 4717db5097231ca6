"""The graph that the loop runs: one training step and one validation step, each of one shape."""

from __future__ import annotations

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist import GraphModel, InputError
from ascend_mnist import distributed as hvd
from training.optimizer import minimise
from training.recipes import Recipe

# MNIST's tricks. Label smoothing spreads this share of each label over all classes, so the target
# is 0.82 for the right one and 0.02 for each other. The model then stops pushing on images that
# it already knows, but the loss cannot fall below -(0.82 ln 0.82 + 9 * 0.02 ln 0.02) = 0.87.
LABEL_SMOOTHING = 0.2
# Smoothing alone would make the model at most 82% sure of anything. So the loss sees the logits
# divided by this, and the export does not. An image that meets its target is then 99.9% sure.
LOSS_TEMPERATURE = 2.5
# Lifts small gradients into float16's range, with room left below its highest value of 65,504.
# It is fixed, because a 910 saturates on overflow, which hides the overflow from dynamic scaling.
_FLOAT16_LOSS_SCALE = 256.0


class Step:
    """Make it within `model.graph.as_default()`. With one card, `hvd` adds nothing to it."""

    def __init__(self, model: GraphModel, recipe: Recipe, on_cpu: bool, in_float16: bool) -> None:
        rows, rest = divmod(recipe.batch_size, hvd.size())  # fixed: an NPU compiles for one shape
        if rest:
            raise InputError(f"--batch_size must be a multiple of {hvd.size()}, the card count.")
        self.x_img = tf.placeholder(tf.float32, [rows, *recipe.network.image_shape], name="x_img")
        self.y_num = tf.placeholder(tf.int32, [rows], name="y_num")
        self.rate = tf.placeholder(tf.float32, [], name="learning_rate")

        # A CPU runs two half batches side by side faster than it runs one whole batch.
        calls = []
        if on_cpu and recipe.mnist_tricks and rows % 2 == 0:
            calls = [model(half, training=True) for half in tf.split(self.x_img, 2)]
        if not calls or calls[0].losses or calls[0].updates:  # these need the whole batch
            calls = [model(self.x_img, training=True)]
        self.training = call = calls[0]
        self.branches = len(calls)
        logits = tf.concat([each.logits for each in calls], axis=0)
        # Frozen layers give the same features in every epoch, so the loop computes them once.
        self.inputs = self.x_img if recipe.distortion or self.branches > 1 else call.features

        targets = tf.one_hot(self.y_num, recipe.network.classes)
        if recipe.mnist_tricks:
            logits /= LOSS_TEMPERATURE
            targets = (1 - LABEL_SMOOTHING) * targets + LABEL_SMOOTHING / recipe.network.classes
        errors = tf.nn.softmax_cross_entropy_with_logits_v2(tf.stop_gradient(targets), logits)
        loss = sum(call.losses, tf.reduce_mean(errors))

        self.gradients = _gradients(loss, model.trainable, _FLOAT16_LOSS_SCALE if in_float16 else 1)
        with tf.control_dependencies([loss]):  # which needs the old weights too
            rate = tf.identity(self.rate)
        update = tf.group(minimise(self.gradients, rate, recipe), *call.updates)
        with tf.control_dependencies([update]):
            constrained = [w for w in model.trainable if w.constraint]
            limits = [w.assign(w.constraint(w.read_value())).op for w in constrained]
        self.update = tf.group(update, *limits)
        self.outputs = (hvd.allreduce(loss), hvd.allgather(logits))  # of all cards together

        # A second call in inference mode, as a mode switch in the graph would be control flow.
        self.validation = model(self.x_img, training=False)
        self.broadcast = hvd.broadcast_global_variables(0)


def _gradients(
    loss: tf.Tensor, weights: list[tf.Variable], scale: float
) -> list[tuple[tf.Tensor, tf.Variable]]:
    found = tf.gradients(loss, weights, grad_ys=tf.constant(scale, tf.float32))
    pairs = [
        (tf.convert_to_tensor(g), weight) for g, weight in zip(found, weights) if g is not None
    ]
    if not pairs:
        raise InputError("The model has no trainable weight that its output depends on.")
    return [(hvd.allreduce(g if scale == 1 else g / scale), weight) for g, weight in pairs]


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the divisor of the logits that makes the confidences most truthful on these images.

    This is temperature scaling. It changes no answer. A weak penalty keeps it finite when all
    of a few images are right.
    """

    def cost(temperature: float) -> float:
        scaled = logits / temperature
        errors = np.logaddexp.reduce(scaled, axis=1) - scaled[np.arange(len(labels)), labels]
        return float(errors.sum() + np.log(temperature) ** 2 / 4)

    return round(min(2 ** np.linspace(-4, 6, 101).astype(float), key=cost).item(), 3)
