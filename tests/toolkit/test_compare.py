"""`compare` passes normal float16 error, and fails a wrong board."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st

from ascend_mnist.board import outputs
from ascend_mnist.board.rule import Columns, ErrorTally, Rule
from tests.boards import bins, contents, edit_record, infer, write_graph, write_outputs
from tests.helpers import call, reference


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def softmax(logits):
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def boxes(z):
    return np.concatenate([300 + 40 * z[..., :4], sigmoid(z[..., 4:])], axis=-1)


# The shape of a row of logits, and the last layer that makes an output of them.
HEADS = {
    "logits": ((10,), lambda z: z),
    "many logits": ((1000,), lambda z: z),
    "probabilities": ((10,), softmax),
    "many probabilities": ((1000,), softmax),
    "rare labels": ((6,), lambda z: sigmoid(z - [0, 0, 4, 8, 12, 16])),
    "box": ((5,), boxes),
    "detections": ((30, 85), boxes),
    "detections, channels first": ((100, 6), lambda z: boxes(z).swapaxes(1, 2)),
    "segmentation": ((12, 12, 5), softmax),
    "features that seldom fire": ((64,), lambda z: np.maximum(z - np.linspace(0, 9, 64), 0)),
    "a tiny column": ((3,), lambda z: z * [100, 1, 0.01]),
    "columns of every size": ((9,), lambda z: z * np.geomspace(1000, 0.1, 9)),
    "one number": ((1,), lambda z: z),
    "a column of nearly 0": ((3,), lambda z: z * [1, 1, 1e-9]),
}


def honest(head, rows, noise=0.003, seed=0, draw=0):
    """Returns float32's output, and a float16 one with noise in front of the last layer."""
    shape, layer = HEADS[head]
    logits = 3 * np.random.RandomState(seed).randn(rows, *shape)
    errors = noise * np.random.RandomState([seed, draw]).randn(rows, *shape)
    return layer(logits).astype("float32"), layer(logits + errors).astype("float16")


def passes(expected, actual, *simulated):
    expected, actual, columns = np.asarray(expected), np.asarray(actual), Columns([expected])
    tally = ErrorTally(columns, len(simulated))
    for values in simulated:
        tally.add(expected, values)
    rule = Rule.for_float16(columns, tally.summary() if simulated else None)
    return rule.verdict([rule.measure(expected, actual)]).passed


