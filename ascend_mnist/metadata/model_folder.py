"""Which files of an output folder are ours, and how a new model takes their place."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from pathlib import Path
from typing import Iterator

from ascend_mnist.files import layout
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.files.writing import recover_folder, replace_folder
from ascend_mnist.metadata.manifest import MANIFEST, recorded_files


@contextlib.contextmanager
def replace_model(folder: Path, spent: list[Path]) -> Iterator[Path]:
    """Locks the folder, and yields an empty one for the new model.

    The files that are in `spent` by then, such as a snapshot, go with the old model.
    """

    def own_files(folder: Path) -> list[Path]:
        recorded = [folder / name for name in (MANIFEST, *recorded_files(folder))]
        return [*filter(Path.is_file, recorded), *(folder / name for name in spent)]

    with replace_folder(folder, own_files, names=layout.FIXED_NAMES) as staging:
        _remove_unfinished_logs(folder)
        try:
            yield staging
        finally:
            _remove_unfinished_logs(folder)


def keep_changed_files(folder: Path, staging: Path) -> list[Path]:
    """Copies each file of ours that someone has changed into the new folder, as NAME.kept."""
    kept = []
    for name, digest in recorded_files(folder).items():
        if (folder / name).is_file() and not is_unchanged(folder / name, digest):
            names = (name + ".kept" * count for count in itertools.count(1))
            free = next(each for each in names if not os.path.lexists(folder / each))
            (staging / free).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, staging / free, follow_symlinks=False)
            kept.append(folder / free)
    return kept


def remove_model(folder: Path) -> None:
    """Removes what we wrote and nobody has changed since, with any interrupted runs."""

    def own_files(folder: Path) -> list[Path]:
        files = recorded_files(folder)
        unchanged = [folder / name for name in files if is_unchanged(folder / name, files[name])]
        return [folder / MANIFEST, folder / layout.SNAPSHOTS, *unchanged]

    recover_folder(folder)
    if folder.is_dir():
        with replace_folder(folder, own_files):
            _remove_unfinished_logs(folder)
        with contextlib.suppress(OSError):  # unless it is empty
            folder.rmdir()


def finish_publishing_near(graph: Path) -> None:
    """Completes a killed run's renames. Call it before reading a model that may be ours."""
    for folder in (graph, *list(graph.absolute().parents)[:2]):
        recover_folder(folder)


def _remove_unfinished_logs(folder: Path) -> None:
    """Removes the logs that an interrupted run wrote in place, which no manifest lists."""
    logs, recorded = folder / layout.LOGS, recorded_files(folder)
    if logs.is_dir() and not logs.is_symlink():
        for log in logs.glob(layout.log_name("*")):
            if f"{layout.LOGS}/{log.name}" not in recorded:
                log.unlink()
                with contextlib.suppress(OSError):  # unless it is empty
                    logs.rmdir()
