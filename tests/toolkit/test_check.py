"""`check`: what it finds, what it lets pass, and the files that it tells apart."""

import json
import shutil

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.keras import layers

import ascend_mnist
from ascend_mnist.checker import check_graph
from ascend_mnist.errors import InputError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.rewrites.pipeline import rewrite_for_ascend
from tests.graphs import batch_norm, build, conv, load, save, weights
from tests.helpers import call, doc_blocks, reference

pytestmark = pytest.mark.every_tensorflow


@pytest.fixture
def check(tmp_path):
    def report(graph, *flags, status=0):
        path = save(graph, tmp_path / "graph.pb")
        return json.loads(call("check", path, "--json", *flags, status=status).stdout)

    return report


def has(report, level, words):
    return any(f["level"] == level and words in f["reason"] for f in report["findings"])


def accuracy(x):
    labels = tf.placeholder(tf.int64, [None], "labels")
    scores = tf.nn.softmax(tf.matmul(tf.reshape(x, [-1, 72]), weights(72, 4)), name="scores")
    return tf.reduce_mean(tf.cast(tf.equal(tf.argmax(scores, 1), labels), tf.float32))


def normalised(axes):
    return lambda x: tf.nn.batch_normalization(
        x, *tf.nn.moments(x, axes, keep_dims=True), 0, 1, 1e-3
    )


@pytest.mark.parametrize(
    ("function", "level", "words"),
    [
        (lambda x: tf.nn.dropout(x, rate=0.5), "error", "Dropout is live"),
        (lambda x: batch_norm(x, is_training=True), "error", "training mode"),
        (normalised([0, 1, 2]), "error", "training mode"),
        (lambda x: layers.BatchNormalization()(x, training=True), "error", "training mode"),
        (lambda x: x * tf.Variable(1.0), "error", "unfrozen"),
        (accuracy, "error", "needs labels: labels"),
        (lambda x: tf.function(tf.tanh)(x), "error", "calls a function"),
        (lambda x: x[:, :0] * 2, "error", "size of 0"),
        (lambda x: tf.add_n(tf.split(x, [3, 3, -1], 1)[:2]), "error", "size of 0"),
        (lambda x: tf.argmax(x, 1), "warning", "int64"),
        (lambda x: x * 1e5, "warning", "Constants reach 1e+05"),
        (lambda x: x * 6e4 * 6e4, "warning", "past float16's"),
        (lambda x: x + tf.random.normal([2]), "warning", "is random"),
        (lambda x: tf.cond(x[0, 0, 0, 0] > 0, lambda: x, lambda: -x), "warning", "v1 branch"),
        (lambda x: tf.square(x) * 300, "warning", "pixels from 0 to 255"),
        (normalised([1, 2]), "warning", "LayerNorm"),
        (normalised([3]), "warning", "LayerNorm"),
        (lambda x: tf.raw_ops.InTopK(predictions=x[0, 0], targets=[0] * 6, k=1), "warning", "name"),
    ],
)
def test_a_fault_is_found_at_its_level(check, function, level, words):
    report = check(build(function), status=int(level == "error"))
    assert has(report, level, words), report["findings"]
    assert all(finding["node"] and finding["cure"] for finding in report["findings"])


@pytest.mark.parametrize("shape", [[None, 784], [None, 28, 28]])
def test_flat_pictures_are_tried_up_to_255(check, shape):
    report = check(build(lambda x: tf.square(x) * 300, shape))
    assert has(report, "warning", "pixels from 0 to 255")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tf.nn.leaky_relu(batch_norm(conv(x))) + 1,
        lambda x: tf.concat(tf.split(x, [2, 4], 1), 1),
        normalised([1, 2]),  # instance norm
        lambda x: tf.image.per_image_standardization(x[0]),
        lambda x: tf.nn.avg_pool2d(tf.tile(x, [1, 9, 9, 1]), 54, 1, "VALID"),  # global
        lambda x: tf.reshape(x, [-1, 3, 4, 3, 2]) * weights(3, 2),
        lambda x: conv(x) * tf.placeholder(tf.float32, [None, 6, 6, 1], "mask"),
    ],
)
def test_a_graph_that_converts_has_no_findings(check, function):
    assert check(rewrite_for_ascend(build(function)).graph)["findings"] == []


