"""The builders, the optimiser and the loop."""

import importlib
import os
import pty
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st

from ascend_mnist.graph.runner import in_fixed_batches
from ascend_mnist.graph.tensorflow_1 import in_tensorflow_1
from ascend_mnist.npu.device import CPU, Device
from ascend_mnist.pictures.dataset import to_float
from export.formats import InferenceModel, read_checkpoint
from models import BUILDERS, load_builder
from models.building import fresh_graph
from tests.graphs import load, ops, weights
from tests.helpers import FROZEN, ROOT, call, cli, digests, manifest, start
from training.batches import Batches
from training.distortion import distort
from training.optimizer import orthogonalise, rate_at
from training.recipes import RECIPES, Distortion, change_recipe
from training.step import Step

pytestmark = pytest.mark.every_tensorflow
WEIGHTS = "checkpoint/saved_ckpt.data-00000-of-00001"


def feed_for(step, split):
    rows = split[: int(step.x_img.shape[0])]
    return {step.x_img: to_float(rows.images), step.y_num: rows.labels}


@pytest.mark.parametrize(("recipe", "writer"), [*zip(RECIPES, BUILDERS)])
def test_a_checkpoint_of_one_builder_restores_into_the_others(mnist, tmp_path, recipe, writer):
    network, images = RECIPES[recipe].network, to_float(mnist.validation.images[:16])
    with fresh_graph(), tf.Session() as session:
        step = Step(load_builder(writer), replace(RECIPES[recipe], batch_size=16), CPU)
        session.run(tf.global_variables_initializer())
        session.run(step.fetches, {**feed_for(step, mnist.train), step.rate: 0.1})
        values = session.run(step.weights)
    with InferenceModel(writer, network, values) as model:
        model.write_checkpoint(tmp_path)
        expected = model.predict(images)
    assert expected.std(axis=0).min() > 1e-5  # so that the images matter
    for reader in set(BUILDERS) - {writer}:
        with InferenceModel(reader, network, read_checkpoint(tmp_path)) as model:
            np.testing.assert_allclose(model.predict(images), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", BUILDERS)
def test_the_seed_decides_the_weights(short_run, tmp_path, model):
    def trained(seed):
        flags = ["--model", model, "--dropout", "0.2", "--seed", seed, "--output_dir", tmp_path]
        call("train", *short_run, *flags)
        return digests(tmp_path)[WEIGHTS]

    assert trained(1) == trained(1) != trained(2)


@pytest.mark.parametrize("model", BUILDERS)
def test_dropout_draws_a_new_mask_each_step(mnist, model):
    with fresh_graph(), tf.Session() as session:
        step = Step(load_builder(model), change_recipe(RECIPES["quick"], dropout=0.5), CPU)
        session.run(tf.global_variables_initializer())
        feed = {**feed_for(step, mnist.train), step.rate: 0}
        first, second = (session.run(step.fetches, feed)[1] for _ in range(2))
    assert not np.allclose(first, second)


def test_a_fourth_builder_with_batch_norm_and_dropout(short_run, tmp_path, monkeypatch):
    monkeypatch.setitem(BUILDERS, "edited", "tests.edited_builder")
    call("train", *short_run, "--model", "edited", "--output_dir", tmp_path)
    checkpoint = tf.train.NewCheckpointReader(str(tmp_path / "checkpoint/saved_ckpt"))
    means = [key for key in checkpoint.get_variable_to_shape_map() if "moving_mean" in key]
    assert len(means) == 2
    assert all(checkpoint.get_tensor(key).any() for key in means)
    assert manifest(tmp_path)["test_accuracy"] > 0.85
    arithmetic = {"Conv2D", "BiasAdd", "Relu", "Reshape", "MatMul", "Softmax"}
    assert set(ops(load(tmp_path / FROZEN))) == {"Placeholder", "Const", *arithmetic}
    before = digests(tmp_path)[FROZEN]
    call("export", "--output_dir", tmp_path)
    assert digests(tmp_path)[FROZEN] == before


@pytest.mark.slow
@pytest.mark.parametrize("model", ["keras", "keras_seq"])
def test_the_keras_models_also_compile_and_fit(mnist, model):
    from tensorflow import keras

    network = importlib.import_module(BUILDERS[model]).build_model(RECIPES["quick"].network)
    network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    network.fit(to_float(mnist.train.images[:3000]), mnist.train.labels[:3000], verbose=0)
    rows = mnist.validation[:500]
    assert rows.accuracy(network.predict(to_float(rows.images), verbose=0)) > 0.8


@pytest.mark.parametrize("model", BUILDERS)
def test_the_training_step_holds_only_plain_ops_of_tensorflow_1(model):
    with fresh_graph() as graph:
        step = Step(load_builder(model), RECIPES["best"], Device("npu_bridge"))
    needed = tf.graph_util.extract_sub_graph(graph.as_graph_def(), [step.fetches[2].name])
    used = {node.op for node in needed.node}
    assert "Conv2DBackpropFilter" in used
    assert all(map(in_tensorflow_1, used))
    assert not used & {"Switch", "Merge", "If", "While", "PyFunc", "StatefulPartitionedCall"}


def test_scaling_the_loss_does_not_change_the_step(mnist):
    def after_one_step(device):
        with fresh_graph(), tf.Session() as session:
            step = Step(load_builder("raw"), RECIPES["quick"], device)
            session.run(tf.global_variables_initializer())
            session.run(step.fetches, {**feed_for(step, mnist.train), step.rate: 0.1})
            return session.run(list(step.state.values()))

    for plain, scaled in zip(after_one_step(CPU), after_one_step(Device("npu_bridge"))):
        np.testing.assert_allclose(scaled, plain, atol=1e-5)


def test_adam_applies_the_weight_decay_and_the_momentum_that_it_records(mnist):
    def kernels(steps, **changes):
        recipe = replace(RECIPES["quick"], optimizer="adam", batch_size=8, **changes)
        with fresh_graph(), tf.Session() as session:
            step = Step(load_builder("raw"), recipe, CPU)
            session.run(tf.global_variables_initializer())
            found = [session.run(step.weights["hidden/kernel"]).copy()]
            for _ in range(steps):
                session.run(step.fetches, {**feed_for(step, mnist.train), step.rate: 0.01})
                found.append(session.run(step.weights["hidden/kernel"]).copy())
            return found

    start, plain, second = kernels(2, weight_decay=0)
    _, decayed = kernels(1, weight_decay=5)
    np.testing.assert_allclose(plain - decayed, 0.01 * 5 * start, atol=1e-6)
    assert not np.allclose(kernels(2, weight_decay=0, momentum=0.1)[2], second, atol=1e-4)


def test_the_rate_rises_stays_and_falls():
    recipe = replace(RECIPES["quick"], learning_rate=2, peak_until=0.5)
    rates = [rate_at(step, 100, recipe) for step in (0, 2, 5, 49, 74, 99)]
    assert rates == pytest.approx([0.2, 1, 2, 2, 1.02, 0.02])


@pytest.mark.slow
def test_plain_adam_learns(short_run, tmp_path):
    call("train", *short_run, "--optimizer", "adam", "--epochs", "6", "--output_dir", tmp_path)
    assert manifest(tmp_path)["hyperparameters"]["optimizer"] == "adam"
    assert manifest(tmp_path)["test_accuracy"] > 0.85


def test_a_nan_loss_stops_the_run_and_exports_nothing(short_run, model_copy):
    before = digests(model_copy)
    flags = ["--learning_rate", "1e30", "--output_dir", model_copy]
    assert "NaN" in call("train", *short_run, *flags, status=1).stderr
    assert digests(model_copy) == before


@pytest.mark.slow
def test_a_log_gets_plain_lines_and_none_of_tensorflows_noise(short_run, tmp_path):
    lines = cli("train", *short_run, "--model", "keras", "--output_dir", tmp_path).stderr.split(
        "\n"
    )
    assert lines[0] == "Data: 1,080 train, 120 validation, 240 test"
    assert [line.split()[0] for line in lines[1:-1]] == [
        "Training",
        "epoch",
        "1.00",
        "2.00",
        "3.00",
    ]


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(short_run, tmp_path):
    ours, theirs = pty.openpty()
    flags = [*short_run, "--output_dir", tmp_path]
    size = {"TQDM_NCOLS": 80, "TQDM_NROWS": 24}
    start(sys.executable, ROOT / "train.py", *flags, stderr=theirs, env=size).communicate()
    assert b"0/27" in os.read(ours, 4096)
    os.close(ours), os.close(theirs)


def curves(folder):
    """For each tag, its values by step."""
    (path,) = (folder / "logs").iterdir()
    found = {}
    for event in tf.train.summary_iterator(str(path)):
        for value in event.summary.value:
            found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_tensorboard_sees_the_curves_grow(short_run, tmp_path, monkeypatch):
    seen, take = [], Batches.take

    def look_and_take(batches, step):
        seen.append(len(curves(tmp_path).get("loss", ())))
        return take(batches, step)

    monkeypatch.setattr(Batches, "take", look_and_take)
    call("train", *short_run, "--output_dir", tmp_path)
    assert seen == [*range(27)]
    accuracies = curves(tmp_path)["validation_accuracy"]
    assert [*accuracies] == [9, 18, 27]
    assert accuracies[27] == pytest.approx(manifest(tmp_path)["validation_accuracy"])


def test_every_flag_has_help():
    for verb in ("train", "export"):
        flags = re.split(r"\n  (?=--)", call(verb, "--help").stdout)[1:]
        assert len(flags) >= 3
        assert [flag for flag in flags if "  " not in flag.strip()] == []


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    with tf.Graph().as_default(), tf.Session() as session:
        result = session.run(orthogonalise(tf.constant(1e-3 * weights(*shape))))
    values = np.linalg.svd(result, compute_uv=False)
    assert 0.6 < values.min() <= values.max() < 1.3


image_batches = st.tuples(
    st.integers(1, 9), st.integers(16, 40), st.integers(16, 40), st.sampled_from([1, 3])
).map(lambda shape: np.random.RandomState(0).rand(*shape).astype(np.float32))


@given(images=image_batches, warps=st.integers(1, 8))
def test_a_distortion_of_nothing_changes_nothing(images, warps):
    same = distort(images, Distortion(0, 0, 0, warps=warps), np.random.default_rng(0))
    np.testing.assert_allclose(same, images, atol=2e-3)


@given(images=image_batches)
def test_a_distortion_mixes_no_images_or_channels_and_adds_no_border(images):
    flat = np.broadcast_to(images[:, :1, :1], images.shape)
    warped = distort(flat, RECIPES["best"].distortion, np.random.default_rng(0))
    np.testing.assert_allclose(warped, flat, atol=1e-5)


@given(rows=st.integers(1, 300), batch_size=st.integers(1, 200), seed=st.integers(0, 99))
def test_batches_are_full_and_the_first_pass_takes_every_image(mnist, rows, batch_size, seed):
    recipe = change_recipe(RECIPES["default"], batch_size=batch_size)
    batches = Batches(mnist.train[:rows], recipe, seed)
    taken = [batches.take(step) for step in range(recipe.steps_per_epoch(rows))]
    assert {images.shape for _, images in taken} == {(batch_size, 28, 28, 1)}
    assert set(np.concatenate([indices for indices, _ in taken])) == set(range(rows))


@given(rows=st.integers(1, 50), batch_size=st.integers(1, 60))
def test_padding_keeps_one_shape_and_scores_every_row(rows, batch_size):
    def doubled(batch):
        assert len(batch) == batch_size
        return 2 * batch

    assert in_fixed_batches(doubled, np.arange(rows), batch_size).tolist() == [
        *range(0, 2 * rows, 2)
    ]