def board_passes(head, rows, noise=0.003, seed=0, damage=lambda values: values):
    """The board and each run of the simulation have noise of their own."""
    expected, actual = honest(head, rows, noise, seed)
    simulated = [honest(head, rows, noise, seed, 1 + run)[1] for run in range(-(-8 // rows))]
    return passes(expected, damage(actual), *simulated)


def compare(expected, actual, *flags, status=0):
    """Compares with no recorded simulation."""
    write_outputs("cpu", expected, recorded=True)
    write_outputs("board", actual)
    result = call("compare", "cpu", "board", *flags, status=status)
    return result.stdout + result.stderr


def compare_board(actual, *flags, status):
    """Compares with the folder that infer wrote."""
    shutil.rmtree("board", ignore_errors=True)
    write_outputs("board", actual)
    return call("compare", "cpu", "board", *flags, status=status)


@given(
    st.sampled_from(sorted(HEADS)),
    st.sampled_from([1, 2, 5, 40]),
    st.sampled_from([0.003, 0.05]),
    st.integers(0, 1000),
)
def test_normal_float16_error_passes(head, rows, noise, seed):
    assert board_passes(head, rows, noise, seed)


def with_noise(values):
    return values + np.random.RandomState(0).randn(*values.shape) * np.abs(values).max() / 100


@pytest.mark.parametrize(
    "damage",
    [
        lambda values: np.roll(values, 1, axis=0),
        lambda values: np.roll(values.ravel(), 1).reshape(values.shape),
        lambda values: values * 0,
        lambda values: values * 1.03,
        lambda values: values[[0] * len(values)],
        lambda values: values[[1, 0, *range(2, len(values))]],
        lambda values: values + np.abs(values).max() / 50,
        with_noise,
    ],
    ids=["shifted rows", "shifted", "zeros", "gain", "stuck", "swapped rows", "offset", "noise"],
)
def test_a_wrong_board_fails(damage):
    assert [head for head in HEADS if board_passes(head, 12, damage=damage)] == []


@pytest.mark.parametrize("head", ["logits", "probabilities", "many probabilities", "segmentation"])
def test_noise_in_every_row_passes_only_if_the_simulation_showed_it(head):
    noisy = honest(head, 40, noise=0.12)[1]
    assert board_passes(head, 40, noise=0.12)
    assert not board_passes(head, 40, damage=lambda _: noisy)


def test_scaled_probabilities_fail_even_in_a_noisy_network():
    assert board_passes("many probabilities", 30, noise=0.2)
    assert not board_passes("many probabilities", 30, noise=0.2, damage=lambda p: p * 1.03)


@pytest.mark.parametrize("rows", [1, 2, 40])
@pytest.mark.parametrize(
    ("head", "column"),
    [
        ("box", (..., 4)),
        ("detections", (..., 7)),
        ("detections, channels first", (..., 5, slice(None))),
        ("a tiny column", (..., 2)),
        ("columns of every size", (..., 8)),
    ],
)
def test_a_wrong_small_column_is_not_hidden_by_large_ones(head, column, rows):
    def damage(values):
        values[column] *= 0.9
        return values

    assert not board_passes(head, rows, damage=damage)


def test_rows_that_are_all_alike_must_still_follow_their_inputs():
    expected = np.random.RandomState(0).uniform(99, 101, (20, 1)).astype("float32")
    half = expected.astype("float16")
    assert passes(expected, half, half)
    assert not passes(expected, half[::-1], half)


def test_a_tiny_probability_is_not_judged_by_its_ratio_but_a_tiny_output_is():
    tiny = np.float32(10.0 ** -np.arange(8, 14)).reshape(-1, 1)
    assert passes(tiny, tiny + 2.0**-16, tiny * 0)
    assert not passes(tiny * [1, -2], tiny * [0, 0], tiny * [0, 0])


@pytest.mark.parametrize("simulated", [np.inf, np.nan, 0])
def test_a_simulation_with_wrong_answers_gives_no_room(simulated):
    expected, actual = honest("logits", 8)
    assert passes(expected, actual, np.full_like(expected, simulated))
    assert not passes(expected, actual * 1.05, np.full_like(expected, simulated))


def test_integers_may_change_about_as_often_as_in_the_simulation():
    expected = np.arange(400).reshape(4, 100)
    assert passes(expected, expected + (expected < 3), expected + (expected == 50))
    assert not passes(expected, expected + (expected < 6), expected + (expected == 50))
    assert not passes(expected, expected + (expected < 1), expected)


def layers_in_float16(x, kernels, step):
    """Rounds elsewhere than the simulation: after each `step` terms of a sum, and a folded gain."""
    x = np.float16(x / 3)
    for index, kernel in enumerate(kernels):
        kernel = np.float16(kernel * (1 if index else 3))
        parts = [x[:, i : i + step] @ kernel[i : i + step] for i in range(0, len(kernel), step)]
        x = sum(parts) if index == len(kernels) - 1 else np.maximum(sum(parts), 0)
    return x


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("files", [1, 2, 30])
@pytest.mark.parametrize("units", [1, 10, 1000])
def test_after_infer_other_rounding_passes_and_swapped_colours_fail(units, files):
    random = np.random.RandomState(files)
    sizes = [(48, 64), (64, 64), (64, units)]
    kernels = [np.float32(random.randn(*size) / 6) for size in sizes]
    grey = random.rand(files, 16, 1)
    x = np.float32(grey + 0.2 * random.rand(files, 16, 3))

    def network(x):
        hidden = tf.nn.relu(tf.nn.relu(x @ kernels[0]) @ kernels[1])
        return hidden @ kernels[2]

    write_graph(network, x=[None, 48])
    bins(x.reshape(files, 48))
    infer()
    result = compare_board(layers_in_float16(x.reshape(files, 48), kernels, 16), status=0)
    assert not result.stderr
    compare_board(layers_in_float16(x[..., ::-1].reshape(files, 48), kernels, 16), status=1)


def test_a_real_chips_output_passes():
    latent = np.load(reference("chip/latent.npy"))
    chip = np.fromfile(str(reference("chip/ascend310_output.bin")), "float32").reshape(1, -1)
    call("fix", reference("chip/autoencoder.pb"), "--output", "g.pb", "--input_shape", "add:100,20")
    bins(latent)
    infer()
    compare_board(chip, "--strict", status=0)
    compare_board(chip * 0.98, status=1)


def test_json_has_the_verdict_and_strict_fails_on_a_warning():
    write_graph(lambda x: x * 1000 / 1000, x=[None, 2])
    bins(np.float32([[1, 100]]))
    infer()
    exact = contents("cpu").reshape(1, 2)
    assert "float16 is not enough" in compare_board(exact, status=0).stderr
    result = json.loads(compare_board(exact, "--json", "--strict", status=1).stdout)
    assert (result["ok"], result["passed"], len(result["warnings"])) == (False, True, 1)
    (output,) = json.loads(compare_board(exact * np.nan, "--json", status=1).stdout)["outputs"]
    assert (output["largest_difference"], output["worst_files"]) == (None, {"00000": None})


def test_the_record_of_the_folder_under_test_gives_no_room():
    write_graph(lambda x: x + 200 - 200, x=[None, 8])
    bins(np.random.RandomState(0).randn(8, 8).astype("float32"))
    infer()
    assert compare_board(contents("cpu").reshape(8, 8) + 0.2, status=0)
    assert "No float16 simulation" in call("compare", "board", "cpu", status=1).stderr


@pytest.mark.parametrize("head", HEADS)
def test_with_no_simulation_the_tolerance_is_fixed(head):
    for rows in (2, 40):
        expected, actual = honest(head, rows)
        assert passes(expected, actual)
        assert not passes(expected, actual * 1.03)


def test_a_tolerance_applies_to_a_far_smaller_column_on_its_own_scale():
    expected, actual = honest("box", 8)
    actual[:, 4] *= 0.9
    assert "Values differ too much" in compare(expected, actual, "--tolerance", 0.02, status=1)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_class_numbers_must_be_equal(dtype):
    assert "FAIL" in compare(np.array([999, 281], dtype), np.array([990, 285], dtype), status=1)


def test_int64_may_come_back_as_int32():
    output = compare(np.array([999, 281], "int64"), np.array([999, 281], "int32"))
    assert "int64 and int32" in output


@pytest.mark.parametrize(("tolerance", "status"), [(0.005, 1), (0.02, 0)])
def test_a_given_tolerance_is_a_share_of_the_largest_value(tolerance, status):
    expected = np.float32([[0.6, 0.4, 0], [0, 1, 0]])
    actual = np.float32([[0.59, 0.4, 0.01], [0, 1, 0]])
    compare(expected, actual, "--tolerance", tolerance, status=status)


def test_outputs_in_another_order_fail():
    first, second = honest("logits", 4)[0], honest("logits", 4, seed=1)[0]
    write_outputs("cpu", first, second, recorded=True)
    write_outputs("board", second, first)
    assert call("compare", "cpu", "board", status=1).stdout.count("differ too much") == 2


def test_reading_in_blocks_finds_an_error_in_the_last(monkeypatch):
    monkeypatch.setattr(outputs, "_VALUES_AT_ONCE", 30)
    expected, actual = honest("logits", 20)
    actual[-1] = 0
    assert "Worst files: 00019" in compare(expected, actual, status=1)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("folder", "name"),
    [("board/2024_1_9_8_5_3", "{:05}_output_{}.bin"), ("board", "{:05}_{}.bin")],
)
def test_it_reads_the_vendors_tools(folder, name, dtype):
    expected, _ = honest("probabilities", 5)
    write_outputs("cpu", expected, recorded=True)
    write_outputs(folder, expected.astype(dtype), name=name)
    for pair in (["cpu", "board"], ["board", "cpu"], ["board", "board", "--dtype", dtype]):
        output = call("compare", *pair).stdout
        assert "5 rows" in output
        assert "Top-1 agreement: 100.00%" in output
        assert dtype in output


def test_msame_names_a_single_output_after_the_model_and_may_add_rows():
    rows, _ = honest("logits", 4)
    write_outputs("cpu", rows[np.newaxis, :3], recorded=True)
    edit_record("cpu.json", shapes=[[3, 10]])
    write_outputs("board", rows[np.newaxis], name="model_output_{1}.bin")
    assert "3 rows" in call("compare", "cpu", "board").stdout


@pytest.mark.parametrize("old_run", ["board/2024_9_1_1_1_1", "board"])
def test_several_runs_in_one_folder_are_asked_about(old_run):
    expected, _ = honest("logits", 3)
    write_outputs("cpu", expected, recorded=True)
    write_outputs(old_run, expected)
    write_outputs("board/2024_10_1_1_1_1", expected * 0)
    message = call("compare", "cpu", "board", status=2).stderr
    assert "several runs" in message
    assert "board/2024_10_1_1_1_1" in message


def test_an_unknown_type_is_asked_about():
    expected, _ = honest("logits", 3)
    write_outputs("a", expected.astype("float16"))
    write_outputs("b", expected.astype("float16") * np.float16([0.3, 1] * 5))
    assert "--dtype" in call("compare", "a", "b", status=2).stderr
    assert "FAIL" in call("compare", "a", "b", "--dtype", "float16", status=1).stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: np.full(10, np.nan, np.float32).tofile(str(path)), "NaN"),
        (lambda path: path.write_bytes(bytes(12)), "cut short"),
        (lambda path: path.unlink(), "00002_output_0.bin"),
        (lambda path: [each.unlink() for each in path.parent.iterdir()], "holds no .bin"),
        (lambda path: [each.write_bytes(bytes(12)) for each in path.parent.iterdir()], "any type"),
    ],
)
def test_damaged_outputs_fail(damage, message):
    write_outputs("cpu", honest("logits", 4)[0], recorded=True)
    shutil.copytree("cpu", "board")
    damage(Path("board/00002_output_0.bin"))
    result = call("compare", "cpu", "board", status=1)
    assert message in result.stdout + result.stderr
    assert json.loads(call("compare", "cpu", "board", "--json", status=1).stdout)["ok"] is False


@pytest.mark.parametrize("text", ["0\n1\n1\n2\n", "\ufeff0, 1, 1, 2", "[0, 1, 1, 2]", None])
def test_labels_may_be_a_plain_list(text):
    if text is None:
        np.save("labels.npy", [0, 1, 1, 2])
    else:
        Path("labels.txt").write_text(text, encoding="utf-8")
    scores = np.eye(3, dtype="float32")[[0, 1, 2, 2]]
    output = compare(scores, scores, "--labels", "labels.txt" if text else "labels.npy")
    assert "Accuracy: expected 75.00%, actual 75.00%" in output


@pytest.mark.parametrize(
    ("text", "message"), [("0 1", "2 labels for 3 rows"), ("cat dog cat", "class numbers")]
)
def test_labels_that_do_not_fit_are_refused(text, message):
    Path("labels.txt").write_text(text)
    scores = np.eye(3, dtype="float32")
    assert message in compare(scores, scores, "--labels", "labels.txt", status=2)
