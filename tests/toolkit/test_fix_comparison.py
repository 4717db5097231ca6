"""The comparison must fail whenever a loader or a rewrite is wrong, and only then."""

import dataclasses
import functools
import inspect
import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st

import ascend_mnist
from ascend_mnist.fixer import steps
from ascend_mnist.fixer.comparison import disagreement
from ascend_mnist.graph.functions import inline_calls
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_const, with_inputs
from ascend_mnist.graph.samples import seeded_values
from ascend_mnist.loaders import any_model
from ascend_mnist.loaders.checkpoints import Checkpoint
from ascend_mnist.rewrites import pipeline
from tests.graphs import IS_TF1, batch_norm, build, conv, evaluate, weights
from tests.model_files import keras_of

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
        return tf.matmul(x, SQUARE, transpose_b=True)


def masked(x):
    return tf.nn.softmax(tf.where(x > 0.5, x, tf.fill(tf.shape(x), -2.4e38)))


def normalised(x, axis=1):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [axis], keep_dims=True), 0.5, 2.0, 1e-3)


def case(right, wrong, *flags, **options):
    """`wrong` is what a faulty rewrite would make of `right`."""
    return right, wrong, flags, options


def defaulted(x, default):
    return x + tf.placeholder_with_default(default, [2], "b")


def wrongly_folded_norm(x):
    gamma, beta, mean, spread = weights(4, 3)
    return (conv(x) - mean) * gamma / (spread + 1.5) + beta  # with no square root


def last_piece(x):
    return tf.split(x, [0, 2, 4], 1)[2]


FIVE_D = {"shape": (1, 2, 2, 3, 2)}
SQUARE = weights(2, 2)
TABLE = weights(3000, 2)
CASES = {
    "inline_calls": case(functional_loop, lambda x: x),
    "normalise_attributes": case(
        on_a_device, lambda x: tf.matmul(x, SQUARE, transpose_b=False), shape=(None, 2)
    ),
    "use_defaults": case(lambda x: defaulted(x, weights(2)), tf.identity, "--set", "b=default"),
    "remove_dead_branches": case(
        lambda x: tf.cond(tf.less(1, 2), lambda: x * 2, lambda: x * 3), lambda x: x * 3
    ),
    "remove_control_edges": case(asserted, tf.identity),
    "remove_identities": case(lambda x: x - tf.identity(tf.tanh(x)), lambda x: tf.tanh(x) - x),
    "remove_dropout": case(lambda x: tf.nn.dropout(x, rate=0.25), lambda x: x * 0.75),
    "fold_shapes": case(
        lambda x: tf.reshape(x, [tf.shape(x)[0], 72]), lambda x: tf.reshape(x, [1, -1])
    ),
    "fold_constants": case(lambda x: x * tf.sqrt(2.0), lambda x: x * 1.41),
    "fold_batch_norms": case(lambda x: batch_norm(conv(x)), wrongly_folded_norm),
    "unroll_loops": case(loop, lambda x: tf.tanh(tf.tanh(x))),
    "lower_ops": case(
        lambda x: tf.raw_ops.BiasAddV1(value=x, bias=weights(2)), lambda x: x + weights(2)[::-1]
    ),
    "change_batch": case(
        lambda x: tf.reshape(x, [4, 6]),
        lambda x: tf.reshape(x, [6, -1]),
        *("--input_shape", "x:1,2,3"),
        shape=(4, 2, 3),
        after={"shape": (1, 2, 3)},
    ),
    "narrow_float64_inputs": case(
        lambda x: tf.tanh(tf.to_float(x)),
        lambda x: tf.tanh(tf.to_float(x)),
        dtype=tf.float64,
        after={"dtype": tf.int32},
    ),
    "make_ids_int32": case(
        lambda x: tf.gather(TABLE, tf.to_int32(x)),
        lambda x: tf.gather(TABLE, tf.minimum(x, 2048)),
        after={"dtype": tf.int32},
    ),
    "remove_empty_pieces": case(last_piece, lambda x: x[:, :4]),
    "clamp_masks": case(
        masked, lambda x: tf.nn.softmax(tf.where_v2(x > 0.5, x, -4.0)), shape=(1, 8)
    ),
    "replace_leaky_relu": case(tf.nn.leaky_relu, lambda x: tf.maximum(x, 0.3 * x), *OMG),
    "replace_add_v2": case(lambda x: tf.raw_ops.AddV2(x=x, y=x), lambda x: x * x, *OMG),
    "replace_split_v": case(lambda x: tf.split(x, [2, 4], 1)[1], lambda x: x[:, 1:5], *OMG),
    "flatten_5d_broadcasts": case(
        lambda x: x * weights(1, 1, 1, 3, 2),
        lambda x: tf.reshape(tf.reshape(x, [4, 6]) * weights(3, 2).T.ravel(), x.shape),
        *OMG,
        **FIVE_D,
    ),
    "narrow_argmax": case(
        lambda x: tf.argmax(x, 1), lambda x: tf.argmax(x, 2, output_type="int32")
    ),
    "name_outputs": case(lambda x: tf.tanh(2 * x), lambda x: 2 * x),
    "rename_norm_scopes": case(normalised, lambda x: normalised(x, axis=2)),
    "write_out_constants": case(
        lambda x: x + tf.constant(2.0, shape=[2]), lambda x: x + np.float32([2, 0])
    ),
}


