"""Users' builders. The oracle is Keras's own training step, or else plain arithmetic."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow import keras
from tensorflow.keras import layers

from ascend_mnist import InputError, Split
from tests.graphs import evaluate, load, ops
from tests.helpers import FROZEN, ROOT, assert_whole, call, digests, manifest
from tests.reference.steps import feed_for, open_step
from training.step import fit_temperature

pytestmark = pytest.mark.every_tensorflow
EDITED = ROOT / "tests/edited_builder.py"
BATCH = Split(np.random.RandomState(0).randint(0, 256, (4, 28, 28, 1), np.uint8), np.arange(4))
IMAGES = np.float32(BATCH.images / 255)
PLAIN = {"batch_size": 4, "mnist_tricks": False}
IS_KERAS_3 = hasattr(keras, "ops")


class Penalised(layers.Dense):
    def call(self, inputs):
        self.add_loss(0.01 * tf.reduce_sum(inputs))
        self.add_loss(0.1 * tf.reduce_sum(tf.abs(self.kernel)))
        return super().call(inputs)


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.parts = [layers.Flatten(), layers.Dense(6, name="a"), layers.Dense(10, name="b")]

    def call(self, x):
        return self.parts[2](tf.tanh(self.parts[1](self.parts[0](x))))


def regularised():
    hidden = Penalised(
        6,
        kernel_regularizer=keras.regularizers.l2(0.5),
        activity_regularizer=keras.regularizers.l1(0.3),
        name="hidden",
    )
    x = keras.Input((28, 28, 1))
    inner = keras.Sequential([layers.Flatten(), hidden])
    return keras.Model(x, layers.Dense(10, name="last")(inner(x)))


def frozen_and_normalised():
    return keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(3, 5, strides=4, trainable=False, name="frozen"),
            layers.BatchNormalization(trainable=False, name="frozen_norm"),
            layers.Conv2D(4, 3, name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.Flatten(),
            layers.Dense(10, activation="softmax", name="last"),
        ]
    )


def with_no_input_layer():
    return keras.Sequential([layers.Flatten(), layers.Dense(10, name="last"), layers.Softmax()])


def averaged():
    x = keras.Input((28, 28, 1))
    heads = [layers.Dense(10, "softmax", name=name)(layers.Flatten()(x)) for name in "ab"]
    return keras.Model([x], [layers.Average()(heads)])


def recurrent():
    rows = [keras.Input((28, 28, 1)), layers.Reshape((4, 196)), layers.GRU(5, name="gru")]
    return keras.Sequential([*rows, layers.Dense(10, name="last")])


def adapted():
    if not IS_KERAS_3:
        pytest.skip("only Keras 3 keeps its statistics in eager tensors")
    normalise = layers.Normalization(name="normalise")
    normalise.adapt(IMAGES.reshape(4, -1))
    stack = [keras.Input((28, 28, 1)), layers.Flatten(), normalise, layers.Dense(10, name="last")]
    return keras.Sequential(stack)


def with_loaded_weights(make):
    model = make()
    if not model.built:
        model(keras.Input((28, 28, 1)))
    random = np.random.RandomState(1)
    values = [0.05 + 0.05 * random.rand(*each.shape) ** 3 for each in model.get_weights()]
    model.set_weights(list(map(np.asarray, values)))
    return model


@pytest.mark.parametrize(
    "make",
    [
        regularised,
        frozen_and_normalised,
        with_no_input_layer,
        averaged,
        Subclassed,
        adapted,
        pytest.param(recurrent, marks=pytest.mark.slow),
    ],
)
def test_the_loss_the_gradients_and_the_updates_are_those_of_keras(make):
    """One step of plain SGD at a rate of 1 moves each weight by its gradient."""
    with contextlib.nullcontext() if tf.executing_eagerly() else tf.Graph().as_default():
        theirs = with_loaded_weights(make)
        from_logits = make not in (frozen_and_normalised, with_no_input_layer, averaged)
        their_loss = keras.losses.SparseCategoricalCrossentropy(from_logits=from_logits)
        theirs.compile(keras.optimizers.SGD(1.0), their_loss)
        before = theirs.get_weights()
        expected = theirs.train_on_batch(IMAGES, BATCH.labels)
        after = theirs.get_weights()

    made = []
    builder = SimpleNamespace(
        build_model=lambda _: made.append(with_loaded_weights(make)) or made[0]
    )
    with open_step(builder, **PLAIN) as (model, step, session):
        feed = feed_for(step, BATCH, rate=0)
        gradients = session.run({weight.name: found for found, weight in step.gradients}, feed)
        loss, _, _ = session.run([*step.outputs, step.update], feed)
        ours = model.weights.values() if IS_KERAS_3 else made[0].weights
        stepped = [session.run(weight) - gradients.get(weight.name, 0) for weight in ours]
    assert loss == pytest.approx(expected, rel=1e-4)
    assert max(np.abs(old - new).max() for old, new in zip(before, after)) > 0.01
    assert len(stepped) == len(after)
    for found, wanted in zip(stepped, after):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


def test_loaded_weights_learn_frozen_ones_stay_and_constraints_hold():
    def build_model(network):
        positive = layers.Dense(10, kernel_constraint=keras.constraints.NonNeg(), name="last")
        stack = [layers.Flatten(), layers.Dense(6, trainable=False, name="frozen"), positive]
        return with_loaded_weights(lambda: keras.Sequential([keras.Input((28, 28, 1)), *stack]))

    with open_step(SimpleNamespace(build_model=build_model), **PLAIN) as (model, step, session):
        history = [session.run(model.weights)]
        for _ in range(2):
            session.run([*step.outputs, step.update], feed_for(step, BATCH, rate=1.0))
            history.append(
                {key: np.array(each) for key, each in session.run(model.weights).items()}
            )
        assert step.inputs.shape.as_list() == [4, 6]  # so the frozen layer runs only once
    start, first, second = history
    assert np.array_equal(start["frozen/kernel"], second["frozen/kernel"])
    assert not np.allclose(first["last/bias"], second["last/bias"])
    assert second["last/kernel"].min() == 0


def extra_loss_and_kernel(build):
    """What a raw builder adds to the loss, and its first weight before and after a step."""
    with open_step(SimpleNamespace(build=build), **PLAIN) as (model, step, session):
        kernel = next(iter(model.weights.values()))
        before = session.run(kernel).copy()
        loss, logits, _ = session.run([*step.outputs, step.update], feed_for(step, BATCH, rate=0.1))
        cross_entropy = np.mean(np.logaddexp.reduce(logits, axis=1) - logits.diagonal())
        return loss - cross_entropy, before, session.run(kernel)


def test_a_raw_builder_uses_the_collections():
    def build(images, network, training):
        kernel = tf.get_variable(
            "first", [784, 6], regularizer=tf.nn.l2_loss, constraint=tf.nn.relu
        )
        hidden = tf.matmul(tf.reshape(images, [-1, 784]), kernel)
        tf.losses.add_loss(tf.reduce_mean(hidden**2))
        return tf.matmul(hidden, tf.get_variable("last", [6, 10]))

    extra, kernel, after = extra_loss_and_kernel(build)
    expected = np.sum(kernel**2) / 2 + np.mean((IMAGES.reshape(4, -1) @ kernel) ** 2)
    assert extra == pytest.approx(expected, rel=1e-4)
    assert kernel.min() < 0 <= after.min()


@pytest.mark.skipif(IS_KERAS_3, reason="Keras 3 has no tf.layers")
def test_tf_layers_count_once():
    def build(images, network, training):
        return tf.layers.dense(tf.layers.flatten(images), 10, kernel_regularizer=tf.nn.l2_loss)

    extra, kernel, _ = extra_loss_and_kernel(build)
    assert extra == pytest.approx(np.sum(kernel**2) / 2, rel=1e-4)


def dense(*stack):
    return lambda network: keras.Sequential(
        [keras.Input((28, 28, 1)), layers.Flatten(), *stack[0]()]
    )


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"build": lambda x, *_: layers.Dense(10)(layers.Flatten()(x))}, "Rename it to `build_m"),
        ({}, "needs a function build_model"),
        ({"build_model": lambda network: None}, "not NoneType"),
        ({"build_model": dense(lambda: [layers.Dense(3)])}, "the data has 10 classes"),
        ({"build_model": dense(lambda: [layers.Dense(10, "sigmoid")])}, "ends in a sigmoid"),
        ({"build_model": dense(lambda: [layers.Dense(10, trainable=False)])}, "no trainable"),
        (
            {"build_model": lambda _: keras.Sequential([keras.Input((9, 9, 3)), layers.Dense(2)])},
            "Start it with keras.Input",
        ),
    ],
)
def test_an_unusable_builder_is_told_what_to_change(functions, message):
    with pytest.raises(InputError, match=message), open_step(SimpleNamespace(**functions), **PLAIN):
        pass


def test_a_file_with_batch_norm_dropout_and_a_softmax(short_run, small_data, mnist, tmp_path):
    call("train", *short_run, "--model", EDITED, "--output_dir", tmp_path)
    facts, graph = manifest(tmp_path), load(tmp_path / FROZEN)
    assert facts["test_accuracy"] > 0.85
    assert facts["test_confidence"] == pytest.approx(facts["test_accuracy"], abs=0.05)
    assert facts["network"] == {"units": 128, "image_shape": [28, 28, 1], "classes": 10}
    assert (facts["model"], facts["hyperparameters"]["mnist_tricks"]) == (EDITED.name, False)
    arithmetic = {"Conv2D", "BiasAdd", "Relu", "Reshape", "MatMul", "Mul", "Softmax"}
    assert set(ops(graph)) <= {"Placeholder", "Const", *arithmetic}
    assert len(graph.of_type("Softmax")) == 1

    # After only 27 steps, the statistics are those of the training images.
    stored = tf.train.NewCheckpointReader(str(tmp_path / "checkpoint/saved_ckpt")).get_tensor
    with tf.Graph().as_default(), tf.Session() as session:
        images = np.float32(mnist.train.images[120:1200] / 255)
        x = session.run(tf.nn.conv2d(images, stored("conv/kernel"), 2, "VALID")) + stored(
            "conv/bias"
        )
    np.testing.assert_allclose(stored("first_norm/moving_mean"), x.mean((0, 1, 2)), atol=0.01)
    np.testing.assert_allclose(stored("first_norm/moving_variance"), x.var((0, 1, 2)), rtol=0.05)

    before = digests(tmp_path)[FROZEN]
    assert "Name its file with --model" in call("export", "--output_dir", tmp_path, status=2).stderr
    call("export", "--output_dir", tmp_path, "--model", EDITED, "--data", small_data)
    assert digests(tmp_path)[FROZEN] == before
    assert_whole(tmp_path)


@pytest.mark.slow
def test_an_op_that_atc_lacks_keeps_the_training(short_run, tmp_path):
    source = """
