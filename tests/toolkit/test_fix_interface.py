"""Which inputs and outputs `fix` chooses, and that it says so."""

import re

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from tests.graphs import build, build_whole, conv, evaluate, weights
from tests.toolkit.fixing import scalar, suggested_flags

pytestmark = pytest.mark.every_tensorflow


def rows(name, width=4, dtype=tf.float32):
    return tf.placeholder(dtype, [None, width], name)


def dense(x, width=3, name=None, seed=0):
    return tf.matmul(x, weights(int(x.shape[-1]), width, seed=seed), name=name)


def checkpoint(folder, network):
    """Saves a checkpoint. If `network` returns a loss, the graph has its optimiser."""

    def save():
        loss = network()
        if loss is not None:
            tf.train.GradientDescentOptimizer(0.1).minimize(loss)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            tf.train.Saver().save(session, str(folder / "model"))

    build_whole(save)
    return folder / "model"


def layer(x, width=4, name=None):
    return tf.matmul(x, tf.Variable(weights(int(x.shape[-1]), width)), name=name)


def mse(x, y):
    return tf.reduce_mean(tf.square(x - y))


def candidates(message):
    """Returns the shape and the inputs of each candidate in a question."""
    lines = re.findall(r"^  (\S+) +(\[.*\]|of unknown rank) +needs (.*)$", message, re.M)
    return {name: (shape, needs) for name, shape, needs in lines}


def two_heads():
    hidden = tf.nn.relu(dense(rows("x")))
    score, box = tf.nn.softmax(dense(hidden, 2), name="score"), dense(hidden, 2, "box", seed=1)
    cross_entropy = -tf.reduce_mean(rows("classes", 2) * tf.log(score + 1e-7))
    tf.add(cross_entropy, mse(box, rows("corners", 2)), "loss")


def test_a_frozen_graph_that_ends_in_its_loss_is_asked_about(fix):
    graph = build_whole(two_heads)
    message = fix(graph, status=2)
    assert "classes, corners as labels" in message
    assert candidates(message)["score"] == candidates(message)["box"] == ("[?, 2]", "x")
    assert suggested_flags(message) == ["--outputs", "NODES"]
    after = fix(graph, "--outputs", "score,box")
    assert after.outputs == ["score", "box"]
    assert "Outputs left out: loss. To keep them: --outputs score,box,loss" in after.text
    assert "do not need them: classes, corners" in after.text
    assert set(fix(graph, "--outputs", "loss").inputs) == {"x", "classes", "corners"}


def test_the_one_prediction_behind_an_accuracy_is_suggested(fix):
    def network():
        y = tf.identity(tf.nn.softmax(dense(rows("x"))), "y")
        tf.reduce_mean(tf.to_float(tf.equal(tf.argmax(y, 1), tf.argmax(rows("labels", 3), 1))))

    assert suggested_flags(fix(build_whole(network), status=2)) == ["--outputs", "y"]


def test_every_end_of_a_frozen_graph_is_an_output_whatever_its_name(fix):
    def network():
        hidden = dense(rows("x"))
        tf.nn.softmax(hidden, name="y")
        tf.reduce_sum(hidden * rows("mask", 3), 1, name="loss")
        tf.reduce_mean(hidden, name="cost")
        tf.constant([1.0, 2], name="anchors")
        tf.constant(weights(3, 3), name="folded_layer/kernel")

    after = fix(build_whole(network))
    assert (after.outputs, list(after.inputs)) == (["y", "loss", "cost", "anchors"], ["x", "mask"])


def test_an_end_that_needs_labels_beside_the_predictions_gets_a_warning(fix):
    def network():
        logits = dense(rows("x"))
        tf.nn.softmax(logits, name="y")
        tf.identity(mse(logits, rows("target", 3)), "error")

    after = fix(build_whole(network))
    assert after.outputs == ["y", "error"]
    assert "It needs labels: target" in after.text


def autoencoder():
    x = rows("x")
    return mse(tf.sigmoid(layer(layer(x, 2)), "y"), x)


def loss_for_each_row():
    return tf.reduce_sum(tf.square(layer(rows("x"), 4, "y") - rows("target")), 1)


def with_a_statistic(axis=None):
    y = layer(rows("x"), 4, "y")
    tf.reduce_max(y, axis, name="largest")
    return mse(y, rows("target"))


def with_summaries():
    hidden = tf.nn.relu(layer(rows("x")))
    loss = mse(layer(hidden, name="y"), rows("target"))
    tf.summary.scalar("level", tf.reduce_mean(hidden))
    tf.summary.histogram("values", hidden)
    tf.summary.scalar("error", loss)
    return loss


