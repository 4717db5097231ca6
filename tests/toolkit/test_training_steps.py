"""Which calls of a session count as training steps."""

import pytest
import tensorflow.compat.v1 as tf

from ascend_mnist.npu.calls import Call

pytestmark = pytest.mark.every_tensorflow


class Model:
    def __init__(self, use_resource):
        self.x = tf.placeholder(tf.float32, [4, 3])
        self.w = tf.Variable(tf.random_normal([3, 1]), use_resource=use_resource)
        self.other = tf.Variable(tf.identity(self.w), use_resource=use_resource)
        self.error = tf.matmul(self.x, self.w) - 1
        self.loss = tf.reduce_mean(tf.square(self.error))
        (self.gradient,) = tf.gradients(self.loss, self.w)

    def minimise(self):
        return tf.train.GradientDescentOptimizer(0.1).minimize(self.loss, var_list=[self.w])

    def loss_after_step(self):
        with tf.control_dependencies([self.minimise()]):
            return tf.identity(self.loss)

    def embedding_step(self, optimizer=tf.train.GradientDescentOptimizer):
        loss = tf.reduce_sum(tf.square(tf.gather(self.w, [0, 2])))
        return optimizer(0.1).minimize(loss, var_list=[self.w])

    def step_in_a_branch(self):
        weight = tf.Variable(1.0, use_resource=True)
        (gradient,) = tf.gradients(tf.square(weight), weight)
        return tf.cond(self.loss > 0, lambda: weight.assign_sub(gradient), lambda: 0.0)

    def step_in_a_function(self):
        weight = tf.Variable([1.0], use_resource=True)

        @tf.function(autograph=False)
        def step():
            return weight.assign_sub(tf.gradients(tf.square(weight), weight)[0])

        return step()


STEPS = {
    "minimize": Model.minimise,
    "a tensor behind the step": Model.loss_after_step,
    "sparse": Model.embedding_step,
    "sparse Adam": lambda m: m.embedding_step(tf.train.AdamOptimizer),
    "tf.function": Model.step_in_a_function,
    "by name": lambda m: m.minimise().name,
    "tf.gradients and assign": lambda m: m.w.assign(m.w - 0.1 * m.gradient),
    "own formula": lambda m: m.w.assign_sub(tf.matmul(m.x, m.error, transpose_a=True)),
    "in a branch": Model.step_in_a_branch,
}
OTHERS = {
    "initialiser": lambda m: tf.global_variables_initializer(),
    "initialiser of an optimiser": lambda m: (m.minimise(), tf.global_variables_initializer())[1],
    "save": lambda m: tf.train.Saver().saver_def.save_tensor_name,
    "restore": lambda m: tf.train.Saver().saver_def.restore_op_name,
    "summary": lambda m: tf.summary.histogram("gradient", m.gradient),
    "evaluation": lambda m: [m.loss, m.w],
    "metric": lambda m: tf.metrics.mean(m.loss)[1],
    "own total": lambda m: tf.Variable(0.0).assign_add(m.loss),
    "loading weights": lambda m: m.w.assign(tf.placeholder(tf.float32, [3, 1])),
    "target network": lambda m: m.other.assign(0.9 * m.other + 0.1 * m.w),
    "clipping": lambda m: m.w.assign(tf.clip_by_value(m.w, -1, 1)),
    "moving average": lambda m: tf.train.ExponentialMovingAverage(0.9).apply([m.loss]),
}


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("name", [*STEPS, *OTHERS])
def test_only_a_call_that_trains_a_weight_is_a_step(name, use_resource):
    with tf.Graph().as_default() as graph:
        model = Model(use_resource)
        fetches = {**STEPS, **OTHERS}[name](model)
    assert Call(graph, fetches, [model.x]).is_training_step == (name in STEPS)


def test_a_fed_tensor_hides_the_step_behind_it():
    with tf.Graph().as_default() as graph:
        loss = Model(True).loss_after_step()
        assert not Call(graph, 2 * loss, [loss]).is_training_step
