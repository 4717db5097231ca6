"""Loops leave as plain ops. The oracle is TensorFlow, which runs the loop itself."""

import contextlib

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import new_const
from ascend_mnist.rewrites.loops import unroll
from ascend_mnist.rewrites.pipeline import rewrite_for_ascend
from tests.graphs import evaluate, ops, weights

pytestmark = pytest.mark.every_tensorflow
both_forms = pytest.mark.parametrize("form", ["v1", "functional"])
CONTROL_FLOW = ("Enter", "Exit", "Merge", "Switch", "While", "If", "TensorArray", "TensorList")


@contextlib.contextmanager
def control_flow(form):
    switch = {True: tf.enable_control_flow_v2, False: tf.disable_control_flow_v2}
    was_functional = tf.control_flow_v2_enabled()
    switch[form == "functional"]()
    try:
        yield
    finally:
        switch[was_functional]()


def build(function, form, shape=(None, 5, 3)):
    with control_flow(form), tf.Graph().as_default() as graph:
        tf.identity(function(tf.placeholder(tf.float32, shape, "x")), "y")
    return Graph.from_graph_def(graph.as_graph_def()).pruned_to(["y"])


def assert_same(after, before, *feeds):
    for feed in feeds or [{"x": weights(batch, 5, 3, seed=batch)} for batch in (1, 4)]:
        found, expected = evaluate(after, feed), evaluate(before, feed)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def assert_plain_ops(graph):
    assert [op for op in ops(graph) if any(word in op for word in CONTROL_FLOW)] == []
    assert not graph.header.library.function


def assert_unrolls(before, *feeds):
    result = rewrite_for_ascend(before)
    assert find_loops(before) and not result.skipped
    assert_plain_ops(result.graph)
    assert_same(result.graph, before, *feeds)
    return result.graph


def repeat(count, step, x):
    return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, step(i, y)), (0, x))[1]


def by_time(x):
    return tf.transpose(x, [1, 0, 2])


def cell(h, row):
    return tf.tanh(tf.matmul(h, weights(3, 3)) + row)


def scan(x, **options):
    return tf.scan(cell, by_time(x), tf.zeros([tf.shape(x)[0], 3]) + 0 * x[:, 0], **options)


def collect(x, array, count=5, finish=lambda array: array.stack()):
    def step(i, array):
        return array.write(i, x[:, i] * tf.cast(i + 1, tf.float32))

    return finish(repeat(count, step, array))


def growing(x):
    shapes = (tf.TensorShape([]), tf.TensorShape([None, None, 3]))
    return tf.while_loop(
        lambda i, y: tf.shape(y)[1] < 30, lambda i, y: (i, tf.concat([y, y + 1], 1)), (0, x), shapes
    )[1]


def until_large(x):
    return tf.while_loop(lambda y: tf.reduce_sum(y) < 50, lambda y: tf.abs(y) * 2 + 1, [x])


def numbered_rows(x):
    """As a map, but each step needs its index."""
    count = tf.shape(x)[0]
    rows = tf.TensorArray(tf.float32, count).unstack(x)

    def step(i, array):
        return array.write(i, rows.read(i) + tf.cast(i, tf.float32))

    return repeat(count, step, tf.TensorArray(tf.float32, count)).stack()


def fixed_branch(i, y):
    return tf.cond(tf.equal(i % 2, 0), lambda: y * 2, lambda: tf.tanh(y) + 1)


LOOPS = {
    "counted": lambda x: repeat(3, lambda i, y: tf.tanh(y) + tf.cast(i, tf.float32), x),
    "no steps": lambda x: repeat(0, lambda i, y: y + 1, x),
    "count from a shape": lambda x: repeat(tf.shape(x)[1] - 1, lambda i, y: y * x, x),
    "count through a reshape": lambda x: repeat(
        tf.shape(tf.reshape(tf.tanh(x), [tf.shape(x)[0], -1, 5]))[1], lambda i, y: y * x, x
    ),
    "scan": scan,
    "scan backwards": lambda x: scan(x, reverse=True),
    "map": lambda x: tf.map_fn(tf.nn.softmax, by_time(x)),
    "fold": lambda x: tf.foldr(cell, by_time(x)),
    "one after another": lambda x: tf.map_fn(tf.tanh, scan(x)),
    "nested": lambda x: repeat(3, lambda i, y: repeat(i, lambda j, z: tf.sin(z) + y, y), x),
    "nested arrays": lambda x: tf.map_fn(lambda r: tf.map_fn(tf.tanh, tf.transpose(r)), by_time(x)),
    "branch on the counter": lambda x: repeat(4, fixed_branch, x),
    "in a fixed branch": lambda x: tf.cond(tf.shape(x)[1] > 2, lambda: scan(x), lambda: by_time(x)),
    "growing array": lambda x: collect(x, tf.TensorArray(tf.float32, 0, dynamic_size=True)),
    "joined array": lambda x: collect(x, tf.TensorArray(tf.float32, 5), 5, lambda a: a.concat()),
    "gathered array": lambda x: collect(
        x, tf.TensorArray(tf.float32, 5), 5, lambda a: a.gather([3, 0])
    ),
    "growing tensor": growing,
}


