"""Each rewrite keeps the outputs, finishes in one pass, and knows what to skip."""

import inspect

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_mnist.checker import check_graph
from ascend_mnist.graph.branches import remove_dead_branches
from ascend_mnist.graph.functions import inline_calls
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.limits import MB, LimitError
from ascend_mnist.graph.settings import use_defaults
from ascend_mnist.graph.tensorflow_1 import new_attributes
from ascend_mnist.rewrites.cleanup import (
    name_outputs,
    normalise_attributes,
    remove_control_edges,
    remove_identities,
    write_out_constants,
)
from ascend_mnist.rewrites.constants import (
    constant_bytes,
    fold_batch_norms,
    fold_constants,
    fold_shapes,
)
from ascend_mnist.rewrites.dropout import remove_dropout
from ascend_mnist.rewrites.dtypes import narrow_argmax
from ascend_mnist.rewrites.edits import Notes
from ascend_mnist.rewrites.pipeline import rewrite_for_ascend
from ascend_mnist.rewrites.replacements import (
    flatten_5d_broadcasts,
    remove_empty_pieces,
    replace_add_v2,
    replace_leaky_relu,
    replace_split_v,
)
from tests.graphs import assert_same_outputs, batch_norm, build, conv, evaluate, ops, weights

pytestmark = pytest.mark.every_tensorflow


def apply(rewrite, graph):
    extras = {"notes": Notes(), "most_bytes": 64 * MB}
    wanted = inspect.signature(rewrite).parameters
    return rewrite(graph, **{name: extras[name] for name in extras if name in wanted})


def rewritten(rewrite, before):
    original = Graph.from_graph_def(before.to_graph_def(), before.outputs)  # shares no node
    after = apply(rewrite, before)
    assert after is not before
    assert before.nodes == original.nodes
    assert apply(rewrite, after) is after
    assert_same_outputs(after, original)
    return after


def add_v2(a, b):
    return tf.raw_ops.AddV2(x=a, y=b)


def guarded(x):
    with tf.control_dependencies([tf.no_op(), tf.debugging.assert_less(x, 1e9)]):
        return tf.nn.relu(x)


def branch(condition, x):
    return tf.cond(condition, lambda: x * 2, lambda: tf.tanh(x))


def loop(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y)), (0, x))[1]


def called(x):
    return tf.function(lambda y: tf.function(lambda z: tf.tanh(z))(y) * 2, autograph=False)(x)


def flatten(x):
    return tf.reshape(x, [tf.shape(x)[0], -1])


def depthwise(x):
    return tf.nn.depthwise_conv2d_native(x, weights(3, 3, 2, 2), [1, 1, 1, 1], "SAME")


def dense(x, transpose):
    return tf.matmul(tf.reshape(x, [-1, 4]), weights(4, 4), transpose_b=transpose)


def in_5d(x):
    return tf.reshape(x, [-1, 3, 4, 3, 2])


def resplit(x, sizes, axis):
    return tf.concat(tf.split(x, sizes, axis)[::-1], axis)


def floor_dropout(x, keep):
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def shared(function, reader):
    return lambda x: (lambda y: reader(y) + y)(function(x))


