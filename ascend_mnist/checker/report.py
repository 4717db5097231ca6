"""What `check` returns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ascend_mnist.chips import AtcCommand, Chip
from ascend_mnist.findings import Finding
from ascend_mnist.graph.inputs import with_batch
from ascend_mnist.tensors import Shape


@dataclass(frozen=True)
class Endpoint:
    """An input or an output. None stands for what is unknown, such as an open batch."""

    name: str
    dtype: str | None
    shape: Shape | None


@dataclass(frozen=True)
class Report:
    path: Path
    target: str  # "atc" or "omg"
    chip: Chip
    inputs: list[Endpoint]  # in the order of the .om, as are the outputs
    outputs: list[Endpoint]
    findings: list[Finding]  # errors first
    notes: list[str]  # such as what could not be tried, and why
    ai_cpu_ops: dict[str, int]  # how many nodes of each op run on the slower AI CPU
    weights: int  # how many numbers
    weight_bytes: int  # as the graph stores them
    multiply_adds: int | None  # in one run, with an open batch at 1. None if unknown
    input_format: str | None  # NCHW or NCDHW if the channels come first. atc assumes NHWC
    needs_out_nodes: bool  # whether atc, left alone, might choose other outputs or another order

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "warning"]

    @property
    def command(self) -> str:
        """The command that converts the graph, quoted for a shell."""
        return self.atc_command().line(self.target)

    def atc_command(self, open_batch: int = 1) -> AtcCommand:
        """SIZES stands for a shape that only the user knows."""
        arrays = [end for end in self.inputs if end.shape != ()]
        shapes = [f"{end.name}:{_sizes(end, open_batch) or 'SIZES'}" for end in arrays]
        out_nodes = ";".join(f"{end.name}:0" for end in self.outputs)
        return AtcCommand(
            model=str(self.path),
            output=f"output/{self.path.stem}",
            soc_version=self.chip.name if self.target == "atc" else None,
            input_format=self.input_format,
            out_nodes=out_nodes if self.needs_out_nodes else None,
            input_shape=";".join(shapes) or None,
        )

    def graph_flags(self) -> list[str]:
        """Lists the flags that follow from the graph alone. A dynamic batch is -1."""
        names = ("--input_format=", "--out_nodes=", "--input_shape=")
        return [flag for flag in self.atc_command(-1).flags() if flag.startswith(names)]

    def input_shape(self, open_batch: int = 1) -> str | None:
        """The converter's flag, in which a fixed batch is kept. None if only the user knows."""
        is_known = all(_sizes(end, open_batch) is not None for end in self.inputs)
        return self.atc_command(open_batch).input_shape if is_known else None


def _sizes(endpoint: Endpoint, open_batch: int) -> str | None:
    if endpoint.shape is None or None in endpoint.shape[1:]:
        return None
    return ",".join(map(str, with_batch(endpoint.shape, open_batch)))
