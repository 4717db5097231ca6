"""What `check` returns."""

from __future__ import annotations

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Sequence

from ascend_mnist.checker.layers import Layer
from ascend_mnist.chips import DEFAULT_SOC_VERSION, Chip
from ascend_mnist.chips.atc_flags import AtcCommand, aipp_flags
from ascend_mnist.errors import COMMAND
from ascend_mnist.findings import Finding
from ascend_mnist.graph.inputs import sizes_text, with_batch
from ascend_mnist.tensors import TensorSpec


@dataclass(frozen=True)
class Report:
    """What `check` found in a graph, and what its .om will be like."""

    path: Path
    target: str  # "atc" or "omg"
    chip: Chip
    inputs: list[TensorSpec]  # in the order of the .om, as are the outputs
    outputs: list[TensorSpec]
    findings: list[Finding]  # errors first
    notes: list[str]  # such as what could not be tried, and why
    ai_cpu_ops: dict[str, int]  # how many nodes of each op run on the slower AI CPU
    weights: int  # how many numbers
    weight_bytes: int  # as the graph stores them
    multiply_adds: int | None  # in one run, with a dynamic batch at 1. None if unknown
    needs_out_nodes: bool  # whether atc, left alone, might choose other outputs or another order
    layers: list[Layer]  # empty unless they were asked for

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "warning"]

    @property
    def input_format(self) -> str | None:
        """NCHW or NCDHW if the channels come first. atc takes one format, and assumes NHWC."""
        ranks = [len(each.shape or ()) for each in self.inputs if each.channels_first]
        return {4: "NCHW", 5: "NCDHW"}[ranks[0]] if ranks else None

    @property
    def command(self) -> str:
        """The command that converts the graph, quoted for a shell."""
        return self.atc_command().line(self.target)

    @property
    def fix_command(self) -> str:
        output = self.path.with_name(f"{self.path.stem}_fixed.pb")
        return fix_command(self.path, output, self.chip, self.target)

    def is_ok(self, strict: bool = False) -> bool:
        return not self.errors and not (strict and self.warnings)

    def atc_command(self, open_batch: int = 1) -> AtcCommand:
        """Gives a dynamic batch the size `open_batch`. SIZES is for the user to fill in."""
        # atc takes a scalar as `name:`. omg does not, and leaves it in its place if it is unnamed.
        named = [each for each in self.inputs if each.shape != () or self.target == "atc"]
        shapes = [f"{each.name}:{_sizes(each, open_batch)}" for each in named]
        out_nodes = ";".join(f"{each.name}:0" for each in self.outputs)
        return AtcCommand(
            model=str(self.path),
            output=f"output/{self.path.stem}",
            soc_version=self.chip.name if self.target == "atc" else None,
            input_format=self.input_format,
            out_nodes=out_nodes if self.needs_out_nodes else None,
            input_shape=";".join(shapes) or None,
        )

    def graph_flags(self) -> list[str]:
        """Lists the flags that follow from the graph and the chip. A dynamic batch is -1."""
        names = ("--soc_version=", "--input_format=", "--out_nodes=", "--input_shape=")
        flags = [flag for flag in self.atc_command(-1).flags() if flag.startswith(names)]
        return [*flags, *aipp_flags(self.inputs)]

    def input_shape(self, open_batch: int = 1) -> str | None:
        """Returns the value for --input_shape, or None if only the user knows a size."""
        is_known = all(_sizes(each, open_batch) != "SIZES" for each in self.inputs)
        return self.atc_command(open_batch).input_shape if is_known else None

    def to_fields(self, strict: bool = False) -> dict[str, Any]:
        """Returns the report as --json prints it."""
        return {
            "ok": self.is_ok(strict),
            "target": self.target,
            "soc_version": self.chip.name,
            "inputs": [_tensor_fields(each) for each in self.inputs],
            "outputs": [_tensor_fields(each) for each in self.outputs],
            "findings": [finding.to_fields() for finding in self.findings],
            "notes": self.notes,
            "ai_cpu_ops": self.ai_cpu_ops,
            "weights": self.weights,
            "weight_bytes": self.weight_bytes,
            "multiply_adds": self.multiply_adds,
            "channels_first": self.input_format is not None,
            "input_shape": self.input_shape(),
            "command": self.command,
            "note": f"This is a prediction, and only {self.target} can confirm it.",
            **({"layers": [asdict(layer) for layer in self.layers]} if self.layers else {}),
        }


def fix_command(
    graph: Path, output: Path, chip: Chip, target: str, flags: Sequence[str] = ()
) -> str:
    """Returns the `fix` command for the same chip and converter, quoted for a shell."""
    words = ["fix", str(graph), "--output", str(output), *flags]
    words += [] if chip.name == DEFAULT_SOC_VERSION else ["--soc_version", chip.name]
    words += [] if target == "atc" else ["--target", target]
    return " ".join([COMMAND, *map(shlex.quote, words)])


def _sizes(tensor: TensorSpec, open_batch: int) -> str:
    if tensor.shape is None or None in tensor.shape[1:]:
        return "SIZES"
    return sizes_text(with_batch(tensor.shape, open_batch))


def _tensor_fields(tensor: TensorSpec) -> dict[str, Any]:
    dtype = None if tensor.dtype == "unknown" else tensor.dtype
    return {"name": tensor.name, "dtype": dtype, "shape": tensor.shape}
