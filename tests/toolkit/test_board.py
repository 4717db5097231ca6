"""`bins` and `infer`, on any graph and any data."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

from ascend_mnist.board import sources
from ascend_mnist.graph import limits
from tests.boards import aipp, bins, contents, edit_record, infer, write_graph, write_picture
from tests.graphs import weights
from tests.helpers import call, digests

pytestmark = pytest.mark.every_tensorflow

MEAN, STD = [103.94, 116.78, 123.68], [57.4, 57.1, 58.4]
CAFFE = ["--mean", "103.94,116.78,123.68", "--std", "57.4,57.1,58.4", "--bgr"]
RAW = ["--mean", 0, "--std", 1]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folders():
    """Inputs and outputs for four rows of a graph that negates."""
    write_graph(tf.negative, x=[None, 3])
    bins(weights(4, 3))
    infer()


def record(folder):
    return json.loads(Path(f"{folder}.json").read_text())


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("shape", [[None, 6, 8, 3], [2, 3, 6, 8]], ids=["NHWC", "NCHW"])
def test_both_routes_give_the_graph_the_same_preprocessed_pictures(shape, dtype):
    write_graph(tf.negative, x=shape)
    pixels = np.stack([write_picture(f"photos/{seed}.png", seed=seed) for seed in range(4)])
    bins("photos", *CAFFE, "--dtype", dtype)
    infer()
    expected = (pixels[..., ::-1] - MEAN) / STD
    in_graph = expected if shape[3] == 3 else expected.transpose(0, 3, 1, 2)
    np.testing.assert_allclose(-contents("cpu"), in_graph.ravel(), atol=1e-5)
    assert Path("in.aipp.cfg").exists() == (dtype == "uint8")
    if dtype == "uint8":
        assert np.array_equal(contents("in", "uint8"), pixels.ravel())
        np.testing.assert_allclose(
            aipp(Path("in.aipp.cfg").read_text(), pixels), expected, atol=2e-3
        )


def test_another_scale_for_infer_keeps_the_recorded_order_of_colours():
    write_graph(tf.negative, x=[None, 6, 8, 3])
    pixels = write_picture("a.png")
    bins("a.png", *CAFFE, "--dtype", "uint8")
    infer(*RAW)
    assert np.array_equal(-contents("cpu"), pixels[..., ::-1].ravel())


def test_a_channels_first_convolution_runs_on_the_cpu():
    kernel = weights(1, 1, 3, 2)
    write_graph(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME", data_format="NCHW"), x=[1, 3, 6, 8])
    pixels = write_picture("a.png")
    bins("a.png", *RAW)
    infer()
    expected = (pixels @ kernel[0, 0]).transpose(2, 0, 1)
    np.testing.assert_allclose(contents("cpu"), expected.ravel(), atol=1e-3)


@pytest.mark.parametrize("shape", [[None, 8, 8, 1], [None, 8, 8], [None, 64]])
def test_a_picture_is_turned_upright_resized_and_made_grey(shape):
    write_graph(tf.negative, x=shape)
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("a.jpg", exif=exif)
    bins("a.jpg", "--std", 255)
    rows = contents("in").reshape(8, 8)
    assert rows[:3].min() > 0.95
    assert rows[5:].max() < 0.05


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["dog/a", "cat/b", "cat/c"], [0, 0, 1]),
        (["2/a", "10/b"], [0, 1]),
        (["test/dog/a", "train/cat/b"], [1, 0]),
    ],
)
def test_class_folders_give_labels(names, labels):
    write_graph(tf.negative, x=[None, 6, 8, 3])
    for name in names:
        write_picture(f"photos/{name}.png")
    Path("photos/notes.txt").write_text("not a picture")
    bins("photos", *RAW)
    assert record("in")["labels"] == labels
    assert record("in")["sources"] == sorted(f"{name}.png" for name in names)


def test_class_names_give_the_folders_another_order():
    write_graph(tf.negative, x=[None, 6, 8, 3])
    write_picture("photos/10/a.png")
    write_picture("photos/2/a.png")
    Path("names.txt").write_text("2\n10\n")
    bins("photos", *RAW, "--class_names", "names.txt")
    assert record("in")["labels"] == [1, 0]


@pytest.mark.parametrize("source", ["a.png", np.zeros((2, 6, 8, 3), np.uint8)])
def test_the_scale_of_pixels_is_asked_for_and_never_guessed(source):
    write_graph(tf.negative, x=[None, 6, 8, 3])
    write_picture("a.png")
    assert "--mean 127.5 --std 127.5" in bins(source, status=2).stderr
    assert not Path("in").exists()


def test_a_graph_that_takes_uint8_gets_raw_pixels_and_no_aipp():
    write_graph(lambda x: tf.cast(x, tf.float32) / 2, x=("uint8", [None, 6, 8, 3]))
    pixels = write_picture("a.png")
    bins("a.png")
    infer()
    assert np.array_equal(contents("cpu"), pixels.ravel() / 2)
    assert not Path("in.aipp.cfg").exists()
    assert "takes raw pixels" in bins("a.png", "--std", 255, status=2).stderr


def test_open_sizes_come_from_an_array_and_are_asked_for_pictures():
    write_graph(tf.negative, x=[None, None, None, 3])
    bins(weights(2, 5, 7, 3))
    assert record("in")["shapes"] == [[1, 5, 7, 3]]
    write_picture("a.png")
    assert "--input_shape x:" in bins("a.png", *RAW, status=2).stderr
    bins("a.png", *RAW, "--input_shape", "x:1,4,4,3")
    assert "float32 [1, 4, 4, 3]" in infer().stdout


@pytest.mark.parametrize("shape", [(3, 6, 8, 1), (3, 6, 8), (6, 8, 1), (3, 1, 6, 8, 1)])
def test_an_array_of_floats_is_written_as_it_is(shape):
    write_graph(tf.negative, x=[None, 6, 8, 1])
    bins(weights(*shape).astype(np.float64))
    assert np.array_equal(contents("in"), weights(*shape).ravel())


def test_an_input_of_any_shape_takes_a_scalar():
    write_graph(lambda x, rate: x * rate, x=[None, 3], rate=None)
    bins({"x": weights(2, 3), "rate": 2})
    infer()
    assert np.array_equal(contents("cpu"), 2 * weights(2, 3).ravel())


def test_several_inputs_and_outputs_work_throughout():
    def two_heads(image, gain, ids):
        return tf.reduce_mean(image, [1, 2]) * gain, tf.reduce_sum(ids, 1)

    write_graph(two_heads, image=[None, 6, 8, 3], gain=[], **{"text/ids": ("int32", [None, 4])})
    image, ids = np.uint8(weights(5, 6, 8, 3) * 127 + 128), np.arange(20).reshape(5, 4)
    source = {"text/ids": ids, "gain": 3, "image:0": image, "labels": np.zeros(5, int)}
    output = bins(source, "--std", 255, "--dtype", "uint8", "--batch_size", 2).stdout
    (command,) = [shlex.split(line) for line in output.splitlines() if line.startswith("  msame")]
    assert command[command.index("--input") + 1] == "in/image,in/gain,in/text_ids"
    assert sorted(os.listdir("in/text_ids")) == ["00000.bin", "00001.bin", "00002.bin"]
    assert "related_input_rank: 0" in Path("in.aipp.cfg").read_text()

    infer()
    means = image.mean(axis=(1, 2)) / 255
    np.testing.assert_allclose(contents("cpu", pattern="*_0.bin")[:15], 3 * means.ravel(), 1e-5)
    assert contents("cpu", "int32", "*_1.bin")[:5].tolist() == ids.sum(axis=1).tolist()
    output = call("compare", "cpu", "cpu", "--labels", "in").stdout
    assert f"Accuracy: expected {np.mean(means.argmax(axis=1) == 0):.2%}" in output
    assert "Output 1: 5 rows, int32" in output

    by_record = digests(Path("cpu"))
    Path("in.json").unlink()
    infer("--dtype", "uint8", "--std", 255, "--batch_size", 2)
    assert digests(Path("cpu")) == by_record


@pytest.mark.parametrize(
    ("input_shape", "expected"),
    [("x:-1,3", "BIN --dymBatch 2\n"), ("x:2,3", "BIN\n"), (None, "add: --dymBatch 2\n")],
)
def test_the_boards_command_has_dym_batch_where_it_is_needed(input_shape, expected):
    write_graph(tf.negative, x=[None, 3])
    if input_shape:
        Path("output").mkdir()
        Path("output/g.om.json").write_text(json.dumps({"input_shape": input_shape}))
    assert bins(weights(4, 3), "--batch_size", 2).stdout.endswith(expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"a": weights(2, 3)}, "no key for the input b (int32 [?, 2])"),
        ({"a": weights(2, 4), "b": np.ones((2, 2))}, "[2, 4], which does not fit the input a"),
        ({"a": weights(3, 3), "b": np.ones((2, 2))}, "a has 3, b has 2"),
        ({"a": weights(2, 3), "b": [[1, 1], [1, 0.5]]}, "0.5, which int32 cannot hold"),
        ({"a": [[1e40] * 3], "b": [[1, 1]]}, "1e+40, which float32 cannot hold"),
        ({"a": [["x"] * 3], "b": [[1, 1]]}, "not numbers"),
        ({"a": np.array([None]), "b": [[1, 1]]}, "not NumPy arrays"),
        ({"a": weights(0, 3), "b": np.ones((0, 2))}, "no rows"),
        (weights(2, 3), "must be an .npz with these keys"),
    ],
)
def test_a_wrong_array_is_named_before_anything_is_written(source, message):
    write_graph(lambda a, b: (-a, -b), a=[None, 3], b=("int32", [None, 2]))
    assert message in bins(source, status=2).stderr
    assert {Path(name).stem for name in os.listdir()} == {"g", "x"}


def test_an_npz_past_the_limit_is_refused(monkeypatch):
    write_graph(tf.negative, x=[None, 3])
    monkeypatch.setattr(sources, "MOST_NPZ_BYTES", 2**20)
    assert "limit of 1 MB" in bins({"x": np.zeros((10**5, 3))}, status=2).stderr


def test_an_unreadable_picture_is_named_and_the_earlier_inputs_stay(tmp_path):
    write_graph(tf.negative, x=[None, 6, 8, 3])
    write_picture("photos/a.png")
    bins("photos", *RAW)
    Path("photos/z.png").write_bytes(Path("photos/a.png").read_bytes()[:60])
    before = digests(tmp_path)
    assert "z.png" in bins("photos", "--std", 255, status=2).stderr
    assert digests(tmp_path) == before


def test_uint8_files_with_no_record_are_not_scaled_by_a_guess():
    write_graph(lambda x: x / 255, x=[None, 2, 2, 1])
    Path("in").mkdir()
    Path("in/a.bin").write_bytes(bytes([0, 51, 102, 255]))
    assert "--mean 0 --std 1 " in infer("--dtype", "uint8", status=2).stderr
    assert "x was fed (pixel - 0) / 1" in infer("--dtype", "uint8", *RAW).stdout
    assert contents("cpu") == pytest.approx([0, 0.2, 0.4, 1])


@pytest.mark.parametrize(
    "taken", [("int32", [None, 2, 2, 3]), ("float16", [None, 2, 2, 3]), [None, 3, 2, 2]]
)
def test_files_for_another_type_or_layout_are_refused(taken):
    write_graph(tf.negative, x=[None, 2, 2, 3])
    bins(weights(1, 2, 2, 3))
    write_graph(tf.negative, x=taken)
    assert "holds float32 [1, 2, 2, 3], and the graph takes x" in infer(status=2).stderr


@pytest.mark.parametrize(
    ("size", "advice"),
    [(784, "--dtype uint8 --batch_size 1"), (6272, "--dtype float32 --batch_size 2"), (9, "cut")],
)
def test_a_file_of_the_wrong_size_is_refused_before_any_work(size, advice):
    write_graph(tf.negative, x=[None, 28, 28, 1])
    Path("in").mkdir()
    Path("in/a.bin").write_bytes(bytes(3136))
    Path("in/b.bin").write_bytes(bytes(size))
    message = infer(status=2).stderr
    assert "b.bin" in message
    assert advice in message
    assert not Path("cpu").exists()


def test_the_record_is_followed_through_a_link_and_with_an_unknown_key():
    write_graph(tf.negative, x=[None, 2, 2, 1])
    bins(np.full((4, 2, 2, 1), 51, np.uint8), "--std", 255, "--dtype", "uint8", "--batch_size", 4)
    edit_record("in.json", note="mine")
    Path("link").symlink_to("in")
    infer("--input_dir", "link")
    assert contents("cpu") == pytest.approx([-0.2] * 16)


@pytest.mark.parametrize(
    "change",
    [
        {"rows": "4"},
        {"rows": 400},
        {"shapes": [[None, 3]]},
        {"shapes": []},
        {"dtypes": ["object"]},
        {"files": ["../g.pb"]},
        {"labels": None},
        {"batch_size": 0},
        {"preprocessing": [{"mean": [0], "std": [0]}]},
        None,
    ],
    ids=str,
)
def test_a_damaged_record_is_named(folders, change):
    for name in ("in.json", "cpu.json"):
        if change:
            edit_record(name, **change)
        else:
            Path(name).write_text(Path(name).read_text()[:40])
    assert "in.json is damaged" in infer("--output_dir", "new", status=2).stderr
    assert "cpu.json is damaged" in call("compare", "cpu", "cpu", status=2).stderr


def test_missing_inputs_are_counted(folders):
    for name in ("00001.bin", "00002.bin", "00003.bin"):
        Path("in", name).unlink()
    assert "3 of the 4 files" in infer(status=2).stderr


def test_a_second_run_replaces_the_first(folders):
    bins(np.ones((2, 3), np.uint8), *RAW)
    infer()
    assert len(os.listdir("in")) == len(os.listdir("cpu")) == 2
    write_graph(tf.negative, x=[None, 6, 8, 3])
    write_picture("a.png")
    bins("a.png", *RAW, "--dtype", "uint8")
    bins("a.png", *RAW)
    assert not Path("in.aipp.cfg").exists()


@pytest.mark.parametrize(
    ("prepare", "command"),
    [
        (lambda: None, lambda: bins("x.npy", "--output_dir", "cpu", status=2)),
        (
            lambda: bins("x.npy", "--output_dir", "more"),
            lambda: infer("--output_dir", "more", status=2),
        ),
        (lambda: Path("cpu/notes.bin").write_text("theirs"), lambda: infer(status=2)),
        (lambda: Path("in/00001.bin").write_text("theirs"), lambda: bins("x.npy", status=2)),
        (lambda: Path("cpu.json").write_text('{"a": 1}'), lambda: infer(status=2)),
        (lambda: shutil.copytree("cpu", "cpu/board"), lambda: infer(status=2)),
    ],
)
def test_a_verb_replaces_only_what_it_wrote(folders, tmp_path, prepare, command):
    prepare()
    before = digests(tmp_path)
    assert "is in the way" in command().stderr
    assert digests(tmp_path) == before


def test_a_graph_that_writes_a_file_is_not_run(folders):
    def writes(x):
        with tf.control_dependencies([tf.write_file("written.txt", "text")]):
            return -x

    write_graph(writes, x=[None, 3])
    assert "WriteFile" in infer(status=2).stderr
    assert "WriteFile" in call("precision", "g.pb", "--input_dir", "in", status=2).stderr
    assert not Path("written.txt").exists()


def test_a_huge_tensor_is_refused_before_it_is_made(folders):
    write_graph(lambda x: tf.reduce_sum(tf.tile(x, [30000, 30000])), x=[None, 3])
    assert "limit of 2,048 MB" in infer(status=2).stderr


@pytest.mark.slow
def test_a_loop_that_never_ends_is_stopped(folders, monkeypatch):
    monkeypatch.setattr(limits, "MOST_SECONDS_WITH_A_LOOP", 1)
    write_graph(
        lambda x: tf.while_loop(lambda h: tf.reduce_max(h) < 9, tf.negative, [x]), x=[None, 3]
    )
    assert "limit of 1 seconds" in infer(status=2).stderr
