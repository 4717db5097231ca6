"""Runs one contestant in a process of its own, and measures it from outside."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_mnist.files.layout import FROZEN
from ascend_mnist.metadata.manifest import MANIFEST

MNIST_RECIPES = ("quick", "default", "best")
RELEASE = {recipe: f"{recipe}, in the release" for recipe in MNIST_RECIPES}
PYTORCH = {1: "PyTorch peer, 1 epoch", 4: "PyTorch peer, 4 epochs"}
KERAS = "Keras example"
_KERAS_EPOCHS = 15
# What holds TensorFlow and PyTorch to each set. `native` is all that the CPU has.
INSTRUCTION_SETS = {
    "native": {},
    "avx2": {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"},
}


@dataclass(frozen=True)
class Result:
    name: str  # a recipe of ours, or a peer
    builder: str | None
    accuracy: float
    loop_seconds: float
    process_seconds: float
    megabytes: float


@dataclass(frozen=True)
class Contestants:
    tensorflow_python: str
    npz: Path  # the peers' copy of MNIST, which is not compressed
    instruction_set: str

    def ours(self, recipe: str, builder: str, seed: int, release: Path | None = None) -> Result:
        """Runs this checkout's train.py, or that of the checkout `release`."""
        name = RELEASE[recipe] if release else recipe
        folder, script = self.npz.with_name(name), (release or Path()) / "train.py"
        flags = [f"--recipe={recipe}", f"--model={builder}", f"--seed={seed}", "--device=cpu"]
        _, *cost = self._run(self.tensorflow_python, script, *flags, f"--output_dir={folder}")
        facts = json.loads((folder / MANIFEST).read_bytes())
        return Result(name, builder, facts["test_accuracy"], facts["train_seconds"], *cost)

    def pytorch(self, epochs: int, seed: int) -> Result:
        return self._peer(PYTORCH[epochs], sys.executable, "peer_pytorch", seed, epochs)

    def keras(self, seed: int) -> Result:
        return self._peer(KERAS, self.tensorflow_python, "peer_keras", seed, _KERAS_EPOCHS)

    def inference(self) -> tuple[dict[str, float], dict[str, float]]:
        """Returns images a second, for our `default` graph and for the Keras example."""
        graph = self.npz.with_name("default") / FROZEN
        if not graph.exists():
            self.ours("default", "raw", seed=0)
        timer = (self.tensorflow_python, "-m", "benchmarks.inference")
        return json.loads(self._run(*timer, graph)[0]), json.loads(self._run(*timer)[0])

    def _peer(self, name: str, python: str, module: str, seed: int, epochs: int) -> Result:
        output, *cost = self._run(python, "-m", f"benchmarks.{module}", self.npz, seed, epochs)
        facts = json.loads(output)
        return Result(name, None, facts["test_accuracy"], facts["train_seconds"], *cost)

    def _run(self, *command: Any) -> tuple[str, float, float]:
        # We turn oneDNN on for ourselves, so the Keras example gets it too.
        settings = {"TF_ENABLE_ONEDNN_OPTS": "1", **INSTRUCTION_SETS[self.instruction_set]}
        return measured(*command, settings=settings)


def measured(*command: Any, settings: dict[str, str] | None = None) -> tuple[str, float, float]:
    """Returns a command's output, its wall time in seconds, and its peak memory in MB."""
    words, environment = list(map(str, command)), {**os.environ, **(settings or {})}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=output, stderr=log, env=environment)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        if process.returncode:
            sys.exit(f"{process.args!r} failed:\n{log.read()}")
        return output.read(), seconds, usage.ru_maxrss * 1024 / 1e6
