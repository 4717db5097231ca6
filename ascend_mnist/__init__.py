"""Gets a TensorFlow model onto a Huawei Ascend chip.

fix(model, "model.pb")   writes a frozen graph for atc, and compares it with the model
check("model.pb")        says whether atc should accept a graph
use_npu()                runs this process's sessions on the NPU, with proof
session_config()         the ConfigProto, for a session that you open yourself

They raise InputError for an unusable call, and CommandError where the work fails.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ascend_mnist.errors import CommandError, InputError

__version__ = "3.0.0"
__all__ = ["CommandError", "InputError", "check", "fix", "session_config", "use_npu"]

if TYPE_CHECKING:
    from ascend_mnist.checker import check
    from ascend_mnist.fixer.api import fix
    from ascend_mnist.npu.api import session_config, use_npu
else:
    _HOMES = {
        "check": "ascend_mnist.checker",
        "fix": "ascend_mnist.fixer.api",
        "session_config": "ascend_mnist.npu.api",
        "use_npu": "ascend_mnist.npu.api",
    }

    def __getattr__(name: str) -> Any:
        """Each is imported at its first use, because TensorFlow takes seconds to import."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ascend_mnist.runtime.native_logs import without_native_logs

        with without_native_logs():
            return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