def with_a_moving_average():
    loss = mse(layer(rows("x"), 4, "y"), rows("target"))
    tf.train.ExponentialMovingAverage(0.9).apply([loss])
    return loss * tf.Variable(1.0)


def untrained_with_a_statistic():
    tf.reduce_max(layer(rows("x"), 4, "y"), name="largest")


def untrained_with_a_leftover():
    x = rows("x")
    layer(x, 4, "y")
    tf.reduce_min(x, name="rnn/Min")


@pytest.mark.parametrize(
    "network",
    [
        autoencoder,
        with_a_statistic,
        with_summaries,
        with_a_moving_average,
        untrained_with_a_statistic,
        untrained_with_a_leftover,
    ],
)
def test_a_checkpoint_with_one_likely_output_asks_and_suggests_it(fix, tmp_path, network):
    message = fix(checkpoint(tmp_path, network), status=2)
    assert candidates(message)["y"] == ("[?, 4]", "x")
    assert suggested_flags(message) == ["--outputs", "y"]


def residual():
    return mse(tf.add(layer(rows("x"), name="residual"), rows("base"), "y"), rows("target"))


def residual_with_a_long_loss():
    change = layer(rows("x"))
    penalty = tf.add_n([tf.reduce_mean(tf.sin(change * float(n))) for n in range(40)])
    return mse(tf.add(change, rows("base"), "y"), rows("target")) + penalty


def denoiser():
    x = rows("x")
    return mse(tf.subtract(x, layer(x), "y"), rows("target"))


def smooth_loss():
    y = tf.identity(tf.tanh(layer(rows("x"))) * 127.5, "y")
    edges = tf.abs(tf.matmul(y, weights(4, 4))) * tf.exp(-rows("guide"))
    return mse(y[:, 1:], rows("target", 3)) + tf.reduce_mean(edges)


def adversarial():
    y, critic = tf.tanh(layer(rows("x")), "y"), tf.Variable(weights(4, 1))
    return tf.reduce_mean(tf.matmul(rows("real"), critic) - tf.matmul(y, critic))


def perceptual():
    x, features = rows("x"), tf.Variable(weights(4, 2), trainable=False)
    y = tf.tanh(layer(x), "y")
    return mse(tf.matmul(y - 0.5, features), tf.matmul(x - 0.5, features))


def a_softmax_and_a_box():
    logits = layer(rows("x"))
    tf.nn.softmax(logits)
    loss = tf.nn.softmax_cross_entropy_with_logits_v2(rows("classes"), logits)
    return tf.reduce_mean(loss) + mse(tf.exp(logits, "y"), rows("corners"))


def backpropagation_by_hand():
    x, first, second = rows("x"), tf.Variable(weights(4, 5)), tf.Variable(weights(5, 4))
    hidden = tf.nn.relu(tf.matmul(x, first))
    error = tf.sigmoid(tf.matmul(hidden, second), "y") - rows("target")
    back = tf.matmul(error, second, transpose_b=True) * tf.sign(hidden)
    tf.assign_sub(first, tf.matmul(x, back, transpose_a=True))
    tf.assign_sub(second, tf.matmul(hidden, error, transpose_a=True))
    tf.reduce_max(back, name="watched")


def two_ends():
    hidden = layer(rows("x"))
    layer(hidden, name="y")
    layer(hidden, name="other")


@pytest.mark.parametrize(
    ("network", "needs"),
    [
        (residual, "x, base"),
        (residual_with_a_long_loss, "x, base"),
        (denoiser, "x"),
        (smooth_loss, "x"),
        (adversarial, "x"),
        (perceptual, "x"),
        (a_softmax_and_a_box, "x"),
        (backpropagation_by_hand, "x"),
        (loss_for_each_row, "x"),
        (lambda: with_a_statistic(axis=1), "x"),
        (two_ends, "x"),
    ],
)
def test_the_real_output_is_among_several_and_none_is_suggested(fix, tmp_path, network, needs):
    path = checkpoint(tmp_path, network)
    message = fix(path, status=2)
    assert candidates(message)["y"] == ("[?, 4]", needs)
    assert suggested_flags(message) == ["--outputs", "NODES"]
    assert ", ".join(fix(path, "--outputs", "y").inputs) == needs


def test_a_checkpoint_with_one_end_needs_no_flag(fix, tmp_path):
    def network():
        hidden = layer(rows("x"))
        tf.summary.scalar("level", tf.reduce_mean(hidden))
        tf.reduce_sum(hidden * rows("mask"), 1, name="loss")

    assert fix(checkpoint(tmp_path, network)).outputs == ["loss"]


