"""`ascend_mnist.fix`, which the command calls too."""

from __future__ import annotations

import functools
import itertools
import os
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.chips import DEFAULT_SOC_VERSION, find_chip
from ascend_mnist.chips.atc_flags import is_flags_file, write_flags
from ascend_mnist.errors import InputError
from ascend_mnist.files.writing import replace_file, require_replaceable
from ascend_mnist.fixer.interface import choose_interface
from ascend_mnist.fixer.job import Job, Request
from ascend_mnist.fixer.steps import FixReport, convert
from ascend_mnist.fixer.trials import read_rows
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.inputs import parse_input_shape, sizes_text
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.loaders.any_model import open_source
from ascend_mnist.loaders.file_kinds import read_graph_def
from ascend_mnist.metadata.description import Description, is_description, write_description
from ascend_mnist.runtime.startup import quietly

_BESIDE = {".flags": is_flags_file, ".json": is_description}


@quietly()
def fix(
    model: Any,
    output: str | os.PathLike[str],
    *,
    outputs: str | Sequence[str] = (),
    input_shape: str = "",
    set: Mapping[str, float | str] | str | Sequence[str] = (),
    signature: str | None = None,
    inputs: str | os.PathLike[str] | Mapping[str, Any] | np.ndarray | None = None,
    soc_version: str = DEFAULT_SOC_VERSION,
    target: str = "atc",
    progress: Callable[[str], None] = lambda step: None,
) -> FixReport:
    """Writes a model as a frozen graph for atc, after comparing that graph with the model.

    `model` is a path, a Keras model, or a tf.function with a signature. The keywords are the
    command's flags: `outputs=["boxes", "scores"]`, `input_shape="x:1,224,224,3"`,
    `set={"is_training": False}`. `inputs` adds your own rows to the comparison: an .npz file,
    arrays by input name, or one array. `progress` is called with the name of each step.

    Raises InputError if the call or the model is unusable, and CommandError if errors remain or
    the result differs from the model. Nothing is written then.
    """
    shapes = parse_input_shape(input_shape or "")
    request = Request(
        model=model,
        output=Path(output),
        outputs=outputs.replace(",", " ").split()
        if isinstance(outputs, str)
        else [*(outputs or ())],
        input_shape={edge: sizes_text(shape) for edge, shape in shapes.items()},
        settings=_settings(set),
        signature=signature,
        soc_version=find_chip(soc_version).name,
        target=target,
        inputs=Path(inputs) if isinstance(inputs, (str, os.PathLike)) else None,
    )
    rows = None if inputs is None else read_rows(inputs)
    progress("Reading the model")
    source = open_source(model, signature, shapes)
    _require_writable(request.output, source.files)

    progress("Freezing")
    job = Job.start(request, source, rows, progress)
    choose_interface(job, shapes)
    graph, report = convert(job)
    _write(request.output, graph, report)
    return report


def _settings(given: Mapping[str, float | str] | str | Sequence[str]) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {name: str(value) for name, value in given.items()}
    assignments = [given] if isinstance(given, str) else given
    return {name: value for name, _, value in (text.partition("=") for text in assignments)}


def _require_writable(output: Path, model_files: Sequence[Path]) -> None:
    """Allows replacing only an earlier frozen graph, and never the model itself."""
    if output.is_dir():
        raise InputError(f"--output names a file, and {output} is a folder.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in model_files):
        raise InputError(f"{output} is part of the model, which fix never alters. Choose another.")
    require_replaceable(output, _is_frozen_graph)
    for suffix, is_own in _BESIDE.items():
        require_replaceable(Path(f"{output}{suffix}"), is_own)


def _write(output: Path, graph: Graph, report: FixReport) -> None:
    """Writes the graph and the files beside it. All are complete before any old one goes."""
    end = Graph([], (), graph.header).to_graph_def()
    with replace_file(output, _is_frozen_graph) as partial:
        with partial.open("wb") as file:
            # Protobufs can be joined, so the weights are never all copied at once.
            for part in itertools.chain((tf.GraphDef(node=[n]) for n in graph), [end]):
                file.write(part.SerializeToString(deterministic=True))
        write_flags(partial, report.graph_flags())
        write_description(partial, Description(states=report.states))
        for suffix, is_own in _BESIDE.items():
            new, place = Path(f"{partial}{suffix}"), Path(f"{output}{suffix}")
            if new.exists():
                new.replace(place)
            elif is_own(place):
                place.unlink()


def _is_frozen_graph(path: Path) -> bool:
    return _parses_as_frozen_graph(path.absolute(), path.stat().st_ctime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=1)  # the writer asks three times, and a graph can be large
def _parses_as_frozen_graph(path: Path, changed_at: int, size: int) -> bool:
    try:
        graph_def, is_text = read_graph_def(path)
    except InputError:
        return False
    return not is_text and not any(node.op in VARIABLES for node in graph_def.node)
