"""`python cli.py VERB` in a checkout, and `ascend-mnist VERB` once installed."""

from __future__ import annotations

import importlib
import sys
from pathlib import Path

# Verb: the module whose `main(argv)` runs it, and its line of help.
VERBS = {
    "train": ("train", "train on MNIST and write the four formats"),
    "export": ("scripts.export", "write the formats again from the checkpoint"),
    "atc": ("scripts.atc", "convert a frozen graph to an .om with atc"),
    "check": ("scripts.check", "say whether the converter should accept a graph"),
    "fix": ("scripts.fix", "turn your own model into a graph that passes check"),
    "explain": ("scripts.explain", "find the cause in a failed conversion's log"),
    "bins": ("scripts.bins", "write test images as .bin inputs for a board"),
    "infer": ("scripts.infer", "run a frozen graph on .bin files, and time it"),
    "compare": ("scripts.compare", "compare two folders of outputs"),
    "predict": ("scripts.predict", "read digits from pictures"),
}


def main() -> int:
    # Installed, the tree sits under ascend_mnist/, and imports as it does in a checkout.
    sys.path.insert(0, str(Path(__file__).resolve().parent))
    from errors import COMMAND
    from scripts.command import run

    verb, *argv = sys.argv[1:] or [""]
    if verb in VERBS:
        return run(lambda: importlib.import_module(VERBS[verb][0]).main(argv))

    lines = [f"  {name:8} {summary}" for name, (_, summary) in VERBS.items()]
    usage = "\n".join([f"usage: {COMMAND} VERB [--help]", "", *lines])
    if verb in ("-h", "--help", "help"):
        print(usage)
        return 0
    print(f"There is no verb {verb!r}.\n{usage}" if verb else usage, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