@pytest.mark.parametrize(
    ("rewrite", "function", "gone"),
    [
        (inline_calls, called, "PartitionedCall StatefulPartitionedCall"),
        (
            use_defaults,
            lambda x: x * tf.placeholder_with_default(2.0, []),
            "PlaceholderWithDefault",
        ),
        (remove_dead_branches, lambda x: branch(tf.constant(True), x), "Switch Merge Tanh"),
        (remove_dead_branches, lambda x: branch(tf.constant(1) > 2, x), "Switch Merge Mul"),
        (remove_control_edges, guarded, "NoOp Assert"),
        (remove_identities, lambda x: tf.stop_gradient(tf.identity(x)) * 2, "StopGradient"),
        (name_outputs, tf.nn.relu, "Identity"),
        (fold_constants, lambda x: x * tf.rsqrt(tf.split(weights(4) + 2, 2)[1]), "Rsqrt Split"),
        (fold_shapes, flatten, "Shape StridedSlice Pack"),
        (fold_shapes, lambda x: x * tf.cast(tf.shape(x)[-2], tf.float32), "Shape"),
        (fold_shapes, lambda x: flatten(tf.tensordot(x, weights(2, 5), 1)), "Shape Prod Pack"),
        (fold_batch_norms, lambda x: batch_norm(conv(x)), "FusedBatchNormV3"),
        (fold_batch_norms, lambda x: batch_norm(depthwise(x)), "FusedBatchNormV3"),
        (fold_batch_norms, lambda x: weights(3) - (conv(x) + 1) / weights(3), "Sub RealDiv"),
        (fold_batch_norms, lambda x: dense(x, False) * weights(4), "Mul"),
        (fold_batch_norms, lambda x: dense(x, True) * weights(4), "Mul"),
        (replace_add_v2, lambda x: add_v2(x, x), "AddV2"),
        (replace_leaky_relu, lambda x: tf.nn.leaky_relu(x, 0.1), "LeakyRelu"),
        (replace_leaky_relu, lambda x: tf.nn.leaky_relu(x, 3.0), "LeakyRelu"),
        (replace_split_v, lambda x: resplit(x, [1, -1, 2], -2), "SplitV"),
        (remove_empty_pieces, lambda x: tf.add_n(tf.split(x, [3, 3, -1], 1)[:2]), "SplitV"),
    ],
)
def test_a_rewrite_removes_its_ops(rewrite, function, gone):
    before = build(function)
    assert set(gone.split()) & set(ops(before))
    assert not set(gone.split()) & set(ops(rewritten(rewrite, before)))


@pytest.mark.parametrize(
    ("rewrite", "function"),
    [
        (use_defaults, tf.nn.relu),
        (remove_dead_branches, lambda x: branch(tf.reduce_sum(x) > 0, x)),
        (remove_dead_branches, loop),
        (remove_control_edges, lambda x: branch(tf.reduce_sum(x) > 0, x)),
        (remove_identities, tf.nn.relu),
        (name_outputs, batch_norm),
        (remove_dropout, lambda x: x * tf.floor(0.5 + tf.random.uniform(tf.shape(x)))),
        (remove_dropout, lambda x: floor_dropout(x, tf.placeholder(tf.float32, []))),
        (fold_constants, lambda x: x + tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32)),
        (fold_constants, lambda x: tf.reduce_sum(x) + tf.fill([4000, 4000], 1.0)),
        (fold_shapes, lambda x: tf.reshape(x, [tf.shape(x)[0], 72 // tf.shape(x)[0], -1])),
        (fold_batch_norms, lambda x: batch_norm(conv(x), is_training=True)),
        (fold_shapes, lambda x: x * tf.cast(tf.minimum(tf.shape(x)[0], 8), tf.float32)),
        (fold_shapes, lambda x: x * tf.cast(tf.shape(x[:2])[0], tf.float32)),
        (fold_batch_norms, shared(conv, batch_norm)),
        (fold_batch_norms, lambda x: conv(x) * 1e9),
        (fold_batch_norms, lambda x: conv(x, 6) * weights(6, 1)),
        (narrow_argmax, lambda x: tf.argmax(x, 1) + 1),
        (write_out_constants, lambda x: tf.strings.join([tf.as_string(x), "a"])),
        (replace_add_v2, lambda x: tf.raw_ops.Add(x=x, y=x)),
        (replace_leaky_relu, tf.nn.relu),
        (replace_split_v, lambda x: resplit(x, [-1, 1], 0)),
        (remove_empty_pieces, lambda x: resplit(x, [1, -1], 1)),
        (flatten_5d_broadcasts, lambda x: in_5d(x) * 2),
    ],
)
def test_a_rewrite_skips(rewrite, function):
    graph = build(function)
    assert apply(rewrite, graph) is graph


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda x: x + 5 * coin(x, 0.3), [4], "not scaled by 1 / 0.3"),
        (lambda x: x + 5 * coin(x, 0.2), [4], "does not multiply the data"),
        (lambda x: floor_dropout(x, x[0]), [4], "rate is not a fixed number"),
        (lambda x: resplit(x, [-1, 1], 0), [None], "sizes of its parts are not known"),
        (lambda x: x * weights(2), [None, None, 3, 3, 2], "more than one dynamic size"),
    ],
)
def test_a_rewrite_that_skips_says_why(function, shape, reason):
    (found,) = rewrite_for_ascend(build(function, shape), "omg").skipped.values()
    assert reason in found