def replace_rewrite(monkeypatch, name, wrong):
    """In each run of the pipeline, the rewrite's first change gives the wrong graph."""
    rewrite, done = getattr(pipeline, name), []

    @functools.wraps(rewrite)
    def broken(graph, *arguments):
        result = rewrite(graph, *arguments)
        if result is graph or done:
            return result
        done.append(name)
        return wrong

    def rewrite_all(*arguments):
        done.clear()
        return pipeline.rewrite_for_ascend(*arguments)

    monkeypatch.setattr(pipeline, name, broken)
    monkeypatch.setattr(steps, "rewrite_for_ascend", rewrite_all)


def replace_result(monkeypatch, edit):
    def broken(*arguments):
        rewritten = pipeline.rewrite_for_ascend(*arguments)
        return dataclasses.replace(rewritten, graph=edit(rewritten.graph))

    monkeypatch.setattr(steps, "rewrite_for_ascend", broken)


def test_every_rewrite_has_a_case():
    assert set(re.findall(r"\.apply\((\w+)", inspect.getsource(pipeline))) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_broken_rewrite_is_refused_and_named(fix, monkeypatch, name):
    right, wrong, flags, options = CASES[name]
    before = {key: value for key, value in options.items() if key != "after"}
    graph = build(right, **before)
    fix(graph, *flags)
    replace_rewrite(monkeypatch, name, build(wrong, **{**before, **options.get("after", {})}))
    message = fix(graph, *flags, status=1)
    assert "disagree on y" in message
    assert re.search(r"seeded inputs: x \[.*\] from \S+ to", message)
    assert f"The first rewrite that causes it is {name}." in message


def test_dropout_that_is_still_on_does_not_take_the_blame(fix, monkeypatch):
    replace_rewrite(monkeypatch, "remove_dropout", build(lambda x: x * 0.75))
    graph = build(lambda x: v1_dropout(tf.identity(x)))
    assert "causes it is remove_dropout" in fix(graph, status=1)


def save_variables(folder, form):
    """Saves y = conv(x) - x, with the filter in a variable."""
    if form in ("checkpoint", "no saver", "TensorFlow 1"):
        with tf.Graph().as_default(), tf.Session() as session:
            x = tf.placeholder(tf.float32, [None, 4, 4, 2], "x")
            y = tf.subtract(tf.nn.conv2d(x, tf.Variable(weights(3, 3, 2, 2)), 1, "SAME"), x, "y")
            session.run(tf.global_variables_initializer())
            if form == "TensorFlow 1":
                tf.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})
                return folder
            folder.mkdir()
            tf.train.export_meta_graph(str(folder / "m.meta"))
            tf.train.Saver().save(session, str(folder / "m"), write_meta_graph=form == "checkpoint")
            return folder
    if IS_TF1:
        pytest.skip("it saves objects, eagerly")
    keras = keras_of(int(form[-1]))
    x = keras.Input((4, 4, 2), name="x")
    y = keras.layers.Subtract()([keras.layers.Conv2D(2, 3, padding="same")(x), x])
    tf.saved_model.save(keras.Model(x, y), str(folder))
    return folder


@pytest.mark.parametrize("form", ["checkpoint", "no saver", "TensorFlow 1", "Keras 2", "Keras 3"])
def test_a_reader_that_doubles_the_weights_is_refused(fix, monkeypatch, tmp_path, form):
    path, read = save_variables(tmp_path / "saved", form), Checkpoint.read
    fix(path)
    monkeypatch.setattr(Checkpoint, "read", lambda *arguments: 2 * read(*arguments))
    assert "They differ before any rewrite" in fix(path, status=1)


