"""The steps of `migrate`: read every script, edit what is safe, report the rest, and copy."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from ascend_mnist.errors import InputError
from ascend_mnist.findings import Finding
from ascend_mnist.migrate.copying import project_files, write_copy
from ascend_mnist.migrate.edits import (
    NATIVE_MODE,
    add_use_npu,
    calls,
    fix_batch_sizes,
    move_from_horovod,
    remove_gpu_placement,
)
from ascend_mnist.migrate.names import Imports, Names
from ascend_mnist.migrate.script import Script, arguments, keyword_value, literal
from ascend_mnist.npu.restrictions import FLOAT64, FORK, HOROVOD, restriction_on_call

_MAX_SCRIPT_BYTES = 5 * 10**6  # a larger file is generated data, and its tree would fill the memory


@dataclass(frozen=True)
class Migration:
    scripts: int
    diffs: dict[str, str]
    findings: list[Finding]

    @property
    def work_left(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level != "note"]


def migrate(source: Path, output_dir: Path) -> Migration:
    files = project_files(source, output_dir)
    scripts, findings = [], []
    for name, path in files.items():
        if name.endswith(".ipynb"):
            advice = "If it trains, call ascend_mnist.use_npu() in its first cell."
            findings.append(_on_file("note", name, "notebook", "Notebooks are not read.", advice))
        elif (
            (name.endswith(".py") or source.is_file()) and not path.is_symlink() and path.is_file()
        ):
            script = _read(name, path)
            if isinstance(script, Script):
                scripts.append(script)
            else:
                findings.append(script)
    if not scripts and not findings:
        raise InputError(f"{source} holds no Python files.")

    names = Names(scripts)
    imports = Imports(names)
    with_tensorflow = [script for script in scripts if script in imports.reach_tensorflow]
    is_native = any(calls(script, names, NATIVE_MODE) for script in scripts)
    findings += add_use_npu(names, imports)
    findings += move_from_horovod(scripts, names)
    findings += fix_batch_sizes(with_tensorflow, names)
    for script in with_tensorflow:
        findings += remove_gpu_placement(script, names)
        findings += _restricted_calls(script, names, is_native)

    changed = [script for script in scripts if script.is_edited]
    write_copy(files, {script.name: script.edited() for script in changed}, output_dir)
    diffs = {script.name: script.diff() for script in changed}
    return Migration(
        len(scripts), diffs, sorted(set(findings), key=lambda f: (f.file, f.line, f.name))
    )


def _restricted_calls(script: Script, names: Names, is_native: bool) -> Iterator[Finding]:
    """Finds the calls that an NPU lacks. With `is_native`, npu_device takes eager code."""
    for node, name in names.references(script):
        row = restriction_on_call(name)
        is_for_sessions = row and "eager code" in row.reason
        if row and row is not HOROVOD and not (is_native and is_for_sessions):
            yield row.finding(name, script.name, node.lineno)
        elif re.fullmatch(NATIVE_MODE, name):
            reason = "The script opens the NPU itself, so use_npu() is not added."
            yield script.finding(
                "note", node.lineno, name, reason, "To test it, start it with run."
            )
    for call in script.calls:
        if literal(keyword_value(call, "use_multiprocessing")) is True:
            yield FORK.finding("use_multiprocessing", script.name, call.lineno)
        is_tensorflow = names.full_name(script, call.func).startswith(("tf.", "keras."))
        if is_tensorflow and any(literal(v) in ("float64", "double") for v in arguments(call)):
            yield FLOAT64.finding("float64", script.name, call.lineno)


def _read(name: str, path: Path) -> Script | Finding:
    if path.stat().st_size > _MAX_SCRIPT_BYTES:
        reason = f"It is past the limit of {_MAX_SCRIPT_BYTES // 10**6} MB, so it was not read."
        return _on_file(
            "warning", name, "size", reason, "If it uses TensorFlow, check it yourself."
        )
    try:
        return Script(name, path.read_bytes())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = (
            f"Python {platform.python_version()} cannot parse this file, so it is copied as it "
            f"is: {getattr(error, 'msg', error)}"
        )
        advice = "If this is Python 2, convert it, for example with 2to3, and migrate again."
        line = getattr(error, "lineno", None) or 0
        return Finding("error", (), reason, advice, name="syntax", file=name, line=line)


def _on_file(level: str, file: str, name: str, reason: str, advice: str) -> Finding:
    return Finding(level, (), reason, advice, name=name, file=file)
