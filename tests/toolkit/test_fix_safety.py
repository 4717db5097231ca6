"""A model file is data: it touches no file, and its cost has limits."""

import errno
import functools
import os
import sys

import pytest
import tensorflow.compat.v1 as tf

import ascend_mnist
from ascend_mnist.chips.atc_flags import read_flags
from ascend_mnist.fixer import api
from ascend_mnist.fixer.trials import Trial
from ascend_mnist.graph import limits
from ascend_mnist.graph.nodes import type_attr
from ascend_mnist.graph.runner import run_once
from ascend_mnist.graph.safety import UnsafeError, unsafe_nodes
from ascend_mnist.metadata.description import describe
from tests.graphs import assert_same_outputs, build, conv, sample, save
from tests.helpers import ROOT, call, cli, digests, run

pytestmark = pytest.mark.every_tensorflow


def printed(x, path):
    with tf.control_dependencies([tf.print(x, output_stream=f"file://{path}")]):
        return tf.tanh(x)


def written(x, path):
    with tf.control_dependencies([tf.write_file(str(path), "text")]):
        return tf.tanh(x)


@pytest.mark.parametrize("effect", [printed, written])
def test_a_side_effect_is_dropped_and_never_runs(fix, tmp_path, effect):
    graph = build(lambda x: effect(x, tmp_path / "touched"))
    assert_same_outputs(fix(graph).graph, build(tf.tanh))
    ascend_mnist.check(tmp_path / "in.pb")
    assert not (tmp_path / "touched").exists()


def read(x, path):
    return x + tf.cast(tf.decode_raw(tf.read_file(str(path)), tf.uint8)[0], tf.float32)


def debugged(x, path):
    urls = tf.AttrValue(list={"s": [f"file://{path}.d".encode()]})
    op = x.graph.create_op(
        "DebugIdentity", [x], attrs={"T": type_attr(x.dtype), "debug_urls": urls}
    )
    return op.outputs[0]


def mapped(x, path):
    return x + tf.raw_ops.ImmutableConst(dtype=tf.float32, shape=[], memory_region_name=str(path))


@pytest.mark.parametrize(
    ("function", "op"),
    [(read, "ReadFile"), (debugged, "DebugIdentity"), (mapped, "ImmutableConst")],
)
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_a_value_that_needs_a_file_is_refused(tmp_path, function, op, wrap):
    (tmp_path / "private").write_text("text")
    graph = build(wrap(lambda x: function(x, tmp_path / "private")))
    assert op in [node.op for node in unsafe_nodes(graph, graph.header.library)]
    path = save(graph, tmp_path / "in.pb")
    assert op in call("fix", path, "--output", tmp_path / "out.pb", status=1).stderr
    with pytest.raises(UnsafeError, match=op):
        run_once(graph, ["y"], {"x": sample(graph)})
    assert sorted(os.listdir(tmp_path)) == ["in.pb", "private"]


def test_an_op_cannot_hide_behind_a_function():
    library = tf.GraphDef().library
    library.function.add().signature.name = "WriteFile"
    by_call = tf.NodeDef(name="call", op="PartitionedCall")
    by_call.attr["f"].func.name = "ReadFile"
    nodes = [tf.NodeDef(name="a", op="WriteFile"), by_call, tf.NodeDef(name="b", op="Unknown")]
    found = {node.op for node in unsafe_nodes(nodes, library)}
    assert found == {"WriteFile", "ReadFile", "Unknown"}


def endless(x):
    return tf.while_loop(lambda x: tf.reduce_max(x) < 1e9, tf.sin, [x])


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: build(lambda x: x * tf.constant(2.0, shape=[2**28]), [1]), "128 MB"),
        (lambda: build(lambda x: tf.tile(x, [2**15, 2**15])[0], [1, 2]), "2,048 MB"),
        (lambda: build(lambda x: tf.tile(x, [1, 2**25])[:, :1], [1, None]), "2,048 MB"),
        (lambda: build(tf.tanh, [1, 20000, 20000, 1]), "256 MB"),
        (lambda: build(endless), "1 seconds"),
    ],
)
def test_a_runaway_cost_is_refused(fix, monkeypatch, make, limit):
    monkeypatch.setattr(limits, "MOST_SECONDS_WITH_A_LOOP", 1)
    assert f"limit of {limit}" in fix(make(), status=2)


