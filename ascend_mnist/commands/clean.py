"""Removes the models that we wrote, and nothing else. `make clean` runs it."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from ascend_mnist.commands.command import run
from ascend_mnist.errors import InputError
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.metadata.manifest import read_om_record
from ascend_mnist.metadata.model_folder import remove_model


def main(output_dir: Path, om_dir: Path) -> int:
    remove_model(output_dir)
    for record in om_dir.glob("*.om.json"):
        with contextlib.suppress(InputError):  # then it is not our record
            _remove_om(record)
    for log in om_dir.glob("*.atc.log"):
        if log.read_bytes().startswith(b"atc --framework=3 "):
            log.unlink()
    for folder in (om_dir / "weight", om_dir):
        with contextlib.suppress(OSError):  # unless it is empty
            folder.rmdir()
    return 0


def _remove_om(record: Path) -> None:
    om, facts = record.with_suffix(""), read_om_record(record)
    if not is_unchanged(om, facts["om_sha256"]):
        return
    weights, checksums = record.parent / "weight", facts.get("weights") or {}
    for weight in () if weights.is_symlink() else weights.glob("*"):
        if is_unchanged(weight, checksums.get(f"weight/{weight.name}")):
            weight.unlink()
    om.unlink()
    record.unlink()


if __name__ == "__main__":
    sys.exit(run(lambda: main(*map(Path, sys.argv[1:]))))
