"""The rewrites that change a graph's batch, types, masks and ops to what atc takes."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from ascend_mnist.checker import check_graph
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.rewrites.pipeline import rewrite_for_ascend
from tests.graphs import IS_TF1, assert_same_outputs, build, conv, evaluate, ops, weights

pytestmark = pytest.mark.every_tensorflow


def recurrent(x, batch):
    rows = tf.transpose(tf.reshape(x, [batch, 6, 12]), [1, 0, 2])
    rows = tf.reshape(tf.matmul(tf.reshape(rows, [6 * batch, 12]), weights(12, 3)), [6, batch, 3])

    def step(h, row):
        return tf.tanh(tf.matmul(tf.concat([row, h], 1), weights(6, 3)))

    return tf.scan(step, rows, tf.zeros([batch, 3]))[-1]


BAKED = {
    "nothing": lambda x, _: conv(x),
    "flatten": lambda x, batch: tf.matmul(tf.reshape(x, [batch, -1]), weights(72, 2)),
    "shared axis": lambda x, batch: tf.reshape(
        tf.nn.softmax(tf.reshape(x, [batch * 6, 12])), [batch, 6, 12]
    ),
    "recurrent": recurrent,
    "constant rows": lambda x, batch: x + np.tile(weights(1, 6, 1, 2), [batch, 1, 1, 1]),
    "upsampling": lambda x, batch: tf.nn.conv2d_transpose(
        x, weights(3, 3, 1, 2), [batch, 12, 12, 1], 2
    ),
    "slices": lambda x, _: tf.slice(x[:, 1:], [0, 0, 1, 0], [-1, 2, 2, 2]),
    "from the shape": lambda x, _: tf.gather(
        tf.reshape(x, [-1, 12]), tf.range(tf.raw_ops.Shape(input=x)[0]) * 6 + 5
    ),
}


@pytest.mark.parametrize(("old", "new"), [(4, 1), (4, None), (1, 3)])
@pytest.mark.parametrize("name", BAKED)
def test_a_baked_batch_changes(name, old, new):
    before = build(lambda x: BAKED[name](x, old), [old, 6, 6, 2])
    result = rewrite_for_ascend(before, batches={"x": new})
    assert input_shapes(result.graph) == {"x": (new, 6, 6, 2)}
    assert result.changes == [f"The batch of x was {old}, and is now {new or 'dynamic'}."]
    rows = new or 5
    feed = {"x": weights(rows, 6, 6, 2)}
    expected = evaluate(build(lambda x: BAKED[name](x, rows), [rows, 6, 6, 2]), feed)
    np.testing.assert_allclose(evaluate(result.graph, feed), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x - tf.reduce_mean(x, 0), "Mean works across the rows"),
        (lambda x: x + weights(4, 1, 1, 1), "its own value for each row"),
        (lambda x: tf.reshape(x, [2, 2, 72]), "spreads the batch"),
        (lambda x: x[1:], "a fixed number of rows"),
        (lambda x: tf.pad(x, [[0, 1], [0, 0], [0, 0], [0, 0]]), "a fixed number of rows"),
    ],
)
def test_a_batch_that_matters_stays(function, reason):
    result = rewrite_for_ascend(build(function, [4, 6, 6, 2]), batches={"x": 1})
    assert reason in result.skipped["x"]
    assert input_shapes(result.graph) == {"x": (4, 6, 6, 2)}


FIXED_ROWS = {
    "strided": lambda x: x[:4] * 2,
    "with an ellipsis": lambda x: x[:4, ..., :1] * 2,
    "slice": lambda x: tf.slice(x, [0, 0, 0, 0], [4, 2, 2, 2]),
    "of integers": lambda x: tf.slice(tf.cast(x * 9, tf.int32), [0, 0, 0, 0], [4, 2, 2, 2]),
    "past the batch": lambda x: x[:6],
    "on another axis": lambda x: tf.transpose(tf.transpose(x)[..., :4]),
}


@pytest.mark.parametrize("name", FIXED_ROWS)
def test_a_fixed_number_of_rows_lets_the_batch_shrink_but_not_grow(name):
    before, x = build(FIXED_ROWS[name], [4, 6, 6, 2]), weights(4, 6, 6, 2)
    for batch in (8, None):
        result = rewrite_for_ascend(before, batches={"x": batch})
        assert "a fixed number of rows" in result.skipped["x"] and not result.changes
    after = rewrite_for_ascend(before, batches={"x": 2}).graph
    np.testing.assert_allclose(evaluate(after, {"x": x[:2]}), evaluate(before, {"x": x})[:2])


def test_two_inputs_change_their_batch_together():
    def network(x, batch):
        lengths = tf.placeholder(tf.int32, [batch], "lengths")
        rows = tf.reverse_sequence(tf.reshape(x, [batch, -1, 12]), lengths, 1, 0)
        return tf.where(lengths > 2, tf.zeros([batch, 12]), rows[:, 0])

    before = build(lambda x: network(x, 4), [4, 6, 6, 2])
    after = rewrite_for_ascend(before, batches={"x": 2, "lengths": 2}).graph
    feed = {"x": weights(2, 6, 6, 2), "lengths": [2, 5]}
    expected = evaluate(build(lambda x: network(x, 2), [2, 6, 6, 2]), feed)
    np.testing.assert_allclose(evaluate(after, feed), expected)


@pytest.mark.parametrize(
    ("flags", "batch"),
    [((), 4), (("--input_shape", "x:1,6,2"), 1), (("--input_shape", "lengths:2;x:2,6,2"), 2)],
)
def test_open_lengths_follow_a_fixed_batch(fix, flags, batch):
    def network(x):
        lengths = tf.placeholder(tf.int32, [None], "lengths")
        return tf.reverse_sequence(tf.reshape(x, [4, -1, 3]), lengths, 1, 0)

    result = fix(build(network, [4, 6, 2]), *flags)
    assert result.inputs == {"x": [batch, 6, 2], "lengths": [batch]}
    assert "The batch of lengths" in result.text
    x = weights(batch, 6, 2)
    found = evaluate(result.graph, {"x": x, "lengths": [4] * batch})
    np.testing.assert_array_equal(found, x.reshape(batch, 4, 3)[:, ::-1])


def test_a_float64_input_that_is_cast_at_once_becomes_float32():
    before = build(lambda x: conv(tf.cast(x[:, 1:], tf.float32)), dtype=tf.float64)
    result = rewrite_for_ascend(before)
    assert result.graph["x"].attr["dtype"].type == tf.float32 and "Cast" not in ops(result.graph)
    assert result.changes == ["The input x was float64, and is now float32."]
    assert_same_outputs(result.graph, before)


def test_a_float64_input_that_is_computed_with_stays():
    before = build(
        lambda x: tf.cast(tf.exp(x), tf.float32) + tf.cast(x, tf.float32), [2], tf.float64
    )
    result = rewrite_for_ascend(before)
    assert result.graph["x"].attr["dtype"].type == tf.float64
    assert "Exp needs that" in result.skipped["x"] and not result.changes


def embedded(ids, rows=5000):
    return tf.gather(weights(rows, 2), tf.cast(ids, tf.int32))


def id_warnings(graph):
    return [f for f in check_graph(graph.to_graph_def()).warnings if "2,048" in f.reason]


@pytest.mark.parametrize(
    "function",
    [
        embedded,
        lambda x: embedded(x) * tf.cast(tf.not_equal(x, 0), tf.float32)[..., None],
        lambda x: tf.add_n([embedded(column) for column in tf.unstack(x[:, ::-1], axis=1)]),
        lambda x: tf.gather_nd(weights(5000, 2), tf.cast(x[..., None], tf.int32)),
        lambda x: tf.one_hot(tf.cast(x, tf.int64), 5000),
    ],
)
def test_float_ids_of_a_large_table_become_int32(function):
    before, feed = build(function, [None, 3]), {"x": [[2049, 4999, 0]]}
    result = rewrite_for_ascend(before)
    assert result.graph["x"].attr["dtype"].type == tf.int32
    assert "x was float32, and is now int32" in result.changes[0]
    assert id_warnings(before) and not id_warnings(result.graph)
    np.testing.assert_array_equal(evaluate(result.graph, feed), evaluate(before, feed))


def test_float_ids_that_float16_holds_stay_as_they_are():
    result = rewrite_for_ascend(build(lambda x: embedded(x, 2049), [None, 3]))
    assert not result.changes and not id_warnings(result.graph)


def test_ids_beside_real_numbers_stay_float_with_a_warning():
    result = rewrite_for_ascend(build(lambda x: embedded(x[:, 0]) * x[:, 1:], [None, 3]))
    assert not result.changes and "stays float32" in result.skipped["x"]
    assert id_warnings(result.graph)


def hidden(mask):
    return 1 - tf.cast(mask, tf.float32)


CAUSAL = np.triu(np.ones((4, 4), np.float32), 1)
FUTURE = np.triu(np.full((4, 4), -np.inf, np.float32), 1)
LOWEST = float(np.finfo(np.float32).min)
MASKS = {
    "select": lambda x, m: tf.where_v2(m > 0, x, 0.7 * LOWEST),
    "select the other way": lambda x, m: tf.where(m < 1, tf.ones_like(x) * -(2.0**32), x),
    "added": lambda x, m: x + hidden(m > 0) * -1e9,
    "subtracted": lambda x, m: x - 1e10 * hidden(m > 0),
    "minus 1": lambda x, m: x + (tf.cast(m, tf.float32) - 1) * 1e10,
    "minus 1, and moved": lambda x, m: x + ((tf.cast(m[:, 0], tf.float32) - 1) * 1e9)[:, None],
    "as in BERT": lambda x, m: x + (hidden(m[:, 0]) * LOWEST)[:, None],
    "as in DistilBERT": lambda x, m: x - 1e30 * hidden(m) + 1e-9,
    "two in one": lambda x, m: tf.maximum(hidden(m), CAUSAL) * -1e9 + x,
    "hidden NaN": lambda x, m: MASKS["select"](x * (1 - hidden(m)) / (1 - hidden(m)), m),
    "hidden infinity": lambda x, m: tf.where_v2(m > 0, x / (1 - hidden(m)), -1e9),
    "select after -inf": lambda x, m: tf.where_v2(m > 0, x + FUTURE, -1e9),
    "added after -inf": lambda x, m: x + FUTURE + hidden(m) * -1e9,
    "lowest after -inf": lambda x, m: x + FUTURE + hidden(m) * LOWEST,
    "constant": lambda x, m: x + CAUSAL * -1e9,
    "with fractions": lambda x, m: x + hidden(m) * np.float32([0, 1e-9, 3e-9, 0.5]) * -1e9,
}


def attention(masked):
    return build(
        lambda x: tf.nn.softmax(masked(x, tf.placeholder(tf.int32, [None, 4, 4], "m"))),
        [None, 4, 4],
    )


def largest_constant(graph):
    values = np.hstack([np.ravel(graph.constant(node.name)) for node in graph.of_type("Const")])
    return np.abs(values[np.isfinite(values)]).max()


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_clamped_and_changes_nothing(name):
    before = attention(MASKS[name])
    after = rewrite_for_ascend(before).graph
    assert largest_constant(after) < 65504 < largest_constant(before)
    mask = (weights(8, 4, 4, seed=1) > 0).astype(np.int32)
    mask[0] = 0  # rows that are all hidden
    for scale in (1, 100, 1e6):
        feed = {"x": weights(8, 4, 4) * scale, **({"m": mask} if "m" in before.nodes else {})}
        found, expected = evaluate(after, feed), evaluate(before, feed)
        np.testing.assert_allclose(found, expected, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("masked", "reason"),
    [
        (lambda x, m: x + tf.sigmoid(x) * -1e30, "may hold fractions"),
        (lambda x, m: x + (tf.sigmoid(x) - 1) * 1e30, "may hold fractions"),
        (lambda x, m: MASKS["select"](x + CAUSAL * -1e9, m), "another mask"),
        (lambda x, m: MASKS["select"](tf.abs(x) * (x + CAUSAL * -1e9), m), "another mask"),
        (lambda x, m: tf.tanh(MASKS["select"](x, m)), ""),
        (lambda x, m: (lambda y: y + tf.nn.softmax(y))(MASKS["added"](x, m)), ""),
    ],
)
def test_a_large_number_that_may_matter_stays(masked, reason):
    result = rewrite_for_ascend(attention(masked))
    assert largest_constant(result.graph) >= 1e9 and "clamp_masks" not in result.applied
    assert reason in " ".join(result.skipped.values())


def lstm_weights(x):
    state = tf.tile(x[:, 0, 0, :1], [1, 3])
    peepholes = dict(zip(("wci", "wcf", "wco"), weights(3, 3)))
    return {"cs_prev": state, "h_prev": -state, "w": weights(5, 12), "b": weights(12), **peepholes}


def lstm_block(op, x, steps=4, **options):
    rows = tf.transpose(x[:, 0], [1, 0, 2])
    return op(seq_len_max=np.int64(steps), x=rows, **lstm_weights(x), **options)[-1]


def convolution(op, x, **options):
    """Of one image: TensorFlow's own kernel repeats the first image of a larger batch."""
    paddings = [[0, 0], [1, 2], [2, 1], [0, 0]]
    window = {"filter": weights(3, 3, 2, 3), "strides": [1, 2, 1, 1], "padding": "SAME"}
    return op(input=x[:1], paddings=paddings, mode="REFLECT", **window, **options)


