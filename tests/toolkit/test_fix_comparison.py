"""The comparison with the original must fail whenever a rewrite is wrong, and only then."""

import dataclasses
import inspect
import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st

from ascend_mnist.fixer import steps
from ascend_mnist.fixer.differences import disagreement
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_const, new_node, type_attr
from ascend_mnist.rewrites import pipeline
from tests.graphs import batch_norm, build, conv, weights

pytestmark = pytest.mark.every_tensorflow
OMG = ("--target", "omg")


def loop(x):
    return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.tanh(x)), (0, x))[1]


def functional_loop(x):
    tf.enable_control_flow_v2()
    try:
        return loop(x)
    finally:
        tf.disable_control_flow_v2()


def asserted(x):
    with tf.control_dependencies([tf.no_op()]):
        return tf.tanh(x)


def on_a_device(x):
    with tf.device("/cpu:0"):
        return tf.tanh(x)


def masked(x):
    return tf.nn.softmax(tf.where(x > 0.5, x, tf.fill(tf.shape(x), -2.4e38)))


def normalised(x):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [1], keep_dims=True), 0.5, 2.0, 1e-3)


# For each rewrite, a graph that it changes, and the flags for that.
CASES = {
    "inline_calls": (lambda: build(functional_loop),),
    "normalise_attributes": (lambda: build(on_a_device),),
    "use_defaults": (
        lambda: build(lambda x: x + tf.placeholder_with_default(weights(2), [2], "b")),
        *("--set", "b=default"),
    ),
    "remove_dead_branches": (
        lambda: build(lambda x: tf.cond(tf.less(1, 2), lambda: x * 2, lambda: x * 3)),
    ),
    "remove_control_edges": (lambda: build(asserted),),
    "remove_identities": (lambda: build(lambda x: tf.tanh(tf.identity(x))),),
    "remove_dropout": (lambda: build(lambda x: tf.nn.dropout(x, rate=0.25)),),
    "fold_shapes": (lambda: build(lambda x: tf.reshape(x, [tf.shape(x)[0], 72])),),
    "fold_constants": (lambda: build(lambda x: x * tf.sqrt(2.0)),),
    "fold_batch_norms": (lambda: build(lambda x: batch_norm(conv(x))),),
    "unroll_loops": (lambda: build(loop),),
    "vectorize_maps": (lambda: build(lambda x: tf.map_fn(tf.tanh, x)),),
    "lower_ops": (lambda: build(lambda x: tf.raw_ops.BiasAddV1(value=x, bias=weights(2))),),
    "change_batch": (
        lambda: build(lambda x: tf.reshape(x, [4, 6]), (4, 2, 3)),
        *("--input_shape", "x:1,2,3"),
    ),
    "narrow_float64_inputs": (lambda: build(lambda x: tf.tanh(tf.to_float(x)), dtype=tf.float64),),
    "clamp_masks": (lambda: build(masked, (1, 8)),),
    "replace_leaky_relu": (lambda: build(tf.nn.leaky_relu), *OMG),
    "replace_add_v2": (lambda: build(lambda x: tf.raw_ops.AddV2(x=x, y=x)), *OMG),
    "replace_split_v": (lambda: build(lambda x: tf.split(x, [2, 4], 1)[1]), *OMG),
    "flatten_5d_broadcasts": (
        lambda: build(lambda x: x * weights(1, 1, 1, 3, 2), (1, 2, 2, 3, 2)),
        *OMG,
    ),
    "narrow_argmax": (lambda: build(lambda x: tf.argmax(x, 1)),),
    "name_outputs": (lambda: build(tf.tanh),),
    "rename_norm_scopes": (lambda: build(normalised),),
    "write_out_constants": (lambda: build(lambda x: x + 2.0),),
}


def slightly_wrong(graph):
    """Each float of the output is 1% off, and each whole number 1 off."""
    is_whole = bool(graph.of_type("ArgMax"))
    op, value = ("Add", np.array(1, np.int32)) if is_whole else ("Mul", np.array(1.01, np.float32))
    inner = graph.unused_name("right")
    error = new_const(f"{inner}/error", value)
    wrong = new_node(op, "y", [inner, error.name], T=type_attr(value.dtype))
    return Graph([*graph.renamed({"y": inner}), error, wrong], ["y"], graph.header)


def replace_rewrite(monkeypatch, name, edit):
    """The rewrite's first change to a graph is followed by the edit."""
    rewrite, edited = getattr(pipeline, name), []

    def broken(graph, *arguments):
        result = rewrite(graph, *arguments)
        if result is graph or edited:
            return result
        edited.append(name)
        return edit(result)

    monkeypatch.setattr(pipeline, name, broken)


