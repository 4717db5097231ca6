"""The four formats and the manifest."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from PIL import Image
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ascend_mnist.chips import op_support
from ascend_mnist.float16.simulation import rounded_to_float16
from ascend_mnist.graph.tensorflow_1 import in_tensorflow_1, new_attributes
from ascend_mnist.metadata.description import describe
from ascend_mnist.metadata.manifest import model_of, read_model
from ascend_mnist.pictures.dataset import load_dataset, to_float
from ascend_mnist.pictures.preparation import Preparation
from models import SMALL_BUILDERS, raw
from tests.graphs import IS_TF1, build, evaluate, load, ops
from tests.helpers import (
    FROZEN,
    ROOT,
    assert_whole,
    call,
    cli,
    digests,
    make,
    manifest,
    old_python,
    run,
)
from tests.reference.steps import stored_photos

pytestmark = pytest.mark.every_tensorflow
ARITHMETIC = {"Conv2D", "BiasAdd", "MaxPool", "Relu", "Reshape", "MatMul", "Softmax"}


@pytest.fixture(scope="module", params=["raw", "keras_seq"])
def exported(request, short_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    call("train", *short_run, "--model", request.param, "--dropout", "0.1", "--output_dir", folder)
    return folder


def predictions(folder, images):
    return evaluate(load(folder / FROZEN), {"x_img": to_float(images)}, "prediction")


def test_the_folder_has_the_promised_files(exported):
    assert_whole(exported)
    assert {name for name in digests(exported) if not name.startswith("logs/events.out.")} == {
        *("checkpoint/checkpoint", "checkpoint/saved_ckpt.index", "checkpoint/saved_ckpt.meta"),
        *("checkpoint/saved_ckpt.data-00000-of-00001", "graph/saved_graph.pbtxt"),
        *("trainsaver/saved_model.pb", "trainsaver/variables/variables.index"),
        *("trainsaver/variables/variables.data-00000-of-00001", "manifest.json", "mistakes.png"),
        *("whole_graph/saved_model.pb", "whole_graph/saved_model.pbtxt"),
        *("whole_graph/saved_model.pb.flags", "report.html"),
    }
    assert Image.open(exported / "mistakes.png").width > 56
    assert str(exported) not in (exported / "checkpoint/checkpoint").read_text()


def test_the_frozen_graph_holds_only_documented_arithmetic(exported):
    graph = load(exported / FROZEN)
    assert set(ops(graph)) - {"Mul"} == {"Placeholder", "Const", *ARITHMETIC}
    assert {op_support(op).parser for op in ops(graph)} == {"mapped"}
    assert [node.name for node in graph.of_type("Placeholder", "Softmax")] == [
        "x_img",
        "prediction",
    ]
    assert [dim.size for dim in graph["x_img"].attr["shape"].shape.dim] == [-1, 28, 28, 1]
    assert not graph.header.library.function
    text = (exported / f"{FROZEN}txt").read_text()
    assert text_format.Parse(text, tf.GraphDef()) == graph.to_graph_def()
    for target in ("atc", "omg"):
        report = call("check", exported / FROZEN, "--json", "--target", target).stdout
        assert json.loads(report)["findings"] == []


def test_the_manifest_has_the_frozen_graphs_own_score(exported, small_data):
    test = load_dataset(small_data).test
    correct = predictions(exported, test.images).argmax(axis=1) == test.labels
    assert manifest(exported)["test_accuracy"] == correct.mean() > 0.85


def test_the_bare_graph_has_variables_and_no_weights(exported):
    path = exported / "graph/saved_graph.pbtxt"
    assert path.stat().st_size < 50_000
    assert "unfrozen" in call("check", path, status=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize("version", [None, "1.15"])
def test_the_saved_model_opens_in_a_new_process_with_both_loaders(
    exported, mnist, tmp_path, version
):
    program = """
import sys, numpy as np, tensorflow.compat.v1 as tf
tf.enable_eager_execution()
folder, images = sys.argv[1], np.load("images.npy")
model = tf.saved_model.load_v2(folder)
np.save("v2", model.signatures["serving_default"](x_img=tf.constant(images))["prediction"].numpy())
with tf.Session(graph=tf.Graph()) as session:
    tf.saved_model.load(session, ["serve"], folder)
    np.save("v1", session.run("prediction:0", {"x_img:0": images}))