raw = tf.raw_ops
LOWERED = {
    "LSTMBlockCell": lambda x: tf.concat(
        raw.LSTMBlockCell(x=x[:, 0, 0], **lstm_weights(x), cell_clip=0.3, use_peephole=True), 1
    ),
    "BlockLSTM": lambda x: lstm_block(raw.BlockLSTM, x, forget_bias=0.5, cell_clip=-1),
    "BlockLSTMV2": lambda x: lstm_block(raw.BlockLSTMV2, x, use_peephole=True),
    "GRUBlockCell": lambda x: tf.concat(
        raw.GRUBlockCell(
            x=x[:, 0, 0],
            h_prev=x[:, 1, 1],
            w_ru=weights(4, 4),
            w_c=weights(4, 2),
            b_ru=weights(4),
            b_c=weights(2),
        ),
        1,
    ),
    "BiasAddV1": lambda x: raw.BiasAddV1(value=x, bias=weights(2)),
    "SparseMatMul": lambda x: raw.SparseMatMul(a=x[:, 0, 0], b=weights(3, 2), transpose_b=True),
    "FusedPadConv2D": lambda x: convolution(raw.FusedPadConv2D, x),
    "FusedResizeAndPadConv2D": lambda x: convolution(
        raw.FusedResizeAndPadConv2D, x, size=[9, 8], resize_align_corners=True
    ),
}


