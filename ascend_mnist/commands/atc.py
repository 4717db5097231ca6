"""Hands over to atc.sh, and lends it this Python for `check` and `explain`."""

from __future__ import annotations

import os
import sys

from ascend_mnist.files.layout import ATC_SCRIPT


def main(argv: list[str]) -> int:
    script = str(ATC_SCRIPT)
    os.execvpe(
        "bash", ["bash", script, *argv], {**os.environ, "ASCEND_MNIST_PYTHON": sys.executable}
    )