import tensorflow.compat.v1 as tf
def build(images, network, training):
    x = tf.reshape(images, [-1, 784])
    return tf.matmul({}, tf.get_variable("kernel", [784, 10]))
"""
    builder = tmp_path / "mine.py"
    flags = [*short_run, "--model", builder, "--output_dir", tmp_path / "model"]
    builder.write_text(source.format("tf.reshape(tf.py_func(abs, [x], tf.float32), [-1, 784])"))
    assert "`train --resume` then exports" in call("train", *flags, status=1).stderr
    builder.write_text(source.format("x"))
    assert "resuming after step 27" in call("train", *flags, "--resume").stderr
    assert_whole(tmp_path / "model")


def test_frozen_layers_run_once_and_the_export_runs_them_all(short_run, mnist, tmp_path):
    (tmp_path / "mine.py").write_text("""
from tensorflow import keras
def build_model(network):
    frozen = keras.layers.Conv2D(8, 6, 4, activation="relu", trainable=False)
    head = [keras.layers.Flatten(), keras.layers.Dense(10)]
    return keras.Sequential([keras.Input(network.image_shape), frozen, *head])
""")
    flags = ["--model", tmp_path / "mine.py", "--output_dir", tmp_path / "m"]
    flags += ["--recipe=transfer", "--learning_rate=0.02"]
    progress = call("train", *short_run, *flags).stderr
    assert "Running the frozen layers once, on 1,080 images" in progress
    rows = mnist.train[:120]  # the validation split
    found = evaluate(load(tmp_path / "m" / FROZEN), {"x_img": rows.images / 255}, "prediction")
    assert f"{rows.accuracy(found):.2%}" in progress.split(" 3.00 ")[1]
    assert rows.accuracy(found) > 0.7


def test_an_overflow_that_only_unscaled_pixels_cause_gets_no_warning(short_run, tmp_path):
    (tmp_path / "mine.py").write_text("""
import tensorflow.compat.v1 as tf
def build(images, network, training):
    return tf.matmul(tf.square(2 * tf.reshape(images, [-1, 784])), tf.get_variable("k", [784, 10]))
""")
    flags = ["--model", tmp_path / "mine.py", "--output_dir", tmp_path / "m"]
    assert "65,504" not in call("train", *short_run, *flags).stderr
    assert "65,504" in call("check", tmp_path / "m" / FROZEN).stdout


@pytest.mark.parametrize("exaggeration", [0.3, 1, 5])
def test_the_temperature_undoes_an_exaggeration(exaggeration):
    random = np.random.RandomState(0)
    logits = 2 * random.randn(3000, 5)
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)  # drawn from the softmax
    found = fit_temperature(np.float32(exaggeration * logits), labels)
    assert found == pytest.approx(exaggeration, rel=0.1)


def test_a_missing_builder_is_refused_at_once(tmp_path):
    for name in ("mine", tmp_path / "mine.py"):
        assert "There is no builder" in call("train", "--model", name, status=2).stderr
