"""Lays out each generation of CANN around the stand-in atc."""

import platform
import shlex
import sys
from pathlib import Path

GENERATIONS = ("20.x", "ascend-toolkit", "cann")


def install_cann(root, generation="cann"):
    """Returns the folder that holds atc."""
    home = root / ("cann" if generation == "cann" else "ascend-toolkit/latest")
    atc = home / ("atc/bin/atc" if generation == "20.x" else "bin/atc")
    atc.parent.mkdir(parents=True)
    standin = Path(__file__).with_name("atc.py")
    atc.write_text(f'#!/bin/sh\nexec {_quoted(sys.executable)} -E -S {_quoted(standin)} "$@"\n')
    atc.chmod(0o755)
    devlib = home / f"{platform.machine()}-linux/devlib"
    devlib.mkdir(parents=True)
    (devlib / "libascend_hal.so").touch()
    if generation != "20.x":  # like the real one, this is not safe under `set -u`
        (root / generation / "set_env.sh").write_text(
            f"export PATH={_quoted(atc.parent)}:$PATH ASCEND_OPP_PATH={_quoted(home)}/opp\n"
            f"export PYTHONPATH={_quoted(home)}/python/site-packages:$PYTHONPATH\n"
        )
    return atc.parent


def _quoted(path):
    return shlex.quote(str(path))
