"""`bins` and `infer` with the reference's defaults, and the records of format 1."""

import os
import re
import shutil
import sys
from pathlib import Path

import absl
import numpy as np
import pytest

from tests.boards import aipp, contents
from tests.graphs import evaluate, load
from tests.helpers import FROZEN, ROOT, call, run
from tests.standins.acl_board import Board


@pytest.fixture(autouse=True)
def beside_a_model(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "saved_model")
    monkeypatch.chdir(tmp_path)


def infer(*flags):
    return call("infer", "--input_dir", "in", "--output_dir", "cpu", *flags).stdout


@pytest.mark.every_tensorflow
@pytest.mark.parametrize(("dtype", "batch"), [("float32", 1), ("uint8", 4), ("float16", 3)])
def test_the_loop_gives_the_graphs_own_answers(mnist, dtype, batch):
    call("bins", "--output_dir", "in", "--count", 7, "--dtype", dtype, "--batch_size", batch)
    assert sorted(os.listdir("in")) == [f"{index:05}.bin" for index in range(-(-7 // batch))]
    test = mnist.test[[0, 1, 2, 3, 4, 7, 8]]  # the first image of each of seven classes
    scaled = np.float32(test.images / 255)
    pixels = test.images if dtype == "uint8" else scaled.astype(dtype)
    assert np.array_equal(contents("in", dtype)[: 7 * 784], pixels.ravel())

    assert re.search(r"median [\d.]+ ms, 99th percentile.*\n.*images/s", infer())
    expected = evaluate(load(Path("saved_model", FROZEN)), {"x_img": scaled}, "prediction")
    np.testing.assert_allclose(contents("cpu")[:70], expected.ravel(), atol=1e-3)
    infer("--output_dir", "half", "--float16")
    output = call("compare", "cpu", "half", "--labels", "in.json").stdout
    assert "Output 0: 7 rows" in output
    assert "Worst files" in output
    assert f"Accuracy: expected {test.accuracy(expected):.2%}" in output


def test_our_graph_needs_no_flags_for_its_scale():
    pixels = np.full((1, 28, 28, 1), 51, np.uint8)
    np.save("x.npy", pixels)
    call("bins", "--output_dir", "in", "--source", "x.npy", "--dtype", "uint8")
    np.testing.assert_allclose(aipp(Path("in.aipp.cfg").read_text(), pixels), 0.2, atol=1e-3)
    Path("in.json").unlink()
    assert "(pixel - 0) / 255" in infer("--dtype", "uint8")


@pytest.mark.every_tensorflow
def test_records_of_format_1_still_open_and_their_folders_are_replaced(mnist):
    shutil.copytree(ROOT / "tests/stored/board-format-1", "old")
    infer("--input_dir", "old/inputs")
    output = call("compare", "old/cpu", "cpu", "--labels", "old/inputs.json").stdout
    stored = contents("old/cpu").reshape(4, 10)[:3]
    assert "Output 0: 3 rows" in output
    assert f"Accuracy: expected {mnist.test[:3].accuracy(stored):.2%}" in output

    assert "in the way" in call("bins", "--output_dir", "old/cpu", status=2).stderr
    call("bins", "--output_dir", "old/inputs", "--count", 1)
    infer("--input_dir", "old/inputs", "--output_dir", "old/cpu")
    assert os.listdir("old/cpu") == ["00000_output_0.bin"]


@pytest.mark.slow
def test_bins_follows_a_model_that_was_trained_on_other_data():
    images = np.random.RandomState(0).randint(0, 256, (230, 24, 20, 3), np.uint8)
    labels = np.arange(230) % 3
    splits = {"x_train": images[:200], "x_test": images[200:]}
    np.savez("colour.npz", **splits, y_train=labels[:200], y_test=labels[200:])
    call("train", "--data", "colour.npz", "--recipe", "quick", "--output_dir", "own")
    graph = ["--graph", Path("own", FROZEN)]
    call("bins", *graph, "--output_dir", "in", "--dtype", "uint8")
    written = contents("in", "uint8").reshape(-1, 24, 20, 3)
    assert sorted(map(bytes, written)) == sorted(map(bytes, images[200:]))
    assert "30 files of uint8 [1, 24, 20, 3]" in infer(*graph)


def test_bins_and_compare_do_not_import_tensorflow(tmp_path):
    stored = str(ROOT / "tests/stored/board-format-1/cpu")
    program = f"""
import sys
from ascend_mnist.commands import bins
from ascend_mnist.commands import compare
bins.main(["--output_dir", "{tmp_path}/in", "--count", "1"]), compare.main([{stored!r}] * 2)
print("tensorflow" in sys.modules)
"""
    assert run(sys.executable, "-c", program).stdout.endswith("PASS\nFalse\n")


@pytest.mark.slow
def test_infer_runs_an_om_on_a_board_that_has_no_tensorflow(tmp_path):
    board = Board(tmp_path / "home", packages=(np, absl))
    om = board.convert(tmp_path / "saved_model" / FROZEN, tmp_path / "model")
    call("bins", "--output_dir", "in", "--count", 3)
    infer()
    flags = ["--graph", om, "--input_dir", tmp_path / "in", "--output_dir", tmp_path / "board"]
    env = {"PYTHONPATH": board.site_packages}
    assert (
        "Ran 3 files on: Ascend"
        in board.run("python3", ROOT / "cli.py", "infer", *flags, env=env).stdout
    )
    assert call("compare", "cpu", "board").stdout.endswith("PASS\n")
    assert "Leave out --float16" in call("infer", *flags, "--float16", status=2).stderr
