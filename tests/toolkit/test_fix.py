"""`fix` on graphs, checkpoints and SavedModels."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.runner import run_once
from tests.graphs import (
    assert_same_outputs,
    batch_norm,
    build,
    build_whole,
    conv,
    evaluate,
    ops,
    weights,
)
from tests.helpers import call
from tests.toolkit.fixing import scalar

pytestmark = pytest.mark.every_tensorflow


def switched(flag, x):
    return tf.cond(
        flag, lambda: tf.nn.dropout(batch_norm(x, True), rate=0.5), lambda: batch_norm(x)
    )


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda x: tf.nn.dropout(x, keep_prob=scalar()), 1),
        (lambda x: tf.nn.dropout(x, keep_prob=scalar(shape=None)), 1),
        (lambda x: tf.nn.dropout(x, rate=scalar()), 0),
        (lambda x: tf.nn.dropout(x, rate=tf.placeholder_with_default(0.5, [], "scalar")), 0),
        (lambda x: tf.nn.dropout(x, rate=scalar(shape=[2])[1]), [0, 0]),
        (
            lambda x: tf.nn.dropout(
                x, keep_prob=tf.cond(scalar(tf.bool), lambda: 0.5, lambda: 1.0)
            ),
            False,
        ),
        (lambda x: switched(scalar(tf.bool), x), False),
        (lambda x: switched(tf.logical_not(scalar(tf.bool)), x), True),
        (lambda x: switched(tf.placeholder_with_default(True, [], "scalar"), x), False),
    ],
)
def test_training_is_turned_off_with_no_flags(fix, function, value):
    before = build(lambda x: function(conv(x)))
    after = fix(before).graph
    assert set(ops(after)) <= {"Placeholder", "Const", "Conv2D", "BiasAdd"}
    assert [node.name for node in after.of_type("Placeholder")] == ["x"]
    assert_same_outputs(after, before, scalar=value)


def test_a_switch_inside_a_functional_loop_is_found(fix):
    def network(x):
        flag = scalar(tf.bool)

        def step(i, x):
            return i + 1, tf.cond(flag, lambda: tf.nn.dropout(x, rate=0.5), lambda: tf.tanh(x))

        tf.enable_control_flow_v2()
        try:
            return tf.while_loop(lambda i, x: i < 2, step, (0, x))[1]
        finally:
            tf.disable_control_flow_v2()

    assert_same_outputs(fix(build(network)).graph, build(lambda x: tf.tanh(tf.tanh(x))))


def test_dropout_that_is_always_on_inside_a_functional_loop(fix):
    def network():
        def step(i, x, state):
            mask = tf.nn.dropout(tf.ones_like(state), rate=0.25)
            return i + 1, x, tf.nn.dropout(x, rate=0.5) + tf.tanh(state * mask)

        x = tf.placeholder(tf.float32, [None, 4], "x")
        tf.enable_control_flow_v2()
        try:
            start = (0, x, tf.zeros(tf.shape(x)))
            tf.identity(tf.while_loop(lambda i, *rest: i < 2, step, start)[2], "y")
        finally:
            tf.disable_control_flow_v2()

    after = fix(build_whole(network))
    assert after.outputs == ["y"]
    assert_same_outputs(after.graph, build(lambda x: x + tf.tanh(x), [None, 4]))


def test_a_call_whose_scope_holds_other_nodes_is_inlined(fix):
    def network(x):
        called = tf.function(lambda x: tf.tanh(tf.sin(x, "inner")))(x)
        with tf.name_scope(f"{called.op.name}/"):
            return tf.cos(called, "inner")

    assert_same_outputs(fix(build(network)).graph, build(lambda x: tf.cos(tf.tanh(tf.sin(x)))))


def test_a_switch_that_could_mean_either_is_asked_for(fix):
    before = build(lambda x: tf.cond(scalar(tf.bool, "training"), lambda: x * 2, lambda: x * 3))
    assert "--set training=false or training=true" in fix(before, status=2)
    assert "takes one bool" in fix(before, "--set", "training=maybe", status=2)
    assert "it can set are training" in fix(before, "--set", "nothing=1", status=2).replace(
        "x, ", ""
    )
    assert_same_outputs(fix(before, "--set", "training=true").graph, before, training=True)


def sampled(x):
    return tf.to_float(tf.multinomial(x, 4))


@pytest.mark.parametrize(
    "flag",
    [
        lambda: scalar(tf.bool, "is_training"),
        lambda: scalar(tf.bool, "keras_learning_phase"),
        lambda: tf.placeholder_with_default(True, [], "is_training"),
        lambda: tf.placeholder_with_default(False, [], "is_training"),
    ],
)
def test_sampling_does_not_show_which_side_is_training(fix, flag):
    graph = build(lambda x: tf.cond(flag(), lambda: x + 1, lambda: sampled(x)), (None, 4))
    assert "Fill in VALUE" in fix(graph, status=2)


def test_noise_that_is_off_by_default_stays_off(fix):
    def network(x):
        flag = tf.placeholder_with_default(False, [], "flag")
        return tf.cond(flag, lambda: x + tf.random.normal([2]), lambda: x + 1)

    assert_same_outputs(fix(build(network)).graph, build(lambda x: x + 1))


def test_a_switch_can_stay_an_input(fix):
    graph = build(lambda x: tf.cond(scalar(tf.bool, "mode"), lambda: x * 2, lambda: x * 3))
    assert "--input_shape mode:" in fix(graph, status=2)
    assert fix(graph, "--input_shape", "mode:").inputs["mode"] == []


def test_what_a_branch_keeps_for_its_gradient_is_no_output(fix):
    before = build(conv)
    kept = [
        tf.NodeDef(name="kept", op="OptionalFromValue", input=["x"]),
        tf.NodeDef(name="sink", op="Identity", input=["kept"]),
    ]
    kept[0].attr["Toutput_types"].list.type.append(tf.float32.as_datatype_enum)
    kept[1].attr["T"].type = tf.variant.as_datatype_enum
    assert_same_outputs(fix(Graph([*before, *kept], (), before.header)).graph, before)


def test_outputs_are_named_with_or_without_a_port(fix):
    before = build(lambda x: tf.tanh(tf.nn.relu(x, "features")))
    assert "Tanh" not in ops(fix(before, "--outputs", "features:0").graph)
    assert "Candidates: y, features" in fix(before, "--outputs", "feature", status=2)


def test_an_open_batch_stays_open_unless_it_is_fixed(fix):
    def sizes(graph):
        return [dim.size for dim in graph["x"].attr["shape"].shape.dim]

    assert sizes(fix(build(conv)).graph) == [-1, 6, 6, 2]
    assert sizes(fix(build(conv), "--input_shape", "x:4,6,6,2").graph) == [4, 6, 6, 2]
    assert "was built for" in fix(build(conv), "--input_shape", "x:4,6,7,2", status=2)
    assert "--input_shape x:SIZES" in fix(build(tf.tanh, None), status=2)


def test_only_omg_gets_omgs_rewrites(fix):
    before = build(tf.nn.leaky_relu)
    assert "LeakyRelu" in ops(fix(before).graph)
    assert "LeakyRelu" not in ops(fix(before, "--target", "omg").graph)


def test_errors_that_remain_are_named_and_nothing_is_written(fix):
    message = fix(build(lambda x: batch_norm(x, is_training=True)), status=1)
    assert "At: FusedBatchNormV3" in message
    spelt_out = build(lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, [0]), 0, 1, 1e-3))
    assert "training mode" in fix(spelt_out, status=1)


@pytest.mark.parametrize("use", [tf.multiply, lambda x, mask: x + 5 * mask])
def test_a_random_mask_that_is_not_scaled_as_dropout_is_refused(fix, use):
    graph = build(lambda x: use(x, tf.cast(tf.random.uniform(tf.shape(x)) < 0.3, tf.float32)))
    assert "is not scaled by 1 / 0.3" in fix(graph, status=1)


def test_a_training_switch_that_is_a_variable_is_turned_off(fix, tmp_path):
    def network():
        flag = tf.Variable(True, name="is_training", use_resource=False)
        tf.identity(switched(flag, tf.placeholder(tf.float32, [None, 6, 6, 2], "x")), "y")
        with tf.Session() as session:
            session.run(flag.initializer)
            tf.train.Saver().save(session, str(tmp_path / "model"))

    build_whole(network)
    after = fix(tmp_path / "model")
    assert "Set is_training = False" in after.text
    assert_same_outputs(after.graph, build(batch_norm))


def test_channels_first_graphs_are_compared_on_any_cpu(fix):
    def network(x, layout, channels):
        x = tf.nn.conv2d(x, weights(3, 2, 2, 4), [2, 1], "SAME", data_format=layout)
        x = tf.nn.max_pool2d(x, [1, 2], [1, 2], "VALID", data_format=layout)
        sizes = [1, 6, 3]
        sizes.insert(channels, 5)
        return tf.nn.conv2d_transpose(x, weights(2, 2, 5, 4), sizes, [2, 1], data_format=layout)

    first = build(lambda x: network(x, "NCHW", 1), (1, 2, 6, 6))
    assert "--input_format=NCHW" in fix(first).text
    x = weights(1, 6, 6, 2)
    expected = evaluate(build(lambda x: network(x, "NHWC", 3), x.shape), {"x": x})
    (found,) = run_once(first, ["y"], {"x": x.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(found.transpose(0, 2, 3, 1), expected, atol=1e-5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_text_graph_becomes_binary(fix, tmp_path, encoding):
    text = str(build(conv).to_graph_def()).replace("\n", "\r\n")
    (tmp_path / "text.pb").write_bytes(text.encode(encoding))
    assert "needs the binary form" in call("check", tmp_path / "text.pb", status=1).stdout
    assert_same_outputs(fix(tmp_path / "text.pb").graph, build(conv))


def test_a_batch_norm_frozen_with_its_updates(fix, tmp_path):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x, mean = (
            tf.placeholder(tf.float32, [None, 2], "x"),
            tf.Variable([1.0, 2], use_resource=False),
        )
        with tf.control_dependencies([tf.assign(mean, tf.reduce_mean(x, 0), name="update")]):
            tf.add(x, mean, "y")
        session.run(mean.initializer)
        frozen = graph.as_graph_def()
    for node in frozen.node:
        if node.op == "VariableV2":
            value = tf.AttrValue(tensor=tf.make_tensor_proto([1.0, 2]))
            attrs = {"dtype": node.attr["dtype"], "value": value}
            node.CopyFrom(tf.NodeDef(name=node.name, op="Const", attr=attrs))
    (tmp_path / "g.pb").write_bytes(frozen.SerializeToString())
    assert "update" in call("check", tmp_path / "g.pb", status=1).stdout
    assert evaluate(fix(tmp_path / "g.pb").graph, {"x": [[1, 1]]}).tolist() == [[2, 3]]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("name", ["", "model-7", "model-7.meta", "model-7.index", "checkpoint"])
def test_a_tutorials_checkpoint_with_its_optimiser(fix, tmp_path, name, use_resource):
    with tf.Graph().as_default(), tf.Session() as session:
        x, labels = (tf.placeholder(tf.float32, [None, 4], name) for name in ("x", "labels"))
        kernel = tf.Variable(weights(4, 4), use_resource=use_resource)
        logits = tf.matmul(tf.nn.dropout(x, keep_prob=scalar(shape=None)), kernel)
        tf.nn.softmax(logits, name="y")
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(labels, logits))
        tf.train.AdamOptimizer().minimize(loss)
        tf.summary.scalar("loss", loss)
        session.run(tf.global_variables_initializer())
        saver = tf.train.Saver()
        for step in (3, 7):
            session.run(kernel.assign_add(tf.eye(4)))
            saver.save(session, str(tmp_path / "model"), step)
        expected = session.run("y:0", {x: weights(2, 4), "scalar:0": 1})
    after = fix(tmp_path / name).graph
    assert ops(after) == {"Placeholder": 1, "Const": 1, "MatMul": 1, "Softmax": 1}
    np.testing.assert_allclose(evaluate(after, {"x": weights(2, 4)}), expected, atol=1e-6)
