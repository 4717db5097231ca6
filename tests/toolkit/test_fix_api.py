"""`ascend_mnist.fix`, and the page that describes it."""

import gc
import json
import logging
import os
import pty
import shlex
import sys
import warnings

import numpy as np
import pytest
import tensorflow as tf2
import tensorflow.compat.v1 as tf

import ascend_mnist
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.graph import limits
from tests.graphs import batch_norm, build, build_whole, conv, evaluate, load, save, weights
from tests.helpers import ROOT, call, doc_blocks, doc_commands, start
from tests.toolkit.fixing import scalar, suggested_flags

PAGE = "docs/your-model.md"


def process_state():
    loggers = [logging.getLogger(name) for name in (None, "tensorflow", "absl")]
    return (
        (tf.executing_eagerly(), tf.control_flow_v2_enabled(), tf.get_default_graph().version),
        (dict(os.environ), list(sys.path), list(warnings.filters)),
        (gc.isenabled(), np.random.get_state()[1].tolist()),
        [(logger.level, list(logger.handlers)) for logger in loggers],
    )


@pytest.mark.every_tensorflow
def test_the_call_takes_keywords_prints_nothing_and_leaves_the_process_alone(tmp_path, capfd):
    graph = build(lambda x: tf.cond(scalar(tf.bool, "mode"), lambda: conv(x), lambda: -conv(x)))
    path = save(graph, tmp_path / "in.pb")
    fix, steps, before = ascend_mnist.fix, [], process_state()
    capfd.readouterr()
    report = fix(
        str(path),
        str(tmp_path / "out.pb"),
        outputs=["y"],
        input_shape="x:2,6,6,2",
        set={"mode": True},
        soc_version="Ascend310B4",
        progress=steps.append,
    )
    assert process_state() == before
    assert tuple(capfd.readouterr()) == ("", "")
    assert "Comparing with the original" in steps
    assert [(end.name, end.shape) for end in report.inputs] == [("x", (2, 6, 6, 2))]
    assert "--soc_version=Ascend310B4" in report.command
    x = {"x": weights(2, 6, 6, 2)}
    np.testing.assert_allclose(evaluate(load(report.path), x), evaluate(build(conv), x), atol=1e-6)


@pytest.mark.every_tensorflow
def test_a_live_model_is_asked_for_keywords_not_flags(tmp_path):
    function = tf2.function(
        lambda x: tf.matmul(x, weights(4, 2)), input_signature=[tf.TensorSpec(None, name="x")]
    )
    with pytest.raises(InputError, match=r"ascend_mnist.fix\(model, .*input_shape='x:1,4'\)"):
        ascend_mnist.fix(function, tmp_path / "out.pb")
    with pytest.raises(InputError, match="Ascend310B4"):
        ascend_mnist.fix(function, tmp_path / "out.pb", soc_version="310B4")
    assert not list(tmp_path.iterdir())


def test_dropout_in_the_loop_of_a_live_function_is_turned_off(tmp_path):
    @tf2.function(input_signature=[tf.TensorSpec([1, 4], name="x")])
    def function(x):
        return tf.while_loop(
            lambda x: True, lambda x: [tf.nn.dropout(2 * x, rate=0.5)], [x], maximum_iterations=3
        )

    report = ascend_mnist.fix(function, tmp_path / "out.pb")
    found = evaluate(load(report.path), {"x": weights(1, 4)}, report.outputs[0].name)
    np.testing.assert_allclose(found, 8 * weights(1, 4))


def test_a_large_live_model_is_compared_through_its_graph(tmp_path, monkeypatch):
    eager_calls = []

    class Counted(tf2.keras.layers.Layer):
        def call(self, x):
            eager_calls.append(tf.executing_eagerly())
            return tf.tanh(x)

    model = tf2.keras.Sequential([tf2.keras.Input([100]), Counted(), Counted(), Counted()])
    ascend_mnist.fix(model, tmp_path / "out.pb")
    assert any(eager_calls)
    eager_calls.clear()
    monkeypatch.setattr(limits, "MOST_TENSOR_BYTES", 4000)
    ascend_mnist.fix(model, tmp_path / "out.pb")
    assert not any(eager_calls)


def test_why_a_rewrite_declined_is_shown_with_the_error(tmp_path):
    graph = build(lambda x: tf.tanh(x), dtype=tf.float64)
    with pytest.raises(CommandError, match=r"(?s)float64.*A rewrite had to leave x: \w+"):
        ascend_mnist.fix(save(graph, tmp_path / "in.pb"), tmp_path / "out.pb")


