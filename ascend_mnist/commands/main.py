"""`ascend-mnist COMMAND` once installed, and `python cli.py COMMAND` in a checkout."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

from ascend_mnist import __version__
from ascend_mnist.commands.command import run
from ascend_mnist.errors import COMMAND
from ascend_mnist.files.layout import REFERENCE

# For each command: the module whose `main(argv)` runs it, and its line of help.
VERBS = {
    "train": ("train", "train the reference model and write the four formats"),
    "export": ("export.command", "write the formats again from the checkpoint"),
    "new": ("ascend_mnist.commands.new", "write a copy of the reference for you to change"),
    "predict": ("ascend_mnist.commands.predict", "say what is in each picture"),
    "fix": ("ascend_mnist.commands.fix", "turn your own model into a graph that passes check"),
    "check": ("ascend_mnist.commands.check", "say whether the converter should accept a graph"),
    "atc": ("ascend_mnist.commands.atc", "convert a frozen graph to an .om with atc"),
    "explain": (
        "ascend_mnist.commands.explain",
        "find the cause in the log of atc, a board or training",
    ),
    "kit": (
        "ascend_mnist.commands.kit",
        "write one folder that converts, runs and checks on a board",
    ),
    "precision": ("ascend_mnist.commands.precision", "say what float16 costs on your inputs"),
    "bins": ("ascend_mnist.commands.bins", "write .bin inputs for a board"),
    "infer": ("ascend_mnist.commands.infer", "run a frozen graph on .bin files, and time it"),
    "compare": ("ascend_mnist.commands.compare", "compare two folders of outputs"),
    "run": ("ascend_mnist.commands.run", "run your training script on an NPU, or rehearse it"),
    "migrate": ("ascend_mnist.commands.migrate", "write a copy of your scripts for an NPU"),
}


def main(reference: Path = REFERENCE) -> int:
    """Runs a command. `reference` is the folder that holds train.py and export/."""
    command, *argv = sys.argv[1:] or [""]
    if command in VERBS:
        module = VERBS[command][0]
        if not module.startswith("ascend_mnist."):
            sys.path.insert(0, str(reference))  # as `python train.py` does
        return run(lambda: importlib.import_module(module).main(argv))

    lines = [f"  {name:10} {summary}" for name, (_, summary) in VERBS.items()]
    usage = "\n".join([f"usage: {COMMAND} COMMAND [--help]", "", *lines])
    if command == "--version":
        print(f"ascend-mnist {__version__}")
        return 0
    if command in ("-h", "--help", "help"):
        print(usage)
        return 0
    print(f"There is no command {command!r}.\n{usage}" if command else usage, file=sys.stderr)
    return 2