def test_a_small_endless_loop_gets_less_time_than_a_large_graph():
    def seconds(function):
        graph = build(function)
        return limits.seconds_allowed(graph, graph.header.library)

    def deep(x):
        return endless(functools.reduce(lambda x, _: tf.tanh(x), range(500), x))

    assert (seconds(endless), seconds(deep), seconds(tf.tanh)) == (3, 20, 60)


@pytest.mark.parametrize("limit", ["MOST_INPUT_BYTES", "MOST_TENSOR_BYTES"])
def test_a_model_that_fits_only_with_one_row_is_compared_with_one_row(tmp_path, monkeypatch, limit):
    batches, feed = [], Trial.feed
    monkeypatch.setattr(Trial, "feed", lambda t, *rest: batches.append(t.batch) or feed(t, *rest))
    monkeypatch.setattr(limits, limit, 5000)
    path = save(build(tf.tanh, [None, 600]), tmp_path / "in.pb")
    assert ascend_mnist.fix(path, tmp_path / "out.pb").inputs[0].shape == (None, 600)
    assert set(batches) == {1}


@pytest.mark.slow
def test_a_size_that_depends_on_the_data_has_a_limit_too(tmp_path):
    def growing(x):
        size = tf.cast(tf.reduce_max(x) * 2**30, tf.int64) + 2**30
        return x + tf.reduce_sum(tf.fill([size], x[0]))

    path = save(build(growing, [4]), tmp_path / "in.pb")
    # Through a small process: Linux starts a child's peak at its parent's, and ours can be large.
    measured = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
    )
    command = [sys.executable, ROOT / "cli.py", "fix", path, "--output", tmp_path / "out.pb"]
    result = run(sys.executable, "-c", measured, *command, status=2)
    assert "limit of 2,048 MB" in result.stderr
    assert int(result.stdout) < 3 * 2**20  # in kB


def test_only_an_earlier_frozen_graph_is_replaced(tmp_path):
    path = save(build(conv), tmp_path / "in.pb")
    (tmp_path / "link.pb").symlink_to(path)
    for same in (path, tmp_path / "link.pb"):
        assert "never alters" in call("fix", path, "--output", same, status=2).stderr

    unfrozen = build(lambda x: x * tf.Variable(2.0)).to_graph_def()
    others = (b"notes", b"", unfrozen.SerializeToString(), str(build(conv).to_graph_def()).encode())
    output = tmp_path / "out.pb"
    for content in others:
        output.write_bytes(content)
        assert "is in the way" in call("fix", path, "--output", output, status=2).stderr
        assert output.read_bytes() == content

    earlier = save(build(tf.tanh), output).read_bytes()
    call("fix", path, "--output", output)
    assert output.read_bytes() != earlier


def with_state(folder):
    with tf.Graph().as_default(), tf.Session() as session:
        x, total = tf.placeholder(tf.float32, [1, 2], "x"), tf.Variable([[0.0, 0]])
        outputs = {"y": tf.identity(total.assign_add(x), "y")}
        session.run(total.initializer)
        tf.saved_model.simple_save(session, str(folder), {"x": x}, outputs)
    return folder


@pytest.mark.parametrize("trouble", ["out.pb.flags", "out.pb.json", "a full disk"])
def test_the_graph_and_the_files_beside_it_are_replaced_together(tmp_path, monkeypatch, trouble):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model, output = with_state(tmp_path / "saved"), tmp_path / "out.pb"
    call("fix", save(build(conv), tmp_path / "in.pb"), "--output", output)
    if trouble == "a full disk":
        monkeypatch.setattr(api, "write_description", no_space)
    else:
        (tmp_path / trouble).write_text("my notes")
    before = digests(tmp_path)
    call("fix", model, "--output", output, status=1 if trouble == "a full disk" else 2)
    assert digests(tmp_path) == before


def test_the_description_of_a_graph_goes_with_it(tmp_path):
    output = tmp_path / "new/out.pb"
    call("fix", with_state(tmp_path / "saved"), "--output", output)
    assert [state.input for state in describe(output).states] == ["state_0_in"]
    call("fix", save(build(conv), tmp_path / "in.pb"), "--output", output)
    assert sorted(os.listdir(output.parent)) == ["out.pb", "out.pb.flags"]
    assert "--input_shape=x:-1,6,6,2" in read_flags(output)


def test_an_abort_during_tensorflows_import_keeps_its_explanation(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import os; os.write(2, b'No AVX here'); os.abort()")
    path = save(build(conv), tmp_path / "in.pb")
    result = cli("check", path, env={"PYTHONPATH": tmp_path}, cwd=tmp_path, status=-6)
    assert "No AVX here" in result.stderr
