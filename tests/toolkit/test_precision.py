"""The float16 simulator, and `precision`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from ascend_mnist.board.precision import small_enough_set
from ascend_mnist.float16 import blame as float16_errors
from ascend_mnist.float16.simulation import rounded_to_float16
from ascend_mnist.graph.imported import Imported
from tests.boards import bins, contents, dense, infer, write_graph
from tests.graphs import build, evaluate, save, weights
from tests.helpers import call

pytestmark = pytest.mark.every_tensorflow

STEPS = {
    "add": (tf.add, np.add),
    "subtract": (tf.subtract, np.subtract),
    "multiply": (tf.multiply, np.multiply),
    "divide": (tf.divide, np.divide),
    "relu": (lambda x, _: tf.nn.relu(x), lambda x, _: np.maximum(x, 0)),
    "identity": (lambda x, _: tf.identity(x), lambda x, _: x),
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulate(graph, x, keep=()):
    rounded = rounded_to_float16(graph, keep)
    return evaluate(rounded, {"x": x}, rounded.outputs[0])


def precision(*flags, status):
    result = call("precision", "g.pb", "--input_dir", "in", *flags, status=status)
    return result.stdout + result.stderr


def overflowing(x):
    return dense(dense(dense(x, 16, "first"), 12, "big", 5e4) * 1e-5, 4, "last")


def test_noise_is_not_taken_for_float16s_error():
    write_graph(lambda x: x + tf.random.normal([1, 3], name="noise"), x=[1, 3])
    np.save("rows.npy", weights(2, 3))
    bins("rows.npy")
    assert "is random" in precision(status=2)


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(-3, 3)), max_size=5))
def test_the_simulator_equals_numpys_float16_arithmetic(steps):
    def chain(x, library, convert):
        for name, power in [("multiply", 0), *steps]:
            x = STEPS[name][library](x, convert(np.float32(1.2345 * 10.0**power)))
        return x

    x = weights(3, 8) * np.float32(10.0) ** np.arange(-4, 4, dtype=np.float32)
    with np.errstate(all="ignore"):
        expected = chain(x.astype(np.float16), 1, np.float16)
    graph = build(lambda x: chain(x, 0, tf.constant), [3, 8])
    np.testing.assert_array_equal(simulate(graph, x), expected)


def test_a_layer_adds_up_in_float32_and_rounds_its_weights_and_its_result():
    x, kernel, bias = (
        each.astype(np.float16).astype(np.float64)
        for each in (weights(2, 64), weights(64, 4, seed=4), weights(4))
    )
    found = simulate(build(lambda x: dense(x, 4, "layer"), [2, 64]), weights(2, 64))
    np.testing.assert_array_equal(found, (x @ kernel + bias).astype(np.float16))


def test_the_second_tensor_of_a_node_is_not_taken_for_another_node():
    def halves(x):
        left, right = tf.split(x, 2)  # split:0 and split:1
        return left + right * tf.split(-x, 2)[0]  # split_1:0

    assert simulate(build(halves, [2]), [3, 5]).tolist() == [3 + 5 * -3]


def test_a_value_stays_float32_only_between_kept_nodes():
    graph = build(lambda x: tf.identity(tf.add(x, 4096.0, "up")) - 4096.0, [1])
    found = [simulate(graph, [1.5], keep)[0] for keep in ([], ["up"], ["sub"], ["up", "sub"])]
    assert found == [0, 0, 0, 1.5]


def test_batch_norm_statistics_and_folded_constants_are_not_rounded_on_the_way():
    def normalise(x):
        one, zero = np.ones(1, np.float32), np.zeros(1, np.float32)
        y = tf.nn.fused_batch_norm(x, one, zero, zero, one * 1e6, is_training=False)[0]
        return y * tf.sqrt(tf.constant(1e6))

    assert simulate(build(normalise, [1, 1, 1, 1]), [[[[2000]]]]).item() == 2000


def test_infer_float16_uses_the_simulator():
    write_graph(lambda x: x * 1000, x=[None, 2])
    bins(np.float32([[1.0001, 100]]))
    assert "float16 simulated" in infer("--float16").stdout
    assert contents("cpu").tolist() == [1000, np.inf]


def test_a_function_is_not_passed_off_as_simulated():
    write_graph(lambda x: tf.function(lambda h: h * 1e6 / 1e6, autograph=False)(x), x=[None, 2])
    bins(weights(1, 2))
    assert "cannot see into the function" in precision(status=2)


def test_only_the_first_overflow_is_named_however_the_tensors_are_grouped(monkeypatch):
    monkeypatch.setattr(float16_errors, "_VALUES_AT_ONCE", 2)
    graph = build(lambda x: x * 2 * 1000 + 1, [1, 2])
    found = float16_errors.first_overflows(graph, Imported(graph), {"x": np.float32([[1, -50]])})
    assert found == {"mul_1": 100000}


def test_a_sound_model_passes_and_gets_no_file():
    write_graph(lambda x: tf.nn.softmax(dense(tf.nn.relu(dense(x, 16, "a")), 4, "b")), x=[None, 8])
    bins(weights(6, 8))
    output = precision(status=0)
    assert output.endswith("PASS: float16 is enough\n")
    assert not Path("keep.cfg").exists()


@pytest.mark.parametrize(
    ("function", "row", "keep"),
    [
        (
            overflowing,
            r"big/MatMul +MatMul +overflow .* to 3\.\d+e\+05",
            "big/MatMul big/BiasAdd mul",
        ),
        (
            lambda x: dense((dense(x, 16, "a") + 3000) * 1.5 - 4500, 4, "b"),
            r"sub +Sub +cancellation +44\d\d\S* to 45",
            "add mul sub",
        ),
        (
            lambda x: dense(x * tf.rsqrt(tf.square(x * 1e-4) + 1e-12) * 1e-4, 4, "b"),
            r"Square +Square +underflow",
            "Square add Rsqrt mul_1",
        ),
        (
            lambda x: tf.log(tf.nn.softmax(dense(x, 16, "a", 10))),
            "Log +Log +underflow",
            "Softmax Log",
        ),
        (lambda x: x * 1e5 / 1e3, "mul +Mul +overflow", "mul truediv"),
    ],
    ids=["overflow", "cancellation", "underflow", "log of 0", "large weight"],
)
def test_it_names_the_cause_and_the_few_nodes_to_keep(function, row, keep):
    write_graph(function, x=[None, 8])
    bins(weights(7, 8), "--batch_size", 2)
    output = precision(status=1)
    assert re.search(row, output), output
    assert Path("keep.cfg").read_text().splitlines() == keep.split()


def test_a_detector_is_judged_in_front_of_nms_where_two_boxes_cannot_swap():
    def detector(x):
        boxes = tf.add(x[0, :, :1], [0.0, 0, 1, 1], "boxes")
        scores = tf.sigmoid(x[0, :, 1], "scores")
        return tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 2))

    x = np.float32([[[10, 1.0001], [50, 1.0002]]])  # float16 makes a tie of these scores
    graph = build(detector, [1, 2, 2])
    assert (evaluate(graph, {"x": x})[0, 0], simulate(graph, x)[0, 0]) == (50, 10)
    save(graph, Path("g.pb"))
    bins(x)
    assert "in front of NMS" in precision(status=0)
    outputs = json.loads(precision("--json", status=0))["outputs"]
    assert [each["name"] for each in outputs] == ["boxes", "scores"]


def test_json_names_the_cause_and_the_nodes_to_keep():
    write_graph(lambda x: x * 1e5 / 1e3, x=[None, 8])
    bins(weights(2, 8))
    result = json.loads(call("precision", "g.pb", "--input_dir", "in", "--json", status=1).stdout)
    assert (result["ok"], result["keep_file"]) == (False, "keep.cfg")
    assert (result["layers"][0]["cause"], result["keep"]) == ("overflow", ["mul", "truediv"])


def test_strict_fails_when_float16_changes_a_class():
    write_graph(tf.nn.softmax, x=[None, 2])
    bins(np.float32([[1.0001, 1.0002], [0, 1]]))
    assert "changes output 0's top-1 in 1 row" in precision(status=0)
    assert "FAIL" in precision("--strict", status=1)


def test_a_set_is_tried_on_every_file_and_not_only_on_the_worst():
    write_graph(lambda x: (x[:, :1] * 1000 / 1000) + (x[:, 1:] * 2000 / 2000), x=[None, 2])
    bins(np.float32([[100.5, 1]] * 5 + [[1, 50.5]]))
    precision(status=1)
    assert Path("keep.cfg").read_text().split() == ["mul", "truediv", "mul_1", "truediv_1"]


def test_a_second_cause_is_not_left_in_because_it_looks_like_noise():
    write_graph(lambda x: (x + 200 - 200) * 1e5 / 1e5, x=[None, 32])
    bins(np.random.RandomState(0).randn(8, 32).astype("float32"))
    precision(status=1)
    assert Path("keep.cfg").read_text().split() == ["add", "sub", "mul", "truediv"]


@pytest.mark.parametrize("baked_in", [-1, 4])
def test_a_fixed_batch_is_searched_by_row_or_whole(baked_in):
    write_graph(lambda x: tf.reshape(x, [baked_in, 2]) * 1000 / 1000, x=[4, 2])
    bins(np.float32([[1.5, 2.5]] * 5 + [[1.5, 100.5]]))
    assert "worst files (00001" in precision(status=1)
    assert Path("keep.cfg").read_text().split() == ["mul", "truediv"]


def test_nodes_inside_a_loop_can_be_kept():
    def grows(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, h * 100), [0, x])[1] / 1e4

    save(build(grows, [1, 2]), Path("g.pb"))
    bins(weights(1, 2))
    precision(status=1)
    assert Path("keep.cfg").read_text().split() == ["while/mul", "truediv"]


def test_a_node_that_the_chip_cannot_keep_is_named():
    kernel = np.full((1, 1, 3, 1), 6e4, np.float32)
    write_graph(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME") / 1e4, x=[1, 2, 2, 3])
    bins(np.float32(weights(1, 2, 2, 3) + 2))
    assert "Ascend310P3 cannot keep Conv2D" in precision("--soc_version", "Ascend310P3", status=1)
    assert not Path("keep.cfg").exists()
    assert "cannot keep" not in precision("--soc_version", "Ascend310B4", status=1)
    assert Path("keep.cfg").read_text() == "Conv2D\ntruediv\n"
    assert "310, 310P, 910 cannot keep Conv2D" in precision(status=1)


def test_a_keep_file_that_someone_wrote_or_edited_stays():
    write_graph(overflowing, x=[None, 8])
    bins(weights(2, 8))
    precision(status=1)
    for name in ("keep.cfg", "mine.cfg"):
        Path(name).write_text("first/MatMul\n")
        assert f"{name} is in the way" in precision("--output", name, status=2)
        assert Path(name).read_text() == "first/MatMul\n"


def test_nan_in_float32_is_not_blamed_on_float16():
    write_graph(tf.sqrt, x=[None, 2])
    bins(np.float32([[-1, 1]]))
    assert "even in float32" in precision(status=2)


@given(st.sets(st.integers(0, 39), min_size=1, max_size=4))
def test_the_search_finds_exactly_the_nodes_that_are_needed(needed):
    assert set(small_enough_set(range(40), needed.issubset)) == needed
