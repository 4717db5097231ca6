"""`kit`, and its run.sh on a stand-in board."""

import base64
import contextlib
import html
import io
import json
import os
import re
import runpy
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np
import PIL
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

import ascend_mnist
from ascend_mnist.commands import kit_run
from tests.graphs import build, conv, save, weights
from tests.helpers import FROZEN, ROOT, call, digests, make
from tests.standins.acl_board import CANN_VERSION, Board, assert_released, use_acl

CHIP = ("--soc_version", "Ascend310B4")
SCALE = ("--mean", "123.7,116.3,103.5", "--std", "58,57,56", "--bgr")


def classifier(x):
    size = x.shape[1:].num_elements()
    features = tf.reshape(tf.nn.relu(conv(x)), [-1, size])
    return tf.nn.softmax(tf.matmul(features, weights(size, 2) / 20))


def write_photos(folder, classes=("cat", "dog"), count=3):
    random = np.random.RandomState(0)
    for name in classes:
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = random.randint(0, 256, (9, 12, 3)).astype(np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def write_kit(tmp_path_factory):
    """Of a small colour classifier, on six photos in two class folders."""
    folder = tmp_path_factory.mktemp("classifier")
    graph = save(build(classifier, [None, 6, 8, 3]), folder / "g.pb")
    source = ["--source", write_photos(folder / "photos"), *SCALE, *CHIP]

    def write(output_dir, *flags, status=0):
        return call("kit", graph, *source, "--output_dir", output_dir, *flags, status=status)

    return write


@pytest.fixture(scope="module")
def kit(write_kit, tmp_path_factory):
    """With AIPP, and a last batch that is padded. Read it only."""
    folder = tmp_path_factory.mktemp("built") / "kit"
    write_kit(folder, "--dtype", "uint8", "--batch_size", 4)
    return folder


@pytest.fixture
def run_here(monkeypatch, tmp_path, capsys):
    """Runs a copy of a kit as run.sh does, but in this process. Returns what it printed."""
    board = Board(tmp_path / "home")
    monkeypatch.setenv("HOME", str(board.home))

    def run_kit(folder, *flags, status=0, **settings):
        copy = Path(tempfile.mkdtemp(dir=board.home), "kit")
        shutil.copytree(folder, copy)
        monkeypatch.chdir(copy)
        acl = use_acl(monkeypatch, **settings)
        found, printed = kit_run.main(list(flags)), capsys.readouterr().out
        assert found == status, printed
        assert_released(acl)
        return printed

    return run_kit


def kit_of(function, rows, folder, *flags, status=0):
    graph = save(build(function, [None, *rows.shape[1:]]), folder / "g.pb")
    np.save(folder / "rows.npy", rows)
    flags = ["--source", folder / "rows.npy", "--output_dir", folder / "kit", *(flags or CHIP)]
    return call("kit", graph, *flags, status=status)


@pytest.mark.every_tensorflow
def test_a_board_that_only_rounds_passes(kit, run_here):
    printed = run_here(kit, fault="rounded", run_mode=1)
    assert "Output 0: 6 rows" in printed
    assert "Accuracy: expected" in printed
    assert printed.splitlines()[-1].startswith("PASS on Ascend310B4, with a median latency of")


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"fault": "shifted"}, "Top-1 agreement: 0.00%"),
        ({"fault": "scaled"}, "Values differ too much"),
        ({"fault": "scaled_slightly"}, "Probabilities do not add up to 1"),
        ({"fault": "stale"}, "Values differ too much"),
        ({"fault": "nan"}, "NaN or infinity"),
        ({"chip": "Ascend310P3"}, "converted for Ascend310P3?"),
        ({"fail_at": 2}, "acl.rt.set_device failed"),
    ],
)
def test_a_wrong_board_fails_and_says_why(kit, run_here, settings, reason):
    printed = run_here(kit, status=1, **settings)
    report = Path("report.txt").read_text()
    assert printed.endswith("\nFAIL\n")
    assert "Result: FAIL" in report
    assert reason in printed
    assert reason in report