@both_forms
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_of_known_count_becomes_plain_ops(name, form):
    before = build(LOOPS[name], form)
    if not find_loops(before):  # it is inside the function of an If
        before = build(lambda x: LOOPS["counted"](LOOPS[name](x)), form)
    assert_unrolls(before)


def test_the_tensor_arrays_of_tensorflow_0_12():
    """Their ops end in V2, and an array's first flow is a constant."""
    graph_def = build(lambda x: tf.map_fn(tf.tanh, by_time(x)), "v1").to_graph_def()
    flows = [f"{node.name}:1" for node in graph_def.node if node.op == "TensorArrayV3"]
    for node in graph_def.node:
        node.op = node.op.replace("V3", "V2")
        node.input[:] = ["flow" if edge in flows else edge for edge in node.input]
        node.attr.pop("identical_element_shapes", None)
        if node.op == "Enter" and node.attr["T"].type == tf.resource:
            node.attr["T"].type = tf.string.as_datatype_enum
    graph_def.node.append(new_const("flow", np.zeros((), np.float32)))
    graph_def.versions.producer = 21
    assert_unrolls(Graph.from_graph_def(graph_def, ["y"]))


def with_lengths(x):
    """The loop that dynamic_rnn builds: it stops after the longest sequence."""
    lengths = tf.placeholder(tf.int32, [None], "lengths")
    bound = tf.minimum(5, tf.maximum(1, tf.reduce_max(lengths)))
    rows = tf.TensorArray(tf.float32, 5).unstack(by_time(x))
    outputs = tf.TensorArray(tf.float32, 5, element_shape=[2, 3])

    def step(time, outputs, h):
        h = cell(h, rows.read(time))
        return time + 1, outputs.write(time, h), h

    time, outputs, h = tf.while_loop(
        lambda time, *_: time < bound, step, (0, outputs, x[:, 0]), maximum_iterations=5
    )
    return outputs.stack() + 3 * h + tf.cast(time, tf.float32)


@both_forms
def test_a_loop_that_stops_at_the_longest_sequence(form):
    feeds = [{"x": weights(2, 5, 3), "lengths": each} for each in ([0, 0], [3, 2], [1, 5], [9, 1])]
    assert_unrolls(build(with_lengths, form, (2, 5, 3)), *feeds)


MAPS = {
    "norm": lambda x: tf.map_fn(lambda row: row / (tf.norm(row) + 1), x),
    "two to two": lambda x: tf.add(
        *tf.map_fn(lambda rows: (tf.nn.softmax(rows[1]), rows[0] - tf.reduce_mean(x)), (x, x * 2))
    ),
    "around a scan": lambda x: tf.map_fn(tf.sin, by_time(scan(tf.map_fn(tf.tanh, x)))),
}


@both_forms
@pytest.mark.parametrize("name", MAPS)
def test_a_map_over_a_fixed_batch_unrolls(name, form):
    assert_unrolls(build(MAPS[name], form, (2, 5, 3)), {"x": weights(2, 5, 3)})