def test_inputs_keep_the_order_of_the_file(fix):
    def network():
        ids, heat, mask = rows("input_ids"), scalar(name="heat"), rows("attention_mask")
        tf.add(tf.tanh(mask) / heat, ids, "y")

    assert list(fix(build_whole(network)).inputs) == ["input_ids", "heat", "attention_mask"]


def test_text_beside_the_numbers_is_left_out_aloud(fix):
    def network():
        logits = dense(rows("x"))
        tf.nn.softmax(logits, name="y")
        tf.gather(["cat", "dog", "bird"], tf.argmax(logits, 1), name="label")

    after = fix(build_whole(network))
    assert after.outputs == ["y"]
    assert "Outputs left out: label" in after.text


def test_each_result_of_a_node_is_an_output(fix):
    graph = build_whole(lambda: tf.nn.top_k(rows("x"), 2, name="top"))
    x = {"x": [[1, 4, 2, 3]]}
    both = fix(graph)
    assert both.outputs == ["top", "top_1"]
    assert "The output top:1 is called top_1" in both.text
    assert evaluate(both.graph, x, "top").tolist() == [[4, 3]]
    assert evaluate(fix(graph, "--outputs", "top:1").graph, x, "top_1").tolist() == [[1, 3]]
    assert "top has 2 result(s)" in fix(graph, "--outputs", "top:2", status=2)


def test_an_optional_input_stays_an_input_unless_it_is_set(fix):
    graph = build(
        lambda x: x + tf.placeholder_with_default(tf.zeros([1, 4]), [None, 4], "offset"), (None, 4)
    )
    kept = fix(graph)
    assert kept.inputs == {"x": [-1, 4], "offset": [-1, 4]}
    assert "--set offset=default" in kept.text
    assert list(fix(graph, "--set", "offset=default").inputs) == ["x"]
    baked = fix(graph, "--set", "offset=2")
    assert evaluate(baked.graph, {"x": [[0, 1, 2, 3]]}).tolist() == [[2, 3, 4, 5]]


def test_a_scalar_stays_an_input_unless_it_selects_something(fix):
    assert fix(build(lambda x: x / scalar(name="heat"))).inputs["heat"] == []
    shapeless = build(lambda x: x / scalar(name="heat", shape=None))
    assert fix(shapeless, "--input_shape", "heat:").inputs["heat"] == []
    sized = build(lambda x: tf.tile(x, [1, scalar(tf.int32, "copies"), 1, 1]))
    assert suggested_flags(fix(sized, status=2)) == ["--set", "copies=VALUE"]


@pytest.mark.parametrize("name", ["batch_seq_len", "seq_len"])
@pytest.mark.parametrize("shape", [[], [1]])
def test_a_length_stays_an_input_whatever_its_name(fix, name, shape):
    def network(x):
        steps = tf.range(tf.reduce_sum(scalar(tf.int32, name, shape)))
        return tf.reduce_sum(tf.gather(x, steps, axis=1), 1)

    after = fix(build(network, (1, 6)))
    assert after.inputs == {"x": [1, 6], name: shape}
    assert evaluate(after.graph, {"x": np.ones((1, 6)), name: np.full(shape, 5)}) == [5]


@pytest.mark.parametrize("shape", [[], None])
def test_an_input_that_can_only_be_the_batch_is_set_to_it(fix, shape):
    graph = build(
        lambda x: tf.concat([x, tf.zeros([scalar(tf.int32, "n", shape), 2])], 1), (None, 3)
    )
    assert fix(graph).inputs == {"x": [1, 3]}
    assert "Set n = 4, the batch" in fix(graph, "--input_shape", "x:4,3").text


def test_an_input_is_not_the_batch_because_of_its_name(fix):
    graph = build(lambda x: tf.tile(x, [scalar(tf.int32, "batch_size"), 1]), (1, 3))
    assert suggested_flags(fix(graph, status=2)) == ["--set", "batch_size=VALUE"]


def parsed_example():
    features = {
        "label": tf.FixedLenFeature([1], tf.int64),
        "x": tf.FixedLenFeature([4], tf.float32),
    }
    return tf.parse_example(tf.placeholder(tf.string, [None], "examples"), features)["x"]


def decoded_jpeg():
    picture = tf.image.decode_jpeg(tf.placeholder(tf.string, [], "jpeg"), channels=1)
    resized = tf.image.resize_bilinear(tf.expand_dims(tf.cast(picture, tf.float32), 0), [2, 2])
    return tf.reshape(resized, [1, 4])


