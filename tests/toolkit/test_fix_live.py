"""`ascend_mnist.fix` on live Keras models and functions, in whichever mode TensorFlow starts in."""

import collections
import sys

import numpy as np
import pytest
import tensorflow as tf

import ascend_mnist
from ascend_mnist.errors import CommandError, InputError
from tests.graphs import IS_TF1
from tests.helpers import ROOT, run
from tests.model_files import (
    GENERATIONS,
    Written,
    assert_close,
    keras_of,
    values,
    with_seeded_weights,
)

pytestmark = pytest.mark.every_tensorflow
X = values(2, 3)
SPEC = tf.TensorSpec([None, 3], tf.float32)

IN_A_MODE = """
import ascend_mnist
from tests.model_files import *
from pathlib import Path
{start}
x = keras.layers.Input(batch_shape=(1, 2, 3), name="x")
y = keras.layers.Dropout(0.5)(keras.layers.LSTM(4, stateful=True)(x))
model = with_seeded_weights(keras.Model(x, keras.layers.Dense(2, name="y")(y)))
frames, was_eager = values(4, 1, 2, 3), tf.executing_eagerly()
report = ascend_mnist.fix(model, "model.pb")
assert tf.executing_eagerly() == was_eager
expected = [model.predict_on_batch(frame) for frame in frames]
assert_close(Written(Path("model.pb")).in_a_row("x", frames, "y"), expected)
"""


@pytest.fixture(params=GENERATIONS)
def keras(request):
    return keras_of(request.param)


@pytest.fixture
def fix(tmp_path, capfd):
    def written(model, **options):
        capfd.readouterr()
        report = ascend_mnist.fix(model, tmp_path / "model.pb", **options)
        assert capfd.readouterr() == ("", "")
        graph = Written(tmp_path / "model.pb")
        graph.report = report
        return graph

    return written


def test_a_custom_layer_a_lambda_and_augmentation(keras, fix):
    class Shift(keras.layers.Layer):
        def build(self, shape):
            self.shift = self.add_weight(name="shift", shape=(3,), initializer="zeros")

        def call(self, x):
            return x + self.shift

    layers = [keras.layers.GaussianNoise(1.0), Shift(), keras.layers.Lambda(lambda x: x * x)]
    model = with_seeded_weights(keras.Sequential([keras.Input((3,)), *layers]))
    assert_close(fix(model)(X), (X + model.get_weights()[0]) ** 2)


def test_a_layer_that_needs_autograph(fix):
    keras = keras_of(2)

    class Doubling(keras.layers.Layer):
        def call(self, x):
            for _ in tf.range(3):
                x = 2 * x
            return x

    assert_close(fix(keras.Sequential([keras.Input((3,)), Doubling()]))(X), 8 * X)


def subclassed(keras):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.dropout = keras.layers.Dense(2), keras.layers.Dropout(0.5)

        def call(self, x, training=None):
            return self.dropout(self.dense(x), training=training)

    return Net()


def test_a_subclassed_model_takes_what_it_was_called_with(keras, fix):
    model = subclassed(keras)
    expected = model.predict_on_batch(X)
    graph = fix(model)
    assert list(graph.inputs.values()) == [[-1, 3]]
    assert_close(graph(X), expected)
    if not IS_TF1:  # in graph mode it has its placeholder already
        assert fix(model, input_shape="image:1,3").inputs == {"image": [1, 3]}


def test_a_model_with_no_weights_yet_is_refused(keras, fix):
    model = subclassed(keras)
    with pytest.raises(InputError, match="has not been built"):
        fix(model, input_shape="x:-1,3")
    assert not model.built


def test_each_name_is_on_its_own_values(keras, fix):
    zeta, alpha = (keras.Input((3,), name=name) for name in ("zeta", "alpha"))
    outputs = collections.OrderedDict(
        total=keras.layers.Add(name="total")([zeta, alpha]),
        gap=keras.layers.Subtract(name="gap")([zeta, alpha]),
    )
    model = keras.Model(collections.OrderedDict(zeta=zeta, alpha=alpha), outputs)
    total, gap = fix(model).run({"zeta": [[5, 5, 5]], "alpha": [[1, 2, 3]]}, ["total", "gap"])
    assert (total.tolist(), gap.tolist()) == ([[6, 7, 8]], [[4, 3, 2]])


