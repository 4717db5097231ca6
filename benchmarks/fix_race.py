"""Times the whole `fix` command beside tf2onnx's conversion, on the same SavedModels."""

from __future__ import annotations

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODELS = ("MobileNetV2", "DenseNet121", "EfficientNetB0")
_CLI = Path(__file__).resolve().parents[1] / "cli.py"
_SAVE = """
import sys, keras
folder, *names = sys.argv[1:]
for name in names:
    model = getattr(keras.applications, name)(weights=None, input_shape=(160, 160, 3))
    model.export(f"{folder}/{name}")
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(*words: object, **options: Any) -> Cost:
    """Returns the time and the peak memory of a whole process. `options` go to Popen."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log, **options)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise SystemExit(f"{words} failed:\n{log.read()}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - start, cpu_seconds, usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="the Python that runs fix")
    parser.add_argument("--tf2onnx_python", required=True, help="a Python that has tf2onnx")
    flags = parser.parse_args()

    print("| Model | fix, CPU s | tf2onnx, CPU s | Times as fast | fix, MB | tf2onnx, MB |")
    print("|---|---|---|---|---|---|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        measure(flags.python, "-c", _SAVE, folder, *MODELS)
        for name in MODELS:
            model = Path(folder, name)
            ours = measure(flags.python, _CLI, "fix", model, "--output", f"{model}.pb")
            convert = ["-m", "tf2onnx.convert", "--saved-model", model, "--output", f"{model}.onnx"]
            peer = measure(flags.tf2onnx_python, *convert)
            ratios.append(peer.cpu_seconds / ours.cpu_seconds)
            print(
                f"| {name} | {ours.cpu_seconds:.1f} | {peer.cpu_seconds:.1f} | {ratios[-1]:.2f} "
                f"| {ours.megabytes:,.0f} | {peer.megabytes:,.0f} |",
                flush=True,
            )
    mean = math.exp(statistics.mean(map(math.log, ratios)))
    print(f"\nGeometric mean: fix is {mean:.2f} times as fast.")


if __name__ == "__main__":
    main()
