"""Training on images of other sizes, channels and classes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend_mnist.pictures.dataset import Dataset, Split
from ascend_mnist.pictures.preparation import Preparation
from tests.graphs import evaluate, load
from tests.helpers import FROZEN, assert_whole, call, manifest
from training.recipes import RECIPES, fit_recipe


def stripes(path, shape, classes, rows):
    """Noisy stripes, whose class is their direction and their width. Their place is random."""
    random = np.random.RandomState(0)
    labels = random.permutation(rows) % classes
    down, across = np.indices(shape[:2]) / min(shape[:2])
    images = [
        np.sin((down if label % 2 else across) * 8 * (1 + label // 2) + 7 * random.rand())
        for label in labels
    ]
    pixels = 128 + 60 * np.array(images)[..., None] + random.randint(-60, 60, (rows, *shape))
    pixels, names = pixels.astype(np.uint8), np.array([f"kind {label}" for label in labels])
    test = rows // 4
    np.savez(
        path, x_train=pixels[test:], y_train=names[test:], x_test=pixels[:test], y_test=names[:test]
    )
    return pixels[:test], labels[:test]


@pytest.mark.every_tensorflow
@pytest.mark.parametrize(
    ("model", "recipe", "shape", "classes"),
    [
        ("raw", "default", (16, 23, 3), 3),
        pytest.param("keras", "best", (16, 16, 1), 2, marks=pytest.mark.slow),
        pytest.param("keras_seq", "quick", (128, 96, 3), 4, marks=pytest.mark.slow),
    ],
)
def test_the_model_follows_the_data(tmp_path, model, recipe, shape, classes):
    images, labels = stripes(tmp_path / "stripes.npz", shape, classes, rows=120)
    folder = tmp_path / "model"
    flags = ["--model", model, "--recipe", recipe, "--epochs", "12", "--output_dir", folder]
    progress = call("train", "--data", tmp_path / "stripes.npz", *flags).stderr
    assert f"{classes} classes: kind 0, kind 1" in progress
    assert ("--model pretrained" in progress) == (shape[2] == 3)
    facts = manifest(folder)
    assert facts["hyperparameters"]["mnist_tricks"] is False
    assert ("units" in facts["network"]) == (recipe != "best")  # which has no hidden layer
    assert facts["input"]["shape"] == [None, *shape]
    assert facts["class_names"] == [f"kind {label}" for label in range(classes)]
    assert facts["handwriting"] is False
    found = evaluate(load(folder / FROZEN), {"x_img": images / 255}, "prediction")
    assert facts["test_accuracy"] == np.mean(found.argmax(axis=1) == labels) > 0.9

    call("export", "--output_dir", folder, "--model", "keras" if model == "raw" else "raw")
    assert manifest(folder)["test_accuracy"] == facts["test_accuracy"]
    assert_whole(folder)


@pytest.mark.slow
def test_export_resizes_the_data_as_training_did(tmp_path):
    stripes(tmp_path / "stripes.npz", (40, 40, 1), 2, rows=40)
    flags = [
        "--data",
        tmp_path / "stripes.npz",
        "--output_dir",
        tmp_path / "model",
    ]
    call("train", *flags, "--image_size", "20x24", "--epochs", "1")
    call("export", *flags)
    assert manifest(tmp_path / "model")["input"]["shape"] == [None, 20, 24, 1]


@pytest.mark.parametrize("name", ["quick", "default", "best"])
def test_mnist_gets_the_recipes_as_they_are_written(mnist, name):
    assert fit_recipe(RECIPES[name], mnist) == RECIPES[name]


@given(
    height=st.integers(16, 256),
    width=st.integers(16, 256),
    rows=st.integers(9, 10**6),
    name=st.sampled_from(list(RECIPES)),
)
def test_any_data_gets_a_network_that_fits_and_enough_steps(height, width, rows, name):
    split = Split(np.broadcast_to(np.uint8(0), (rows, height, width, 3)), np.zeros(rows, np.uint8))
    dataset = Dataset(split, split, split, ("a", "b"), Preparation(height, width, 3))
    recipe = fit_recipe(RECIPES[name], dataset)
    assert recipe.steps(rows) >= 60
    assert recipe.batch_size <= rows
    assert recipe.batch_size * height * width <= 2**19

    sides = np.array([height, width])
    for layer in recipe.network.convolutions:
        sides = (sides - (layer.size if layer.padding == "valid" else 1)) // layer.stride + 1
        sides //= 2 if layer.pool else 1
    assert sides.min() >= 1
    assert sides.prod() <= 512  # a strip of 31x256 is not halved, and leaves 8x64