def test_a_call_to_a_missing_function_is_left():
    graph = build(called)
    graph = Graph(graph, graph.outputs, tf.GraphDef())
    assert inline_calls(graph) is graph


@pytest.mark.parametrize(
    "dropout",
    [
        lambda x: tf.nn.dropout(x, rate=0.3),
        lambda x: tf.nn.dropout(x, rate=0.3, noise_shape=[1, 1, 1, 3]),
        lambda x: floor_dropout(x, 0.6),
        lambda x: x * tf.nn.dropout(tf.ones_like(x), rate=0.3),
        lambda x: x * (2.5 * tf.cast(tf.random.uniform([3]) < 0.4, tf.float32)),
        lambda x: x + tf.nn.dropout(weights(3), rate=0.3) - weights(3),
        lambda x: x * tf.cast(tf.random.uniform(tf.shape(x)) < 0.8, tf.float32) / 0.8,
        lambda x: tf.where_v2(tf.random.uniform(tf.shape(x)) < 0.8, x / 0.8, tf.zeros_like(x)),
    ],
)
def test_each_form_of_dropout_goes(dropout):
    after = apply(remove_dropout, build(lambda x: dropout(conv(x))))
    assert "RandomUniform" not in ops(after)
    assert apply(remove_dropout, after) is after
    assert_same_outputs(after, build(conv))


def coin(x, chance):
    return tf.cast(tf.random.uniform(tf.shape(x)) < chance, tf.float32)


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: x + 5 * coin(x, 0.3),
        lambda x: x + 5 * coin(x, 0.2),
        lambda x: x * (5 * coin(x, 0.3)),
        lambda x: x + weights(2) * coin(x, 0.5),
        lambda x: x - 3 * tf.nn.dropout(tf.ones_like(x), rate=0.5),
        lambda x: tf.maximum(x, tf.where_v2(coin(x, 0.5) > 0, 2.0, 0.0)),
    ],
)
def test_noise_is_not_taken_for_dropout(noisy):
    assert "RandomUniform" in ops(rewrite_for_ascend(build(noisy)).graph)


def test_two_open_batches_may_differ():
    def network(x):
        return tf.reshape(x, [tf.shape(tf.placeholder(tf.float32, [None, 1], "b"))[0], -1])

    after = rewrite_for_ascend(build(network, [None, 4])).graph
    assert evaluate(after, {"x": weights(6, 4), "b": weights(2, 1)}).shape == (2, 12)


def test_an_open_height_is_not_taken_for_the_open_width():
    def network(x):
        padded = tf.pad(x, [[1, 1], [0, 0]])
        return tf.reshape(padded, [-1, tf.shape(x)[1], tf.shape(x)[1]])

    after = rewrite_for_ascend(build(network, [None, None])).graph
    assert evaluate(after, {"x": weights(4, 3)}).shape == (2, 3, 3)


def test_a_fixed_functional_branch_is_inlined_and_another_stays():
    def network(x):
        inner = lambda: tf.switch_case(tf.constant(7), [lambda: x, lambda: x * 3])  # noqa: E731
        y = tf.cond(tf.constant(1) > 0, inner, lambda: tf.tanh(x))
        return tf.cond(tf.reduce_sum(x) > 0, lambda: y + 1, lambda: -y)

    before = build(tf.function(network, autograph=False))
    after = rewrite_for_ascend(before).graph
    assert [op.replace("Stateless", "") for op in ops(after) if op.endswith(("If", "Case"))] == [
        "If"
    ]
    assert "Switch" not in ops(after) and len(after.header.library.function) == 2
    assert_same_outputs(after, before)


@pytest.mark.parametrize("shared_fill", [False, True])
def test_folding_is_bounded_in_total(shared_fill):
    def network(x):
        fill = tf.fill([512, 512], 1.0)  # 1 MB
        parts = [fill * i if shared_fill else tf.fill([512, 512], float(i)) for i in range(12)]
        return tf.add_n([tf.reduce_sum(part * x) for part in parts])

    before = build(network, [1])
    after = fold_constants(fold_constants(before, 5 * MB), 5 * MB)
    assert 3 * MB <= constant_bytes(after) <= 5 * MB
    assert_same_outputs(after, before)