@pytest.mark.parametrize("form", ["frozen graph", "Keras 2", "Keras 3"])
def test_inlining_that_swaps_two_arguments_is_refused(fix, monkeypatch, tmp_path, form):
    def swapped(graph):
        graph = inline_calls(graph)
        wrong = [with_inputs(node, [*node.input[1::-1]]) for node in graph.of_type("Sub")]
        return Graph([*graph, *wrong], graph.outputs, graph.header)

    model = build(tf.function(lambda x: conv(x, 2) - x))
    model = model if form == "frozen graph" else save_variables(tmp_path / "saved", form)
    monkeypatch.setattr(any_model, "inline_calls", swapped)
    assert "They differ before any rewrite" in fix(model, status=1)


@pytest.mark.parametrize("shape", ["16,4", "-1,4"])
def test_an_output_must_have_all_the_rows_of_a_new_batch(fix, monkeypatch, shape):
    graph, flags = build(lambda x: 2 * x, (8, 4)), ("--input_shape", f"x:{shape}")
    fix(graph, *flags)
    sizes = (16 if shape == "16,4" else None, 4)
    replace_result(monkeypatch, lambda _: build(lambda x: 2 * x[:8], sizes))
    assert re.search(r"should be \[(16|9), 4\], and is \[8, 4\]", fix(graph, *flags, status=1))


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64, tf.float32])
@pytest.mark.parametrize("huge", [1e4, 1e9, 1e30])
def test_an_attention_mask_gets_only_0_and_1(fix, dtype, huge):
    def attention(x):
        mask = tf.cast(tf.placeholder(dtype, [1, 6], "mask")[:, None], tf.float32)
        return tf.nn.softmax(x - huge * (1 - mask))

    graph = build(attention, (1, 6, 6))
    values = seeded_values(graph, {"x": [1, 6, 6], "mask": [9, 6]}, 0, -3, 255)
    assert set(values["mask"].flat) == {0, 1}
    assert len(set(values["x"].flat)) == 36
    fix(graph)


def test_a_scaled_input_is_not_taken_for_a_mask():
    graph = build(lambda x: tf.nn.softmax(x * 32768))
    assert len(set(seeded_values(graph, {"x": [9]}, 0)["x"])) == 9


NOISES = {
    "normal": lambda x: tf.random.normal(tf.shape(x)),
    "truncated": lambda x: tf.random.truncated_normal(tf.shape(x)),
    "integers": lambda x: tf.to_float(tf.random.uniform(tf.shape(x), 0, 9, tf.int32)),
    "classes": lambda x: tf.to_float(tf.random.categorical(x, 4)),
    "in a call": tf.function(lambda x: tf.random.uniform(tf.shape(x))),
    "in a loop": lambda x: tf.while_loop(
        lambda i, x: i < 2, lambda i, x: (i + 1, x * tf.random.normal([1, 4])), (0, x)
    )[1],
}


@pytest.mark.parametrize("name", NOISES)
def test_noise_is_kept_with_a_warning_and_still_compared(fix, monkeypatch, name):
    graph = build(lambda x: x + NOISES[name](x), (1, 4))
    after = fix(graph)
    assert re.search("warning: .*random", after.text)
    feed = {"x": weights(1, 4)}
    assert len({evaluate(after.graph, feed).tobytes() for _ in range(9)}) > 1
    replace_result(
        monkeypatch, lambda _: inline_calls(build(lambda x: x - NOISES[name](x), (1, 4)))
    )
    assert "disagree on y" in fix(graph, status=1)


def test_a_weight_that_is_nan_is_named_as_the_cause(fix):
    graph = build(lambda x: x + tf.constant([1, np.nan], name="bias")[::-1] * np.nan)
    assert "The original itself is broken" in fix(graph, status=1)
    bias = lambda: tf.raw_ops.Dequantize(  # noqa: E731
        input=tf.constant(np.zeros(2, np.uint8), tf.quint8),
        min_range=0.0,
        max_range=np.finfo(np.float32).tiny,
        mode="MIN_FIRST",
        name="bias",
    )
    message = fix(build(lambda x: conv(x + bias())), status=1)
    assert "its weight bias holds NaN" in message
    assert "before quantisation" in message


