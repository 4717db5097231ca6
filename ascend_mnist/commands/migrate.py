"""Reads training scripts without running them, and writes a copy that is ready for an NPU."""

from __future__ import annotations

import gc
import json
from pathlib import Path

from ascend_mnist.commands.command import new_parser
from ascend_mnist.errors import COMMAND
from ascend_mnist.migrate.project import Migration, migrate

_LEVELS = {"error": "unsupported", "warning": "doubtful", "note": "note"}


def main(argv: list[str]) -> int:
    parser = new_parser("migrate", __doc__)
    parser.add_argument("path", type=Path, help="a script, or a project's folder")
    parser.add_argument("--output_dir", type=Path, required=True, help="the folder for the copy")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    flags = parser.parse_args(argv)

    gc.disable()  # the syntax trees all live to the end: searching them for garbage is waste
    try:
        migration = migrate(flags.path, flags.output_dir)
    finally:
        gc.enable()
    if flags.json:
        print(json.dumps(_as_json(migration), indent=2))
    else:
        print(_report_text(migration, flags.output_dir))
    return 1 if migration.work_left else 0


def _as_json(migration: Migration) -> dict[str, object]:
    findings = [
        {
            "file": finding.file,
            "line": finding.line,
            "level": _LEVELS[finding.level],
            "name": finding.name,
            "reason": finding.reason,
            "remedy": finding.advice,
        }
        for finding in migration.findings
    ]
    return {
        "ok": not migration.work_left,
        "scripts": migration.scripts,
        "diffs": migration.diffs,
        "findings": findings,
    }


def _report_text(migration: Migration, output_dir: Path) -> str:
    lines = list(migration.diffs.values())
    for finding in migration.findings:
        place = f"{finding.file}:{finding.line}" if finding.line else finding.file
        lines.append(f"{place}: {_LEVELS[finding.level]}: {finding.name}")
        lines.append(f"  {finding.reason}\n  What to do: {finding.advice}\n")
    lines.append(
        f"Read {migration.scripts:,} Python file(s), and edited {len(migration.diffs):,}. "
        f"The copy is in {output_dir}"
    )
    if migration.work_left:
        lines.append(f"{len(migration.work_left):,} place(s) above need your decision.")
    else:
        lines.append("The source shows nothing else to change.")
    lines.append(f"Some problems show only while it trains. To find them: {COMMAND} run SCRIPT")
    return "\n".join(lines)
