"""The contestants of the training benchmark: our recipes, an older release, and the peers."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ascend_mnist.files.layout import FROZEN
from ascend_mnist.metadata.manifest import MANIFEST
from benchmarks.measure import measure

MNIST_RECIPES = ("quick", "default", "best")
RELEASE = {recipe: f"{recipe}, in the release" for recipe in MNIST_RECIPES}
PYTORCH = {1: "PyTorch peer, 1 epoch", 4: "PyTorch peer, 4 epochs"}
KERAS = "Keras example"
_KERAS_EPOCHS = 15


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
        cost = measure(*command, TF_ENABLE_ONEDNN_OPTS="1")
        return cost.output, cost.seconds, cost.megabytes
