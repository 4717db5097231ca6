"""Compares two folders of outputs by the one rule, and reports the result as text or JSON."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ascend_mnist.board.folders import (
    Record,
    Show,
    read_record_file,
    record_path,
    show_nothing,
)
from ascend_mnist.board.outputs import Output, find_outputs, paired_outputs
from ascend_mnist.board.rule import DEFAULT_TOLERANCE, Columns, Float16Error, Rule, Verdict
from ascend_mnist.errors import InputError
from ascend_mnist.files.records import Fields

_WORST_SHOWN = 3


@dataclass(frozen=True)
class ComparedOutput:
    index: int
    expected: Output
    actual_dtype: str
    columns: Columns
    verdict: Verdict

    def worst_rows(self) -> list[int]:
        """Lists the rows that differ, with the furthest past its limit first."""
        rows = self.verdict.rows
        order = np.lexsort((-rows.differences, -rows.excess))
        return [int(row) for row in order[rows.excess[order] > 0]]

    def to_json(self) -> Fields:
        """Returns the fields for --json. A difference is None where there is NaN or infinity."""
        rows = self.verdict.rows
        worst: dict[str, float | None] = {}
        for row in self.worst_rows():
            worst.setdefault(self.expected.input_of(row), _finite(rows.differences[row]))
            if len(worst) == _WORST_SHOWN:
                break
        return {
            "index": self.index,
            "name": self.expected.name,
            "passed": self.verdict.passed,
            "rows": len(rows.differences),
            "top_1_agreement": float(rows.agreement.mean()),
            "largest_difference": _finite(rows.differences.max()),
            "share_of_limit": _finite(rows.excess.max()),
            "mean_cosine": float(rows.cosines.mean()),
            "lowest_cosine": float(rows.cosines.min()),
            "worst_files": worst,
            "failures": self.verdict.failures,
        }

    def __str__(self) -> str:
        rows, name = self.verdict.rows, self.expected.name
        dtypes = dict.fromkeys([self.expected.dtype, self.actual_dtype])
        title = f"Output {self.index}: {len(rows.differences):,} rows, {' and '.join(dtypes)}"
        worst = rows.excess.argmax()
        lines = [
            f"{title} ({name})" if name else title,
            f"Top-1 agreement: {rows.agreement.mean():.2%}",
            f"Largest absolute difference: {rows.differences.max():.3g}",
            f"Cosine similarity: mean {rows.cosines.mean():.6f}, lowest {rows.cosines.min():.6f}",
        ]
        files = ", ".join(self.to_json()["worst_files"])
        if files:
            lines.append(f"Worst files: {files}")
        if files and rows.limits[worst]:
            difference = rows.excess[worst] * rows.limits[worst]
            lines[-1] += f". The first differs by {difference:.3g}, limit {rows.limits[worst]:.3g}"
        return "\n  ".join(lines + self.verdict.failures)


@dataclass(frozen=True)
class Comparison:
    outputs: list[ComparedOutput]
    warnings: list[str] = field(default_factory=list)
    accuracy: tuple[float, float] | None = None  # of output 0: expected, and actual
    float16: list[Float16Error] = field(default_factory=list)  # if the actual side is simulated

    @property
    def passed(self) -> bool:
        return all(output.verdict.passed for output in self.outputs)

    def to_json(self) -> Fields:
        return {
            "passed": self.passed,
            "outputs": [output.to_json() for output in self.outputs],
            "accuracy": self.accuracy and dict(zip(("expected", "actual"), self.accuracy)),
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        blocks = list(map(str, self.outputs))
        if self.accuracy:
            blocks[0] += "\n  Accuracy: expected {:.2%}, actual {:.2%}".format(*self.accuracy)
        return "\n".join(blocks)


def compare_folders(
    expected_dir: Path,
    actual_dir: Path,
    *,
    tolerance: float | None = None,
    dtype: str | None = None,
    labels: Path | None = None,
    show: Show = show_nothing,
) -> Comparison:
    """Judges each output. With no `tolerance`, the limits come from the recorded simulation."""
    classes, inputs = _read_labels(labels) if labels else (None, None)
    expected, actual = find_outputs(expected_dir), find_outputs(actual_dir)
    simulated = expected.record.float16 if expected.record else []
    outputs, warnings = [], []
    if tolerance is None and not simulated:
        warnings.append(
            f"No float16 simulation is recorded for {expected_dir}, so the tolerance is "
            f"{DEFAULT_TOLERANCE}. Write it again with infer on the CPU, or give --tolerance."
        )
    for index, (wanted, got) in enumerate(paired_outputs(expected, actual, dtype, inputs)):
        show(f"Comparing output {index}")
        blocks = list(wanted) if len(wanted.files) <= wanted.files_at_once else wanted
        columns, float16 = Columns(blocks), simulated[index] if simulated else None
        rule = Rule.for_float16(columns, float16) if tolerance is None else Rule(columns, tolerance)
        if tolerance is None and float16 and not Rule.for_enough(columns).allows(float16):
            warnings.append(
                f"In simulation, float16 is not enough for output {index}. "
                "The precision command shows where the error enters."
            )
        verdict = rule.verdict(list(map(rule.measure, blocks, got)))
        outputs.append(ComparedOutput(index, wanted, got.dtype, columns, verdict))
    accuracy = None if classes is None else _accuracy(outputs[0], classes, inputs)
    return Comparison(outputs, warnings, accuracy)


def _read_labels(path: Path) -> tuple[np.ndarray, Record | None]:
    """Reads the record that `bins` wrote, an .npy, or numbers as text or as a JSON list."""
    path = record_path(path) if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"--labels: {path} does not exist.")
    try:
        if path.suffix == ".npy":
            classes = np.squeeze(np.load(path)).astype(float)
        elif path.read_bytes().lstrip().startswith(b"{"):
            record = read_record_file(path)
            if record is None or not record.labels:
                raise ValueError("it is JSON with no labels")
            return np.array(record.labels), record
        else:
            classes = np.array(re.findall(r"[^\s,\[\]]+", path.read_text("utf-8-sig")), float)
        if classes.ndim > 1 or not classes.size or (classes != np.abs(classes).round()).any():
            raise ValueError("it holds something else")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} holds no labels: {error}.\nGive the .json that bins wrote for class folders, "
            "or a list of class numbers in UTF-8 text or an .npy."
        ) from error
    return classes.reshape(-1), None


def _accuracy(
    output: ComparedOutput, classes: np.ndarray, inputs: Record | None
) -> tuple[float, float]:
    """Scores both sides. A record's labels go by file name, and a plain list by order."""
    if inputs:
        size = inputs.batch_size
        by_file = {inputs.stem(i): classes[i * size :][:size] for i in range(inputs.batches)}
        if not by_file.keys() >= set(output.expected.inputs):
            raise InputError("--labels is for other inputs than these outputs came from.")
        classes = np.concatenate([by_file[name] for name in output.expected.inputs])
    rows, count = output.verdict.rows, output.expected.rows
    if len(classes) != count:
        raise InputError(f"--labels has {len(classes):,} labels for {count:,} rows of output.")
    expected, actual = rows.expected_classes == classes, rows.actual_classes == classes
    return float(expected.mean()), float(actual.mean())


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