"""
    images = mnist.validation.images[:7]
    np.save(tmp_path / "images.npy", to_float(images))
    run(
        old_python(version) if version else sys.executable,
        "-c",
        program,
        exported / "trainsaver",
        cwd=tmp_path,
    )
    for loader in ("v1", "v2"):
        found = np.load(tmp_path / f"{loader}.npy")
        np.testing.assert_allclose(found, predictions(exported, images), atol=1e-5)


def test_the_saved_model_holds_nothing_that_tensorflow_1_lacks(exported):
    (meta,) = SavedModel.FromString(
        (exported / "trainsaver/saved_model.pb").read_bytes()
    ).meta_graphs
    assert [node.op for node in meta.graph_def.node if not in_tensorflow_1(node.op)] == []
    assert [node.name for node in meta.graph_def.node if new_attributes(node)] == []


@pytest.mark.slow
@pytest.mark.parametrize("source", ["trainsaver", "checkpoint"])
def test_fix_freezes_our_other_formats_too(exported, mnist, tmp_path, source):
    # Keras 2 leaves its first call in the graph, and a checkpoint does not name its outputs.
    flags = [] if source == "trainsaver" or hasattr(tf.keras, "ops") else ["--outputs=prediction"]
    call("fix", exported / source, "--output", tmp_path / FROZEN, *flags)
    images = mnist.validation.images[:7]
    np.testing.assert_allclose(
        predictions(tmp_path, images), predictions(exported, images), atol=1e-5
    )


def test_export_writes_lost_formats_again_from_a_moved_folder(model_copy):
    before = manifest(model_copy)
    for name in ("graph", "trainsaver", "whole_graph"):
        shutil.rmtree(model_copy / name)
    call("export", "--output_dir", model_copy)
    assert_whole(model_copy)
    after = manifest(model_copy)
    assert after["files"][FROZEN] == before["files"][FROZEN]
    assert after.pop("files").keys() == before.pop("files").keys()
    assert after == before


@pytest.mark.slow
def test_make_export_trains_first_if_there_is_no_checkpoint(small_data, tmp_path):
    settings = [f"OUTPUT_DIR={tmp_path}/a b", f"DATA={small_data}", "ARGS=--epochs 0.1"]
    assert "Training raw" in make("export", *settings).stderr
    assert "Training" not in make("export", *settings).stderr
    assert_whole(tmp_path / "a b")


def test_export_refuses_what_it_cannot_trust(model_copy, tmp_path):
    def refusal(folder, *flags):
        return call("export", "--output_dir", folder, *flags, status=2).stderr

    assert "no checkpoint" in refusal(tmp_path / "nothing")
    assert not (tmp_path / "nothing").exists()
    assert "is not the data" in refusal(model_copy, "--data", ROOT / "data")
    edited = ROOT / "tests/edited_builder.py"
    assert "does not fit the builder" in refusal(model_copy, "--model", edited)
    (model_copy / "checkpoint/saved_ckpt.index").write_bytes(b"cut")
    assert "saved_ckpt.index is missing, damaged" in refusal(model_copy)
    (model_copy / "manifest.json").write_text('{"format_version": 99}')
    assert "from a later ascend-mnist" in refusal(model_copy)


def edit_the_raw_builder(monkeypatch):
    """It keeps its weights, and its answers are upside down."""
    original = raw.build
    monkeypatch.setattr(raw, "build", lambda *arguments: -original(*arguments))


def test_without_its_data_an_edited_builder_loses_the_old_scores(
    model_copy, small_data, monkeypatch
):
    before = manifest(model_copy)
    assert "not here" in call("export", "--output_dir", model_copy).stderr
    assert manifest(model_copy)["test_accuracy"] == before["test_accuracy"]

    edit_the_raw_builder(monkeypatch)
    printed = call("export", "--output_dir", model_copy, "--model", "raw").stdout
    assert "Test accuracy: not known" in printed
    assert "accuracy" not in (model_copy / "manifest.json").read_text()
    assert not (model_copy / "mistakes.png").exists()
    assert "Test accuracy" not in (model_copy / "report.html").read_text()
    assert_whole(model_copy)

    call("export", "--output_dir", model_copy, "--data", small_data)
    assert manifest(model_copy)["test_accuracy"] < 0.1
    assert manifest(model_copy)["validation_accuracy"] < 0.1


def test_data_beside_the_model_is_found_again(model_copy, small_data, monkeypatch):
    shutil.copytree(small_data, model_copy.parent / small_data.name)
    edit_the_raw_builder(monkeypatch)
    call("export", "--output_dir", model_copy)
    assert manifest(model_copy)["test_accuracy"] < 0.1


def test_no_file_names_a_folder_of_this_machine(small_model, small_data):
    assert manifest(small_model)["data_path"] == small_data.name
    for name in digests(small_model):
        assert small_data.parent.name.encode() not in (small_model / name).read_bytes(), name


def test_export_takes_the_absolute_path_out_of_an_old_manifest(model_copy, small_data):
    old = {**manifest(model_copy), "data_path": str(small_data)}
    (model_copy / "manifest.json").write_text(json.dumps(old))
    assert call("export", "--output_dir", model_copy).stderr == ""
    assert manifest(model_copy)["data_path"] == small_data.name


@pytest.mark.slow
def test_the_output_folder_may_have_any_name(short_run, tmp_path):
    folder = tmp_path / "run[1]*" / "a\\b" / os.fsdecode("模型".encode("gbk"))
    strict = {"PYTHONIOENCODING": "utf-8:strict"}
    cli("train", *short_run, "--output_dir", folder, env=strict, errors="replace")
    call("export", "--output_dir", folder)
    assert_whole(folder)


def test_a_pattern_in_the_output_folder_is_plain_text(short_run, tmp_path):
    folder = tmp_path / "run[1]\\b"
    call("train", *short_run, "--output_dir", folder)
    call("export", "--output_dir", folder)
    assert_whole(folder)


@pytest.mark.parametrize("value", ["x", -1, float("nan"), True])
@pytest.mark.parametrize(
    "key", ["test_accuracy", "train_seconds", "float16_simulation.test_accuracy", "network.units"]
)
@pytest.mark.parametrize("stored", [None, ROOT / "tests/stored/format-1"])
def test_a_wrong_value_in_the_manifest_is_named(small_model, tmp_path, stored, key, value):
    facts = place = manifest(stored or small_model)
    *parents, last = key.split(".")
    for parent in parents:
        place = place[parent]
    place[last] = value
    (tmp_path / "manifest.json").write_text(json.dumps(facts))
    message = call("export", "--output_dir", tmp_path, status=2).stderr
    assert f"{key} is {json.dumps(value)}, which is wrong" in message


def test_a_graph_is_known_by_its_checksum(small_model, tmp_path):
    assert model_of(small_model / FROZEN) == read_model(small_model)
    assert model_of(small_model / "trainsaver/saved_model.pb") is None
    (tmp_path / "manifest.json").write_text("[]")
    (tmp_path / "a.om").write_bytes(b"om")
    record = {"om_sha256": digests(tmp_path)["a.om"], "graph_sha256": digests(small_model)[FROZEN]}
    (tmp_path / "a.om.json").write_text(json.dumps(record))
    assert model_of(tmp_path / "a.om", small_model)["class_names"] == list("0123456789")
    (tmp_path / "a.om").write_bytes(b"another")
    assert model_of(tmp_path / "a.om", small_model) is None


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/stored/format-*")), ids=lambda p: p.name)
def test_what_a_release_stored_still_opens(stored, mnist, tmp_path):
    folder, images = tmp_path / "model", mnist.validation.images[:50]
    shutil.copytree(stored, folder)
    for model in SMALL_BUILDERS:
        call("export", "--output_dir", folder, "--model", model)
        assert_whole(folder)
        assert manifest(folder)["test_accuracy"] == pytest.approx(
            manifest(stored)["test_accuracy"], abs=2e-4
        )
        np.testing.assert_allclose(
            predictions(folder, images), predictions(stored, images), atol=1e-5
        )


def test_a_model_of_format_2_keeps_its_preparation_and_finds_its_photos(tmp_path):
    stored = ROOT / "tests/stored/photos-format-2"
    shutil.copytree(stored, tmp_path / "model")
    described = describe(tmp_path / "model" / FROZEN)
    assert described.preparation == Preparation(16, 16, 3, "smooth", "stretch")
    assert described.class_names == ["1", "2", "10"]
    call("export", "--output_dir", tmp_path / "model", "--data", stored_photos(tmp_path))
    assert describe(tmp_path / "model" / FROZEN) == described
    assert manifest(tmp_path / "model")["format_version"] == 3
    assert manifest(tmp_path / "model")["test_accuracy"] == manifest(stored)["test_accuracy"]


def test_the_chip_that_is_asked_for_is_the_one_that_is_checked(model_copy):
    call("export", "--output_dir", model_copy, "--soc_version", "Ascend310B4")
    assert "--soc_version=Ascend310B4" in (model_copy / f"{FROZEN}.flags").read_text()
    assert "Ascend9" in call("train", "--soc_version", "Ascend9", status=2).stderr


def test_the_float16_simulation_rounds_weights_and_activations():
    graph = rounded_to_float16(build(lambda x: x * np.float32(1.0001) + x * x, shape=[None]))
    found = evaluate(graph, {"x": [1, 3.001, 300]}, graph.outputs[0])
    x = np.float16(3.001)
    assert found.tolist() == [2, x + x * x, np.inf]


@pytest.mark.skipif(not IS_TF1, reason="the table is of TensorFlow 1.15")
def test_our_table_of_tensorflow_1_is_its_own_registry():
    from tensorflow.python.framework.op_def_registry import get_registered_ops

    table = json.loads((ROOT / "ascend_mnist/graph/tensorflow_1_ops.json").read_text())
    known = {op: sorted(a.name for a in spec.attr) for op, spec in get_registered_ops().items()}
    both = set(table) & set(known)  # the registry grows as modules load
    assert len(both) > 1000
    assert {op: known[op] for op in both} == {op: sorted(table[op].split()) for op in both}
