"""Ascend chips: their names, and what CANN 8.1 does with each TensorFlow op on them.

ops.json follows the kernel tables and the adapter's op list of CANN 8.1.RC1, the TensorFlow
plug-ins of June 2022, and Huawei's open source of 2026.
"""

from __future__ import annotations

import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path

from ascend_mnist.errors import InputError
from ascend_mnist.graph import ops

DEFAULT_SOC_VERSION = "Ascend310"

# The chips of a family share their kernels.
FAMILIES = {
    "310": "Ascend310",
    "310B": "Ascend310B1 Ascend310B2 Ascend310B3 Ascend310B4",
    "310P": "Ascend310P1 Ascend310P3 Ascend310P5 Ascend310P7 Ascend710",
    "910": "Ascend910A Ascend910B Ascend910ProA Ascend910ProB Ascend910PremiumA",
    "910B": "Ascend910B1 Ascend910B2 Ascend910B2C Ascend910B3 Ascend910B4 Ascend910B4-1",
    "A3": "Ascend910_9362 Ascend910_9363 Ascend910_9372 Ascend910_9381 Ascend910_9382 "
    "Ascend910_9391 Ascend910_9392",
    "950": "Ascend950PR_9599 Ascend950DT_9591",
}
_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names.split()}
_ANY_950 = re.compile(r"Ascend(950PR|950DT|350)_[0-9][0-9A-Za-z]{3,4}")  # there are dozens
# The compiler removes or rewrites these, so they run with no kernel of their own.
_NEED_NO_KERNEL = (
    *(*ops.PLACEHOLDERS, *ops.IDENTITIES, *ops.RESHAPES, *ops.SHAPE_OPS),
    *(*ops.V1_CONTROL_FLOW, *ops.FUNCTIONAL_CONTROL_FLOW, *ops.CALLS),
    *("Const", "NoOp", "ControlTrigger", "Einsum", "Bitcast"),
)


@dataclass(frozen=True)
class Chip:
    name: str  # as --soc_version takes it
    family: str  # a key of FAMILIES


def find_chip(soc_version: str) -> Chip:
    """Looks a chip up. A name that atc would not know raises InputError, with suggestions."""
    if soc_version in _FAMILY_OF:
        return Chip(soc_version, _FAMILY_OF[soc_version])
    if _ANY_950.fullmatch(soc_version):
        return Chip(soc_version, "950")
    similar = similar_names(soc_version)
    names = (
        f"Did you mean {' or '.join(similar)}?" if similar else f"We know {', '.join(_FAMILY_OF)}."
    )
    raise InputError(
        f"{soc_version!r} is not a chip name for --soc_version. {names}\n"
        "The name is Ascend, followed by the Name that npu-smi info shows."
    )


def similar_names(text: str) -> list[str]:
    """Lists the name with other letter case or no "Ascend", or else the names that start so."""
    wanted = _essence(text)
    if wanted == "910b":  # what people call the family of Ascend910B1, and an older chip's name
        return [*FAMILIES["910B"].split(), "Ascend910B"]
    same = [name for name in _FAMILY_OF if _essence(name) == wanted]
    if same:
        return same
    for length in range(len(wanted), 2, -1):  # three digits at least: 310, 910
        longer = [name for name in _FAMILY_OF if _essence(name).startswith(wanted[:length])]
        if longer:
            return longer
    return []


def _essence(name: str) -> str:
    return re.sub(r"ascend|[ _-]", "", name.lower())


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