@pytest.mark.parametrize("op", LOWERED)
def test_an_op_that_atc_lacks_becomes_plain_ops(op):
    if not hasattr(raw, op):
        pytest.skip(f"this TensorFlow has no {op}")
    before = build(LOWERED[op])
    after = rewrite_for_ascend(before).graph
    assert op in ops(before) and op not in ops(after)
    assert_same_outputs(after, before)


def test_a_block_lstm_stays_fused_unless_it_has_peepholes():
    plain, peeping = (
        build(lambda x, on=on: lstm_block(raw.BlockLSTM, x, 6, cell_clip=-1, use_peephole=on))
        for on in (False, True)
    )
    report = check_graph(rewrite_for_ascend(plain).graph.to_graph_def(), layers=True)
    (layer,) = (layer for layer in report.layers if layer.op == "BlockLSTM")
    assert not report.findings and layer.multiply_adds == 6 * 5 * 12
    assert "peepholes" in check_graph(peeping.to_graph_def()).errors[0].reason
    after = rewrite_for_ascend(peeping).graph
    assert "BlockLSTM" not in ops(after)
    assert_same_outputs(after, peeping)


def written_as(graph, name, op, inputs, **attributes):
    """For the ops that TensorFlow's Python can no longer build."""
    node = tf.NodeDef(name=name, op=op, input=inputs, attr={**graph[name].attr, **attributes})
    return graph.edited([node])


