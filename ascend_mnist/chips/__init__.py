"""Ascend chips: their names, the ops that each one runs, and the command that converts for one.

It needs neither TensorFlow nor NumPy.
"""

from ascend_mnist.chips.atc_flags import AtcCommand
from ascend_mnist.chips.names import DEFAULT_SOC_VERSION, FAMILIES, Chip, find_chip
from ascend_mnist.chips.ops import has_float32_kernel, is_on_adapter_list, op_support

__all__ = [
    "DEFAULT_SOC_VERSION",
    "FAMILIES",
    "AtcCommand",
    "Chip",
    "find_chip",
    "has_float32_kernel",
    "is_on_adapter_list",
    "op_support",
]