def test_a_failed_conversion_is_reported_without_the_home_folder(kit, run_here, monkeypatch):
    monkeypatch.setenv("STANDIN_FAILS_LATE", "1")
    run_here(kit, status=1)
    assert re.search("E20001.*What to do", Path("report.txt").read_text(), re.DOTALL)
    shutil.rmtree(Path.home() / "Ascend")
    assert str(Path.home()) in run_here(kit, status=1)
    assert "~/Ascend/cann/set_env.sh" in Path("report.txt").read_text()
    assert str(Path.home()) not in Path("report.txt").read_text()


@pytest.mark.every_tensorflow
def test_several_inputs_and_outputs_keep_their_order(tmp_path, run_here):
    with tf.Graph().as_default() as graph:
        gain = tf.placeholder(tf.float32, [], "gain")
        b, a = (tf.placeholder(tf.float32, [None, 3], name) for name in "ba")
        tf.subtract(a, b, "difference")
        tf.multiply(a, gain, "scaled")
    (tmp_path / "g.pb").write_bytes(graph.as_graph_def().SerializeToString())
    np.savez(tmp_path / "in.npz", a=weights(5, 3), b=weights(5, 3, seed=1), gain=np.float32(3))
    flags = ["--source", tmp_path / "in.npz", "--batch_size", 2, "--output_dir", tmp_path / "kit"]
    call("kit", tmp_path / "g.pb", *flags, *CHIP)
    assert "Output 1: 5 rows, float32 (scaled)" in run_here(tmp_path / "kit")
    scaled = np.fromfile("output/board/00000_output_1.bin", np.float32)
    np.testing.assert_allclose(scaled, 3 * weights(5, 3)[:2].ravel())


def test_nodes_that_overflow_are_kept_in_float32(tmp_path, run_here):
    kit_of(lambda x: tf.sqrt(tf.square(x, "big"), "root"), 900 * weights(4, 3), tmp_path)
    run_here(tmp_path / "kit")
    assert "big" in json.loads(Path("output/model.om").read_text())["kept"]


def offset_convolution(offset):
    """Its convolution rounds at the size of `offset`, and the 310 cannot keep that in float32."""
    return lambda x: tf.nn.conv2d(x + offset, np.ones((1, 1, 1, 1), np.float32), 1, "SAME") - offset


def test_the_error_seen_in_float16_is_allowed_for_and_no_more(tmp_path, run_here):
    chip = ["--soc_version", "Ascend310"]
    result = kit_of(offset_convolution(200), 0.8 * weights(4, 5, 5, 1), tmp_path, *chip)
    assert "more than precision allows" in result.stderr
    run_here(tmp_path / "kit", chip="Ascend310", fault="rounded_at_200")
    run_here(tmp_path / "kit", chip="Ascend310", fault="stale", status=1)


def test_no_kit_is_written_for_answers_that_float16_ruins(tmp_path):
    chip = ["--soc_version", "Ascend310"]
    result = kit_of(offset_convolution(5000), weights(4, 5, 5, 1), tmp_path, *chip, status=1)
    assert "Ascend310 cannot keep Conv2D in float32" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.pb", "rows.npy"]


def test_no_kit_is_written_for_a_graph_that_atc_would_refuse(tmp_path):
    result = kit_of(lambda x: tf.segment_mean(x, [0]), weights(1, 3), tmp_path, status=1)
    assert "SegmentMean" in result.stderr
    assert not (tmp_path / "kit").exists()


def test_kit_replaces_only_its_own_unchanged_files(kit, write_kit, tmp_path):
    folder = tmp_path / "kit"
    shutil.copytree(kit, folder)
    (folder / "notes.txt").write_text("mine")
    write_kit(folder, "--count", 1)
    assert [path.name for path in (folder / "inputs").iterdir()] == ["00000.bin"]
    assert not (folder / "internal/aipp.cfg").exists()
    assert (folder / "notes.txt").read_text() == "mine"

    (folder / "run.sh").write_text("my edit")
    before = digests(tmp_path)
    assert "run.sh is in the way" in write_kit(folder, status=2).stderr
    assert "is in the way" in write_kit(tmp_path, status=2).stderr
    assert digests(tmp_path) == before


