"""Muon for the hidden layers' kernels and Adam for the rest, in ops that TensorFlow 1.15 has."""

from __future__ import annotations

import numpy as np
import tensorflow.compat.v1 as tf

from training.recipes import Recipe

_WARM_UP = 0.05  # of the steps
_ADAM_SHARE = 0.11  # of Muon's rate
# Keller Jordan's quintic, which pushes every singular value towards 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 3


def rate_at(step: int, steps: int, peak: float) -> float:
    """A line up to the peak, and a line down to zero."""
    done = (step + 0.5) / steps
    return peak * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))


def minimise(loss: tf.Tensor, rate: tf.Tensor, recipe: Recipe, loss_scale: float) -> tf.Operation:
    """`loss_scale` keeps small gradients from vanishing in float16, and is divided out again."""
    variables = tf.trainable_variables()
    gradients = tf.gradients(loss, variables, grad_ys=tf.constant(loss_scale))
    pairs = [
        (tf.convert_to_tensor(gradient) / loss_scale if loss_scale != 1 else gradient, variable)
        for gradient, variable in zip(gradients, variables)
        if gradient is not None
    ]
    kernels = [variable for _, variable in pairs if variable.shape.rank > 1]
    for_muon = {kernel.name for kernel in kernels[:-1] if recipe.optimizer == "muon"}
    adam = tf.train.AdamOptimizer(rate * _ADAM_SHARE if for_muon else rate, beta2=0.99)

    # No weight may change while a gradient still needs its old value.
    with tf.control_dependencies([gradient for gradient, _ in pairs]):
        return tf.group(
            adam.apply_gradients([pair for pair in pairs if pair[1].name not in for_muon]),
            *(_muon(*pair, rate, recipe) for pair in pairs if pair[1].name in for_muon),
        )


def _muon(
    gradient: tf.Tensor, kernel: tf.Variable, rate: tf.Tensor, recipe: Recipe
) -> tf.Operation:
    """Nesterov momentum, made orthogonal so that each step moves in all directions equally."""
    with tf.init_scope():
        velocity = tf.Variable(tf.zeros(kernel.shape), trainable=False, use_resource=True)
    new_velocity = recipe.momentum * velocity + gradient
    matrix = tf.reshape(gradient + recipe.momentum * new_velocity, [-1, int(kernel.shape[-1])])
    change = tf.reshape(orthogonalise(matrix), kernel.shape) + recipe.weight_decay * kernel
    return tf.group(
        velocity.assign(new_velocity, read_value=False),
        kernel.assign_sub(rate * change, read_value=False),
    )


def orthogonalise(matrix: tf.Tensor) -> tf.Tensor:
    """X <- X (a + b G + c G G), with G the smaller of X'X and XX'."""
    a, b, c = _NEWTON_SCHULZ
    rows, columns = matrix.shape.as_list()
    is_tall = rows > columns
    identity = np.eye(min(rows, columns), dtype=np.float32)
    matrix *= tf.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-20)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
        factor = tf.matmul(gram, c * gram + b * identity) + a * identity
        matrix = tf.matmul(matrix, factor) if is_tall else tf.matmul(factor, matrix)
    return matrix
