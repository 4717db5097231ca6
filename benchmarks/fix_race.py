"""Times the whole `fix` command beside tf2onnx's conversion, on the same SavedModels."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import measure

MODELS = ("MobileNetV2", "DenseNet121", "EfficientNetB0")
_CLI = Path(__file__).resolve().parents[1] / "cli.py"
_SAVE = """
import sys, keras
folder, *names = sys.argv[1:]
for name in names:
    model = getattr(keras.applications, name)(weights=None, input_shape=(160, 160, 3))
    model.export(f"{folder}/{name}")
"""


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