def test_the_programs_in_a_kit_are_copies(kit):
    originals = {name: name for name in digests(kit) if name.endswith(".py")}
    originals["internal/atc.sh"] = "scripts/atc.sh"
    originals["run.sh"] = "ascend_mnist/board/kit/run.sh"
    originals["predict.py"] = "ascend_mnist/commands/kit_predict.py"
    assert "ascend_mnist/board/runner.py" in originals
    for name, original in originals.items():
        assert (kit / name).read_bytes() == (ROOT / original).read_bytes()


@pytest.mark.slow
@pytest.mark.every_tensorflow
def test_run_sh_works_anywhere_with_only_numpy(kit, tmp_path):
    board = Board(tmp_path / "home")
    folder = board.home / "my $(kit) 'copy'"
    shutil.copytree(kit, folder)
    assert "\nPASS on" in board.run("bash", folder / "run.sh", old_util=True).stdout
    report = (folder / "report.txt").read_text()
    for fact in ("Result: PASS", "Chip: Ascend310B4", f"CANN: {CANN_VERSION}", "Latency: median"):
        assert fact in report
    assert str(tmp_path) not in report

    (board.site_packages / "acl.py").unlink()
    assert "cannot import pyACL" in board.run("bash", folder / "run.sh", status=1).stdout
    assert "Result: FAIL" in (folder / "report.txt").read_text()
    (board.site_packages / "numpy").unlink()
    assert "with NumPy" in board.run("bash", folder / "run.sh", status=1).stdout
    assert "with NumPy" in (folder / "report.txt").read_text()


@pytest.mark.slow
def test_make_kit_takes_our_own_model_and_its_test_images(small_model, tmp_path, run_here):
    folder = tmp_path / "kit"
    make("kit", "SOC=Ascend310B4", f"OUTPUT_DIR={small_model}", f"ARGS=--output_dir={folder}")
    assert (folder / "model.pb").read_bytes() == (small_model / FROZEN).read_bytes()
    assert "Output 0: 200 rows" in run_here(folder)


def test_a_kit_for_another_model_takes_the_old_results_away(kit, run_here):
    run_here(kit)
    assert "PASS" in Path("report.html").read_text()
    folder = Path.cwd()
    kit_of(tf.negative, weights(2, 3), folder.parent)
    assert not {"output", "report.txt"} & set(os.listdir(folder))
    assert "PASS" not in (folder / "report.html").read_text()


def test_the_top_of_a_kit_is_what_the_manual_lists(kit):
    page = (ROOT / "docs/board.md").read_text(encoding="utf-8")
    names = [name for name in os.listdir(kit) if not (kit / name[: -len(".json")]).is_dir()]
    assert [name for name in names if f"`{name}" not in page] == []


def test_count_takes_from_every_class(write_kit, tmp_path):
    write_kit(tmp_path / "kit", "--count", 2)
    assert json.loads((tmp_path / "kit/inputs.json").read_text())["labels"] == [0, 1]


def test_each_batch_size_is_checked(write_kit, tmp_path, run_here):
    write_kit(tmp_path / "kit", "--batch_size", "4,1,3")
    printed = run_here(tmp_path / "kit", "--json")
    assert [each["batch_size"] for each in json.loads(printed)["batches"]] == [4, 3, 1]
    assert json.loads(Path("output/model.om").read_text())["dynamic_batch_size"] == "1,3,4"
    printed = run_here(tmp_path / "kit", "--json", status=1, fault="scaled_in_batches_of_1")
    assert [each["passed"] for each in json.loads(printed)["batches"]] == [True, True, False]


def test_json_has_the_result_and_strict_fails_on_a_warning(tmp_path, run_here):
    arguments = offset_convolution(200), 0.8 * weights(4, 5, 5, 1), tmp_path, "--json"
    chip = ["--soc_version", "Ascend310"]
    assert json.loads(kit_of(*arguments, *chip).stdout)["ok"]
    result = json.loads(kit_of(*arguments, *chip, "--strict", status=1).stdout)
    assert (result["ok"], result["rows"], len(result["findings"])) == (False, 4, 1)
    printed = run_here(tmp_path / "kit", "--json", "--strict", chip="Ascend310", status=1)
    assert json.loads(printed)["batches"][0]["passed"]
    refusal = kit_of(*arguments, *chip, "--count", 9, status=2)
    assert "--count is too large" in json.loads(refusal.stdout)["error"]


