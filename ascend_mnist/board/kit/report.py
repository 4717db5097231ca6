"""The report that a kit leaves on a board. People attach it to bug reports, so it names no user."""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import re
import shutil
from pathlib import Path
from typing import Mapping

import numpy as np

from ascend_mnist.files.writing import replace_file, require_replaceable

_TITLE = "ascend-mnist kit report"  # run.sh has it too
# Where each generation of CANN records its version, under its own folder.
_VERSION_FILES = ("*-linux/*install.info", "*install.info", "version.*", "*/version.info")
_VERSION = re.compile(r"^\w*version *= *\[?([\w.:-]+)", re.IGNORECASE | re.MULTILINE)


def require_report_replaceable(path: Path) -> None:
    def is_ours(file: Path) -> bool:
        return file.read_bytes().startswith(_TITLE.encode())

    require_replaceable(path, is_ours)


def write_report(path: Path, facts: Mapping[str, str], details: str) -> None:
    software = {
        "CANN": _cann_version(),
        "Python": f"{platform.python_version()} on {platform.machine()}, NumPy {np.__version__}",
    }
    lines = [f"{name}: {value}" for name, value in {**facts, **software}.items()]
    text = "\n".join([_TITLE, *lines, "", details, ""])
    for folder, short in ((os.getcwd(), "."), (os.path.expanduser("~"), "~")):
        text = re.sub(rf"{re.escape(folder)}(?![\w.-])", short, text) if folder != "/" else text
    with replace_file(path, Path.is_file) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace")


def _cann_version() -> str:
    homes = [os.environ.get(name) for name in ("ASCEND_TOOLKIT_HOME", "ASCEND_HOME_PATH")]
    atc = shutil.which("atc")
    if atc:
        homes.append(os.path.dirname(os.path.dirname(atc)))
    for home, pattern in itertools.product(filter(None, homes), _VERSION_FILES):
        for file in sorted(Path(home).glob(pattern)):
            with contextlib.suppress(OSError):  # some are for root alone
                match = _VERSION.search(file.read_text(errors="replace"))
                if match:
                    return match[1]
    return "unknown"
