"""Reads and writes our JSON records. A missing key or a wrong type makes a record damaged.

A schema is written as the JSON that it accepts:

    str, bool, int, float    a value of that type. `float` takes any finite number
    [kind]                   a list of that kind
    {"key": kind}            an object with these keys. Other keys are kept, unchecked
    {kind: kind}             an object with any keys of the first kind, such as {str: str}
    (kind, kind)             any one of these. With None among them, the key may be absent
    "text", None             that very value
    a function               a value for which it returns True
"""

from __future__ import annotations

import hashlib
import json
import math
from pathlib import Path
from typing import Any, Callable, Dict

from ascend_mnist.errors import InputError

Fields = Dict[str, Any]


def read_record(
    path: Path, schema: Fields, version: int, upgrade: Callable[[Fields], Fields] = dict
) -> Fields:
    """Reads a record of format `version` or older, and checks it against `schema`.

    `upgrade` turns an older format into the current one. A record with no version has format 1.
    """
    try:
        fields = {"format_version": 1, **json.loads(path.read_bytes())}
        require_kind(fields["format_version"], is_count, "format_version")
        if fields["format_version"] > version:
            raise InputError(f"{path} is from a later ascend-mnist. Upgrade to open it.")
        if fields["format_version"] < version:
            fields = upgrade(fields)
        require_kind(fields, schema)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(path, f"{error} is missing" if type(error) is KeyError else error) from error
    return fields


def write_record(path: Path, fields: Fields, version: int) -> None:
    """Writes a record. `path` comes from `replace_file` or `replace_folder`."""
    text = json.dumps({"format_version": version, **fields}, indent=2)
    path.write_text(f"{text}\n", encoding="utf-8")


def damaged(path: Path, reason: object) -> InputError:
    return InputError(
        f"{path} is damaged, or is not ours: {reason}.\nCopy it again, or move it away."
    )


def require_kind(value: Any, kind: Any, key: str = "") -> None:
    """Raises ValueError, with the key at fault, unless the value fits the schema `kind`."""
    if isinstance(kind, tuple):
        # A list or an object is checked in full, so that the error names the key inside it.
        fitting = [each for each in kind if _has_kind(value, each)]
        kind = fitting[0] if fitting else kind[0]
    if not _has_kind(value, kind):
        found = "missing" if value is None else f"{json.dumps(value)[:40]}, which is wrong"
        raise ValueError(f"{key} is {found}")
    if isinstance(kind, list):
        for index, item in enumerate(value):
            require_kind(item, kind[0], f"{key}[{index}]")
    elif isinstance(kind, dict):
        for name, inner in kind.items():
            for each in [name] if isinstance(name, str) else value:
                require_kind(each, name, f"a name in {key}")
                require_kind(value.get(each), inner, f"{key}.{each}".lstrip("."))


def _has_kind(value: Any, kind: Any) -> bool:
    if kind is float:
        return type(value) in (int, float) and math.isfinite(value)
    if isinstance(kind, (type, list, dict)):
        return type(value) is (kind if isinstance(kind, type) else type(kind))
    return bool(kind(value) if callable(kind) else value == kind)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 < value < 2**63


def is_inside(name: Any) -> bool:
    """Whether a file name stays within its folder."""
    if not isinstance(name, str):
        return False
    parts = set(name.split("/")) - {"", "."}
    return bool(parts) and not name.startswith("/") and ".." not in parts


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def is_unchanged(path: Path, digest: str | None) -> bool:
    return path.is_file() and sha256(path) == digest
