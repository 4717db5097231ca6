"""Removes the models that we wrote, and nothing else. `make clean` runs it."""

from __future__ import annotations

import contextlib
import json
import sys
from pathlib import Path

from ascend_mnist.commands.command import run
from ascend_mnist.files.model_folder import OutputFolder
from ascend_mnist.files.records import is_unchanged


def main(output_dir: Path, om_dir: Path) -> int:
    OutputFolder(output_dir).clean()
    for record in om_dir.glob("*.om.json"):
        with contextlib.suppress(KeyError, TypeError, ValueError):  # then it is not our record
            _remove_model(record)
    for log in om_dir.glob("*.atc.log"):
        if log.read_bytes().startswith(b"atc --framework=3 "):
            log.unlink()
    for folder in (om_dir / "weight", om_dir):
        with contextlib.suppress(OSError):  # unless it is empty
            folder.rmdir()
    return 0


def _remove_model(record: Path) -> None:
    om, facts = record.with_suffix(""), json.loads(record.read_bytes())
    if not is_unchanged(om, facts["om_sha256"]):
        return
    checksums = dict(facts.get("weights", {}))
    for weight in record.parent.glob("weight/*"):
        if is_unchanged(weight, checksums.get(f"weight/{weight.name}", "")):
            weight.unlink()
    om.unlink()
    record.unlink()


if __name__ == "__main__":
    sys.exit(run(lambda: main(*map(Path, sys.argv[1:]))))
