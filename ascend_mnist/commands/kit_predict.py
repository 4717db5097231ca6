"""Prints the class of each picture, or of each frame of a camera.

On a board it runs the .om that run.sh wrote. On a computer it runs the graph, with TensorFlow.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from pathlib import Path

KIT = Path(__file__).resolve().parent  # `kit` copies this file to the top of the kit
_IN_CANN = "ASCEND_MNIST_IN_CANN"


def main() -> int:
    from ascend_mnist.board.loaded import DEVICES, load
    from ascend_mnist.commands.answers import add_answer_flags, picture_paths, print_answers

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_answer_flags(parser)
    parser.add_argument("--device", choices=DEVICES, default="auto", help="the .om or the graph")
    flags = parser.parse_args()
    paths = picture_paths(flags)
    with load(KIT, flags.device) as model:
        return print_answers(model, paths, flags)


def restart_in_cann() -> None:
    """Starts this program again with CANN's environment, which pyACL needs from the start."""
    script = 'source "$1"; shift; enter_cann || true; exec "$@"'
    words = [str(KIT / "internal/atc.sh"), sys.executable, *sys.argv]
    os.execvpe("bash", ["bash", "-c", script, "bash", *words], {**os.environ, _IN_CANN: "1"})


if __name__ == "__main__":
    is_converted = any(KIT.glob("output/*.om"))
    if is_converted and not importlib.util.find_spec("acl") and _IN_CANN not in os.environ:
        restart_in_cann()
    if not all(map(importlib.util.find_spec, ("numpy", "PIL"))):
        print("This needs NumPy and Pillow: pip3 install 'numpy<2' 'pillow>=9.1'", file=sys.stderr)
        sys.exit(2)
    from ascend_mnist.commands.command import run

    sys.exit(run(main))
