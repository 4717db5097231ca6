"""The graph that the loop runs: one training step and one validation step, each of one shape."""

from __future__ import annotations

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.runner import in_fixed_batches
from ascend_mnist.npu.device import Device
from ascend_mnist.pictures.dataset import Split, to_float
from models import Builder
from models.building import call_builder
from models.placeholders import image_placeholder, label_placeholder
from models.training_mode import call_builder_for_training
from training.optimizer import minimise
from training.recipes import Recipe

# Label smoothing spreads this share of each label over all classes. With 10 classes, the target
# is 0.82 for the right one and 0.02 for each other. The model then stops pushing on images that
# it already knows, and one wrong label cannot pull it far. The price is that the loss cannot
# reach 0: a perfect model scores -(0.82 ln 0.82 + 9 * 0.02 ln 0.02) = 0.87.
LABEL_SMOOTHING = 0.2
# Smoothing alone would make the model at most 82% sure of anything. So the loss sees the logits
# divided by a temperature, and the export does not divide them. At 2.5, an image that meets its
# target comes out 99.9% sure: the odds of 0.82 to 0.02 are raised to that power.
TEMPERATURE = 2.5
# Lifts small gradients into float16's range, with room left below its highest value of 65,504.
# It is fixed, because a 910 saturates on overflow, which hides the overflow from dynamic scaling.
_FLOAT16_LOSS_SCALE = 256.0


class Step:
    """Build it inside `fresh_graph`."""

    def __init__(self, build: Builder, recipe: Recipe, device: Device) -> None:
        network = recipe.network
        self.x_img = image_placeholder(network, recipe.batch_size)
        model = call_builder_for_training(lambda x: build(x, network, True), self.x_img)
        if model.logits.shape.as_list()[1:] != [network.classes]:
            raise InputError(
                f"The builder returns logits of shape {model.logits.shape}, but the data has "
                f"{network.classes} classes. End it in a layer of `network.classes` units."
            )

        self.y_num = label_placeholder(recipe.batch_size)
        logits = model.logits / TEMPERATURE
        loss = sum(model.losses, _smoothed_cross_entropy(self.y_num, logits, network.classes))

        self.rate = tf.placeholder(tf.float32, [], name="learning_rate")
        loss_scale = _FLOAT16_LOSS_SCALE if device.may_use_float16 else 1.0
        update = tf.group(minimise(loss, self.rate, recipe, loss_scale), *model.updates)
        with tf.control_dependencies([update]):
            limited = [v.assign(limit(v.read_value())).op for v, limit in model.constraints]
        self.fetches = (loss, logits, tf.group(update, *limited))
        self.weights = model.weights
        self.state = {variable.op.name: variable for variable in tf.global_variables()}

        # A second copy in inference mode, as a mode switch in the graph would be control flow.
        with tf.variable_scope("validation"):
            self._copy = call_builder(lambda x: build(x, network, False), self.x_img)
        pairs = zip(self._copy.weights.values(), model.weights.values())
        self._refresh_copy = tf.group(*(copy.assign(weight) for copy, weight in pairs))

    def accuracy(self, session: tf.Session, split: Split) -> float:
        def logits(images: np.ndarray) -> np.ndarray:
            return np.asarray(session.run(self._copy.logits, {self.x_img: to_float(images)}))

        session.run(self._refresh_copy)
        return split.accuracy(in_fixed_batches(logits, split.images, int(self.x_img.shape[0])))


def _smoothed_cross_entropy(labels: tf.Tensor, logits: tf.Tensor, classes: int) -> tf.Tensor:
    wrong = LABEL_SMOOTHING / classes
    targets = tf.one_hot(labels, classes, on_value=1 - LABEL_SMOOTHING + wrong, off_value=wrong)
    losses = tf.nn.softmax_cross_entropy_with_logits_v2(tf.stop_gradient(targets), logits)
    return tf.reduce_mean(losses)
