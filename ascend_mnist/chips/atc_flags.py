"""Writes what atc is told: its command, a graph's flags for scripts/atc.sh, and a keep file."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Sequence

from ascend_mnist.errors import InputError
from ascend_mnist.files.records import read_record, sha256, write_record
from ascend_mnist.files.writing import replace_file, require_replaceable
from ascend_mnist.tensors import TensorSpec

_HEADING = "# atc's flags for the graph with this SHA-256: "
_VERSION = 1
_SCHEMA = {"written_by": "precision", "keep": [str]}


@dataclass(frozen=True)
class AtcCommand:
    """A call of atc. Each field is the value of that flag, and None leaves the flag out."""

    model: str
    output: str  # without .om
    soc_version: str | None  # omg, the converter before CANN, takes none
    input_format: str | None = None
    out_nodes: str | None = None
    input_shape: str | None = None
    dynamic_batch_size: str | None = None
    insert_op_conf: str | None = None
    keep_dtype: str | None = None

    def flags(self) -> list[str]:
        given = [f"--{name}={value}" for name, value in vars(self).items() if value is not None]
        return ["--framework=3", *given]

    def line(self, program: str = "atc") -> str:
        """Returns the command, quoted for a shell."""
        return " ".join(shlex.quote(word) for word in (program, *self.flags()))


def aipp_flags(inputs: Sequence[TensorSpec]) -> list[str]:
    """Lists the lines of the config for `atc.sh --aipp`, which divides pixels by 255.

    There are none unless the graph's only input is a picture of a fixed size.
    """
    from ascend_mnist.pictures.normalisation import ZERO_TO_ONE

    sizes = [size for size in inputs[0].picture_shape or () if size] if len(inputs) == 1 else []
    config = ZERO_TO_ONE.aipp_config(*sizes) if len(sizes) == 3 else ""
    return [f"--aipp={line}" for line in config.splitlines()]


def read_flags(graph: Path) -> list[str]:
    """Returns the flags that are recorded for this very graph, if any."""
    path = Path(f"{graph}.flags")
    if not (path.is_file() and graph.is_file() and is_flags_file(path)):
        return []
    heading, *flags = path.read_text(encoding="utf-8").splitlines()
    return flags if heading.endswith(sha256(graph)) else []


def write_flags(graph: Path, flags: Sequence[str]) -> None:
    """Writes GRAPH.flags, from which scripts/atc.sh converts the graph with no Python."""
    lines = [f"{_HEADING}{sha256(graph)}", *flags]
    with replace_file(Path(f"{graph}.flags"), is_flags_file) as partial:
        partial.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def is_flags_file(path: Path) -> bool:
    return path.read_bytes().startswith(_HEADING.encode())


def keep_file_text(nodes: Sequence[str]) -> str:
    """Returns the file for atc's --keep_dtype, which has one node name on each line."""
    return "".join(f"{name}\n" for name in nodes)


def require_keep_file_replaceable(path: Path) -> None:
    is_own = _own_test(path)
    require_replaceable(path, is_own)
    require_replaceable(_record_of(path), is_own)


def write_keep_file(path: Path, nodes: Sequence[str]) -> None:
    is_own = _own_test(path)
    with replace_file(_record_of(path), is_own) as record, replace_file(path, is_own) as partial:
        partial.write_bytes(keep_file_text(nodes).encode())
        write_record(record, {"written_by": "precision", "keep": list(nodes)}, _VERSION)


def _record_of(path: Path) -> Path:
    """Names the record that marks a keep file as ours, since atc's format has no room for that."""
    return Path(f"{path}.json")


def _own_test(path: Path) -> Callable[[Path], bool]:
    """Returns a test for our record, and for the unchanged file that it describes."""
    try:
        text = keep_file_text(read_record(_record_of(path), _SCHEMA, _VERSION)["keep"])
    except (InputError, OSError):
        return lambda _: False
    return lambda file: file != path or file.read_bytes() == text.encode()
