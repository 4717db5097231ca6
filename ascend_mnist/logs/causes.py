"""What an error in a log means. The causes are listed in causes.ini."""

from __future__ import annotations

import configparser
import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cause:
    meaning: str
    advice: str
    codes: tuple[str, ...]  # empty if the wording alone tells
    wording: str  # a regular expression, which tells apart the causes that share a code
    origins: tuple[str, ...]  # the kinds of log in which it applies

    def matches(self, code: str | None, line: str) -> bool:
        has_code = not self.codes or code in self.codes
        return has_code and bool(re.search(self.wording, line, re.IGNORECASE))


def find_cause(code: str | None, lines: list[str], origin: str) -> tuple[Cause, str] | None:
    """Returns the first known cause that fits an error, and the line that shows it."""
    evidence = _without_guesses(lines)
    for cause in known_causes():
        for line in evidence:
            if origin in cause.origins and cause.matches(code, line):
                return cause, line
    return None


def _without_guesses(lines: list[str]) -> list[str]:
    """Drops the possible causes that atc lists between an error and its trace."""
    kept, is_guess = [], False
    for line in lines:
        if line.startswith(("Possible Cause", "Solution")):
            is_guess = True
        elif line.startswith("TraceBack") or "[FUNC:" in line:
            is_guess = False
        if not is_guess:
            kept.append(line)
    return kept


@functools.lru_cache(maxsize=None)
def known_causes() -> list[Cause]:
    table = configparser.ConfigParser(interpolation=None)
    table.read(Path(__file__).with_name("causes.ini"), encoding="utf-8")
    return [
        Cause(
            meaning,
            table[meaning]["advice"].replace("\n", " "),
            tuple(table[meaning].get("codes", "").split()),
            table[meaning].get("wording", "").replace("\n", ""),
            tuple(table[meaning]["origins"].split()),
        )
        for meaning in table.sections()
    ]


def title_of(code: str | None) -> str | None:
    """Returns the title under which Huawei's manual lists an error code."""
    return _titles().get(code or "")


@functools.lru_cache(maxsize=None)
def _titles() -> dict[str, str]:
    codes_by_title = json.loads(Path(__file__).with_name("titles.json").read_bytes())
    return {code: title for title, codes in codes_by_title.items() for code in codes.split()}
