"""Starts a training run, or resumes an interrupted one. A mistake shows before TensorFlow loads."""

from __future__ import annotations

import argparse
import contextlib
import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from ascend_mnist.errors import InputError
from ascend_mnist.files import layout
from ascend_mnist.files.records import Fields
from ascend_mnist.metadata.manifest import old_preparation
from ascend_mnist.metadata.recorded_data import describe_data
from ascend_mnist.npu import ranks
from ascend_mnist.npu.api import launch
from ascend_mnist.pictures.dataset import Dataset, load_dataset
from ascend_mnist.pictures.preparation import Preparation
from ascend_mnist.runtime.device import Device, choose_device
from ascend_mnist.trainer.folder import locked_folder, say
from ascend_mnist.trainer.snapshot import Snapshot, snapshots_in

if TYPE_CHECKING:
    from ascend_mnist.trainer.run import TrainingRun


def open_device(flags: argparse.Namespace) -> Device:
    """Chooses the CPU or the NPU. With --cards N, it returns in each of N new processes."""
    device = choose_device(flags.device, flags.precision_mode, flags.allow_unproven_npu, True)
    launch(flags.cards, device)
    return device


@contextlib.contextmanager
def open_run(
    flags: argparse.Namespace, dataset: Dataset, device: Device, settings: Fields
) -> Iterator[TrainingRun]:
    """Locks --output_dir, finds an interrupted run with the same settings, and loads TensorFlow.

    `flags` are from `Flags`. `settings` hold all else that decides the weights:
    "model", "recipe", "network", "hyperparameters" and anything more.
    """
    given = {"device": device.adapter or "cpu", "precision_mode": device.precision_mode}
    settings = json.loads(json.dumps({**settings, **given, "data_checksum": dataset.checksum()}))
    _print_data(dataset)
    spent = [Path(layout.SNAPSHOTS, name) for name in ("lock", "live", "staging")]  # format 2's
    writes = ranks.rank() == 0
    with locked_folder(flags.output_dir, spent) if writes else contextlib.nullcontext() as folder:
        snapshot, dataset = _find_snapshot(flags, dataset, settings)
        snapshot.class_names = list(dataset.class_names)
        spent.append(snapshot.path.relative_to(flags.output_dir))
        if folder:
            folder.dataset = dataset
            folder.facts.update(snapshot.settings, image_size=flags.image_size)
            folder.facts.update(describe_data(dataset, flags.data, flags.labels))
        device.load()
        from ascend_mnist.trainer.run import TrainingRun

        yield TrainingRun(snapshot, dataset, device, folder)


def _find_snapshot(
    flags: argparse.Namespace, dataset: Dataset, settings: Fields
) -> tuple[Snapshot, Dataset]:
    """Returns the interrupted run with these settings, or else a new one beside the others.

    With --resume, only the flags and the data must match: the run keeps its own recipe.
    """
    others = []
    for path in snapshots_in(flags.output_dir):
        try:
            snapshot, its_data = Snapshot.load(path), dataset
        except InputError as error:
            others.append(str(error))
            continue
        changes = snapshot.changes(settings)
        if flags.resume:
            if snapshot.format_version < 3 and "data_checksum" in changes:
                its_data = _as_before_format_3(flags, snapshot, dataset)
                changes = snapshot.changes({**settings, "data_checksum": its_data.checksum()})
            given = [name for name, value in vars(flags).items() if value is not None]
            binding = {*given, "data_checksum", "precision_mode"}
            changes = {name: changes[name] for name in changes.keys() & binding}
        if not changes:
            return snapshot, its_data
        lines = [f"The interrupted run in {path} had other settings:", *sorted(changes.values())]
        others.append("\n  ".join(textwrap.shorten(line, 200) for line in lines))

    if flags.resume and others:
        raise InputError(f"{others[0]}\nUse the same settings, or leave out --resume.")
    if others:
        say(f"{others[0]}\nThis run starts afresh, and leaves that file as it is.")
    elif flags.resume:
        say(f"Nothing to resume in {flags.output_dir}, so starting afresh.")
    return Snapshot.new(flags.output_dir, settings), dataset


def _as_before_format_3(flags: argparse.Namespace, snapshot: Snapshot, now: Dataset) -> Dataset:
    """Loads the data as the snapshot's release did, if it can."""
    steps = old_preparation(snapshot.settings["network"]["image_shape"], now.is_handwriting)
    try:
        return load_dataset(
            flags.data, None, snapshot.class_names, preparation=Preparation(**steps)
        )
    except InputError:
        return now


def _print_data(dataset: Dataset) -> None:
    say(f"Data: {dataset}")
    names = dataset.class_names
    if not all(map(str.isdigit, names)):  # so that a folder that was meant as no class shows
        say(f"{len(names)} classes: {textwrap.shorten(', '.join(names), 300)}")
    for sentence in dataset.left_out:
        say(sentence)
