"""A frozen ResNet-18 that was trained on ImageNet, and a new last layer for your classes.

The weights are timm's, under Apache 2.0. Copy this file to bring a network of your own.
"""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import keras
from tensorflow.keras import layers

from ascend_mnist import InputError
from models.network import Network

HUB_NAME, FILE_NAME = "timm/resnet18.a1_in1k", "model.safetensors"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # of ImageNet's RGB
SMALLEST_SIDE = 96  # the network halves a picture five times, so a smaller one is enlarged


def build_model(network: Network) -> keras.Model:
    """The comments give the sizes for 192x192 pictures. The layers have timm's names."""
    x = images = keras.Input(network.image_shape)
    x = layers.Conv2D(3, 1, name="standardise", trainable=False)(x)
    enlargement = math.ceil(SMALLEST_SIDE / min(network.image_shape[:2]))
    if enlargement > 1:
        x = layers.UpSampling2D(enlargement, interpolation="bilinear")(x)
    x = layers.ReLU()(convolution(x, "conv1", 64, size=7, stride=2))  # 96x96x64
    x = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(x))  # 48x48x64
    x = block(block(x, "layer1.0", 64), "layer1.1", 64)  # 48x48x64
    x = block(block(x, "layer2.0", 128, stride=2), "layer2.1", 128)  # 24x24x128
    x = block(block(x, "layer3.0", 256, stride=2), "layer3.1", 256)  # 12x12x256
    y = block(block(x, "layer4.0", 512, stride=2), "layer4.1", 512)  # 6x6x512
    # The last stage is fitted closely to ImageNet's classes. The one before it helps with others.
    means = [layers.GlobalAveragePooling2D()(stage) for stage in (x, y)]
    x = layers.Concatenate()(means)  # 768
    x = layers.Dropout(network.dropout)(x)
    model = keras.Model(images, layers.Dense(network.classes, name="logits")(x))
    if not network.is_trained:
        set_weights(model, read_weights(network.weights))
    return model


def block(x: tf.Tensor, name: str, filters: int, stride: int = 1) -> tf.Tensor:
    y = layers.ReLU()(convolution(x, f"{name}.conv1", filters, 3, stride))
    y = convolution(y, f"{name}.conv2", filters, 3, 1)
    if stride > 1:
        x = convolution(x, f"{name}.downsample.0", filters, 1, stride)
    return layers.ReLU()(layers.Add()([x, y]))


def convolution(x: tf.Tensor, name: str, filters: int, size: int, stride: int) -> tf.Tensor:
    if stride > 1 and size > 1:  # PyTorch pads both sides alike, and "same" then does not
        x = layers.ZeroPadding2D(size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    return layers.Conv2D(filters, size, stride, padding, name=name, trainable=False)(x)


def set_weights(model: keras.Model, stored: dict[str, np.ndarray]) -> None:
    """Loads PyTorch's weights. Each frozen batch norm is folded into the convolution before it."""
    standardise, *convolutions = [each for each in model.layers if isinstance(each, layers.Conv2D)]
    to_rgb = np.eye(3) if model.input_shape[-1] == 3 else np.ones((1, 3))
    standardise.set_weights([(to_rgb / STD)[None, None], -MEAN / STD])
    for layer in convolutions:
        norm = layer.name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        scale = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        kernel = stored[f"{layer.name}.weight"].transpose(2, 3, 1, 0) * scale
        layer.set_weights([kernel, stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale])


def read_weights(folder: str | None) -> dict[str, np.ndarray]:
    """Reads the file in `folder`, or else downloads it once. The hub's client obeys HF_ENDPOINT."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
    except ImportError as error:
        raise InputError(
            "--model pretrained needs: pip install huggingface_hub safetensors"
        ) from error
    try:
        path = Path(folder, FILE_NAME) if folder else hf_hub_download(HUB_NAME, FILE_NAME)
        stored: dict[str, np.ndarray] = load_file(str(path))
    except Exception as error:  # each library, and each version, has error classes of its own
        raise InputError(
            f"Cannot read {FILE_NAME} from {folder or HUB_NAME}: {error}\n"
            "Set HF_ENDPOINT to a mirror of the hub, or pass --weights FOLDER with that file in it."
        ) from error
    if np.shape(stored.get("layer4.1.conv1.weight", ())) != (512, 512, 3, 3) or len(stored) > 122:
        raise InputError(f"{path} is not a ResNet-18 from timm, such as {HUB_NAME}.")
    return stored