def test_json_holds_the_result_and_strict_fails_on_a_warning(tmp_path):
    def fix(function, *flags, status=0):
        path = save(build(function), tmp_path / "in.pb")
        words = ["fix", path, "--output", tmp_path / "out.pb", "--json", *flags]
        return json.loads(call(*words, status=status).stdout)

    result = fix(lambda x: x * tf.sqrt(2.0), "--strict")
    assert (result["ok"], result["inputs"][0]["name"], result["difference"]) == (True, "x", 0)
    assert "fold_constants" in result["rewrites"]
    assert fix(lambda x: x + tf.random.normal([2]))["ok"]
    assert not fix(lambda x: x + tf.random.normal([2]), "--strict", status=1)["ok"]
    result = fix(lambda x: batch_norm(x, is_training=True), status=1)
    assert (result["ok"], result["findings"][0]["level"]) == (False, "error")
    assert "nothing" in fix(tf.tanh, "--outputs", "nothing", status=2)["error"]


@pytest.mark.parametrize(
    ("function", "status"),
    [(lambda x: tf.to_int64(x) + 1, 0), (lambda x: batch_norm(x, is_training=True), 1)],
)
def test_fix_never_advises_running_fix(tmp_path, function, status):
    path = save(build(function), tmp_path / "in.pb")
    result = call("fix", path, "--output", tmp_path / "out.pb", status=status)
    assert "What to do" in result.stdout + result.stderr
    assert "run fix" not in (result.stdout + result.stderr).lower()


def test_a_table_of_class_names_is_cut_off_by_the_suggested_command(fix):
    def read(x):
        names = tf.lookup.KeyValueTensorInitializer(np.arange(2), ["a", "b"])
        return tf.lookup.StaticHashTable(names, "?").lookup(tf.argmax(x, 1, name="ids"))

    message = fix(build(read), status=2)
    assert "An .om has no tables" in message
    assert fix(build(read), *suggested_flags(message)).outputs == ["ids"]


def test_a_vocabulary_in_front_is_cut_off_by_the_suggested_command(fix):
    def embed(x):
        ids = tf.lookup.KeyValueTensorInitializer(np.int64([7, 9]), np.int64([1, 2]))
        return tf.gather(weights(3, 4), tf.lookup.StaticHashTable(ids, 0).lookup(x, name="ids"))

    graph = build(embed, (1, 2), tf.int64)
    after = fix(graph, *suggested_flags(fix(graph, status=2)))
    (name,) = after.inputs
    np.testing.assert_array_equal(evaluate(after.graph, {name: [[2, 0]]})[0], weights(3, 4)[[2, 0]])


def test_dropout_that_was_always_on_is_named(fix):
    assert "Dropout was always on" in fix(build(lambda x: tf.nn.dropout(x, rate=0.5))).text
    assert "always on" not in fix(build(lambda x: tf.nn.dropout(x, rate=scalar()))).text


@pytest.mark.slow
def test_progress_is_shown_on_a_terminal(tmp_path):
    words = [sys.executable, ROOT / "cli.py", "fix", save(build(conv), tmp_path / "in.pb")]
    words += ["--output", tmp_path / "out.pb"]
    screen, terminal = pty.openpty()
    start(*words, stderr=terminal).communicate()
    os.set_blocking(screen, False)
    assert b"Comparing with the original" in os.read(screen, 2**16)


def test_the_pages_commands_work(tmp_path, monkeypatch):
    def training():
        data = tf.data.Iterator.from_structure((tf.float32, tf.int32), ([32, 28, 28, 1], [32]))
        pictures, labels = data.get_next()
        logits = tf.matmul(tf.reshape(pictures, [32, 784]), tf.Variable(weights(784, 3)))
        tf.nn.softmax(logits, name="scores")
        tf.train.AdamOptimizer().minimize(tf.losses.sparse_softmax_cross_entropy(labels, logits))
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            tf.train.Saver().save(session, "checkpoints/model")

    monkeypatch.chdir(tmp_path)
    build_whole(training)
    model = tf2.keras.Sequential([tf2.keras.Input([4]), tf2.keras.layers.Dense(2)])
    model.save("model.h5")
    np.savez("rows.npz", weights(5, 4))
    for line in doc_commands(PAGE):
        call(*shlex.split(line)[1:])
    assert evaluate(
        load(tmp_path / "net.pb"), {"IteratorGetNext": weights(1, 28, 28, 1)}, "scores"
    ).shape == (1, 3)

    os.remove("model.pb")
    (block,) = doc_blocks(PAGE, "python")
    exec(block, {"model": model})
    assert ascend_mnist.check("model.pb").outputs[0].shape == (None, 2)


def test_the_file_has_the_outputs_in_the_order_that_was_asked_for(tmp_path):
    path = save(build(lambda x: tf.nn.relu(tf.tanh(x, "inner"))), tmp_path / "in.pb")
    for outputs in (["inner", "y"], ["y", "inner"]):
        report = ascend_mnist.fix(path, tmp_path / "out.pb", outputs=outputs)
        assert [end.name for end in report.outputs] == outputs
        assert ascend_mnist.check(report.path).command == report.command
