"""Finds the cause in the log of atc, of a program on a board, or of a training run."""

from __future__ import annotations

import io
import json
from pathlib import Path
from typing import TYPE_CHECKING

from ascend_mnist.commands.command import new_parser
from ascend_mnist.errors import InputError
from ascend_mnist.logs.explain import errors_of, explain_errors, harmless_lines
from ascend_mnist.logs.reading import Message, Run, read_runs
from ascend_mnist.runtime.startup import load_tensorflow
from ascend_mnist.tensors import shape_text

if TYPE_CHECKING:
    from ascend_mnist.graph.graph import Graph


def main(argv: list[str]) -> int:
    parser = new_parser("explain", __doc__)
    parser.add_argument("log", type=Path, help="what the program printed")
    parser.add_argument("--graph", type=Path, help="the graph that failed, to show the node")
    parser.add_argument(
        "--origin",
        choices=("atc", "board", "training"),
        help="the program that wrote the log (default: what the log shows)",
    )
    flags = parser.parse_args(argv)
    if not flags.log.exists() or flags.log.is_dir():
        raise InputError(f"{flags.log} is not a file.")
    with flags.log.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4))  # PowerShell saves a log as UTF-16
        runs = read_runs(io.TextIOWrapper(file, encoding, errors="replace"), flags.origin)

    last, errors = runs[-1], errors_of(runs)
    if not last.errors:
        print(_outcome(last, flags.log, has_earlier_errors=bool(errors)))
    elif any(run.outcome == "succeeded" for run in runs):
        print("The log reports a success, but what came after it went wrong.")
    if errors:
        print(explain_errors(errors))
    if errors and errors[0].origin == "unknown":
        print("The log does not show which program wrote it. For exact advice, pass --origin.")
    for line in harmless_lines(last):
        print(line)
    if flags.graph and errors:
        print(_failing_node(flags.graph, errors))
    return 0 if last.errors or last.outcome == "succeeded" else 1


def _outcome(run: Run, log: Path, has_earlier_errors: bool) -> str:
    """Describes a run with no error line."""
    if run.outcome == "succeeded":
        if has_earlier_errors:
            return "The last run in the log succeeded, but an earlier one failed."
        return "The conversion succeeded."
    if run.outcome == "failed":
        return "The conversion failed, with no error line. Run atc again with --log=debug."
    if run.outcome == "started":
        return (
            "The last run did not finish, and has no error line. If atc is no longer running, it "
            "crashed or was killed. If memory ran out, set TE_PARALLEL_COMPILER=1, or add swap."
        )
    return f"{log} holds no error line."


def _failing_node(path: Path, errors: list[Message]) -> str:
    """Shows the node that the log names, or else one with the op that it names."""
    load_tensorflow()
    from ascend_mnist.graph.graph import Graph
    from ascend_mnist.loaders.file_kinds import read_graph_def

    graph = Graph.from_graph_def(read_graph_def(path)[0])
    for message in errors:
        name = message.node_among(graph.nodes)
        if name:
            return _with_neighbours(graph, name)
    for message in errors:
        nodes = graph.of_type(*message.named_op_types())
        if len(nodes) == 1:
            return _with_neighbours(graph, nodes[0].name)
        if nodes:
            first = _with_neighbours(graph, nodes[0].name)
            return f"The log names only the op, and {len(nodes)} nodes have it. The first:\n{first}"
    return f"The log names no node of {path}."


def _with_neighbours(graph: Graph, name: str) -> str:
    from ascend_mnist.graph.imported import Imported
    from ascend_mnist.graph.nodes import data_inputs

    imported = Imported(graph)

    def tensor(edge: str) -> str:
        return f"{edge} ({graph[edge].op}) {shape_text(imported.shape(edge))}"

    lines = [f"Node: {tensor(name)}"]
    lines += [f"  reads {tensor(edge)}" for edge in data_inputs(graph[name])]
    lines += [f"  feeds {tensor(reader.name)}" for reader in graph.consumers(name)]
    return "\n".join(lines)
