"""Trains on MNIST or your own images, and exports the model in four formats.

To follow the way to the .pb, read `main` below, then models/raw.py, training/step.py,
training/loop.py and export/formats.py.
"""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from ascend_mnist.commands.command import (
    new_parser,
    number,
    positive_float,
    positive_int,
    report,
    run,
)
from ascend_mnist.commands.flags import (
    add_data_flag,
    add_device_flags,
    add_image_size_flag,
    local_path,
    parse_with_platform_flags,
)
from ascend_mnist.files import layout
from ascend_mnist.files.model_folder import OutputFolder
from ascend_mnist.npu.device import choose_device
from models import BUILDERS
from training.progress import print_data, print_export, showing_progress
from training.recipes import OPTIMIZERS, RECIPES, Recipe, change_recipe, fit_recipe
from training.run import Run

if TYPE_CHECKING:
    from ascend_mnist.pictures.dataset import Dataset
    from training.snapshot import Snapshot


def main(argv: list[str]) -> int:
    flags = parse_flags(argv)
    device = choose_device(
        flags.device, flags.precision_mode, flags.allow_unproven_npu, training=True
    )

    # Imported late, and TensorFlow last, so that a mistake is answered before the wait for it.
    from ascend_mnist.pictures.dataset import load_dataset
    from ascend_mnist.pictures.recorded_data import describe_data
    from training.snapshot import Snapshot

    folder = OutputFolder(flags.output_dir)
    saved = Snapshot.load(folder.snapshot) if flags.resume and folder.snapshot.exists() else None
    dataset = load_dataset(flags.data, flags.image_size, saved.class_names if saved else None)
    print_data(dataset)
    this_run = Run(
        flags.model, choose_recipe(flags, dataset, saved), flags.seed, device, dataset.checksum()
    )
    snapshot = saved.resumed_as(this_run) if saved else Snapshot(this_run)

    with folder.writing(layout.FIXED_NAMES):
        if flags.resume and not saved:
            report(f"Nothing to resume in {folder.path}, so starting afresh.")
        elif not flags.resume and folder.snapshot.exists():
            report("Starting afresh. To carry on the interrupted run, stop now and pass --resume.")

        device.load()
        from export.exporting import export_trained
        from training.loop import train

        log_path = folder.live_file(layout.new_log_name())
        with showing_progress(snapshot, len(dataset.train)) as on_step:
            weights = train(snapshot, dataset, folder.snapshot, log_path, on_step)
        facts = {**snapshot.description(), **describe_data(dataset, flags.data, flags.image_size)}
        exported = export_trained(folder, facts, weights, dataset)
        folder.snapshot.unlink()
    print_export(exported, folder)
    return 0


def choose_recipe(flags: argparse.Namespace, dataset: Dataset, saved: Snapshot | None) -> Recipe:
    if saved and saved.run.recipe.name == flags.recipe:
        recipe = saved.run.recipe  # as it was then, even if it has been tuned again since
    else:
        recipe = fit_recipe(RECIPES[flags.recipe], dataset)
    return change_recipe(
        recipe,
        optimizer=flags.optimizer,
        epochs=flags.epochs,
        batch_size=flags.batch_size,
        learning_rate=flags.learning_rate,
        dropout=flags.dropout,
    )


def parse_flags(argv: list[str]) -> argparse.Namespace:
    fraction = number(float, "from 0 to below 1", lambda value: 0 <= value < 1)
    seed = number(int, "a whole number from 0 to 2147483647", lambda value: 0 <= value < 2**31)
    parser = new_parser("train", __doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", choices=BUILDERS, default="raw", help="the builder in models/ (default: raw)")
    add("--recipe", choices=RECIPES, default="default", help="from fastest to most accurate")
    add("--optimizer", choices=OPTIMIZERS, default="muon", help="adam needs more epochs than muon")
    add("--epochs", type=positive_float, help="may be a fraction (default: the recipe's)")
    add("--batch_size", type=positive_int, help="images in each step (default: the recipe's)")
    add("--learning_rate", type=positive_float, help="at its peak (default: the recipe's)")
    add("--dropout", type=fraction, help="the share to drop before the last layer (default: 0)")
    add("--seed", type=seed, default=0, help="the same seed gives the same weights (default: 0)")
    add_data_flag(parser)
    add_image_size_flag(parser)
    add(
        "--output_dir",
        "--train_url",
        type=local_path,
        default=layout.DEFAULT_OUTPUT_DIR,
        help="where the model goes (default: %(default)s)",
    )
    add("--resume", action="store_true", help="carry on an interrupted run")
    add_device_flags(parser)
    return parse_with_platform_flags(parser, argv)


if __name__ == "__main__":
    sys.exit(run(lambda: main(sys.argv[1:])))