def attention_block(x):
    scores = tf.nn.softmax(tf.einsum("bqd,bkd->bqk", x, x) / 4)
    x += tf.matmul(scores, x)
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    x = centred * tf.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-3)
    return x * (1 + tf.erf(x / 2**0.5)) / 2


def masked_attention(ids):
    rows = tf.gather(weights(50, 16), tf.cast(ids, tf.int32))
    mask = (1 - tf.placeholder(tf.float32, [None, 1, 8], "mask")) * -1e4
    return tf.matmul(tf.nn.softmax(tf.matmul(rows, rows, adjoint_b=True) + mask), rows)


def large_variance(x):
    variance = tf.identity(tf.constant([2e5, 3e5]))
    ones = tf.ones([2])
    fused, _, _ = tf.nn.fused_batch_norm(x, ones, ones, ones, variance, is_training=False)
    return fused * tf.rsqrt(variance + 1e-3)


def mobile_block(x):
    x = tf.nn.depthwise_conv2d(
        tf.pad(x, [[0, 0], [0, 1], [0, 1], [0, 0]]), weights(3, 3, 3, 1), [1, 2, 2, 1], "VALID"
    )
    x = tf.nn.relu6(batch_norm(conv(tf.minimum(x, 3e38), size=1)))
    return tf.nn.softmax(tf.matmul(tf.reduce_mean(x, [1, 2]), weights(3, 5)))


@pytest.mark.parametrize("chip", ["Ascend310", "Ascend310B4", "Ascend910B1"])
@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (attention_block, [None, 8, 16]),
        (attention_block, [None, 8, 3]),
        (masked_attention, [None, 8]),
        (lambda sound: tf.square(sound) * 300, [None, 512]),  # these are no pixels
        (lambda ids: tf.gather(weights(50, 4), tf.cast(ids, tf.int32)), [None, 8]),
        (large_variance, [None, 4, 4, 2]),
        (mobile_block, [None, 8, 8, 3]),
    ],
)
def test_usual_networks_get_no_warning_as_they_are(check, function, shape, chip):
    graph = build(function, shape)
    for node in graph.of_type("Conv2D"):  # as an early TensorFlow 1 wrote it
        del node.attr["explicit_paddings"], node.attr["dilations"]
    report = check(graph, "--soc_version", chip)
    assert (report["findings"], report["notes"], report["ai_cpu_ops"]) == ([], [], {})


def test_repeats_are_counted(check, tmp_path):
    graph = build(lambda x: tf.add_n([tf.tanh(x * (1e5 + i)) for i in range(40)]))
    for node in graph.of_type("Tanh"):
        node.op = "Mystery"
    assert [len(finding["nodes"]) for finding in check(graph, status=1)["findings"]] == [40, 40]
    text = call("check", tmp_path / "graph.pb", status=1).stdout
    assert "At: 40 nodes, such as Tanh" in text
    assert "1 error(s), 1 warning(s)" in text


def endless_rnn(x):
    def step(i, rows):
        return i + 1, rows.write(i, tf.tanh(x[0, 0]))

    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return tf.while_loop(lambda i, _: x[0, 0, 0, 0] > -1, step, [0, rows])[1].stack()


def test_a_v1_loop_gets_one_finding_with_huaweis_route(check):
    (finding,) = check(build(endless_rnn))["findings"]
    assert len(finding["nodes"]) == 1
    assert "xlacompile" in finding["cure"] and "func2graph.py" in finding["cure"]


def test_a_functional_loop_gets_one_finding_and_its_body_is_checked(check):
    def loop(x):
        body = tf.function(lambda v: [tf.tanh(v)]).get_concrete_function(x)
        condition = tf.function(lambda v: tf.reduce_sum(v) > 1).get_concrete_function(x)
        return tf.raw_ops.While(input=[x], cond=condition, body=body)[0]

    graph = build(loop)
    (finding,) = check(graph)["findings"]
    assert "func2graph.py" in finding["cure"] and "xlacompile" not in finding["cure"]
    for function in graph.header.library.function:
        for node in function.node_def:
            node.op = node.op.replace("Tanh", "Mystery")
    assert has(check(graph, status=1), "error", "does not know the op Mystery")


