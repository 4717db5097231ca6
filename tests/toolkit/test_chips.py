"""Chip names, the op table, and what `check` says for each chip."""

import csv
import shlex

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from ascend_mnist.checker import check
from ascend_mnist.chips import (
    FAMILIES,
    find_chip,
    has_float32_kernel,
    is_on_adapter_list,
    op_support,
)
from ascend_mnist.errors import InputError
from tests.graphs import build, conv, save, weights
from tests.helpers import ROOT, call, reference

pytestmark = pytest.mark.every_tensorflow


def report_of(function, chip="Ascend310", shape=(1, 6, 6, 2), dtype=tf.float32):
    return check(build(function, shape, dtype).to_graph_def(), soc_version=chip)


def summary(report):
    return [(finding.level, finding.node) for finding in report.findings]


@pytest.mark.parametrize(
    ("given", "suggested"),
    [
        ("310B4", "Ascend310B4?"),
        ("ascend310p3", "Ascend310P3?"),
        ("Ascend 910B4-1", "Ascend910B4-1?"),
        ("Ascend310B", "Ascend310B1 or Ascend310B2 or Ascend310B3 or Ascend310B4?"),
        ("910B", "Ascend910B1 or"),
        ("Ascend310P9", "Ascend310P1 or Ascend310P3"),
    ],
)
def test_a_wrong_name_gets_the_right_one(given, suggested, tmp_path):
    result = call("check", tmp_path / "unread.pb", "--soc_version", given, status=2)
    assert f"Did you mean {suggested}" in result.stderr


def test_names_lead_to_their_family():
    assert find_chip("Ascend910B").family == "910"  # not the family of Ascend910B1
    assert find_chip("Ascend910B1").family == "910B"
    for name in ("Ascend950PR_9579", "Ascend950PR_957bx", "Ascend950DT_95A1", "Ascend350_354f"):
        assert find_chip(name).family == "950"
    with pytest.raises(InputError, match="We know Ascend310, Ascend310B1"):
        find_chip("RTX4090")


def test_the_manual_lists_every_name():
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    assert [name for name in " ".join(FAMILIES.values()).split() if name not in manual] == []


@pytest.mark.parametrize(
    ("op", "chips"),
    [
        ("Conv2D", "310B4 910B1"),
        ("DepthwiseConv2dNative", "310B4 910B1"),
        ("MaxPool", "310 310B4 310P3 910A 910B1"),  # on the AI CPU, if not on the AI Core
        ("Reshape", "310 310B4 310P3 910A 910B1"),
    ],
)
def test_which_chips_can_keep_float32(op, chips):
    names = ("310", "310B4", "310P3", "910A", "910B1")
    assert [n for n in names if has_float32_kernel(op, find_chip(f"Ascend{n}"))] == chips.split()