def each_picture_decoded():
    def decode(content):
        return tf.reshape(tf.cast(tf.image.decode_png(content), tf.float32), [4])

    return tf.map_fn(decode, tf.placeholder(tf.string, [None], "pictures"), tf.float32)


def any_picture_decoded():
    picture = tf.image.decode_image(tf.read_file(tf.placeholder(tf.string, [], "path")))
    return tf.reshape(tf.cast(picture, tf.float32), [1, 4])


def second_of_an_iterator():
    data = tf.data.Dataset.from_tensor_slices((np.arange(8), weights(8, 4))).batch(2)
    return tf.data.make_initializable_iterator(data).get_next()[1]


def sparse_ids():
    examples = tf.placeholder(tf.string, [None], "examples")
    return tf.parse_example(examples, {"ids": tf.VarLenFeature(tf.int64)})["ids"]


def sparse_feature():
    return tf.reshape(tf.cast(tf.sparse.to_dense(sparse_ids()), tf.float32), [-1, 4])


def embedded_sparse_feature():
    embedded = tf.nn.safe_embedding_lookup_sparse([tf.constant(weights(9, 4))], sparse_ids())
    return tf.reshape(embedded, [-1, 4])


def stored_picture():
    picture = tf.cast(tf.image.decode_jpeg(b"any picture", channels=1), tf.float32)
    return tf.reshape(tf.image.resize_bilinear(picture[None], [2, 2]), [1, 4])


def dequeued():
    return tf.FIFOQueue(9, [tf.float32], [[4]]).dequeue_many(1)


@pytest.mark.parametrize(
    "front",
    [
        parsed_example,
        decoded_jpeg,
        each_picture_decoded,
        any_picture_decoded,
        second_of_an_iterator,
        dequeued,
        sparse_feature,
        embedded_sparse_feature,
        stored_picture,
    ],
)
def test_the_printed_command_cuts_off_what_feeds_the_network(fix, front):
    graph = build_whole(lambda: dense(front(), name="y")).pruned_to(["y"])
    after = fix(graph, *suggested_flags(fix(graph, status=2)))
    assert "The graph is cut at" in after.text
    ((name, sizes),) = after.inputs.items()
    x = weights(1, *sizes[1:])
    expected = x.reshape(1, 4) @ weights(4, 3)
    np.testing.assert_allclose(evaluate(after.graph, {name: x}), expected, atol=1e-6)


def test_a_tensor_that_the_signature_declares_needs_no_flag(fix, tmp_path):
    def export():
        x = tf.identity(parsed_example(), "numbers")
        with tf.Session() as session:
            ends = {"features": x}, {"scores": dense(x, name="y")}
            tf.saved_model.simple_save(session, str(tmp_path / "saved"), *ends)

    build_whole(export)
    after = fix(tmp_path / "saved")
    assert after.inputs == {"numbers": [-1, 4]}
    assert "input features is called numbers" in after.text
    assert "output scores is called y" in after.text
    by_keys = fix(tmp_path / "saved", "--input_shape", "features:2,4", "--outputs", "scores")
    assert by_keys.inputs == {"numbers": [2, 4]}


def test_all_that_is_missing_is_asked_for_at_once(fix, tmp_path):
    def network():
        labels, x = tf.data.Iterator.from_structure((tf.float32, tf.float32)).get_next()
        x = tf.matmul(x, weights(4, 3))
        y = tf.cond(scalar(tf.bool, "mode"), lambda: x * 2, lambda: x * 3) * tf.Variable(2.0)
        return tf.reduce_mean(tf.square(tf.tanh(y, "y") - labels))

    flags = suggested_flags(fix(checkpoint(tmp_path, network), status=2))
    assert flags == [
        "--outputs",
        "y",
        "--input_shape",
        "IteratorGetNext:1:1,4",
        "--set",
        "mode=VALUE",
    ]
    after = fix(tmp_path / "model", *flags[:-1], "mode=true")
    assert after.inputs == {"IteratorGetNext_1": [1, 4]}


def test_the_shape_that_a_checkpoint_records_for_a_queue_is_suggested(fix, tmp_path):
    def network():
        x, labels = tf.train.batch([tf.ones([5, 7]), tf.ones([4])], 32)
        return tf.reduce_mean(tf.square(layer(tf.reduce_max(x, 1), name="y") - labels))

    flags = suggested_flags(fix(checkpoint(tmp_path, network), status=2))
    assert flags == ["--outputs", "y", "--input_shape", "batch:32,5,7"]