def replace_result(monkeypatch, edit):
    def broken(*arguments):
        rewritten = pipeline.rewrite_for_ascend(*arguments)
        return dataclasses.replace(rewritten, graph=edit(rewritten.graph))

    monkeypatch.setattr(steps, "rewrite_for_ascend", broken)


def test_every_rewrite_has_a_case():
    assert set(re.findall(r"\.apply\((\w+)", inspect.getsource(pipeline))) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_broken_rewrite_is_refused(fix, monkeypatch, name):
    make, *flags = CASES[name]
    graph = make()
    assert name.replace("_", " ") in fix(graph, *flags).text
    replace_rewrite(monkeypatch, name, slightly_wrong)
    assert "disagree on y" in fix(graph, *flags, status=1)


def v1_dropout(x):
    return x / 0.75 * tf.floor(0.75 + tf.random.uniform(tf.shape(x)))


def dropout_in_a_loop(x):
    return tf.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, v1_dropout(x)), (0, x))[1]


def second_batch(x):
    return tf.reshape(x, [tf.shape(tf.placeholder(tf.float32, [None, 2], "b"))[0], -1])


def embedded(x, last_row):
    return tf.gather(np.concatenate([weights(9, 2), [last_row]]).astype(np.float32), x)


def with_score(x, score):
    return tf.concat([tf.sigmoid(x) * 600, score * tf.sigmoid(x)], -1)


@pytest.mark.parametrize(
    ("right", "wrong", "options"),
    [
        (lambda x: tf.nn.dropout(x, rate=0.25), lambda x: x / 0.75, {}),
        (v1_dropout, lambda x: x / 0.75, {}),
        (dropout_in_a_loop, lambda x: x / 0.75, {}),
        (tf.nn.relu, tf.abs, {}),
        (tf.nn.relu, tf.nn.relu6, {}),
        (lambda x: x * 2, lambda x: x[:1] * 2, {}),
        (second_batch, lambda x: tf.reshape(x, [-1, 72]), {}),
        (lambda x: x + tf.placeholder_with_default(0.0, [], "b"), lambda x: x + 0, {}),
        (lambda x: with_score(x, 0.9), lambda x: with_score(x, 0.8), {}),
        (lambda x: tf.cast(x + 9000, tf.int32), lambda x: tf.cast(x + 9001, tf.int32), {}),
        (lambda x: x[:, ::-1], lambda x: x[:, 31::-1], {"shape": (None, None)}),
        (lambda x: embedded(x, [0, 1]), lambda x: embedded(x, [1, 1]), {"dtype": tf.int32}),
    ],
)
def test_the_trial_inputs_expose_a_rewrite_that_is_wrong_only_sometimes(
    fix, monkeypatch, right, wrong, options
):
    graph = build(right, **options)
    fix(graph)
    replace_result(monkeypatch, lambda _: build(wrong, **options))
    assert "The result and the original disagree" in fix(graph, status=1)


def test_lost_state_is_refused(fix, monkeypatch, tmp_path):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [1, 2], "x")
        total = tf.Variable([[0.0, 0]], name="total")
        y = tf.add(x, total, "y")
        with tf.control_dependencies([total.assign(y)]):
            outputs = {"sum": tf.identity(y, "sum")}
        session.run(total.initializer)
        tf.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, outputs)
    after = fix(tmp_path / "saved")
    assert "The model has state" in after.text
    (state,) = set(after.inputs) - {"x"}

    def forget(graph):
        return graph.edited([new_const(state, np.zeros((1, 2), np.float32))])

    replace_result(monkeypatch, forget)
    assert "disagree on sum" in fix(tmp_path / "saved", status=1)


def test_rounding_is_no_disagreement_where_the_original_is_as_unsteady(fix):
    """Folding the batch norm moves the last digit, and so a few of the many whole numbers."""
    graph = build(lambda x: tf.cast(batch_norm(conv(x, 32)) * 10, tf.int32), (1, 64, 64, 2))
    assert "fold batch norms" in fix(graph).text


def test_an_input_that_only_takes_small_values_is_still_compared(fix):
    graph = build(lambda x: tf.reverse_sequence(x, tf.to_int32(x[:, 0] + 2), 1), (None, 4))
    assert "on seeded inputs: 0" in fix(graph).text


@given(st.floats(-20, 20), st.integers(0, 11), st.floats(0.01, 1))
def test_the_verdict_does_not_depend_on_the_scale(exponent, index, error):
    want = weights(4, 3) * np.float32(10**exponent)
    assert disagreement(want, want * np.float32(1 + 1e-6)) is None
    got = want.copy()
    got.flat[index] += error * np.abs(want).max()
    assert "differ by" in disagreement(want, got)
