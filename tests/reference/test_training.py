"""The builders, the optimiser and the loop."""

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

from ascend_mnist import GraphModel
from ascend_mnist.graph.tensorflow_1 import in_tensorflow_1
from ascend_mnist.pictures.dataset import to_float
from ascend_mnist.trainer.results import in_fixed_batches
from models import SMALL_BUILDERS, load_builder
from tests.graphs import weights
from tests.helpers import ROOT, call, cli, digests, manifest, start
from tests.reference.steps import feed_for, open_step
from training.batches import Batches, distort
from training.optimizer import orthogonalise, rate_at
from training.recipes import RECIPES, Distortion

pytestmark = pytest.mark.every_tensorflow
WEIGHTS = "checkpoint/saved_ckpt.data-00000-of-00001"


@pytest.mark.parametrize(("recipe", "writer"), [*zip(RECIPES, SMALL_BUILDERS)])
def test_the_weights_of_one_builder_load_into_the_others(mnist, recipe, writer):
    images = to_float(mnist.validation.images[:16])
    with open_step(load_builder(writer), recipe, batch_size=16) as (model, step, session):
        session.run([*step.outputs, step.update], feed_for(step, mnist.train, rate=0.1))
        values, expected = session.run(
            (model.weights, step.validation.logits), {step.x_img: images}
        )
    assert expected.std(axis=0).min() > 1e-4  # so that the images matter
    for reader in set(SMALL_BUILDERS) - {writer}:
        model = GraphModel(load_builder(reader), RECIPES[recipe].network)
        with tf.Session(graph=model.graph) as session:
            logits = model(tf.constant(images), training=False).logits
            model.initialise(session, values)
            np.testing.assert_allclose(session.run(logits), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("model", SMALL_BUILDERS)
def test_the_seed_decides_the_weights(short_run, tmp_path, model):
    def trained(seed):
        flags = ["--model", model, "--dropout", "0.2", "--seed", seed, "--output_dir", tmp_path]
        call("train", *short_run, *flags)
        return digests(tmp_path)[WEIGHTS]

    assert trained(1) == trained(1) != trained(2)


@pytest.mark.parametrize("model", SMALL_BUILDERS)
def test_dropout_draws_a_new_mask_each_step(mnist, model):
    network = replace(RECIPES["quick"].network, dropout=0.5)
    with open_step(load_builder(model), network=network, batch_size=8) as (_, step, session):
        feed = feed_for(step, mnist.train[np.zeros(8, int)], rate=0)
        first, second = (session.run([*step.outputs, step.update], feed)[1] for _ in range(2))
    assert not np.allclose(first, second)
    assert not np.allclose(first[:4], first[4:])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["keras", "keras_seq"])
def test_the_keras_models_also_compile_and_fit(mnist, model):
    from tensorflow import keras

    network = load_builder(model).build_model(RECIPES["quick"].network)
    network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    network.fit(to_float(mnist.train.images[:3000]), mnist.train.labels[:3000], verbose=0)
    rows = mnist.validation[:500]
    assert rows.accuracy(network.predict(to_float(rows.images), verbose=0)) > 0.8


@pytest.mark.parametrize("model", SMALL_BUILDERS)
def test_the_training_step_holds_only_plain_ops_of_tensorflow_1(model):
    with open_step(load_builder(model), "best", on_cpu=False, in_float16=True) as (
        _,
        step,
        session,
    ):
        needed = tf.graph_util.extract_sub_graph(session.graph_def, [step.update.name])
    used = {node.op for node in needed.node}
    assert "Conv2DBackpropFilter" in used
    assert all(map(in_tensorflow_1, used))
    assert not used & {"Switch", "Merge", "If", "While", "PyFunc", "StatefulPartitionedCall"}


@pytest.mark.parametrize("change", [{"in_float16": True}, {"on_cpu": True}])
def test_scaling_the_loss_and_halving_the_batch_do_not_change_the_step(mnist, change):
    first = {}  # in TensorFlow 1, random values also depend on how many ops come before

    def after_one_step(on_cpu=False, **options):
        with open_step(load_builder("raw"), on_cpu=on_cpu, **options) as (model, step, session):
            assert step.branches == (2 if on_cpu else 1)
            first.update(first or {k: v.copy() for k, v in session.run(model.weights).items()})
            model.initialise(session, first)
            session.run([*step.outputs, step.update], feed_for(step, mnist.train, rate=0.1))
            return model.read_state(session).values()

    for plain, changed in zip(after_one_step(), after_one_step(**change)):
        np.testing.assert_allclose(changed, plain, atol=1e-4)


def test_adam_applies_the_weight_decay_and_the_momentum_that_it_records(mnist):
    def kernels(steps, **changes):
        changes.update(optimizer="adam", batch_size=8)
        with open_step(load_builder("raw"), **changes) as (model, step, session):
            found = [session.run(model.weights["hidden/kernel"]).copy()]
            for _ in range(steps):
                session.run([*step.outputs, step.update], feed_for(step, mnist.train, rate=0.01))
                found.append(session.run(model.weights["hidden/kernel"]).copy())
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


def test_adams_usual_rate_gets_a_hint_under_muon(short_run, tmp_path):
    (tmp_path / "logs").touch()  # which ends the run early
    flags = [*short_run, "--learning_rate", "0.001", "--output_dir", tmp_path]
    assert "add --optimizer adam" in call("train", *flags, status=2).stderr
    assert "Muon" not in call("train", *flags, "--optimizer", "adam", status=2).stderr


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
    recipe = replace(RECIPES["default"], batch_size=batch_size)
    batches = Batches(mnist.train[:rows], recipe, seed, {})
    taken = [batches.take(step) for step in range(recipe.steps_per_epoch(rows))]
    assert {images.shape for _, images in taken} == {(batch_size, 28, 28, 1)}
    assert set(np.concatenate([indices for indices, _ in taken])) == set(range(rows))


@given(seed=st.integers(0, 99), stop=st.integers(1, 11))
def test_a_batch_that_is_made_early_is_the_one_that_a_resumed_run_makes(mnist, seed, stop):
    split, recipe = mnist.train[:20], replace(RECIPES["default"], batch_size=6)
    unbroken = Batches(split, recipe, seed, {})
    for step in range(stop):
        unbroken.learn(unbroken.take(step)[0], weights(6, 10))
    resumed = Batches(split, recipe, seed, {"chances": unbroken.chances, "queue": unbroken.queue})
    assert np.array_equal(resumed.take(stop)[1], unbroken.take(stop)[1])


@given(rows=st.integers(1, 50), batch_size=st.integers(1, 60))
def test_padding_keeps_one_shape_and_scores_every_row(rows, batch_size):
    def doubled(batch):
        assert len(batch) == batch_size
        return 2 * batch

    assert in_fixed_batches(doubled, np.arange(rows), batch_size).tolist() == [
        *range(0, 2 * rows, 2)
    ]