def flattened(x):
    features = tf.nn.conv2d(x, weights(3, 3, 5, 2), 2, "SAME")
    return tf.matmul(tf.reshape(features, [-1, 24 * 24 * 2]), weights(24 * 24 * 2, 3))


@pytest.mark.parametrize(
    ("network", "sizes"),
    [
        (lambda x: tf.matmul(x / 255, weights(7, 3)), "1,7"),
        (lambda x: conv(tf.reshape(x, [-1, 5, 9, 2])), "1,5,9,2"),
        (flattened, "1,SIZE,SIZE,5"),
        (tf.tanh, "SIZES"),
    ],
)
def test_only_the_sizes_that_the_first_layer_shows_are_suggested(fix, network, sizes):
    assert suggested_flags(fix(build(network, None), status=2)) == ["--input_shape", f"x:{sizes}"]


def test_dynamic_dimensions_that_must_be_one_size_are_asked_for(fix):
    def network(x):
        return tf.matmul(tf.reshape(x, [tf.shape(x)[0], -1]), weights(48 * 48, 3))

    message = fix(build(network, (None, None, None, 1)), status=2)
    assert suggested_flags(message) == ["--input_shape", "x:1,SIZE,SIZE,1"]


@pytest.mark.parametrize("batch", [1, 12, -1])
def test_a_training_batch_can_be_changed(fix, batch):
    graph = build(lambda x: dense(tf.reshape(x, [8, 6])), (8, 2, 3))
    after = fix(graph, "--input_shape", f"x:{batch},2,3")
    assert after.inputs == {"x": [batch, 2, 3]}
    x = weights(abs(batch), 2, 3)
    expected = x.reshape(-1, 6) @ weights(6, 3)
    np.testing.assert_allclose(evaluate(after.graph, {"x": x}), expected, atol=1e-5)


def with_eight_states(x):
    def step(i, state):
        return i + 1, tf.concat([x, state], 1)[:, 1:3]

    return tf.while_loop(lambda i, _: i < 2, step, (0, tf.zeros([8, 2, 3])))[1]


@pytest.mark.parametrize("network", [lambda x: dense(tf.reshape(x, [8, 6])), with_eight_states])
def test_a_batch_that_the_graph_does_not_declare_is_asked_for(fix, network):
    graph = build(network, (None, 2, 3))
    assert suggested_flags(fix(graph, status=2)) == ["--input_shape", "x:BATCH,2,3"]
    declared = fix(graph, "--input_shape", "x:8,2,3").graph
    assert fix(declared, "--input_shape", "x:1,2,3").inputs == {"x": [1, 2, 3]}


def test_a_dynamic_batch_follows_the_one_that_another_input_declares(fix):
    graph = build(lambda x: tf.concat([x, rows("more")], 1), (8, 3))
    assert fix(graph).inputs == {"x": [8, 3], "more": [8, 4]}


@pytest.mark.parametrize("batch", [16, -1])
def test_a_new_batch_that_does_not_reach_the_output_is_refused(fix, batch):
    fix(build(lambda x: x[:8, ..., :3] * 2, (8, 4)), "--input_shape", f"x:{batch},4", status=1)


def test_a_map_over_a_dynamic_batch_is_unrolled_at_a_fixed_one(fix):
    graph = build(lambda x: tf.map_fn(lambda row: row / (tf.norm(row) + 1), x), (None, 8))
    after = fix(graph)
    assert after.inputs == {"x": [1, 8]}
    assert "The batch of x is now 1" in after.text
    three, x = fix(graph, "--input_shape", "x:3,8").graph, weights(3, 8)
    assert not after.graph.of_type("LoopCond") + three.of_type("LoopCond")
    expected = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1)
    np.testing.assert_allclose(evaluate(three, {"x": x}), expected, atol=1e-6)
    assert fix(graph, "--input_shape", "x:-1,8").inputs == {"x": [-1, 8]}


def test_a_vectorised_map_over_a_dynamic_batch_gets_a_fixed_one(fix):
    graph = build(lambda x: tf.gather(x, tf.range(tf.reduce_max(tf.shape(x)[:1]))), (None, 4))
    assert fix(graph).inputs == {"x": [1, 4]}


def test_a_batch_whose_rows_mix_cannot_be_changed(fix):
    graph = build(lambda x: x - tf.reduce_max(x, 0), (8, 3))
    assert "batch" in fix(graph, "--input_shape", "x:1,3", status=1)