def test_a_huge_compact_constant_is_refused():
    graph = build(lambda x: tf.reduce_sum(x) + tf.constant(1.0, shape=[2], name="huge"))
    graph["huge"].attr["value"].tensor.tensor_shape.dim[0].size = 2**28
    with pytest.raises(LimitError, match="limit of 128 MB"):
        rewrite_for_ascend(graph)


def test_quantised_weights_are_folded():
    def network(x):
        stored = tf.constant(np.arange(2, dtype=np.uint8).view(tf.quint8.as_numpy_dtype), tf.quint8)
        return x * tf.dequantize(stored, -1.0, 2.0, "MIN_FIRST")

    assert "Dequantize" not in ops(rewritten(fold_constants, build(network)))


def norm(x, axes, scope):
    with tf.name_scope(scope):
        mean, variance = tf.nn.moments(x, axes, keep_dims=True)
        return tf.nn.batch_normalization(x, mean, variance, weights(2), weights(2), 1e-2)


def scope_warnings(graph):
    return [f for f in check_graph(graph.to_graph_def()).warnings if "LayerNorm" in f.reason]


def test_scopes_that_atc_would_swap_are_found_and_renamed():
    before = build(lambda x: norm(norm(norm(x, [1, 2], "a/"), [1], "a/"), [-1], "last"))
    (finding,) = scope_warnings(before)
    scopes = [name.rpartition("/")[0] for name in finding.nodes]
    assert scopes == ["a/moments", "a/moments_1", "last/moments"]
    after = rewrite_for_ascend(before).graph
    scopes = {part.rstrip("_1") for name in after.nodes for part in name.split("/")[:-1]}
    assert "batchnorm" in scopes and "moments" not in scopes
    assert_same_outputs(after, before)


def test_a_norm_inside_a_branch_is_found_and_renamed():
    def network(x):
        return tf.cond(tf.reduce_sum(x * x) > 0, lambda: norm(x, [1, 2], "a"), lambda: x)

    before = build(tf.function(network, autograph=False))
    after = rewrite_for_ascend(before).graph
    assert scope_warnings(before) and not scope_warnings(after)
    names = [node.name for function in after.header.library.function for node in function.node_def]
    assert any("batchnorm/" in name for name in names)
    assert not any("moments/" in name for name in names)
    assert_same_outputs(after, before)


def test_inlining_keeps_the_order_of_the_inputs():
    def network(x):
        b, a = (tf.placeholder(tf.float32, [2], name) for name in "ba")
        return called(a) - called(b) * x

    after = inline_calls(build(network))
    assert [node.name for node in after.of_type("Placeholder")] == ["x", "b", "a"]


def test_the_graph_after_each_rewrite_can_be_seen():
    before, seen = build(lambda x: batch_norm(conv(x))), []
    result = rewrite_for_ascend(before, after_each=lambda *step: seen.append(step))
    assert list(dict(seen)) == result.applied and seen[-1][1] is result.graph
    without_norm = [name for name, graph in seen if "FusedBatchNormV3" not in ops(graph)]
    assert without_norm[0] == "fold_batch_norms"


def test_batch_norm_folds_into_a_transposed_convolution():
    before = build(
        lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 2, 2), tf.shape(x), 1) * weights(2)
    )
    assert "Mul" not in ops(rewritten(fold_batch_norms, before))


def test_argmax_becomes_int32():
    after = rewritten(narrow_argmax, build(lambda x: tf.argmax(x, 1)))
    assert after["y"].attr["T"].type == tf.int32.as_datatype_enum


def test_compact_constants_are_written_out():
    after = rewritten(write_out_constants, build(lambda x: x + tf.constant(0.0, shape=[6, 2])))
    assert len(after.of_type("Const")[0].attr["value"].tensor.tensor_content) == 48


def test_attributes_become_those_of_tensorflow_1():
    before = build(lambda x: dense(x, False))
    del before["MatMul"].attr["transpose_a"]
    assert "transpose_a" in rewritten(normalise_attributes, before)["MatMul"].attr
    before["MatMul"].attr["grad_a"].b, before["MatMul"].attr["grad_b"].b = True, False
    assert new_attributes(normalise_attributes(before)["MatMul"]) == ["grad_a"]