def test_an_overflow_on_made_up_pixels_is_no_warning_where_the_real_ones_are_small(tmp_path):
    def function(x):
        return conv(x) * 1000

    assert "65,504" in call("check", save(build(function, [1, 6, 8, 3]), tmp_path / "g.pb")).stdout
    kit_of(function, weights(4, 6, 8, 3), tmp_path, *CHIP, "--strict")


def test_a_model_that_gives_class_numbers_gets_its_accuracy(tmp_path, run_here):
    graph = save(build(lambda x: tf.argmax(x, 1), [None, 3]), tmp_path / "g.pb")
    source = {"x": np.eye(3)[[0, 1, 2, 2]], "labels": [0, 1, 1, 2]}
    keywords = {"soc_version": "Ascend310B4", "source": source, "class_names": list("abc")}
    assert ascend_mnist.kit(graph, tmp_path / "kit", **keywords).accuracy == 0.75
    assert "expected 75.00%, actual 75.00%" in run_here(tmp_path / "kit")


def test_noise_is_not_taken_for_float16s_error(tmp_path):
    def function(x):
        return x + tf.random.normal([1, 3], name="noise")

    refusal = kit_of(function, weights(2, 3), tmp_path, status=2).stderr
    (noise,) = re.findall(r"--input_shape (\S+):SIZES", refusal)
    source = {"x": weights(2, 3), noise: weights(2, 3)}
    keywords = {"soc_version": "Ascend310B4", "source": source, "input_shape": f"{noise}:1,3"}
    result = ascend_mnist.kit(tmp_path / "g.pb", tmp_path / "kit", **keywords)
    assert len(result.interface.inputs) == 2


def test_an_om_with_a_dynamic_size_is_explained(kit, run_here):
    assert "dynamic dimension" in run_here(kit, status=1, dynamic_output=True)


def test_the_page_shows_the_pictures_as_the_model_sees_them_beside_both_answers(tmp_path, run_here):
    photos = write_photos(tmp_path / "photos", ("<script>", "猫"), count=1)
    graph = save(build(classifier, [None, 9, 12, 3]), tmp_path / "g.pb")
    call("kit", graph, "--source", photos, *SCALE, *CHIP, "--output_dir", tmp_path / "kit")
    assert "Board:" not in (tmp_path / "kit/report.html").read_text()
    run_here(tmp_path / "kit")
    page = Path("report.html").read_text()
    assert "<script" not in page
    assert "Label: 猫" in html.unescape(page)
    assert "Median latency" in page
    assert "Conv2D" in page
    assert re.findall("CPU: (.*)", page) == re.findall("Board: (.*?)<", page) != []
    shown = Image.open(io.BytesIO(base64.b64decode(re.findall('base64,(.*?)"', page)[1])))
    assert np.array_equal(shown, Image.open(photos / "猫/0.png"))


def detector(nms):
    """Its boxes overlap, and their scores are so close that float16 changes their order."""

    def function(x):
        scores = tf.sigmoid(tf.matmul(x, weights(3, 40) / 500), "scores")
        corners = tf.reshape(tf.matmul(x, weights(3, 80)), [1, 40, 2])
        return nms(tf.concat([corners, corners + 1], -1, "boxes"), scores)

    return function


def with_nms(boxes, scores):
    return tf.gather(boxes[0], tf.image.non_max_suppression(boxes[0], scores[0], 10))


def with_padded_nms(boxes, scores):
    return tf.image.combined_non_max_suppression(boxes[:, :, None], scores[..., None], 10, 10)[0]


def test_a_detector_is_cut_in_front_of_nms_by_a_command_that_is_shown(tmp_path, run_here):
    result = kit_of(detector(with_nms), weights(8, 3), tmp_path)
    assert "stay in float32" not in result.stdout
    assert "(scores)" in run_here(tmp_path / "kit", fault="rounded")
    first = (tmp_path / "kit/model.pb").read_bytes()
    (command,) = re.findall(r" kit (.*--outputs.*)", result.stderr)
    assert "warning" not in call("kit", *shlex.split(command)).stderr
    assert (tmp_path / "kit/model.pb").read_bytes() == first