@pytest.mark.parametrize(
    ("function", "multiply_adds"),
    [
        (conv, 6 * 6 * 3 * (3 * 3 * 2)),
        (lambda x: tf.nn.depthwise_conv2d(x, weights(3, 3, 2, 4), [1] * 4, "VALID"), 4 * 4 * 8 * 9),
        (lambda x: tf.nn.conv2d_transpose(x, weights(3, 3, 5, 2), [1, 12, 12, 5], 2), 72 * 9 * 5),
        (lambda x: tf.matmul(x[0, 0], weights(6, 7), transpose_a=True), 2 * 7 * 6),
        (lambda x: tf.matmul(x, x, adjoint_b=True), 6 * 6 * 6 * 2),
        (lambda x: tf.einsum("bhwc,cd->bhwd", x, tf.constant(weights(2, 5))), 36 * 5 * 2),
    ],
)
def test_multiply_adds_are_those_of_one_picture(check, function, multiply_adds):
    assert check(build(function))["multiply_adds"] == multiply_adds


def test_a_loops_multiply_adds_are_not_counted_as_one_step(check):
    def loop(x):
        return tf.while_loop(lambda _: True, lambda v: v @ weights(2, 2), [x], maximum_iterations=9)

    assert check(build(loop, [1, 2]))["multiply_adds"] is None


def test_quantised_weights_count_with_their_own_size(check):
    table = np.ones((30, 20), np.int8)
    report = check(build(lambda x: x @ tf.cast(tf.constant(table), tf.float32) * 0.1, [1, 30]))
    assert (report["weights"], report["weight_bytes"]) == (600 + 1, 600 + 4)


@pytest.mark.parametrize("given", ["", "b:1,2", "b:1,2;x:1,2", "b:1,2;gain:;x:1,2"])
def test_inputs_keep_the_order_of_the_file_with_scalars_in_their_place(tmp_path, given):
    def function(x):
        gain, b = tf.placeholder(tf.float32, [], "gain"), tf.placeholder(tf.float32, [1, 2], "b")
        return b * gain - x

    graph_def = build(function, [1, 2]).to_graph_def()
    nodes = sorted(graph_def.node, key=lambda node: node.op == "Placeholder")  # readers first
    graph_def = tf.GraphDef(node=nodes, versions=graph_def.versions)
    report = ascend_mnist.check(graph_def, input_shape=given)
    assert [each.name for each in report.inputs] == ["x", "gain", "b"]
    assert report.graph_flags() == ["--soc_version=Ascend310", "--input_shape=x:1,2;gain:;b:1,2"]


def test_layers_lists_each_node_with_its_work_and_place(check, tmp_path):
    def function(x):
        kernel = tf.identity(weights(3, 3, 2, 2))
        for name in ("first", "second"):
            x = tf.nn.conv2d(x, kernel, 1, "SAME", name=name)
        return tf.roll(x, 1, 1)

    rows = [list(row.values()) for row in check(build(function), "--layers")["layers"]]
    assert rows == [
        ["x", "Placeholder", [1, 6, 6, 2], 0, 0, ""],
        ["first", "Conv2D", [1, 6, 6, 2], 36, 72 * 18, "AI Core"],
        ["second", "Conv2D", [1, 6, 6, 2], 0, 72 * 18, "AI Core"],
        ["Roll", "Roll", [1, 6, 6, 2], 0, 0, "AI CPU"],
        ["y", "Identity", [1, 6, 6, 2], 0, 0, ""],
    ]
    text = call("check", tmp_path / "graph.pb", "--layers").stdout
    assert " ".join(text.splitlines()[2].split()) == "first Conv2D [1, 6, 6, 2] 36 1,296 AI Core"
    assert "Netron" in text


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x: tf.argmax(x, 1), "End the model with tf.cast"),
        (lambda x: x * 1e5, "Scale it down"),
        (endless_rnn, "Run Huawei's xlacompile"),
    ],
)
def test_advice_after_fix_leaves_out_what_fix_has_tried(function, advice):
    graph_def = build(function).to_graph_def()
    assert "un fix" in check_graph(graph_def).findings[0].advice
    assert check_graph(graph_def, after_fix=True).findings[0].advice.startswith(advice)


def test_strict_makes_a_warning_fail(check):
    graph = build(lambda x: x * 1e5)
    assert check(graph)["ok"]
    assert not check(graph, "--strict", status=1)["ok"]
    assert check(build(conv), "--strict")["ok"]


def nchw_layer(x):
    return tf.nn.conv2d(x, weights(1, 1, 3, 3), 1, "SAME", data_format="NCHW")


