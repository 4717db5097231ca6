"""Finds the cause in the log of a failed atc or omg run, and says what to do."""

from __future__ import annotations

import io
import json
from pathlib import Path

from ascend_mnist.commands.command import new_parser
from ascend_mnist.errors import InputError
from ascend_mnist.logs.messages import Message
from ascend_mnist.logs.reading import Run, read_runs
from ascend_mnist.logs.titles import title_of
from ascend_mnist.runtime.startup import load_tensorflow

_MOST_MESSAGES = 5


def main(argv: list[str]) -> int:
    parser = new_parser("explain", __doc__)
    parser.add_argument("log", type=Path, help="what atc or omg printed")
    parser.add_argument("--graph", type=Path, help="the graph that failed, to show the node")
    flags = parser.parse_args(argv)
    if not flags.log.exists() or flags.log.is_dir():
        raise InputError(f"{flags.log} is not a file.")
    with flags.log.open("rb") as file:
        encoding = json.detect_encoding(file.peek(4))  # PowerShell saves a log as UTF-16
        runs = read_runs(io.TextIOWrapper(file, encoding, errors="replace"))

    last = runs[-1]
    errors = _distinct([message for run in reversed(runs) for message in run.errors])
    if not last.errors:
        print(_outcome(last, flags.log, has_earlier_errors=bool(errors)))
    elif any(run.outcome == "succeeded" for run in runs):
        print("The log reports a success, but what came after it went wrong.")
    for rank, message in enumerate(errors[:_MOST_MESSAGES]):
        print(_explained(message, "Also" if rank else "Cause"))
    if len(errors) > _MOST_MESSAGES:
        print(f"The log has {len(errors) - _MOST_MESSAGES} more errors.")
    for message in _distinct(last.harmless)[:_MOST_MESSAGES]:
        title = title_of(message.code or "")
        print(f"Harmless: {message.lines[0]}" + (f" ({title})" if title else ""))
    if flags.graph and errors:
        print(_failing_node(flags.graph, errors))
    return 0 if last.errors or last.outcome == "succeeded" else 1


def _distinct(messages: list[Message]) -> list[Message]:
    return list({tuple(message.lines): message for message in messages}.values())


def _outcome(run: Run, log: Path, has_earlier_errors: bool) -> str:
    """For a run with no error line."""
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


def _explained(message: Message, heading: str) -> str:
    cause, title = message.cause, title_of(message.code or "")
    if cause:
        lines = [f"{heading}: {cause.meaning}"]
    elif title:
        lines = [f"{heading}: {title.replace('_', ' ').capitalize()}."]
    else:
        lines = [f"{heading}: We do not know this error. The log says:"]
    lines += [f"  | {line}" for line in message.excerpt()]
    if title:
        lines.append(f"Code: {message.code}, which today's CANN calls {title}")
    lines += [f"At: {name}" for name in message.named_nodes()[:1]]
    if cause:
        lines.append(f"What to do: {cause.advice}")
    return "\n".join(lines)


def _failing_node(path: Path, errors: list[Message]) -> str:
    load_tensorflow()
    from ascend_mnist.graph.graph import Graph
    from ascend_mnist.loaders.reading import read_graph_def
    from ascend_mnist.logs.node_view import describe_failing_node

    graph = Graph.from_graph_def(read_graph_def(path)[0])
    return describe_failing_node(graph, errors) or f"The log names no node of {path}."
