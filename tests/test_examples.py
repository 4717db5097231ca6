"""The training examples, and the commands of docs/npu.md."""

import re
import shlex
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import ascend_mnist
from ascend_mnist.pictures.dataset import to_float
from tests.helpers import ROOT, cli, doc_commands, run
from tests.standins.card import HAS_ADAPTER, Card

pytestmark = pytest.mark.slow
needs_adapter = pytest.mark.skipif(not HAS_ADAPTER, reason="this TensorFlow has no adapter")
EXAMPLES = [
    "session_run.py",
    pytest.param("estimator.py", marks=needs_adapter),
    pytest.param("keras_fit.py", marks=needs_adapter),
]


def run_command(line, folder, env=None):
    """A line of the manual, from another folder than the checkout."""
    _, *words = shlex.split(line)
    words = [ROOT / word if word.endswith(".py") else word for word in words]
    return run(sys.executable, *words, cwd=folder, env=env)


def accuracy_of(path, split):
    graph_def = tf.GraphDef.FromString(path.read_bytes())
    report = ascend_mnist.check(path)
    assert not report.errors
    (images,), (scores,) = report.inputs, report.outputs
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph_def, name="")
        found = session.run(f"{scores.name}:0", {f"{images.name}:0": to_float(split.images)})
    return np.mean(found.argmax(axis=1) == split.labels)


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_and_freezes_its_trained_weights(name, tmp_path, mnist):
    assert len((ROOT / "examples" / name).read_text().splitlines()) < 60
    card = Card(tmp_path)
    result = run_command(f"python examples/{name} out.pb", tmp_path, HAS_ADAPTER and card.env)
    printed = float(re.search(r"Test accuracy: ([\d.]+)%", result.stdout)[1]) / 100
    assert printed > 0.95
    assert accuracy_of(tmp_path / "out.pb", mnist.test) == pytest.approx(printed, abs=0.001)
    if HAS_ADAPTER:
        assert "Trained on: npu, for 550 steps." in result.stderr
        assert sum(session["traced"] for session in card.sessions()) == 1


@pytest.mark.every_tensorflow
@pytest.mark.parametrize("name", EXAMPLES[1:])
def test_an_example_has_nothing_to_report(name, tmp_path):
    report = cli("run", "--steps=20", ROOT / "examples" / name, cwd=tmp_path).stderr
    assert report.endswith("Rehearsed 20 training steps on the CPU. Nothing to report.\n")


def commands():
    return [line for line in doc_commands("docs/npu.md") if "my_project" not in line]


def test_the_manuals_rehearsals(tmp_path):
    reports = [run_command(line, tmp_path).stderr for line in commands() if " run " in line]
    assert reports[0].endswith("Rehearsed 20 training steps on the CPU. Nothing to report.\n")
    assert reports[1].endswith("on the CPU, as rank 0 of 2. Nothing to report.\n")


@pytest.mark.every_tensorflow
@needs_adapter
@pytest.mark.parametrize("line", commands())
def test_the_manuals_commands_on_cards(line, tmp_path, small_data):
    if "train.py" in line:
        line += f" --epochs 1 --data {shlex.quote(str(small_data))}"
    result = run_command(line, tmp_path, Card(tmp_path).env)
    assert "Trained on: npu" in result.stdout + result.stderr