def test_the_op_table_agrees_with_its_source():
    with reference("ascend/ops.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            op, support = row["op"], op_support(row["op"])
            is_mapped = row["today"] in ("mapped", "listed") and op != "RefMerge"
            assert (support.parser == "mapped") == is_mapped, op
            assert is_on_adapter_list(op) == ("A81" in row["evidence"]), op
            assert support.ai_cpu == (row["aicpu"] == "yes"), op
            families = {family for family in FAMILIES if row.get(f"core_{family}", "-") != "-"}
            assert set(support.ai_core) - {"950"} == families, op


@pytest.mark.parametrize("op", ["SegmentMean", "SegmentMin", "SegmentProd"])
def test_an_op_that_the_parser_dropped_is_an_error_with_its_replacement(op):
    report = report_of(lambda x: getattr(tf.raw_ops, op)(data=x, segment_ids=[0]), "Ascend910B1")
    (error,) = report.errors
    assert (error.node, error.converter_error) == (op, "E10501")
    assert f"unsorted_segment_{op[7:].lower()}" in error.advice


def test_a_missing_kernel_is_an_error_only_on_that_chip():
    def patches(x):
        return tf.extract_volume_patches(x, [1, 2, 2, 2, 1], [1] * 5, "VALID", name="patches")

    shape = (1, 4, 4, 4, 1)
    assert summary(report_of(patches, "Ascend310P3", shape)) == []
    assert summary(report_of(patches, "Ascend310B4", shape)) == [("error", "patches")]


@pytest.mark.skipif(not hasattr(tf.raw_ops, "Erfinv"), reason="this TensorFlow has no Erfinv")
def test_an_op_of_the_same_name_needs_a_kernel_too():
    def erfinv(x):
        return tf.raw_ops.Erfinv(x=x)

    assert not report_of(erfinv, "Ascend310P3").errors
    assert "no kernel for Erfinv" in report_of(erfinv, "Ascend310B4").errors[0].reason


def large_kernel(x):
    return tf.nn.conv2d(x, weights(1, 300, 2, 1), 1, "SAME")


def padded_depthwise(x):
    graph = tf.nn.depthwise_conv2d_native(x, weights(3, 3, 2, 1), [1] * 4, "VALID")
    graph.op._set_attr("padding", tf.AttrValue(s=b"EXPLICIT"))
    return graph


@pytest.mark.parametrize(
    ("function", "chip", "level", "words"),
    [
        (large_kernel, "Ascend310P3", "warning", "kernel size is 300"),
        (large_kernel, "Ascend310B4", None, ""),
        (lambda x: tf.nn.conv2d(x, weights(1, 1, 2, 2), 64, "SAME"), "Ascend310", "warning", "64"),
        (lambda x: conv(tf.tile(x, [1, 1, 700, 1])), "Ascend310", "warning", "probably convert"),
        (
            lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], 1, "VALID"),
            "Ascend910B1",
            "error",
            "channels",
        ),
        (padded_depthwise, "Ascend910B1", "error", "EXPLICIT"),
        (lambda x: tf.cast(x, tf.bfloat16) * 2, "Ascend310P3", "warning", "no bfloat16 kernel"),
        (lambda x: tf.cast(x, tf.bfloat16) * 2, "Ascend910B1", None, ""),
        (lambda x: tf.cast(x, tf.float64) * 2, "Ascend910B1", "warning", "no float64 kernel"),
    ],
)
def test_limits_and_types_follow_the_chip(function, chip, level, words):
    findings = report_of(function, chip).findings
    assert [finding.level for finding in findings] == ([level] if level else [])
    assert all(words in finding.reason for finding in findings)


def test_a_type_with_no_kernel_is_named():
    resize = report_of(lambda x: tf.image.resize_bilinear(x, [9, 9], name="r"), dtype=tf.uint8)
    assert summary(resize) == [("warning", "r")]
    assert "no uint8 kernel for ResizeBilinear" in resize.warnings[0].reason
    wide = np.ones((1, 1, 2, 2))
    double = report_of(lambda x: tf.nn.conv2d(tf.cast(x, tf.float64), wide, 1, "SAME"))
    assert summary(double) == [("error", "Conv2D")]  # the AI CPU has no Conv2D


def large_pool(x):
    return tf.nn.max_pool2d(tf.tile(x, [1, 9, 9, 1]), 21, 1, "VALID")


@pytest.mark.parametrize(
    ("function", "chip", "expected"),
    [
        (lambda x: tf.roll(tf.roll(x, 1, 1), 1, 2), "Ascend310B4", {"Roll": 2}),
        (lambda x: tf.unstack(x > 0, axis=1)[0], "Ascend310B4", {"Unpack": 1}),
        (lambda x: tf.unstack(x, axis=1)[0] > 0, "Ascend310B4", {}),
        (large_pool, "Ascend310", {"MaxPool": 1}),
        (large_pool, "Ascend310P3", {}),
        (
            lambda x: tf.nn.avg_pool2d(tf.tile(x, [1, 12, 1, 1]), 1, 65, "SAME"),
            "Ascend310",
            {"AvgPool": 1},
        ),
        (lambda x: tf.nn.top_k(tf.tile(x, [1, 99, 9, 2]), 3)[0], "Ascend310P3", {"TopKV2": 1}),
        (lambda x: tf.nn.top_k(tf.tile(x, [1, 99, 9, 2]), 3)[0], "Ascend910B1", {}),
        (lambda x: x * tf.roll([1.0, 2.0], 1, 0), "Ascend310B4", {}),  # atc folds it
    ],
)
def test_an_op_on_the_ai_cpu_is_only_a_matter_of_speed(function, chip, expected, tmp_path):
    report = report_of(function, chip)
    assert (report.ai_cpu_ops, report.findings) == (expected, [])
    text = call("check", save(build(function), tmp_path / "g.pb"), "--soc_version", chip).stdout
    assert ("AI CPU" in text) == bool(expected)


