"""`python cli.py COMMAND` is `ascend-mnist COMMAND`, with this folder's train.py and export/."""

import sys
from pathlib import Path

from ascend_mnist.commands.main import main

if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parent))
