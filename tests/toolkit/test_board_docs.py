"""The commands of docs/board.md that go step by step."""

import shlex
import shutil

import pytest
import tensorflow.compat.v1 as tf

from tests.boards import dense, write_graph, write_picture
from tests.helpers import call, doc_commands


@pytest.fixture(autouse=True)
def beside_a_model_and_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(6):
        write_picture(f"photos/{('cat', 'dog')[seed % 2]}/{seed}.png", 20, 30, seed)
    write_graph(
        lambda x: tf.nn.softmax(dense(tf.reduce_mean(x, [1, 2]), 2, "top", 0.01)),
        "model.pb",
        x=[None, 8, 8, 3],
    )


def test_the_walk_by_hand_ends_in_pass():
    printed = ""
    for line in doc_commands("docs/board.md")[5:]:
        if line.startswith("msame"):  # the simulation stands in for the board
            assert line in printed
            flags = ["--input_dir", "inputs", "--output_dir", "half", "--float16"]
            call("infer", "--graph", "model.pb", *flags)
            shutil.copytree("half", "board/2026_1_9_8_5_3")
        else:
            printed += call(*shlex.split(line)[2:]).stdout
    assert "Accuracy: expected" in printed
    assert "\nPASS\n" in printed
    assert printed.endswith("PASS: float16 is enough\n")
