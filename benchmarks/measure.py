"""Runs a command in a process of its own, and measures it from outside."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak
    output: str


def measure(*words: object, cwd: Path | None = None, **variables: str) -> Cost:
    """`variables` are added to the environment. A command that fails raises SystemExit."""
    command, env = list(map(str, words)), {**os.environ, **variables}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=log, cwd=cwd, env=env)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{output.read()}{log.read()}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())
