"""What `migrate` reports."""

from __future__ import annotations

from dataclasses import dataclass

UNSUPPORTED = "unsupported"  # Huawei says that it does not work
DOUBTFUL = "doubtful"  # it may not work, and only a person can tell
NOTE = "note"  # it works, and leaves no work to do


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int  # in the original, or 0 for the file as a whole
    level: str
    name: str
    reason: str
    remedy: str
