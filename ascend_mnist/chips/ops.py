"""What CANN 8.1 does with each TensorFlow op.

ops.json follows the kernel tables and the adapter's op list of CANN 8.1.RC1, the TensorFlow
plug-ins of June 2022, and Huawei's open source of 2026.
"""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass
from pathlib import Path

from ascend_mnist.chips.names import Chip
from ascend_mnist.graph.ops import (
    CALLS,
    FUNCTIONAL_CONTROL_FLOW,
    IDENTITIES,
    PLACEHOLDERS,
    RESHAPES,
    SHAPE_OPS,
    V1_CONTROL_FLOW,
)

# The compiler removes or rewrites these, so they run with no kernel of their own.
_NEED_NO_KERNEL = (
    *(*PLACEHOLDERS, *IDENTITIES, *RESHAPES, *SHAPE_OPS),
    *(*V1_CONTROL_FLOW, *FUNCTIONAL_CONTROL_FLOW, *CALLS),
    *("Const", "NoOp", "ControlTrigger", "Einsum", "Bitcast"),
)


@dataclass(frozen=True)
class OpSupport:
    # How atc's parser takes the op:
    #   "mapped"        it has a rule for it
    #   "same name"     it falls back on an Ascend op of that name, whose inputs may differ
    #   "adapter only"  the training adapter lists it, and there is no sign that atc does
    #   "refused"       it knew the op once, or lists it, and refuses it all the same
    #   "unknown"
    parser: str = "unknown"
    adapter: bool = False  # whether the training adapter sends it to the NPU
    ai_cpu: bool = False  # whether the AI CPU, which is the same on every chip, has a kernel
    ai_core: tuple[str, ...] = ()  # the families whose AI Core has a kernel
    ai_core_float32: tuple[str, ...] = ()  # those of them whose kernel takes float32


def op_support(op: str) -> OpSupport:
    return _table().get(op, OpSupport())


def is_on_adapter_list(op: str) -> bool:
    return op_support(op).adapter


def needs_kernel(op: str) -> bool:
    return op not in _NEED_NO_KERNEL


def has_float32_kernel(op: str, chip: Chip) -> bool:
    """Says whether --keep_dtype can keep such a node in float32, if only on the slower AI CPU."""
    support = op_support(op)
    return not needs_kernel(op) or support.ai_cpu or chip.family in support.ai_core_float32


@functools.lru_cache(maxsize=None)
def _table() -> dict[str, OpSupport]:
    """Reads ops.json, which has one entry for all the ops that share their facts."""
    table = {}
    for group in json.loads(Path(__file__).with_name("ops.json").read_bytes()):
        support = OpSupport(
            group["parser"],
            group["adapter"],
            group["ai_cpu"],
            tuple(group["ai_core"].split()),
            tuple(group["ai_core_float32"].split()),
        )
        table.update(dict.fromkeys(group["ops"].split(), support))
    return table
