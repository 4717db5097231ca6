"""Hands over to atc.sh, and lends it this Python for `check` and `explain`."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def main(argv: list[str]) -> int:
    script = str(Path(__file__).with_name("atc.sh"))
    os.execvpe(
        "bash", ["bash", script, *argv], {**os.environ, "ASCEND_MNIST_PYTHON": sys.executable}
    )
