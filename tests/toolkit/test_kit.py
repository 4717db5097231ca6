"""`kit`, and its run.sh on a stand-in board."""

import json
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

from ascend_mnist.commands import kit_run
from tests.graphs import build, conv, save, weights
from tests.helpers import FROZEN, ROOT, call, digests, doc_blocks, doc_commands, make
from tests.standins.acl_board import CANN_VERSION, Board, use_acl

CHIP = ("--soc_version", "Ascend310B4")
SCALE = ("--mean", "123.7,116.3,103.5", "--std", "58,57,56", "--bgr")


def classifier(x):
    features = tf.reshape(tf.nn.relu(conv(x)), [-1, 6 * 8 * 3])
    return tf.nn.softmax(tf.matmul(features, weights(6 * 8 * 3, 2) / 20))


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

    def run_kit(folder, status=0, **settings):
        copy = Path(tempfile.mkdtemp(dir=board.home), "kit")
        shutil.copytree(folder, copy)
        monkeypatch.chdir(copy)
        acl = use_acl(monkeypatch, **settings)
        found, printed = kit_run.main([]), capsys.readouterr().out
        assert found == status, printed
        assert not acl.held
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
    assert "E20001" in Path("report.txt").read_text()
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


@pytest.mark.slow
def test_the_walk_in_the_manual(tmp_path, monkeypatch):
    import keras

    board = Board(tmp_path)
    monkeypatch.chdir(tmp_path)
    write_photos(tmp_path / "photos")
    layers = [keras.layers.Conv2D(4, 3), keras.layers.Dropout(0.5), keras.layers.Flatten()]
    head = keras.layers.Dense(2, activation="softmax")
    keras.Sequential([keras.Input((8, 8, 3)), *layers, head]).save("model.keras")
    *on_computer, on_board = map(shlex.split, doc_commands("docs/board.md"))
    for _, _, verb, *flags in on_computer:
        call(verb, *flags)
    assert "\nPASS on" in board.run(*on_board).stdout

    shutil.copy("kit/ascend_mnist/board/runner.py", ".")
    (program,) = doc_blocks("docs/board.md", "python")
    printed = board.run("python3", "-c", program, env={"PYTHONPATH": board.site_packages}).stdout
    assert printed == f"Class {np.fromfile('kit/expected/00000_output_0.bin', 'f4').argmax()}\n"