@both_forms
@pytest.mark.parametrize(
    "look_up",
    [
        lambda ids, i: tf.gather(weights(10), ids[i]),
        lambda ids, i: tf.gather_nd(weights(10), [ids[i]]),
        lambda ids, i: tf.constant(weights(10))[ids[i] * 3 - 10],
        lambda ids, i: tf.reduce_sum(tf.constant(weights(10, 4))[ids[i] * 3 - 10, 1:3] * [1, 2]),
        lambda ids, i: tf.cast(12 // (ids[i] + 1), tf.float32),
        lambda ids, i: tf.cast(2 ** ids[i], tf.float32),
        lambda ids, i: tf.gather(tf.cast(ids[:2], tf.float32), i),
    ],
)
def test_a_skipped_step_does_not_fail_on_the_padding(look_up, form):
    def network(x):
        ids = tf.cast(x, tf.int32)
        end = tf.minimum(4, tf.reduce_sum(tf.cast(ids >= 0, tf.int32)))
        return repeat(end, lambda i, total: total + look_up(ids, i), 0.0)

    assert_unrolls(build(network, form, [4]), {"x": [4, 5, -1, -1]}, {"x": [-1] * 4})


@both_forms
@pytest.mark.parametrize(
    "risky",
    [
        lambda k: tf.cond(k < 5, lambda: tf.gather(weights(10), k), lambda: 1.0),
        lambda k: tf.cast(tf.range(k), tf.float32),
        lambda k: tf.ones([k]),
        lambda k: tf.tile([2.0], [k]),
        lambda k: tf.nn.top_k(weights(10), k).values,
        lambda k: tf.slice(weights(10), [1], [2 * k]),
    ],
)
def test_a_loop_stays_rather_than_fail_in_a_skipped_step(risky, form):
    def network(x):
        ids = tf.cast(x, tf.int32)
        end = tf.minimum(4, tf.reduce_sum(tf.cast(ids >= 0, tf.int32)))
        return repeat(end, lambda i, total: total + tf.reduce_sum(risky(ids[i])), 0.0)

    before = build(network, form, [4])
    assert_same(rewrite_for_ascend(before).graph, before, {"x": [4, 2, -1, -1]})


@both_forms
def test_a_skipped_step_does_not_fail_in_its_condition(form):
    def network(x):
        def goes_on(i):
            return i < tf.minimum(3, tf.gather([3, 1], tf.cast(x[i], tf.int32)))

        return tf.while_loop(goes_on, lambda i: i + 1, [0])

    assert_unrolls(build(network, form, [4]), {"x": [0, 1, -1, -1]})


@both_forms
def test_a_weight_is_not_copied_for_each_step(form):
    def step(_, y):
        return tf.tanh((tf.matmul(y, weights(3, 3)) + weights(3)) * 0.2)

    after = assert_unrolls(build(lambda x: repeat(20, step, x[:, 0]), form))
    kernels = {node.input[1] for node in after.of_type("MatMul")}
    assert (ops(after)["MatMul"], len(kernels)) == (20, 1)


@both_forms
def test_a_branch_on_the_data_stays_in_each_step(form):
    def step(_, y):
        return y + tf.cond(
            tf.reduce_sum(y) > 0, lambda: tf.constant(-1.0), lambda: tf.constant(0.7)
        )

    before = build(lambda x: repeat(4, step, x), form)
    after = rewrite_for_ascend(before).graph
    assert not find_loops(after)
    assert_same(after, before)


@both_forms
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (until_large, "depends on the data"),
        (numbered_rows, '--input_shape "x:1,5,3"'),
        (lambda x: tf.scan(tf.add, x), '--input_shape "x:1,5,3"'),
        (lambda x: repeat(2, lambda i, y: tf.reshape(until_large(y), [-1, 5, 3]), x), "the data"),
    ],
)
def test_a_loop_that_must_stay_keeps_its_form_and_says_why(function, reason, form):
    before = build(lambda x: tf.reshape(function(LOOPS["counted"](x)), [-1]), form)
    result = rewrite_for_ascend(before)
    (loop,) = find_loops(result.graph)
    assert loop.is_v1 == (form == "v1") == ("Enter" in ops(result.graph))
    assert reason in result.skipped[loop.name]
    assert_same(result.graph, before)


@both_forms
@pytest.mark.parametrize(("limit", "unit"), [("MOST_UNROLLED_NODES", " nodes"), ("MOST_STEPS", "")])
def test_a_loop_past_the_limit_stays(form, monkeypatch, limit, unit):
    monkeypatch.setattr(unroll, limit, 100)
    result = rewrite_for_ascend(build(lambda x: repeat(10**9, lambda i, y: tf.tanh(y), x), form))
    (loop,) = find_loops(result.graph)
    assert f"limit of 100{unit}." in result.skipped[loop.name]


@both_forms
def test_a_loop_that_the_data_may_skip_stays(form):
    before = build(lambda x: tf.cond(x[0, 0, 0] > 0, lambda: scan(x), lambda: by_time(x)), form)
    after = rewrite_for_ascend(before).graph
    assert_same(after, before, {"x": np.ones((2, 5, 3))}, {"x": -np.ones((2, 5, 3))})


STEPS = {
    "tanh": lambda i, y, x: tf.tanh(y),
    "counter": lambda i, y, x: y + tf.cast(i, tf.float32),
    "input": lambda i, y, x: y * x,
    "row": lambda i, y, x: y + x[:, i : i + 1],
    "fixed branch": lambda i, y, x: fixed_branch(i, y),
    "live branch": lambda i, y, x: tf.cond(y[0, 0, 0] > 0, lambda: y - x, lambda: tf.cos(y)),
    "inner loop": lambda i, y, x: repeat(i, lambda j, z: tf.sin(z) + x, y),
    "inner scan": lambda i, y, x: by_time(scan(y)),
}


@settings(max_examples=12)
@given(
    names=st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=3),
    count=st.integers(0, 4),
    form=st.sampled_from(["v1", "functional"]),
)
def test_random_loops_keep_their_outputs(names, count, form):
    def network(x):
        def step(i, y):
            for name in names:
                y = STEPS[name](i, y, x)
                y.set_shape(x.shape)
            return y

        return repeat(count, step, x)

    before = build(network, form)
    after = rewrite_for_ascend(before).graph
    assert not find_loops(after)
    assert_same(after, before)
