"""The one type for a problem that we find in a graph, a script or a log."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, replace
from typing import Iterable

RUN_FIX = "Run fix."
EXPORT_AGAIN = "Export the graph again."
NO_KERNEL = "EZ3002 or EZ3003"
_MOST_NODES = 3  # more are counted
_OTHERWISE = " If that does not help: "


@dataclass(frozen=True)
class Finding:
    # "error": the conversion fails, or its result is wrong for inference.
    # "warning": it may fail or be wrong, and the reason says how likely that is.
    # "note": it works, and leaves no work to do.
    level: str
    nodes: tuple[str, ...]  # empty for the graph as a whole
    reason: str
    advice: str
    converter_error: str | None = None  # None where the converter would say nothing
    name: str = ""  # in a script: the call or the op
    file: str = ""
    line: int = 0  # 0 for the file as a whole

    def to_fields(self) -> dict[str, object]:
        """Returns a graph's finding as --json prints it."""
        return {
            "level": self.level,
            "node": self.node,
            "nodes": self.nodes,
            "reason": self.reason,
            "converter_error": self.converter_error,
            "cure": self.advice,
        }

    @property
    def node(self) -> str | None:
        """The first of the nodes."""
        return self.nodes[0] if self.nodes else None


def error(node: str | None, reason: str, advice: str, code: str | None = None) -> Finding:
    return Finding("error", (node,) if node else (), reason, advice, code)


def warning(node: str | None, reason: str, advice: str, code: str | None = None) -> Finding:
    return Finding("warning", (node,) if node else (), reason, advice, code)


def merge_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """Merges the findings that differ only in their nodes, and puts the errors first."""
    groups: dict[Finding, list[str]] = {}
    for finding in findings:
        groups.setdefault(replace(finding, nodes=()), []).extend(finding.nodes)
    merged = [replace(same, nodes=tuple(dict.fromkeys(nodes))) for same, nodes in groups.items()]
    return sorted(merged, key=lambda finding: finding.level != "error")


def findings_text(findings: Iterable[Finding], target: str) -> str:
    blocks = []
    for finding in findings:
        details = [f"At: {_where(finding.nodes)}"]
        if finding.level == "error" and finding.converter_error:
            details.append(f"{target} would give: {finding.converter_error}")
        elif finding.level == "error":
            details.append(f"{target} accepts this, but the results would be wrong.")
        elif finding.converter_error:
            details.append(f"If it fails, {target} gives: {finding.converter_error}")
        details.append(f"What to do: {finding.advice}")
        blocks += [f"{finding.level}: {finding.reason}", textwrap.indent("\n".join(details), "  ")]
    return "\n".join(blocks)


def _where(nodes: tuple[str, ...]) -> str:
    if len(nodes) <= _MOST_NODES:
        return ", ".join(nodes) or "the whole graph"
    return f"{len(nodes):,} nodes, such as {nodes[0]} (check --json lists all)"


def fix_or(by_hand: str, fix: str = "Run fix.") -> str:
    """Returns the advice for a problem that `fix` removes in some graphs only."""
    return f"{fix}{_OTHERWISE}{by_hand}"


def advice_after_fix(advice: str) -> str:
    """Returns the part of an advice that is left once `fix` has tried."""
    return advice.rpartition(_OTHERWISE)[2]
