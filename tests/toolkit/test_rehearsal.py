"""What a rehearsal reports, with its hooks put on this process's sessions for one test."""

import inspect
import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.eager import imperative_grad

from ascend_mnist.npu.hooks import SessionHooks
from ascend_mnist.npu.rehearsal import Rehearsal
from ascend_mnist.npu.session import ToolkitSession, open_session
from tests import training_styles
from tests.standins.card import HAS_ADAPTER, write_op_list

pytestmark = pytest.mark.every_tensorflow


@pytest.fixture
def rehearse(capsys, monkeypatch, tmp_path):
    """Runs a function as a script, and returns the report."""
    monkeypatch.setenv("ASCEND_OPP_PATH", str(tmp_path))
    owners = (tf.Session, tf.InteractiveSession, ToolkitSession, imperative_grad)
    originals = {owner: dict(vars(owner)) for owner in owners}

    def start(script):
        rehearsal = Rehearsal(step_limit=None, owns_process=False)
        SessionHooks(rehearsal).install()
        with tf.Graph().as_default():
            script()
        rehearsal.summarise(script_ended=True)
        return capsys.readouterr().err

    yield start
    for owner, original in originals.items():
        for name, value in list(vars(owner).items()):
            if name not in original:
                delattr(owner, name)
            elif value is not original[name]:
                setattr(owner, name, original[name])


def at(script, words):
    """The place of the script's line that holds these words."""
    lines, first = inspect.getsourcelines(script)
    return f"test_rehearsal.py:{first + next(i for i, line in enumerate(lines) if words in line)}: "


def train(x, feeds=({},), also=()):
    weights = tf.Variable(tf.ones([int(x.shape[-1]), 1]))
    step = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.matmul(x, weights)))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for feed in feeds:
            session.run([step, also], feed)


def test_summaries_savers_and_input_pipelines_are_nothing_to_report(rehearse):
    def script():
        rows = tf.data.Dataset.from_generator(lambda: [[1.0, 2.0]], tf.float64, [2]).repeat()
        batches = rows.map(lambda row: tf.cast(row, tf.float32)).batch(4)
        x = tf.data.make_one_shot_iterator(batches).get_next() * tf.cast(np.ones(2), tf.float32)
        train(x, [{}] * 3, tf.summary.text("x", tf.as_string(tf.cast(x, tf.float64))))

    assert rehearse(script).endswith("Rehearsed 3 training steps on the CPU. Nothing to report.\n")


def test_an_op_that_would_stay_on_the_host(rehearse):
    def script():
        x = tf.py_func(lambda: np.ones([2, 3], np.float32), [], tf.float32)
        train(tf.reshape(x, [2, 3]))

    report = rehearse(script)
    assert re.findall(r"test_rehearsal.py:\d+: \w+", report) == [at(script, "py_func") + "PyFunc"]
    assert "our copy of the list" in report


@pytest.mark.parametrize("folder", ["built-in/framework", "framework/built-in"])
def test_the_list_of_an_installed_cann_comes_first(rehearse, tmp_path, folder):
    def script():
        x = tf.tanh(tf.ones([2, 3]))
        train(tf.sin(x))

    write_op_list(tmp_path, without=["Tanh", "Sin"], folder=folder)
    write_op_list(tmp_path, without=["Tanh"], folder="vendors/mine/framework")
    report = rehearse(script)
    assert re.findall(r"test_rehearsal.py:\d+: \w+", report) == [at(script, "tanh") + "Tanh"]
    assert str(tmp_path / folder) in report


def test_a_queue(rehearse):
    def script():
        queue = tf.FIFOQueue(4, tf.float32, [[2, 3]])
        with tf.control_dependencies([queue.enqueue(tf.ones([2, 3]))]):
            train(queue.dequeue())

    report = rehearse(script)
    assert "Queue inputs:\n" in report
    assert at(script, "dequeue") + "QueueDequeue" in report