def test_the_four_numbers_of_a_box_are_not_scores_for_four_class_folders(tmp_path):
    def function(x):
        boxes = tf.reshape(x, [-1, 4])
        return tf.gather(boxes, tf.image.non_max_suppression(boxes * 2, boxes[:, 0] / 2, 3))

    graph = save(build(function, [1, 4, 4, 3]), tmp_path / "g.pb")
    source = write_photos(tmp_path / "photos", classes="abcd", count=1)
    keywords = {"soc_version": "Ascend310B4", "source": source, "mean": 0, "std": 255}
    result = ascend_mnist.kit(graph, tmp_path / "kit", **keywords)
    assert result.accuracy is None and result.interface.classifier is None


def test_nms_of_a_fixed_size_stays_and_the_board_is_judged_in_front_of_it(tmp_path, run_here):
    kit_of(detector(with_padded_nms), weights(8, 3), tmp_path, "--soc_version", "Ascend310P3")
    assert "(scores)" in run_here(tmp_path / "kit", chip="Ascend310P3", fault="rounded")
    assert ascend_mnist.load(".")(weights(1, 3)).shape == (1, 10, 4)
    run_here(tmp_path / "kit", chip="Ascend310P3", fault="scaled", status=1)


def test_a_question_of_fix_ends_in_the_users_own_command(tmp_path):
    graph = save(build(tf.negative, None), tmp_path / "g.pb")
    np.save(tmp_path / "rows.npy", weights(2, 3))
    flags = [graph, "--source", tmp_path / "rows.npy", *CHIP, "--output_dir", tmp_path / "a kit"]
    question = call("kit", *flags, "--outputs", "y", status=2).stderr
    _, verb, *words = shlex.split(question.splitlines()[-1])
    assert words[:-1] == [*map(str, flags), "--outputs", "y", "--input_shape"]
    call(verb, *words[:-1], "x:1,3")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"source": None}, "Give --source"),
        ({"source": None, "std": 255}, "Give --source"),
        ({"source": "absent"}, "does not exist"),
        ({"batch_size": "1,0"}, "such as 1,4,8"),
        ({"std": 0}, "above 0"),
        ({"mean": "half"}, "is a number"),
        ({"dtype": "int8"}, "one of float32"),
        ({"fit": "pad"}, "one of stretch"),
        ({"class_names": ["a", "b"]}, "2 class names for the output"),
    ],
    ids=str,
)
def test_an_unusable_call_is_refused_and_leaves_nothing(tmp_path, keywords, message):
    graph = save(build(tf.negative, [None, 3]), tmp_path / "g.pb")
    keywords = {"soc_version": "Ascend310B4", "source": weights(2, 3), **keywords}
    with pytest.raises(ascend_mnist.InputError, match=message):
        ascend_mnist.kit(graph, tmp_path / "kit", **keywords)
    assert os.listdir(tmp_path) == ["g.pb"]


@pytest.mark.slow
def test_the_detector_example_finds_boxes_in_the_photos_own_pixels(tmp_path, monkeypatch):
    squares = [(100, 50, 230, 180), (550, 220, 650, 320)]
    photo = Image.new("RGB", (800, 400), (90, 120, 100))
    for square in squares:
        photo.paste("red", square)
    board = Board(tmp_path, packages=(np, PIL))
    monkeypatch.chdir(tmp_path)
    photo.save("photo.jpg")
    example = ROOT / "examples/detector.py"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(example))["main"]("photo.jpg")
    board.run("bash", "detector_kit/run.sh", fault="rounded")
    env = {"PYTHONPATH": f"detector_kit:{board.site_packages}"}
    on_board = board.run("python3", example, "photo.jpg", env=env)
    assert "model.om on Ascend310B4" in on_board.stderr
    for text in (printed.getvalue(), on_board.stdout):
        found = re.findall(r"\((\d+), (\d+)\) to \((\d+), (\d+)\)", text)
        np.testing.assert_allclose(np.array(found, int), squares, atol=4)
