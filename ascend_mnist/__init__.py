"""Gets a TensorFlow model onto a Huawei Ascend chip.

fix(model, "model.pb")   writes a frozen graph for atc, and compares it with the model
check("model.pb")        says whether atc should accept a graph
kit(model, "kit", ...)   writes one folder that converts, checks and runs a model on a board
load("kit")              returns a callable: the .om on a board, and the graph elsewhere
use_npu()                runs this process's sessions on the NPU, with proof
session_config()         returns the ConfigProto, for a session that you open yourself
distributed              has Horovod's names, for several NPUs

The reference is built on these too, and docs/training.md describes them:

Flags, run_command                    parse a command's flags, and report its errors
load_dataset, Dataset, Split          read pictures and labels
open_device, open_run, TrainingRun    train on the CPU or the NPU, and resume
GraphModel                            puts raw ops or a Keras model into a graph
reopen_model, ModelFolder             replace an output folder safely, and write its report

They raise InputError for an unusable call, and CommandError where the work fails.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ascend_mnist.errors import CommandError, InputError

__version__ = "3.0.0"
__all__ = [
    "CommandError",
    "Dataset",
    "Flags",
    "GraphModel",
    "InputError",
    "ModelFolder",
    "Split",
    "TrainingRun",
    "check",
    "distributed",
    "fix",
    "kit",
    "load",
    "load_dataset",
    "open_device",
    "open_run",
    "reopen_model",
    "run_command",
    "session_config",
    "use_npu",
]

if TYPE_CHECKING:
    from ascend_mnist import distributed
    from ascend_mnist.board.kit.api import kit
    from ascend_mnist.board.loaded import load
    from ascend_mnist.checker import check
    from ascend_mnist.commands.command import run as run_command
    from ascend_mnist.commands.training_flags import Flags
    from ascend_mnist.fixer.api import fix
    from ascend_mnist.npu.api import session_config, use_npu
    from ascend_mnist.pictures.dataset import Dataset, Split, load_dataset
    from ascend_mnist.trainer.folder import ModelFolder, reopen_model
    from ascend_mnist.trainer.graph_model import GraphModel
    from ascend_mnist.trainer.run import TrainingRun
    from ascend_mnist.trainer.start import open_device, open_run
else:
    _HOMES = {
        "board.kit.api": ["kit"],
        "board.loaded": ["load"],
        "checker": ["check"],
        "commands.training_flags": ["Flags"],
        "fixer.api": ["fix"],
        "npu.api": ["session_config", "use_npu"],
        "pictures.dataset": ["Dataset", "Split", "load_dataset"],
        "trainer.folder": ["ModelFolder", "reopen_model"],
        "trainer.graph_model": ["GraphModel"],
        "trainer.run": ["TrainingRun"],
        "trainer.start": ["open_device", "open_run"],
    }

    def __getattr__(name: str) -> Any:
        """Imports each name at its first use: TensorFlow takes seconds, and a board has none."""
        if name == "distributed":
            return importlib.import_module(f"{__name__}.{name}")
        if name == "run_command":
            return importlib.import_module(f"{__name__}.commands.command").run
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
