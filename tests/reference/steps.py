"""What the reference's tests share: one step outside the loop, and the fixtures' photos."""

import contextlib
from dataclasses import replace

import numpy as np
import tensorflow.compat.v1 as tf
from PIL import Image

from ascend_mnist import GraphModel
from training.recipes import RECIPES
from training.step import Step


@contextlib.contextmanager
def open_step(builder, recipe="quick", on_cpu=True, in_float16=False, **changes):
    """Yields the initialised model, its step and a session."""
    recipe = replace(RECIPES[recipe], **changes)
    model = GraphModel(builder, recipe.network)
    with model.graph.as_default():
        step = Step(model, recipe, on_cpu, in_float16)
    with contextlib.closing(tf.Session(graph=model.graph)) as session:
        model.initialise(session)
        yield model, step, session


def feed_for(step, split, rate):
    rows = split[: int(step.x_img.shape[0])]
    return {step.x_img: rows.images / 255, step.y_num: rows.labels, step.rate: rate}


def stored_photos(folder):
    """Writes the photos on which release 87543f2 trained the stored model and the snapshot."""
    random = np.random.RandomState(0)
    for number, name in enumerate(["2", "10", "1"]):
        (folder / "photos" / name).mkdir(parents=True)
        for index in range(20):
            pixels = random.randint(0, 160, (40, 30 + index, 3))
            pixels[..., number] += 60
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / name / f"{index}.png")
    return folder / "photos"