@pytest.mark.parametrize(
    ("function", "is_channels_first"),
    [
        (lambda x: nchw_layer(tf.pad(x / 255 - 1, [[0, 0], [0, 0], [1, 1], [1, 1]])), True),
        (lambda x: conv(tf.transpose(x, [0, 2, 3, 1])), True),
        (lambda x: nchw_layer(tf.transpose(x, [0, 3, 1, 2])), False),
        (conv, False),
    ],
)
def test_the_input_format_is_found_behind_other_ops(check, function, is_channels_first):
    report = check(build(function, [1, 3, 3, 3]))
    assert ("--input_format=NCHW" in report["command"]) == is_channels_first


def test_naming_an_inner_node_cuts_the_graph_there(check):
    graph = build(lambda x: tf.tanh(tf.identity(tf.strings.to_number(x), "cut")), [2], tf.string)
    report = check(graph, "--input_shape=cut:2")
    assert (report["findings"], report["input_shape"]) == ([], "cut:2")


def test_a_graph_with_no_output_is_an_error(check):
    assert has(check(build(tf.tanh).pruned_to(["x"]), status=1), "error", "looks like an output")


def test_nothing_that_touches_a_file_runs(check, tmp_path):
    def printing(x):
        write = tf.raw_ops.PrintV2(input="hello", output_stream=f"file://{tmp_path}/printed")
        with tf.control_dependencies([write]):
            return tf.tanh(x)

    (note,) = check(build(printing))["notes"]
    assert "PrintV2" in note
    assert not (tmp_path / "printed").exists()


def test_huge_sizes_in_a_tiny_file_meet_a_limit(check, tmp_path):
    (note,) = check(build(conv, [1, 4000, 4000, 64]))["notes"]
    assert "limit of 1,024 MB" in note
    (note,) = check(build(lambda x: x @ x, [5000, 5000]))["notes"]
    assert "limit of 100,000,000,000 multiply-adds" in note
    graph = build(lambda x: x + tf.constant(1.0, shape=[2], name="c"))
    graph["c"].attr["value"].tensor.tensor_shape.dim[0].size = 2**28
    assert "limit of 128 MB" in call("check", save(graph, tmp_path / "g.pb"), status=2).stderr


def test_the_manuals_python_prints_the_report(tmp_path, monkeypatch, capsys):
    save(build(lambda x: tf.argmax(x, 1)), tmp_path / "model.pb")
    monkeypatch.chdir(tmp_path)
    (code,) = (code for code in doc_blocks("docs/converting.md", "python") if ".check(" in code)
    exec(code)
    finding, ends = capsys.readouterr().out.splitlines()  # so check itself printed nothing
    assert finding.startswith("('y',) This output is int64")
    assert "name='x', dtype='float32', shape=(None, 6, 6, 2)" in ends
    assert ends.endswith("--output=output/model --soc_version=Ascend310B4 --input_shape=x:1,6,6,2")


@pytest.mark.parametrize(
    ("graph", "keywords", "words"),
    [
        ("absent.pb", {}, "does not exist"),
        (tf.GraphDef(), {}, "no nodes"),
        (layers.Dense(1), {}, "ascend_mnist.fix"),
        (build(conv).to_graph_def(), {"soc_version": "310P3"}, "Did you mean Ascend310P3"),
        (build(conv).to_graph_def(), {"target": "onnx"}, "atc or omg"),
    ],
    ids=range(5),
)
def test_the_api_raises_for_what_it_cannot_judge(graph, keywords, words):
    with pytest.raises(InputError, match=words):
        ascend_mnist.check(graph, **keywords)


def test_all_findings_come_at_once_with_the_converters_codes(check):
    graph = build(lambda x: tf.tanh(tf.nn.dropout(tf.matmul(x, weights(2, 2)), rate=0.5)), [1, 2])
    graph["Tanh"].op = "Mystery"
    del graph["MatMul"].attr["transpose_a"]
    report = check(graph, status=1)
    errors = {f["node"]: f["converter_error"] for f in report["findings"] if f["level"] == "error"}
    assert len(errors) == 3
    assert errors["Tanh"] == "E10501"
    assert has(report, "error", "lacks transpose_a")


