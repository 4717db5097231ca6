"""A model's state becomes inputs and outputs, and gives the same answers call after call."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import ascend_mnist.fixer.state
from tests.helpers import reference
from tests.model_files import (
    GENERATIONS,
    HAS_KERAS_3,
    assert_close,
    fixed,
    keras_of,
    refusal,
    save_keras,
    values,
    with_seeded_weights,
)

pytestmark = pytest.mark.every_tensorflow
FRAMES = values(4, 1, 2, 3)


def stateful_lstm(keras):
    x = keras.Input((2, 3), batch_size=1, name="x")
    hidden = keras.layers.LSTM(4, stateful=True)(x)
    return with_seeded_weights(keras.Model(x, keras.layers.Dense(2, name="y")(hidden)))


@pytest.fixture(params=[False, True])
def use_resource(request):
    """Old variables go with v1 control flow, and resource variables with While and If."""
    was_v2 = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if request.param else tf.disable_control_flow_v2)()
    yield request.param
    (tf.enable_control_flow_v2 if was_v2 else tf.disable_control_flow_v2)()


def checkpoint(folder, build, use_resource=False, **options):
    """Of y = build(x, total), where `total` is a variable of zeros."""
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [1, 2, 3], "x")
        scale = tf.Variable(2.0)
        total = tf.Variable(tf.zeros([1, 2, 3]), False, use_resource=use_resource, **options)
        tf.multiply(build(x, total), scale, "y")
        session.run([scale.initializer, total.initializer])
        tf.train.Saver().save(session, str(folder / "model"))
    return folder / "model"


def read_after_update(x, total):
    with tf.control_dependencies([tf.assign_add(total, x)]):
        return total.read_value() + 0


def update_fetched_apart(x, total):
    new = total + x
    tf.group(tf.assign(total, new), name="update")
    return new


@pytest.mark.parametrize(
    ("generation", "form"),
    [(2, "h5"), (3, "keras"), *(pytest.param(n, "saved", marks=pytest.mark.slow) for n in (2, 3))],
)
def test_a_stateful_lstm(tmp_path, generation, form):
    if generation not in GENERATIONS or (form == "saved" and not tf.executing_eagerly()):
        pytest.skip("this TensorFlow cannot save that")
    model = stateful_lstm(keras_of(generation))
    path = save_keras(model, tmp_path, form, input_signature=[tf.TensorSpec([1, 2, 3], name="x")])
    expected = [model.predict_on_batch(frame) for frame in FRAMES]
    graph = fixed(path, tmp_path)
    assert graph.inputs == {"x": [1, 2, 3], "state_0_in": [1, 4], "state_1_in": [1, 4]}
    assert "state_1_out" in graph.printed
    output = "y" if "y" in graph.outputs else "output_0"
    assert_close(graph.in_a_row("x", FRAMES, output), expected)


@pytest.mark.parametrize(
    ("build", "outputs"), [(read_after_update, "y"), (update_fetched_apart, "y,update")]
)
def test_a_graph_that_keeps_a_total(tmp_path, build, outputs, use_resource):
    graph = fixed(checkpoint(tmp_path, build, use_resource), tmp_path, "--outputs", outputs)
    assert_close(graph.in_a_row("x", FRAMES, "y"), 2 * np.cumsum(FRAMES, axis=0))


def test_a_write_that_the_outputs_never_run_leaves_a_weight(tmp_path, use_resource):
    def enrol(x, template):
        tf.assign(template, x, name="enrol")
        return x - template

    graph = fixed(checkpoint(tmp_path, enrol, use_resource), tmp_path)
    assert list(graph.inputs) == ["x"]
    assert "never run them: enrol" in graph.printed
    assert_close(graph(FRAMES[0]), 2 * FRAMES[0])


def every_fifth_call():
    return tf.equal(tf.assign_add(tf.get_local_variable("n", initializer=0), 1) % 5, 0)


@pytest.mark.parametrize(
    ("condition", "flags"),
    [
        (every_fifth_call, []),
        (lambda: tf.equal(tf.placeholder(tf.int32, [], "n"), 0), ["--input_shape", "n:"]),
        (lambda: tf.placeholder(tf.bool, [], "n"), ["--set", "n=true"]),
    ],
)
def test_a_write_in_a_branch_that_can_run_is_refused(tmp_path, use_resource, condition, flags):
    def key_frame(x, key):
        return x - tf.cond(condition(), lambda: tf.assign(key, x) + 0, lambda: key + 0)

    path = checkpoint(tmp_path, key_frame, use_resource)
    assert "keeps state in" in refusal(path, tmp_path, "--outputs", "y", *flags, status=1)


def test_a_key_frame_that_is_chosen_without_a_branch_is_state(tmp_path, use_resource):
    def key_frame(x, key):
        return x - tf.assign(key, tf.where_v2(every_fifth_call(), x, key))

    frames = values(7, 1, 2, 3)
    graph = fixed(checkpoint(tmp_path, key_frame, use_resource), tmp_path, "--outputs", "y")
    keys = [0 * frames[0]] * 4 + [frames[4]] * 3
    assert_close(graph.in_a_row("x", frames, "y"), 2 * (frames - keys))


def test_a_counter_that_only_selects_a_constant_is_state(tmp_path, use_resource):
    def blink(x, _):
        return x * tf.cond(every_fifth_call(), lambda: 0.0, lambda: 1.0)

    graph = fixed(checkpoint(tmp_path, blink, use_resource), tmp_path, "--outputs", "y")
    found = graph.in_a_row("x", [FRAMES[0]] * 6, "y")
    assert_close(found, [gain * FRAMES[0] for gain in (2, 2, 2, 2, 0, 2)])


def test_an_output_that_is_the_variable_itself(tmp_path, use_resource):
    def total_so_far(x, total):
        with tf.control_dependencies([tf.assign_add(total, x)]):
            return tf.identity(total, "total")

    graph = fixed(checkpoint(tmp_path, total_so_far, use_resource), tmp_path, "--outputs", "total")
    assert_close(graph.in_a_row("x", FRAMES, "total"), np.cumsum(FRAMES, axis=0))


def test_state_in_a_local_variable_starts_from_its_initialiser(tmp_path):
    path = checkpoint(tmp_path, read_after_update, collections=[tf.GraphKeys.LOCAL_VARIABLES])
    graph = fixed(path, tmp_path, "--outputs", "y")
    assert_close(graph.in_a_row("x", FRAMES, "y"), 2 * np.cumsum(FRAMES, axis=0))


def test_a_value_read_before_the_update_is_that_of_the_last_call(tmp_path):
    def delay(x, previous):
        old = previous + 0
        with tf.control_dependencies([old]), tf.control_dependencies([tf.assign(previous, x)]):
            return x - old

    graph = fixed(checkpoint(tmp_path, delay), tmp_path, "--outputs", "y")
    assert_close(graph.in_a_row("x", FRAMES, "y"), 2 * np.diff(FRAMES, axis=0, prepend=0))


def test_a_moving_average_for_training_is_no_state(tmp_path, use_resource):
    def centre(x, mean):
        def in_training():
            with tf.control_dependencies([tf.assign_sub(mean, 0.1 * (mean - x))]):
                return tf.identity(x)

        tf.assign(mean, 0.9 * mean + 0.1 * x)
        training = tf.placeholder(tf.bool, [], "training")
        return tf.cond(training, in_training, lambda: x - mean)

    path = checkpoint(tmp_path, centre, use_resource)
    graph = fixed(path, tmp_path, "--outputs", "y", "--set", "training=false")
    assert list(graph.inputs) == ["x"]
    assert_close(graph(FRAMES[0]), 2 * FRAMES[0])


def test_state_that_a_loop_changes_is_refused(tmp_path, use_resource):
    def in_a_loop(x, total):
        def body(i, y):
            with tf.control_dependencies([tf.assign_add(total, x)]):
                return i + 1, y + total.read_value()

        return tf.while_loop(lambda i, y: i < 2, body, [0, x])[1]

    path = checkpoint(tmp_path, in_a_loop, use_resource)
    assert "keeps state in Variable_1" in refusal(path, tmp_path, "--outputs", "y", status=1)


def test_dropped_state_is_caught_by_the_comparison(tmp_path, monkeypatch):
    monkeypatch.setattr(
        ascend_mnist.fixer.state, "expose_state", lambda frozen, *_: (frozen.graph, [])
    )
    path = checkpoint(tmp_path, update_fetched_apart)
    assert "disagree" in refusal(path, tmp_path, "--outputs", "y,update", status=1)


@pytest.mark.slow
@pytest.mark.skipif(not HAS_KERAS_3, reason="a newer TensorFlow wrote it")
def test_a_public_noise_filter(tmp_path):
    frames = values(4, 1, 512)
    model = tf.saved_model.load_v2(str(reference("models/dtln")))
    expected = [model.signatures["serving_default"](tf.constant(x))["conv1d_1"] for x in frames]
    graph = fixed(reference("models/dtln"), tmp_path)
    assert_close(graph.in_a_row("input_1", frames, "conv1d_1"), expected)
