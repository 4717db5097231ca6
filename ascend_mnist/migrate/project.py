"""The steps of `migrate`: read every script, edit what is safe, report the rest, and copy."""

from __future__ import annotations

import platform
from dataclasses import dataclass
from pathlib import Path

from ascend_mnist.errors import InputError
from ascend_mnist.migrate.advice import review_calls
from ascend_mnist.migrate.batches import fix_batch_sizes
from ascend_mnist.migrate.copying import project_files, write_copy
from ascend_mnist.migrate.entry import add_use_npu
from ascend_mnist.migrate.findings import DOUBTFUL, NOTE, UNSUPPORTED, Finding
from ascend_mnist.migrate.imports import Imports
from ascend_mnist.migrate.names import Names
from ascend_mnist.migrate.placement import remove_gpu_placement
from ascend_mnist.migrate.script import Script
from ascend_mnist.migrate.uses import Uses

_MAX_SCRIPT_BYTES = 5 * 10**6  # a larger file is generated data, and its tree would fill the memory


@dataclass(frozen=True)
class Migration:
    scripts: int
    diffs: dict[str, str]
    findings: list[Finding]

    @property
    def work_left(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level != NOTE]


def migrate(source: Path, output_dir: Path) -> Migration:
    files = project_files(source, output_dir)
    scripts, findings = [], []
    for name, path in files.items():
        if name.endswith(".ipynb"):
            remedy = "If it trains, call ascend_mnist.use_npu() in its first cell."
            findings.append(Finding(name, 0, NOTE, "notebook", "Notebooks are not read.", remedy))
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
    uses = Uses(names, imports)
    findings += add_use_npu(names, imports)
    for script in scripts:
        findings += review_calls(script, names, script in imports.reach_tensorflow)
        if script in imports.reach_tensorflow:
            findings += remove_gpu_placement(script, names)
            findings += fix_batch_sizes(script, uses)

    changed = [script for script in scripts if script.is_edited]
    write_copy(files, {script.name: script.edited() for script in changed}, output_dir)
    diffs = {script.name: script.diff() for script in changed}
    return Migration(len(scripts), diffs, sorted(set(findings)))


def _read(name: str, path: Path) -> Script | Finding:
    if path.stat().st_size > _MAX_SCRIPT_BYTES:
        reason = f"It is past the limit of {_MAX_SCRIPT_BYTES // 10**6} MB, so it was not read."
        return Finding(
            name, 0, DOUBTFUL, "size", reason, "If it uses TensorFlow, check it by hand."
        )
    try:
        return Script(name, path.read_bytes())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return Finding(
            name,
            getattr(error, "lineno", None) or 0,
            UNSUPPORTED,
            "syntax",
            f"Python {platform.python_version()} cannot parse this file, so it is copied as it "
            f"is: {getattr(error, 'msg', error)}",
            "The adapters need Python 3. If this is Python 2, convert it, for example with 2to3, "
            "and migrate again.",
        )