def test_a_broken_structure_is_reported(tmp_path):
    graph_def = build(lambda x: tf.tanh(x) * 2).to_graph_def()
    graph_def.node.add(name="Tanh", op="Relu", input=["x"])
    graph_def.node.add(name="lost", op="Relu", input=["nowhere"])
    graph_def.node.add(name="short", op="Mul", input=["x"])
    (tmp_path / "g.pb").write_bytes(graph_def.SerializeToString())
    output = call("check", tmp_path / "g.pb", status=1).stdout
    assert all(code in output for code in ("E13009", "E12009", "E13014"))


@pytest.mark.parametrize(
    ("shape", "flags", "expected"),
    [
        ([None, 5], [], "x:1,5"),
        ([10, 5], [], "x:10,5"),
        (None, [], None),
        ([None, None, 3], [], None),
        (None, ["--input_shape", "x:0:2,3"], "x:2,3"),
    ],
)
def test_the_input_shape_is_worked_out_or_asked_for(check, shape, flags, expected):
    report = check(build(tf.tanh, shape), *flags)
    assert report["input_shape"] == expected
    assert has(report, "warning", "cannot work out its shape") == (expected is None)


def test_omg_refuses_more_than_atc(check):
    graph = build(lambda x: tf.nn.leaky_relu(tf.reshape(x, [-1, 3, 4, 3, 2]) * weights(3, 2)))
    report = check(graph, "--target", "omg", status=1)
    assert has(report, "error", "does not know the op LeakyRelu")
    assert has(report, "error", "cannot broadcast")
    assert has(report, "warning", "four dimensions")


def test_the_report_lists_the_ends_and_closes_with_the_command(tmp_path):
    path = save(build(conv), tmp_path / "g.pb")
    lines = call("check", path).stdout.splitlines()
    assert lines[:2] == ["Input   x  float32 [?, 6, 6, 2]", "Output  y  float32 [?, 6, 6, 3]"]
    assert lines[2:4] == [
        "Weights 54 numbers, 216 bytes in this graph",
        "Work    1,944 multiply-adds in one run",
    ]
    assert lines[-1].endswith("--soc_version=Ascend310 --input_shape=x:1,6,6,2")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (build(conv).to_graph_def().SerializeToString()[:150], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"<!DOCTYPE html>", "HTML page"),
        (np.random.RandomState(0).bytes(999), "not a TensorFlow graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("verb", ["check", "fix"])
def test_a_file_that_is_no_graph_gets_one_line(tmp_path, verb, content, cause):
    (tmp_path / "a.pb").write_bytes(content)
    flags = ["--output", tmp_path / "b.pb"] if verb == "fix" else []
    (line,) = call(verb, tmp_path / "a.pb", *flags, status=2).stderr.splitlines()
    assert cause in line


def test_a_saved_model_is_known_under_any_name(small_model, tmp_path):
    shutil.copy(small_model / "trainsaver/saved_model.pb", tmp_path / "frozen.pb")
    assert "is a SavedModel" in call("check", tmp_path / "frozen.pb", status=2).stderr


def test_a_file_past_2_gb_is_refused_unread(tmp_path):
    with (tmp_path / "huge.pb").open("wb") as file:
        file.truncate(2**31)
    assert "limit of 2 GB" in call("check", tmp_path / "huge.pb", status=2).stderr


@pytest.mark.slow
def test_a_chain_deeper_than_pythons_recursion_limit(check, tmp_path):
    graph = build(tf.identity, [None, 2])
    names = ["x", *(f"n{index}" for index in range(3_000))]
    chain = [
        tf.NodeDef(
            name=name, op=("Identity", "Relu")[i % 2], input=[names[i]], attr=graph["y"].attr
        )
        for i, name in enumerate(names[1:])
    ]
    assert check(Graph([*chain[::-1], graph["x"]], (), graph.header))["ok"]
    call("fix", tmp_path / "graph.pb", "--output", tmp_path / "fixed.pb")
    assert len(load(tmp_path / "fixed.pb").nodes) == 1_501


@pytest.mark.parametrize(
    ("name", "status", "diagnosis"),
    [
        ("graph_only_with_variables", 1, "unfrozen"),
        ("text_graphdef_named_pb", 1, "needs the binary form"),
        ("savedmodel_renamed", 2, "is a SavedModel"),
        ("savedmodel_proto", 2, "is a SavedModel"),
    ],
)
def test_public_files_that_are_not_frozen(name, status, diagnosis):
    result = call("check", reference(f"not-frozen/{name}.pb"), status=status)
    assert diagnosis in result.stdout + result.stderr