def with_rows(folder, **arrays):
    np.savez(folder / "rows.npz", **arrays)
    return "--inputs", folder / "rows.npz"


@pytest.mark.parametrize("batch", [None, 1, 4])
def test_the_users_rows_expose_what_seeded_inputs_miss(fix, monkeypatch, tmp_path, batch):
    graph = build(lambda x: x * tf.placeholder(tf.float32, [], "gain"), (batch, 2))
    rows = np.concatenate([weights(70, 2), [[5000, 1]]])
    flags = (*with_rows(tmp_path, x=rows, gain=2), "--input_shape", "gain:")
    fix(graph, *flags)
    wrong = lambda x: tf.minimum(x, 999) * tf.placeholder(tf.float32, [], "gain")  # noqa: E731
    replace_result(monkeypatch, lambda _: build(wrong, (batch, 2)))
    fix(graph, *flags[2:])
    assert re.search(r"the rows of --inputs: .*x .* to 5000", fix(graph, *flags, status=1))


def test_the_users_rows_serve_a_model_that_takes_no_seeded_ones(fix, tmp_path):
    graph = build(lambda x: tf.sqrt(x - 1000), (None, 2))
    assert "--inputs FILE.npz" in fix(graph, status=1)
    fix(graph, *with_rows(tmp_path, arr_0=[[1004, 1009]]))
    path, output = tmp_path / "in.pb", tmp_path / "out.pb"
    for rows in ({"x": [[1004, 1009]]}, np.float32([[1004, 1009]])):
        assert ascend_mnist.fix(path, output, inputs=rows).difference == 0


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"x": [[0, 1]]}, "one array for each input"),
        ({"x": [[0, 1, 1]], "b": [[0, 1]]}, "cannot take the array"),
        ({"x": [[0, 0.5]], "b": [[0, 1]]}, "cannot take the array"),
        ({"x": [["a", "b"]], "b": [[0, 1]]}, "cannot take the array"),
        ({"x": np.zeros((0, 2)), "b": [[0, 1]]}, "cannot take the array"),
        ({"x": np.zeros((3, 2)), "b": np.zeros((2, 2))}, "the same number of rows"),
        ({"x": [[0, 99]], "b": [[0, 1]]}, "Check the values of --inputs"),
        ({"x": np.array([{}]), "b": [[0, 1]]}, "takes arrays of numbers"),
    ],
)
def test_unusable_rows_are_refused(fix, tmp_path, arrays, expected):
    def model(x):
        return tf.gather(weights(5), x) + tf.placeholder(tf.float32, [None, 2], "b")

    graph = build(model, (None, 2), tf.int32)
    assert expected in fix(graph, *with_rows(tmp_path, **arrays), status=2)


def test_rows_under_another_name_are_refused(fix, tmp_path):
    flags = with_rows(tmp_path, labels=weights(3, 2))
    assert "It has: labels" in fix(build(tf.tanh, (None, 2)), *flags, status=2)


def test_a_file_of_rows_that_is_missing_or_damaged_is_refused(fix, tmp_path):
    flags = with_rows(tmp_path, x=weights(50, 2))
    flags[1].write_bytes(flags[1].read_bytes()[:200])
    assert "cannot be read" in fix(build(tf.tanh), *flags, status=2)
    flags[1].unlink()
    assert "No such file" in fix(build(tf.tanh), *flags, status=2)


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
    """Folding the batch norm moves the last digit, and so a few of the many integers."""
    graph = build(lambda x: tf.cast(batch_norm(conv(x, 32)) * 10, tf.int32), (1, 64, 64, 2))
    assert not fix(graph).graph.of_type("FusedBatchNormV3")


def test_an_input_that_only_takes_small_values_is_still_compared(fix):
    graph = build(lambda x: tf.reverse_sequence(x, tf.to_int32(x[:, 0] + 2), 1), (None, 4))
    assert "from the original: 0" in fix(graph).text


@given(st.floats(-20, 20), st.integers(0, 11), st.floats(0.01, 1))
def test_the_verdict_does_not_depend_on_the_scale(exponent, index, error):
    want = weights(4, 3) * np.float32(10**exponent)
    assert disagreement(want, want * np.float32(1 + 1e-6)) is None
    got = want.copy()
    got.flat[index] += error * np.abs(want).max()
    assert "differ by" in disagreement(want, got)
