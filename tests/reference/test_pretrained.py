"""--model pretrained, on made-up weights in timm's layout. The oracle is ResNet's arithmetic."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from safetensors.numpy import save_file

from ascend_mnist import InputError
from models import pretrained
from models.network import Network
from tests.helpers import assert_whole, call, manifest
from tests.reference.steps import open_step, stored_photos

STAGES = {"layer1": 64, "layer2": 128, "layer3": 256, "layer4": 512}


@pytest.fixture(scope="module")
def stored():
    random, weights = np.random.default_rng(0), {}

    def add(conv, norm, *shape):
        kernel = random.standard_normal(shape, np.float32)
        weights[f"{conv}.weight"] = kernel / np.float32(np.prod(shape[1:]) ** 0.5)
        for name, low in (
            ("weight", 0.5),
            ("bias", -0.5),
            ("running_mean", -0.5),
            ("running_var", 0.5),
        ):
            weights[f"{norm}.{name}"] = np.float32(low + random.random(shape[0]))

    add("conv1", "bn1", 64, 3, 7, 7)
    for stage, filters in STAGES.items():
        before = max(64, filters // 2)
        for block, inputs in ((f"{stage}.0", before), (f"{stage}.1", filters)):
            add(f"{block}.conv1", f"{block}.bn1", filters, inputs, 3, 3)
            add(f"{block}.conv2", f"{block}.bn2", filters, filters, 3, 3)
        if before < filters:
            add(f"{stage}.0.downsample.0", f"{stage}.0.downsample.1", filters, before, 1, 1)
    return weights


@pytest.fixture(scope="module")
def weights_folder(stored, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    save_file(stored, str(folder / "model.safetensors"))
    return folder


def means_of_the_last_stages(stored, images):
    """ResNet-18 as PyTorch computes it, with its padding and its batch norms."""

    def layer(x, conv, norm, stride=1):
        kernel = stored[f"{conv}.weight"].transpose(2, 3, 1, 0)
        margin = [len(kernel) // 2] * 2
        x = tf.nn.conv2d(tf.pad(x, [[0, 0], margin, margin, [0, 0]]), kernel, stride, "VALID")
        x = (x - stored[f"{norm}.running_mean"]) / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        return x * stored[f"{norm}.weight"] + stored[f"{norm}.bias"]

    with tf.Graph().as_default(), tf.Session() as session:
        x = np.float32((images - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
        x = tf.pad(tf.nn.relu(layer(x, "conv1", "bn1", 2)), [[0, 0], [1, 1], [1, 1], [0, 0]])
        x, means = tf.nn.max_pool2d(x, 3, 2, "VALID"), []
        for block in (f"{stage}.{index}" for stage in STAGES for index in (0, 1)):
            stride = 2 if f"{block}.downsample.0.weight" in stored else 1
            y = tf.nn.relu(layer(x, f"{block}.conv1", f"{block}.bn1", stride))
            if stride == 2:
                x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
            x = tf.nn.relu(x + layer(y, f"{block}.conv2", f"{block}.bn2"))
            means.append(tf.reduce_mean(x, [1, 2]))
        return session.run(tf.concat([means[5], means[7]], axis=1))


@pytest.mark.every_tensorflow
@pytest.mark.slow
@pytest.mark.parametrize("channels", [3, 1])
def test_the_frozen_layers_are_resnets_and_run_only_once(stored, weights_folder, channels):
    images = np.random.RandomState(0).rand(2, 96, 100, channels)
    network = Network(image_shape=images.shape[1:], dropout=0.2, weights=str(weights_folder))
    with open_step(pretrained, "transfer", network=network, batch_size=2) as (model, step, session):
        found = session.run(step.validation.features, {step.x_img: images})
        assert step.inputs.shape.as_list() == [2, 768]
        assert [each.shape.as_list() for each in model.trainable] == [[768, 10], [10]]
    np.testing.assert_allclose(found, means_of_the_last_stages(stored, images), 1e-3, 1e-3)


@pytest.mark.slow
def test_it_trains_and_then_exports_without_the_weights(weights_folder, tmp_path, monkeypatch):
    flags = ["--data", stored_photos(tmp_path), "--output_dir", tmp_path / "model"]
    call("train", *flags, "--model=pretrained", "--weights", weights_folder, "--image_size=32")
    before = manifest(tmp_path / "model")
    assert (before["recipe"], before["test_accuracy"]) == ("transfer", 1)
    monkeypatch.delattr(pretrained, "read_weights")
    call("export", *flags)
    assert manifest(tmp_path / "model")["test_confidence"] == before["test_confidence"]
    assert_whole(tmp_path / "model")


def test_weights_that_are_missing_or_of_another_network_are_named(stored, tmp_path):
    with pytest.raises(InputError, match="HF_ENDPOINT"):
        pretrained.read_weights(str(tmp_path))
    save_file({"conv1.weight": stored["conv1.weight"]}, str(tmp_path / "model.safetensors"))
    with pytest.raises(InputError, match="is not a ResNet-18"):
        pretrained.read_weights(str(tmp_path))
