"""TensorBoard's event file. Writing it needs no TensorBoard."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import tensorflow.compat.v1 as tf

from training.run import Epoch


def write_events(folder: Path, epochs: Sequence[Epoch]) -> None:
    """Writes the whole history each time, so that a resumed run has one unbroken file."""
    start = epochs[0].wall_time
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{start:.0f}.ascend-mnist"
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(tf.Event(wall_time=start, file_version="brain.Event:2").SerializeToString())
        for epoch in epochs:
            event = tf.Event(wall_time=epoch.wall_time, step=epoch.step)
            event.summary.value.add(tag="loss", simple_value=epoch.loss)
            event.summary.value.add(
                tag="validation_accuracy", simple_value=epoch.validation_accuracy
            )
            writer.write(event.SerializeToString())