def test_the_batch_norm_of_the_first_inception_graphs():
    mean, beta, gamma, variance = np.abs(weights(4, 2))

    def network(x):
        values = [tf.constant(v, name=f"w{i}") for i, v in enumerate((mean, variance, beta, gamma))]
        return tf.add((x - values[0]) * tf.rsqrt(values[1] + 0.1) * values[3], values[2], "norm")

    expected = build(network)
    before = written_as(
        expected,
        "norm",
        "BatchNormWithGlobalNormalization",
        ["x", "w0", "w1", "w2", "w3"],
        variance_epsilon=tf.AttrValue(f=0.1),
        scale_after_normalization=tf.AttrValue(b=True),
    )
    before.header.versions.producer = 8
    after = rewrite_for_ascend(before).graph
    assert "BatchNormWithGlobalNormalization" not in ops(after)
    assert_same_outputs(after, expected)


def test_a_convolution_that_grappler_fused():
    def network(x):
        return tf.nn.relu(tf.nn.bias_add(conv(x), tf.constant(weights(3), name="bias")), "layer")

    expected = build(network)
    fused = {**expected["Conv2D"].attr, "num_args": tf.AttrValue(i=1)}
    fused["fused_ops"] = tf.AttrValue(list={"s": [b"BiasAdd", b"Relu"]})
    inputs = [*expected["Conv2D"].input, "bias"]
    after = rewrite_for_ascend(written_as(expected, "layer", "_FusedConv2D", inputs, **fused)).graph
    assert "_FusedConv2D" not in ops(after)
    assert_same_outputs(after, expected)


def test_the_first_top_k():
    expected = build(lambda x: tf.cast(tf.nn.top_k(x, 2, name="top").indices, tf.float32))
    top = tf.NodeDef(name="top", op="TopK", input=["x"], attr={"T": expected["top"].attr["T"]})
    top.attr["k"].i = 2
    after = rewrite_for_ascend(expected.edited([top])).graph
    assert "TopK" not in ops(after)
    assert_same_outputs(after, expected)


@pytest.mark.skipif(IS_TF1, reason="1.15 has no explicit padding for this op")
def test_explicit_padding_leaves_a_depthwise_convolution():
    padding = [[0, 0], [2, 0], [0, 1], [0, 0]]
    before = build(lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 2, 2), [1, 2, 2, 1], padding))
    after = rewrite_for_ascend(before).graph
    assert after.of_type("DepthwiseConv2dNative")[0].attr["padding"].s == b"VALID"
    assert_same_outputs(after, before)
