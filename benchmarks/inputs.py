"""Writes the photos, scripts, log and untrained models that the benchmark of commands reads."""

from __future__ import annotations

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from PIL import Image

_EXAMPLE = Path(__file__).resolve().parents[1] / "examples/estimator.py"
_RANDOM = np.random.RandomState(0)


def write_photo(path: Path, size: tuple[int, int]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    patches = Image.fromarray(_RANDOM.randint(0, 256, (12, 16, 3), np.uint8))
    grain = _RANDOM.randint(0, 16, (size[1], size[0], 1), np.uint8)  # so that it decodes as slowly
    pixels = np.asarray(patches.resize(size, Image.Resampling.BICUBIC)) // 16 * 15 + grain
    Image.fromarray(pixels).save(path, quality=90)


def write_detector(path: str) -> None:
    """A small one-stage detector that ends in NMS."""
    backbone = keras.applications.MobileNet((128, 128, 3), 0.25, weights=None, include_top=False)
    head = layers.Conv2D(5, 1, activation="sigmoid")
    network = keras.Model(backbone.input, head(backbone.get_layer("conv_pw_3_relu").output))

    def detect(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        found = tf.reshape(network(images), [-1, 5])
        boxes = tf.concat([found[:, :2], found[:, :2] + found[:, 2:4]], axis=1)
        kept = tf.image.non_max_suppression(boxes, found[:, 4], 10)
        return tf.gather(boxes, kept), tf.gather(found[:, 4], kept)

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.add_endpoint("serve", detect, [tf.TensorSpec([1, 128, 128, 3], name="images")])
    archive.write_out(path)


def write_transformer(path: str, rows_path: str) -> None:
    """An encoder with DistilBERT's sizes, and 8 sentences of 64 tokens."""
    ids = keras.Input([64], batch_size=1, dtype="int32", name="ids")
    x = layers.Embedding(30522, 768)(ids)
    for _ in range(6):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, "gelu")(x)))
    keras.Model(ids, layers.Dense(2)(x[:, 0])).save(path)
    np.savez(rows_path, ids=_RANDOM.randint(30522, size=(8, 64), dtype=np.int32))


def main() -> None:
    keras.utils.set_random_seed(0)
    for index in range(320):
        write_photo(Path("photos", str(index % 4), f"{index}.jpg"), (1024, 768))
    write_photo(Path("large.jpg"), (4000, 3000))
    Path("scripts").mkdir()
    for index in range(1000):
        Path("scripts", f"{index}.py").write_bytes(_EXAMPLE.read_bytes())
    log = "[INFO] GE(1,atc.bin): working\n" * 100_000 + "E10016: Opname [x] is not found.\n"
    Path("atc.log").write_text(log, encoding="utf-8")
    keras.applications.ResNet50V2(weights=None).save("resnet.keras")
    write_detector("detector")
    write_transformer("transformer.keras", "sentences.npz")


if __name__ == "__main__":
    main()
