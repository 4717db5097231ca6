"""A stand-in board: CANN with the stand-in atc and acl, and a python3 that has only NumPy."""

import importlib.util
import json
import os
import shlex
import sys
from pathlib import Path

import numpy as np

from ascend_mnist.board import om
from tests.helpers import ROOT, run
from tests.standins.cann import install_cann

_ACL = Path(__file__).with_name("acl.py")
CANN_VERSION = "8.1.RC1"


def use_acl(monkeypatch, **settings):
    """Makes `import acl` give a new stand-in, in this process."""
    om.device.close()  # an earlier test's
    monkeypatch.setenv("STANDIN_ACL", json.dumps(settings))
    spec = importlib.util.spec_from_file_location("acl", _ACL)
    acl = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(acl)
    monkeypatch.setitem(sys.modules, "acl", acl)
    monkeypatch.delitem(sys.modules, "ascend_mnist.board.runner", raising=False)
    return acl


def assert_released(acl):
    """Does what the end of the process does, after which nothing may be held."""
    om.device.close()
    assert not acl.held


class Board:
    """CANN lies in its user's home folder, and is not on PATH."""

    def __init__(self, home, packages=(np,)):
        self.home = home
        cann = install_cann(home / "Ascend").parent
        (cann / "compiler").mkdir()
        (cann / "compiler/version.info").write_text(f"Version={CANN_VERSION}\n")
        self.site_packages = cann / "python/site-packages"
        self.site_packages.mkdir(parents=True)
        (self.site_packages / "acl.py").symlink_to(_ACL)
        for package in packages:  # a wheel keeps its libraries in a folder beside the package
            folder = Path(*package.__path__)
            for path in (folder, *folder.parent.glob("*.libs")):
                if not (self.site_packages / path.name).exists():
                    (self.site_packages / path.name).symlink_to(path)
        (home / "bin").mkdir()
        (home / "bin/python3").write_text(
            f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -S "$@"\n'
        )
        (home / "bin/python3").chmod(0o755)

    def run(self, *words, status=0, env=None, **settings):
        env = {
            "HOME": self.home,
            "PATH": f"{self.home / 'bin'}{os.pathsep}{os.defpath}",
            "PYTHONPATH": "",
            "STANDIN_ACL": json.dumps({"python": sys.executable, **settings}),
            **(env or {}),
        }
        return run(*words, status=status, cwd=self.home, env=env)

    def convert(self, graph, output, *flags):
        flags = [f"--model={graph}", f"--output={output}", "--soc_version=Ascend310B4", *flags]
        self.run("bash", ROOT / "scripts/atc.sh", *flags)
        return Path(f"{output}.om")
