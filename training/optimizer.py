"""Muon for the hidden layers' kernels and Adam for the rest, in ops that TensorFlow 1.15 has.

Muon is SGD with momentum, but it evens out each update, so that a kernel learns as fast in its
weak directions as in its strong ones. That needs fewer steps than Adam does.
"""

from __future__ import annotations

import numpy as np
import tensorflow.compat.v1 as tf

from training.recipes import Recipe

_WARM_UP = 0.05  # of the steps: the first gradients, of random weights, are too wild to trust
# Adam moves every weight by about its rate, and Muon moves a whole kernel by about its own. So
# beside Muon, Adam needs a lower rate.
_ADAM_SHARE = 0.11
_ADAM_BETA_2 = 0.99  # the usual 0.999 remembers 1,000 steps, which is longer than most of our runs
# Keller Jordan's polynomial, which pushes every singular value of a matrix towards 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 3  # he takes 5, but kernels as small as ours are even enough after 3


def rate_at(step: int, steps: int, recipe: Recipe) -> float:
    """Returns the learning rate, which rises in a line, stays, and falls in a line to zero."""
    done = (step + 0.5) / steps
    return recipe.learning_rate * min(done / _WARM_UP, 1, (1 - done) / (1 - recipe.peak_until))


def minimise(
    gradients: list[tuple[tf.Tensor, tf.Variable]], rate: tf.Tensor, recipe: Recipe
) -> tf.Operation:
    """Returns the op that moves each weight against its gradient."""
    # Muon does not suit biases, nor the last layer, where each class must learn at its own pace.
    hidden_names = [weight.name for _, weight in gradients if weight.shape.rank > 1][:-1]
    hidden = [pair for pair in gradients if pair[1].name in hidden_names]
    others = [pair for pair in gradients if pair[1].name not in hidden_names]
    ready = [gradient for gradient, _ in gradients]  # no weight may change before all of these

    if recipe.optimizer == "adam":  # AdamW: the decay shrinks the kernels, and not the gradient
        with tf.control_dependencies(ready):
            shrink = rate * recipe.weight_decay
            decays = [k.assign_sub(shrink * k.read_value(), read_value=False) for _, k in hidden]
        with tf.control_dependencies(ready + decays):
            adam = tf.train.AdamOptimizer(rate, recipe.momentum, _ADAM_BETA_2)
            return adam.apply_gradients(gradients)

    with tf.control_dependencies(ready):
        adam = tf.train.AdamOptimizer(rate * _ADAM_SHARE, beta2=_ADAM_BETA_2)
        updates = [adam.apply_gradients(others)]
    for gradient, kernel in hidden:
        # Nesterov momentum, made orthogonal so that each step moves in all directions equally.
        velocity = tf.Variable(tf.zeros(kernel.shape), trainable=False, use_resource=True)
        new_velocity = recipe.momentum * velocity + gradient
        matrix = tf.reshape(gradient + recipe.momentum * new_velocity, [-1, int(kernel.shape[-1])])
        change = tf.reshape(orthogonalise(matrix), kernel.shape) + recipe.weight_decay * kernel
        with tf.control_dependencies(ready):
            updates.append(velocity.assign(new_velocity, read_value=False))
            updates.append(kernel.assign_sub(rate * change, read_value=False))
    return tf.group(*updates)


def orthogonalise(matrix: tf.Tensor) -> tf.Tensor:
    """Repeats X <- X (a + b G + c G G), with G the smaller of X'X and XX'."""
    a, b, c = _NEWTON_SCHULZ
    rows, columns = matrix.shape.as_list()
    is_tall = rows > columns
    identity = np.eye(min(rows, columns), dtype=np.float32)
    matrix *= tf.rsqrt(2 * tf.nn.l2_loss(matrix) + 1e-20)  # so that no singular value is above 1
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(matrix, matrix, transpose_a=is_tall, transpose_b=not is_tall)
        factor = tf.matmul(gram, c * gram + b * identity) + a * identity
        matrix = tf.matmul(matrix, factor) if is_tall else tf.matmul(factor, matrix)
    return matrix
