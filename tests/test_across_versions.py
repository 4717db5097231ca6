"""Models that move between the newest TensorFlow and the adapters' own."""

import json

import numpy as np
import pytest

from ascend_mnist.graph.inputs import sample_inputs
from tests.graphs import evaluate, load
from tests.helpers import FROZEN, ROOT, assert_whole, call, manifest, old_python, reference, run
from tests.model_files import assert_close, fixed

RUN_GRAPH = """
import sys, numpy as np, tensorflow.compat.v1 as tf
tf.import_graph_def(tf.GraphDef.FromString(open(sys.argv[1], "rb").read()), name="")
feed = {f"{name}:0": value for name, value in np.load("inputs.npz").items()}
np.savez("outputs.npz", *tf.Session().run([f"{name}:0" for name in sys.argv[2:]], feed))
"""


def assert_same_in_tensorflow_1(path, scratch):
    outputs = [end["name"] for end in json.loads(call("check", path, "--json").stdout)["outputs"]]
    feed = sample_inputs(load(path), batch=2)
    np.savez(scratch / "inputs.npz", **feed)
    run(old_python("1.15"), "-c", RUN_GRAPH, path, *outputs, cwd=scratch)
    for name, found in zip(outputs, np.load(scratch / "outputs.npz").values()):
        expected = evaluate(load(path), feed, name)
        np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_our_frozen_graph_runs_in_tensorflow_1(small_model, tmp_path):
    assert_same_in_tensorflow_1(small_model / FROZEN, tmp_path)


@pytest.mark.parametrize(("version", "model"), [("1.15", "keras_seq"), ("2.6", "keras")])
def test_an_old_tensorflows_checkpoint_exports_here(short_run, tmp_path, version, model):
    flags = [*short_run, "--model", model, "--output_dir", tmp_path]
    run(old_python(version), ROOT / "train.py", *flags)
    before = manifest(tmp_path)
    call("export", "--output_dir", tmp_path)
    after = manifest(tmp_path)
    assert after["test_accuracy"] == before["test_accuracy"]
    assert after["versions"]["trained_with_tensorflow"].startswith(version)
    assert not after["versions"]["tensorflow"].startswith(version)
    assert_whole(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "kind"),
    [
        ("1.15", "standalone_keras"),
        ("1.15", "tf_keras"),
        ("1.15", "training_checkpoint"),
        ("1.15", "estimator"),
        ("2.6", "tf_keras"),
        ("2.6", "trained_keras"),
        ("1.15", "standalone_masks"),
        ("1.15", "tf_keras_masks"),
        ("2.6", "tf_keras_masks"),
    ],
)
def test_an_old_tensorflows_model_is_fixed_here(tmp_path, version, kind):
    run(old_python(version), "-m", "tests.old_models", kind, tmp_path)
    feed, expected = (dict(np.load(tmp_path / f"{name}.npz")) for name in ("feed", "expected"))
    graph = fixed(tmp_path / "model", tmp_path, "--outputs", ",".join(expected))
    for name, value in zip(expected, graph.run(feed, expected)):
        assert_close(value, expected[name], name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "bsrn_splitv_ascend_port --set sr_input_scale=4",
        "cnn_fusedbn_training_flag",
        "decoder_conv2dbackpropinput",
        "facemask_fusedbn",
        "mnist_argmax_batch10",
        "mnist_keras_shapeless_input --input_shape conv2d_1_input:-1,28,28,1",
        "mnist_label_placeholder --outputs y",
        "mnist_lstm_keep_prob",
        "mnist_mlp_tf1",
        "mnist_tf2_noop_rank3",
        "tiny_splitv",
    ],
)
def test_a_public_graph_is_fixed_and_runs_in_tensorflow_1(tmp_path, case):
    name, *flags = case.split()
    call("fix", reference(f"graphs/{name}.pb"), "--output", tmp_path / "fixed.pb", *flags)
    assert_same_in_tensorflow_1(tmp_path / "fixed.pb", tmp_path)