def count_of(x):
    return tf.reduce_sum(tf.cast(x > 0.5, tf.int32))


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: tf.unique(tf.boolean_mask(x, x > 0.5))[0], "Where"),  # only where it begins
        (lambda x: tf.unique(tf.reshape(x, [-1]))[0], "Unique"),
        (lambda x: tf.reshape(x, [-1])[: count_of(x)], "StridedSlice"),
        (lambda x: tf.range(count_of(x)), "Range"),
        (lambda x: tf.fill([count_of(x)], 1.0), "Fill"),
        (lambda x: tf.image.non_max_suppression(x[0, :, :4, 0], x[0, 0, :, 1], 3), "NonMaxSupp"),
        (lambda x: tf.reshape(x, tf.shape(x) // [1, 2, 1, 1] * [1, 1, 2, 1]), None),
        (lambda x: tf.gather(x[0], tf.argmax(x[0, :, 0, 0])), None),
        (lambda x: tf.fill(tf.shape(x) * 2, x[0, 0, 0, 0]), None),
    ],
)
def test_a_shape_that_depends_on_the_data_is_named(function, op):
    findings = report_of(function, "Ascend310B4").findings
    assert len(findings) == (1 if op else 0)
    for finding in findings:
        assert op in finding.reason and "depends on the data" in finding.reason
        assert (finding.level, len(finding.nodes)) == ("warning", 1)


def test_a_range_that_atc_cannot_fold_is_named():
    def vectorised(x):
        return tf.gather(x, tf.range(tf.reduce_max([tf.shape(x)[0]]), name="rows"))

    assert summary(report_of(vectorised, shape=[None, 2])) == [("warning", "rows")]
    assert summary(report_of(lambda x: tf.gather(x, tf.range(tf.shape(x)[0])))) == []


def heads(x):
    rows = tf.reshape(x, [-1, 9, 8])
    return tf.sigmoid(rows[..., :4], "boxes"), tf.nn.softmax(rows[..., 4:], name="scores")


def suppressed(boxes, scores):
    return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 3))


def after_threshold(boxes, scores):
    keep = scores[0, :, 1] > 0.2
    return suppressed(tf.boolean_mask(boxes[0], keep), tf.boolean_mask(scores[0, :, 2], keep))


def after_top_k(boxes, scores):
    best, places = tf.nn.top_k(scores[0, :, 0], 5)
    return suppressed(tf.gather(boxes[0], places), best)


DETECTORS = {
    "plain": lambda boxes, scores: suppressed(boxes[0], scores[0, :, 0]),
    "after a threshold": after_threshold,
    "after a top k": after_top_k,
    "with low scores set to 0": lambda boxes, scores: suppressed(
        boxes[0], tf.where_v2(scores > 0.2, scores, 0.0)[0, :, 0]
    ),
    "with boxes moved by class": lambda boxes, scores: suppressed(
        boxes[0] + tf.cast(tf.argmax(scores[0], 1), tf.float32)[:, None], scores[0, :, 0]
    ),
    "in a map": lambda boxes, scores: tf.map_fn(
        lambda row: tf.reduce_sum(suppressed(row[0], row[1][:, 0])), (boxes, scores), tf.float32
    ),
    "padded": lambda boxes, scores: tf.image.combined_non_max_suppression(
        boxes[:, :, None], scores, 2, 3
    )[0],
}


@pytest.mark.parametrize("name", DETECTORS)
def test_a_detector_gets_the_command_that_cuts_in_front_of_nms(name, tmp_path):
    graph = build(lambda x: DETECTORS[name](*heads(x)), [1, 6, 6, 2])
    path = save(graph, tmp_path / "my detector.pb")
    lines = call("check", path, "--soc_version", "Ascend310B4").stdout.splitlines()
    (command,) = {line.strip() for line in lines if "_cut.pb" in line}
    words = shlex.split(command)
    call(*words[words.index("fix") :])
    report = check(tmp_path / "my detector_cut.pb")
    assert sorted(each.name for each in report.outputs) == ["boxes", "scores"]
    assert (report.findings, report.notes) == ([], [])
