"""Converts the kit's graph, runs it on this board, and compares its outputs with the expected ones.

A kit's run.sh starts this in the kit's folder. It needs only CANN and NumPy.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from ascend_mnist.board.comparison import Comparison, compare_folders
from ascend_mnist.board.folders import Latency, Show, Step, open_inputs, run_folder
from ascend_mnist.board.kit import record
from ascend_mnist.board.kit.record import KitRecord
from ascend_mnist.board.kit.report import show_board_result, software_versions, write_text_report
from ascend_mnist.board.om import opened_om
from ascend_mnist.board.outputs import read_outputs
from ascend_mnist.commands.command import add_verdict_flags, progress, report, run
from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.files.writing import replace_file, require_replaceable
from ascend_mnist.logs.explain import explain_text

_KIT = Path()
_LOG_LINES_SHOWN = 20
_SECONDS_BETWEEN_UPDATES = 5


@dataclass
class Outcome:
    """What a run has learnt so far, so that the report of a failure has it too."""

    kit: KitRecord | None = None
    chip: str | None = None
    batches: dict[int, tuple[Comparison, Latency]] = field(default_factory=dict)  # by batch size
    error: str | None = None

    @property
    def warnings(self) -> list[str]:
        of_board = [text for comparison, _ in self.batches.values() for text in comparison.warnings]
        return list(dict.fromkeys([*(self.kit.warnings if self.kit else ()), *of_board]))

    def is_ok(self, strict: bool) -> bool:
        passed = all(comparison.passed for comparison, _ in self.batches.values())
        return passed and not self.error and not (strict and self.warnings)

    def latency_text(self) -> str:
        return ", ".join(
            f"{latency.median_ms:.3f} ms" + (f" for a batch of {size}" if size > 1 else "")
            for size, (_, latency) in sorted(self.batches.items())
        )

    def facts(self, ok: bool) -> dict[str, str]:
        facts = {"Result": "PASS" if ok else "FAIL", "Chip": self.chip or "not reached"}
        if self.batches:
            facts["Median latency"] = self.latency_text()
        if self.kit:
            facts["Converted for"] = self.kit.soc_version
            facts["Graph SHA-256"] = self.kit.files.get(record.GRAPH, "unknown")
            facts["atc flags"] = " ".join(self.kit.atc_flags)
        return {**facts, **software_versions()}

    def details(self) -> str:
        lines = []
        for size, (comparison, latency) in self.batches.items():
            lines += [f"In batches of {size}:"] if len(self.batches) > 1 else []
            lines += [str(comparison), str(latency)]
        lines += [f"warning: {text}" for text in (self.kit.warnings if self.kit else ())]
        return "\n".join([*lines, self.error] if self.error else lines)

    def fields(self, ok: bool) -> dict[str, object]:
        batches = [
            {"batch_size": size, "median_ms": latency.median_ms, "p99_ms": latency.p99_ms}
            for size, (_, latency) in self.batches.items()
        ]
        for fields, (comparison, _) in zip(batches, self.batches.values()):
            fields.update(comparison.to_json())
        known = {"chip": self.chip, "batches": batches, "warnings": self.warnings}
        return {"ok": ok, **known, "error": self.error}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser("run.sh", description=__doc__, allow_abbrev=False)
    add_verdict_flags(parser)
    flags = parser.parse_args(argv)
    _forget_earlier_result()
    outcome = Outcome()
    try:
        with progress() as show:
            outcome.kit = record.read_kit(_KIT)
            _run_and_compare(_convert(outcome.kit, show), outcome.kit, outcome, show)
    except (CommandError, OSError) as error:
        outcome.error = str(error)

    ok = outcome.is_ok(flags.strict)
    facts, details = outcome.facts(ok), outcome.details()
    write_text_report(Path(record.REPORT), facts, details)
    interface = outcome.kit.interface if outcome.kit and outcome.batches else None
    show_board_result(_KIT, facts, details, interface)
    if flags.json:
        print(json.dumps(outcome.fields(ok), indent=2))
    else:
        print(f"{details}\nThe report is in {Path(record.REPORT).resolve()}, and in {record.PAGE}")
        passed = f"PASS on {outcome.chip}, with a median latency of {outcome.latency_text()}"
        print(passed if ok else "FAIL")
    return 0 if ok else 1


def _forget_earlier_result() -> None:
    """Removes an earlier PASS, so that it cannot outlive a crash of this run."""
    require_replaceable(Path(record.REPORT), record.is_report)
    if Path(record.REPORT).exists():
        Path(record.REPORT).unlink()
    show_board_result(_KIT, {}, "")


def _convert(kit: KitRecord, show: Show) -> Path:
    for name in (record.GRAPH, record.AIPP_CONFIG, record.KEEP_DTYPE):
        if name in kit.files and not is_unchanged(Path(name), kit.files[name]):
            raise InputError(f"{name} is missing or has changed. Copy the kit again.")
    report(f"Converting {record.GRAPH} for {kit.soc_version}. On a board this can take minutes.")
    start, command = time.monotonic(), ["bash", record.ATC_SCRIPT, *kit.atc_flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, errors="replace", **pipes) as atc:  # type: ignore[call-overload]
        while atc.returncode is None:
            try:
                log = atc.communicate(timeout=_SECONDS_BETWEEN_UPDATES)[0]
            except subprocess.TimeoutExpired:
                show(f"Converting: {time.monotonic() - start:.0f} s")
    om = record.find_om(_KIT)
    if atc.returncode or om is None:
        last_lines = "\n".join(log.splitlines()[-_LOG_LINES_SHOWN:])
        raise CommandError(
            f"The conversion failed:\n{last_lines}\n{explain_text(log, 'atc')}".strip()
        )
    with replace_file(Path(record.CONVERSION), record.is_conversion) as partial_file:
        partial_file.write_text(kit.conversion_checksum)
    return om


def _run_and_compare(om: Path, kit: KitRecord, outcome: Outcome, show: Show) -> None:
    """Checks each batch size, because atc compiles a model of its own for each."""
    inputs, expected = open_inputs(Path(record.INPUTS)), Path(record.EXPECTED)
    names = [each.name or "" for each in read_outputs(expected)]
    labels = inputs.path if inputs.record.labels and kit.interface.has_classes_first else None
    largest = inputs.record.batch_size
    try:
        with opened_om(om) as (model, outcome.chip):
            for size in reversed(kit.interface.batch_sizes):
                folder = Path(record.BOARD_OUTPUTS + (f"_batch_{size}" if size < largest else ""))
                step = partial(_in_batches_of, size, model, kit)
                latency = run_folder(step, inputs, folder, "run.sh", list, names, show)
                calls = -(-largest // size)  # for each file
                each_call = [seconds / calls for seconds in latency.seconds for _ in range(calls)]
                comparison = compare_folders(expected, folder, labels=labels, show=show)
                outcome.batches[size] = comparison, replace(latency, seconds=each_call)
    except CommandError as error:
        raise CommandError(f"{error}\n{explain_text(str(error), 'board')}".strip()) from error


def _in_batches_of(
    size: int, model: Step, kit: KitRecord, batch: list[np.ndarray]
) -> list[np.ndarray]:
    """Runs one file's rows, `size` at a time, and returns the outputs that are compared."""
    rows = kit.interface.batch_sizes[-1]
    if size == rows:
        outputs = model(batch)
    else:
        is_split = [each.has_dynamic_batch for each in kit.interface.inputs]
        parts = (np.arange(first, first + size) % rows for first in range(0, rows, size))
        results = [model([v[part] if s else v for v, s in zip(batch, is_split)]) for part in parts]
        outputs = [np.concatenate(pieces)[:rows] for pieces in zip(*results)]
    return [outputs[place] for place in kit.compared_outputs]


if __name__ == "__main__":
    sys.exit(run(lambda: main(sys.argv[1:])))
