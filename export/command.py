"""Writes the graph, the SavedModel and the frozen graph again from the checkpoint."""

from __future__ import annotations

import argparse
from pathlib import Path

from ascend_mnist.commands.command import new_parser, report
from ascend_mnist.commands.flags import local_path
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.files import layout
from ascend_mnist.files.manifest import MANIFEST, Manifest, read_model
from ascend_mnist.files.model_folder import OutputFolder
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.runtime.startup import load_tensorflow
from models import BUILDERS
from training.progress import print_export


def main(argv: list[str]) -> int:
    flags = _parse_flags(argv)
    from ascend_mnist.pictures.recorded_data import find_dataset, shareable_path

    folder = OutputFolder(flags.output_dir)
    folder.finish_publishing()
    _read_finished_model(folder.path)  # before `writing` makes a folder where there was none
    with folder.writing(layout.FIXED_NAMES):
        manifest = _read_finished_model(folder.path)
        manifest["model"] = flags.model or manifest["model"]
        if manifest["model"] not in BUILDERS:
            raise InputError(f"There is no builder {manifest['model']}. Choose one with --model.")
        try:
            dataset = find_dataset(manifest, folder.path, flags.data)
        except InputError as error:
            if flags.data:
                raise
            report(f"{error}\nThe recorded scores stay only if the graph's answers are unchanged.")
            dataset = None
        manifest["data_path"] = shareable_path(flags.data or manifest.get("data_path"))

        load_tensorflow()
        from export.exporting import export_again

        exported = export_again(folder, manifest, dataset)
    print_export(exported, folder)
    return 0


def _parse_flags(argv: list[str]) -> argparse.Namespace:
    parser = new_parser("export", __doc__)
    parser.add_argument(
        "--output_dir",
        type=local_path,
        default=layout.DEFAULT_OUTPUT_DIR,
        help="the folder that train wrote (default: %(default)s)",
    )
    parser.add_argument("--model", choices=BUILDERS, help="default: the builder that trained it")
    parser.add_argument(
        "--data",
        "--data_url",
        type=local_path,
        help="where the model's training data is now, to score the graph again",
    )
    return parser.parse_args(argv)


def _read_finished_model(folder: Path) -> Manifest:
    manifest = read_model(folder)
    if manifest is None:
        raise InputError(f"{folder} has no checkpoint with a {MANIFEST}. Run: {COMMAND} train")
    for name in layout.CHECKPOINT_WEIGHTS:
        if not is_unchanged(folder / name, manifest["files"].get(name)):
            raise InputError(
                f"{folder / name} is missing, damaged, or from another run than {MANIFEST}.\n"
                f"Train again, or freeze a checkpoint of your own with: {COMMAND} fix"
            )
    return manifest