def test_a_dictionary_of_inputs_keeps_its_keys_and_their_order(keras, fix):
    def net(inputs):
        return keras.layers.Subtract()([inputs["price"], inputs["discount"]])

    class Subclassed(keras.Model):
        def call(self, inputs):
            return inputs["price"] - inputs["discount"]

    inputs = {"price": keras.Input((3,)), "discount": keras.Input((3,))}
    models = [keras.Model(inputs, net(inputs))]
    models.append(tf.function(net, input_signature=[{"price": SPEC, "discount": SPEC}]))
    if not IS_TF1:  # in graph mode it does not record its inputs
        models.append(Subclassed())
        models[-1]({"price": tf.constant(X), "discount": tf.constant(X)})
    for model in models:
        graph = fix(model)
        assert list(graph.inputs) == ["price", "discount"]
        assert_close(graph.run({"price": 3 * X, "discount": X}, graph.outputs)[0], 2 * X)


def test_noise_that_a_model_draws_in_inference_is_kept(keras, fix):
    class Sampling(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.seeds = keras.random.SeedGenerator(1) if hasattr(keras, "random") else None

        def call(self, x):
            if self.seeds:
                return x + keras.random.normal(tf.shape(x), seed=self.seeds)
            return x + tf.random.normal(tf.shape(x))

    report = fix(keras.Sequential([keras.Input((3,)), Sampling()])).report
    assert any("random" in finding.reason for finding in report.warnings)


def test_the_models_state_is_left_as_it_was(keras, fix):
    x = keras.Input((2, 3), batch_size=1, name="x")
    model = with_seeded_weights(keras.Model(x, keras.layers.GRU(4, stateful=True, name="y")(x)))
    first, *frames = values(4, 1, 2, 3)
    model.predict_on_batch(first)
    graph = fix(model)
    expected = [model.predict_on_batch(frame) for frame in frames]
    start = [state.initial for state in graph.report.states]
    assert_close(graph.in_a_row("x", frames, "y", start), expected)


@pytest.mark.skipif(IS_TF1, reason="in graph mode the graph itself is the original")
def test_python_that_tracing_cannot_see_is_caught(keras, fix):
    noise = np.random.RandomState(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Lambda(lambda x: x + noise.rand())])
    with pytest.raises(CommandError, match="another answer on each run"):
        fix(model)


@pytest.mark.parametrize("is_concrete", [False, True])
def test_a_function_with_nested_results(fix, is_concrete):
    with tf.compat.v1.Session() if IS_TF1 else tf.device("cpu") as session:
        kernel = tf.compat.v1.Variable(values(3, 2), use_resource=True)
        offset = tf.constant(values(200, 3))
        if session:
            session.run(kernel.initializer)

        @tf.function(input_signature=[SPEC, SPEC])
        def function(Right, left):
            parts = [Right - left, left + tf.reduce_max(offset, 0)]
            return {"scores": tf.matmul(left, kernel), "parts": parts}

        graph = fix(function.get_concrete_function() if is_concrete else function)
    found = graph.run({"Right": 3 * X, "left": X}, ["scores", "parts_0", "parts_1"])
    for value, expected in zip(found, [X @ values(3, 2), 2 * X, X + values(200, 3).max(0)]):
        assert_close(value, expected)


def test_a_name_that_is_taken_or_not_plain_is_announced(fix):
    graph = fix(tf.function(lambda x: {"x": -x, "top 1": x + 1}, input_signature=[SPEC]))
    assert_close(graph.run({"x": X}, ["x_2", "top_1"]), [-X, X + 1])
    assert "The output top 1 is named top_1" in "\n".join(graph.report.changes)


def test_a_function_needs_a_signature_or_shapes(fix):
    function = tf.function(lambda x: 2 * x)
    with pytest.raises(InputError, match="input_signature"):
        fix(function)
    assert_close(fix(function, input_shape="x:-1,3")(X), 2 * X)


def test_what_is_no_model_is_named(fix):
    with pytest.raises(InputError, match="not a dict"):
        fix({})


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    [
        "tf.enable_eager_execution(); keras = keras_of(2)",
        "tf.disable_eager_execution(); keras = keras_of(2)",
        pytest.param("import keras", marks=pytest.mark.skipif(not IS_TF1, reason="Keras 2.2.4")),
    ],
)
def test_a_stateful_model_in_each_mode(tmp_path, start):
    run(sys.executable, "-c", IN_A_MODE.format(start=start), cwd=tmp_path, env={"PYTHONPATH": ROOT})
