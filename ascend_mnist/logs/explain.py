"""Words the errors of a log, each with its cause and what to do. It needs no other package."""

from __future__ import annotations

import re

from ascend_mnist.logs.causes import title_of
from ascend_mnist.logs.reading import Message, Run, read_runs

_MOST_MESSAGES = 5


def explain_text(text: str, origin: str) -> str:
    """Explains what a failed program printed, or returns "" if no error in it is known.

    `origin` is "atc", "board" or "training".
    """
    errors = errors_of(read_runs(text.splitlines(), origin))
    return explain_errors([each for each in errors if each.cause or title_of(each.code)])


def errors_of(runs: list[Run]) -> list[Message]:
    """Lists the distinct errors, those of the last run first."""
    errors = _distinct([message for run in reversed(runs) for message in run.errors])
    # The adapter puts such a line in front of every error of the card.
    return [each for each in errors if each.cause or "GEOP:" not in each.lines[0]] or errors


def explain_errors(errors: list[Message]) -> str:
    shown = errors[:_MOST_MESSAGES]
    lines = [_explained(message, "Also" if rank else "Cause") for rank, message in enumerate(shown)]
    if len(errors) > len(shown):
        lines.append(f"The log has {len(errors) - len(shown)} more errors.")
    return "\n".join(lines)


def harmless_lines(run: Run) -> list[str]:
    lines = []
    for message in _distinct(run.harmless)[:_MOST_MESSAGES]:
        title = title_of(message.code)
        lines.append(f"Harmless: {message.lines[0]}" + (f" ({title})" if title else ""))
    return lines


def _distinct(messages: list[Message]) -> list[Message]:
    return list({tuple(message.lines): message for message in messages}.values())


def _explained(message: Message, heading: str) -> str:
    cause, title = message.cause, title_of(message.code)
    if cause:
        lines = [f"{heading}: {cause.meaning}"]
    elif title:
        words = re.sub("^ACL_ERROR_(RT_|GE_)?", "", title).replace("_", " ")
        lines = [f"{heading}: {words.capitalize()}."]
    else:
        lines = [f"{heading}: We do not know this error. The log says:"]
    lines += [f"  | {line}" for line in message.excerpt()]
    if title:
        lines.append(f"Code: {message.code}, which today's CANN calls {title}")
    lines += [f"At: {name}" for name in message.named_nodes()[:1]]
    if cause:
        lines.append(f"What to do: {cause.advice}")
    return "\n".join(lines)
