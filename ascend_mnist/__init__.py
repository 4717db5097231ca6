"""Gets a TensorFlow model onto a Huawei Ascend chip.

fix(model, "model.pb")   writes a frozen graph for atc, and compares it with the model
check("model.pb")        says whether atc should accept a graph
kit(model, "kit", ...)   writes one folder that converts, checks and runs a model on a board
load("kit")              returns a callable: the .om on a board, and the graph elsewhere
use_npu()                runs this process's sessions on the NPU, with proof
session_config()         the ConfigProto, for a session that you open yourself

They raise InputError for an unusable call, and CommandError where the work fails.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ascend_mnist.errors import CommandError, InputError

__version__ = "3.0.0"
__all__ = ["CommandError", "InputError", "check", "fix", "kit", "load", "session_config", "use_npu"]

if TYPE_CHECKING:
    from ascend_mnist.board.kit.api import kit
    from ascend_mnist.board.loaded import load
    from ascend_mnist.checker import check
    from ascend_mnist.fixer.api import fix
    from ascend_mnist.npu.api import session_config, use_npu
else:
    _HOMES = {
        "check": "ascend_mnist.checker",
        "fix": "ascend_mnist.fixer.api",
        "kit": "ascend_mnist.board.kit.api",
        "load": "ascend_mnist.board.loaded",
        "session_config": "ascend_mnist.npu.api",
        "use_npu": "ascend_mnist.npu.api",
    }

    def __getattr__(name: str) -> Any:
        """Each is imported at its first use, because TensorFlow takes seconds to import."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