@pytest.mark.parametrize("sizes", [(4, 4, 3), (4, 4, 4)])
def test_control_flow_matters_only_beside_a_shape_that_changed(rehearse, sizes):
    def script():
        x = tf.placeholder(tf.float32, [None, 2], "x")
        _, passed = tf.raw_ops.Switch(data=x, pred=True)
        train(passed, [{x: [[1, 2]] * size} for size in sizes])

    report = rehearse(script)
    changed = len(set(sizes)) > 1
    assert (at(script, "placeholder") + "x:0 had the shapes [4, 2], [3, 2]\n" in report) == changed
    assert (at(script, "Switch") + "Switch and Merge" in report) == changed
    assert ("Nothing to report" in report) != changed


def test_feeds_that_hold_several_tensors(rehearse):
    def script():
        pair = (
            tf.placeholder(tf.float32, [None, 2], "a"),
            tf.placeholder(tf.float32, [None, 2], "b"),
        )
        sparse = tf.sparse_placeholder(tf.float32, name="s")
        feeds = [
            {pair: (np.ones([1, 2]), np.ones([n, 2])), sparse: ([[0]] * n, [1] * n, [1])}
            for n in (1, 2)
        ]
        train(pair[0] + pair[1] + tf.reduce_sum(sparse.values), feeds)

    found = re.findall(r"(\S+) had the shapes (.*)", rehearse(script))
    assert found == [("b:0", "[1, 2], [2, 2]"), ("s/values:0", "[1], [2]")]


def test_the_last_batch_of_a_dataset(rehearse):
    def script():
        batches = tf.data.Dataset.from_tensor_slices(np.ones([10, 500], np.float32)).batch(4)
        train(tf.data.make_one_shot_iterator(batches).get_next(), [{}] * 3)

    expected = at(script, "get_next") + "IteratorGetNext:0 had the shapes [4, 500], [2, 500]\n"
    assert expected in rehearse(script)


@pytest.mark.skipif(not HAS_ADAPTER, reason="this Keras has no sessions")
def test_the_last_batch_of_a_dataset_under_keras(rehearse):
    def script():
        batches = tf.data.Dataset.from_tensor_slices((training_styles.X, training_styles.Y))
        training_styles.fitted(tf.keras, batches.batch(20), steps_per_epoch=2)

    assert "had the shapes [20, 3], [12, 3]\n" in rehearse(script)


def test_float64_is_named_where_it_begins(rehearse):
    def script():
        x = tf.placeholder(tf.float64, [2, 3])
        train(tf.cast(tf.square(x), tf.float32), [{x: np.ones([2, 3])}])

    found = re.findall(r"test_rehearsal.py:\d+: \w+", rehearse(script))
    assert found == [at(script, "placeholder") + "float64"]


def test_sessions_left_open(rehearse):
    kept = []

    def script():
        kept.append(tf.Session())
        tf.Session().run(tf.constant(1))
        tf.Session().close()

    found = re.findall(r"(test_rehearsal.py:\d+: )this session was never closed", rehearse(script))
    assert sorted(found) == [at(script, "kept"), at(script, "constant")]


def test_a_partial_run(rehearse):
    def script():
        weight = tf.Variable(1.0)
        with tf.control_dependencies([tf.train.AdamOptimizer().minimize(tf.square(weight))]):
            done = tf.constant(7)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            assert session.partial_run(session.partial_run_setup(done), done) == 7

    report = rehearse(script)
    assert "Rehearsed 1 training step on" in report
    assert "partial_run:\n" in report


def test_the_toolkits_own_sessions_are_left_alone(rehearse):
    def script():
        x = tf.placeholder(tf.float64)
        session = open_session(tf.get_default_graph())
        for size in (1, 2):
            session.run(tf.matmul(x, x), {x: np.ones([size, size])})

    assert "ran no session" in rehearse(script)


def test_a_wrong_call_gets_tensorflows_own_error(rehearse):
    def script():
        x = tf.placeholder(tf.float32, [None])
        with tf.Session() as session:
            with pytest.raises(TypeError, match="None"):
                session.run([x, None])
            with pytest.raises(TypeError, match="Cannot interpret feed_dict key"):
                session.run(x, {"absent:0": 1})

    rehearse(script)