@settings(max_examples=15)
@given(spans=st.lists(st.booleans(), min_size=1, max_size=4), is_first=st.booleans())
def test_any_5d_broadcast_moves_to_four_dimensions(spans, is_first):
    other = weights(*[size if spanned else 1 for size, spanned in zip((2, 3, 4, 3), spans)][::-1])
    before = build(lambda x: other - in_5d(x) if is_first else in_5d(x) - other)
    after = rewritten(flatten_5d_broadcasts, before)
    shapes = Imported(after)
    assert [len(shapes.shape(node.name)) for node in after.of_type("Sub")] == [4]


LAYERS = {
    "conv": conv,
    "batch norm": batch_norm,
    "scale": lambda x: x * weights(int(x.shape[-1])),
    "shift": lambda x: 0.5 - x,
    "leaky": tf.nn.leaky_relu,
    "residual": lambda x: add_v2(x, conv(x, int(x.shape[-1]))),
    "identity": tf.identity,
    "guard": guarded,
    "fixed branch": lambda x: branch(tf.placeholder_with_default(False, []), x),
    "live branch": lambda x: branch(tf.reduce_max(x) > -1e6, x),
    "loop": loop,
    "call": called,
    "reshape": lambda x: tf.reshape(flatten(x), [tf.shape(x)[0], *x.shape.as_list()[1:]]),
    "split": lambda x: resplit(x, [2, -1], 1),
    "dropout": lambda x: tf.nn.dropout(x, rate=0.25),
}


@settings(max_examples=25)
@given(
    names=st.lists(st.sampled_from(sorted(LAYERS)), min_size=1, max_size=7),
    target=st.sampled_from(["atc", "omg"]),
    batch=st.sampled_from([None, 2]),
)
def test_random_graphs_keep_their_outputs_and_pass_check(names, target, batch):
    def stacked(names):
        def network(x):
            for name in names:
                x = LAYERS[name](x)
            return x

        return build(network, [batch, 6, 6, 2])

    after = rewrite_for_ascend(stacked(names), target).graph
    assert_same_outputs(after, stacked([name for name in names if name != "dropout"]))
    assert not {"Assert", "NoOp", "RandomUniform", "Enter"} & set(ops(after))
    if "live branch" not in names:
        assert not check_graph(after.to_graph_def(), target).errors
    assert ops(rewrite_for_ascend(after, target).graph) == ops(after)


def side(x, axis):
    return tf.shape(x)[axis]


RESHAPINGS = {
    "pad": lambda x: tf.pad(x, [[0, 0], [1, 1], [0, 2]]),
    "cut": lambda x: x[:4, :3],
    "stride": lambda x: x[:, ::2],
    "swap": lambda x: tf.transpose(x, [1, 2, 0]),
    "join": lambda x: tf.concat([x, x], 1),
    "tile": lambda x: tf.tile(x, [1, 1, 2]),
    "merge": lambda x: tf.reshape(x, [side(x, 0) * side(x, 1), 1, -1]),
    "regroup": lambda x: tf.reshape(x, [side(x, 2), -1, side(x, 0)]),
    "broadcast": lambda x: x[:1] + tf.zeros([tf.minimum(side(x, 1), 3), 1, 1]),
    "sum": lambda x: tf.reduce_sum(x, 1, keepdims=True) / tf.cast(tf.size(x), tf.float32),
}


@given(
    names=st.lists(st.sampled_from(sorted(RESHAPINGS)), min_size=1, max_size=5),
    is_open=st.tuples(*[st.booleans()] * 3),
    sizes=st.tuples(*[st.integers(1, 6)] * 3),
)
def test_folded_shapes_hold_for_any_value_of_the_open_sizes(names, is_open, sizes):
    def network(x):
        for name in names:
            x = RESHAPINGS[name](x)
        return x + tf.cast(side(x, 0) + 10 * side(x, 1) + 100 * side(x, 2), tf.float32)

    before = build(network, [None if each else size for each, size in zip(is_open, sizes)])
    feed = {"x": weights(*sizes)}
    found, expected = evaluate(rewrite_for_ascend(before).graph, feed), evaluate(before, feed)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-5)
