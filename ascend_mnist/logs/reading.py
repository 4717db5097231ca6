"""Splits a log into its runs, and finds the origin and the errors of each."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Collection, Iterable

from ascend_mnist.logs.causes import Cause, find_cause, title_of

_NAME = r"([\w./-]*\w)"
# The ways in which the converters point at a node, the surest first.
_NODE_PATTERNS = (
    rf"{_NAME}\((?-i:[A-Z])\w+\) (?:infer )?failed",  # conv1(Conv2D) infer failed
    rf"\bcompile op \[?{_NAME}",
    rf"\[{_NAME}\],? optype",
    # This comes after them, because a kernel also writes op[conv2d] for its own type.
    rf"\b(?:op|node)[ _]?(?:name)?\s?[\[:=]\s?\[?{_NAME}",  # Op [conv1], node:conv1
    rf"\bop name {_NAME} specified",
    rf"\b(?:of|for|at|data) (?:op|node) {_NAME}",
)
_OP_TYPE = r"\b(?:op ?type|of type) ?[\[:]? ?(\w+)"
_LINES_SHOWN = 10


@dataclass
class Message:
    code: str | None
    lines: list[str]
    origin: str = "unknown"

    @property
    def cause(self) -> Cause | None:
        found = find_cause(self.code, self.lines, self.origin)
        return found[0] if found else None

    def excerpt(self) -> list[str]:
        """Returns the first lines, and those that hold the cause and the node."""
        found = find_cause(self.code, self.lines, self.origin)
        wanted = [*self.lines[:_LINES_SHOWN], found[1] if found else ""]
        for name in self.named_nodes()[:1]:
            wanted.append(next(line for line in self.lines if name in line))
        return [line for line in dict.fromkeys(self.lines) if line in wanted]

    def named_nodes(self) -> list[str]:
        return [name for pattern in _NODE_PATTERNS for name in self._find_all(pattern)]

    def named_op_types(self) -> list[str]:
        return self._find_all(_OP_TYPE)

    def node_among(self, names: Collection[str]) -> str | None:
        """Finds which of a graph's nodes the message names or mentions."""
        for named in self.named_nodes():
            # atc names a fused node by joining the names of its parts.
            first_parts = [name for name in names if named.startswith(name)]
            longest = max(first_parts, key=len, default="")
            if longest == named or named[len(longest) :] in names or "/" in longest:
                return longest
        # A plain word such as "input" in running text is seldom meant as a name.
        quoted = self._find_all(rf"""(?:[\[('"]|\b(?:op|node) ){_NAME}""")
        unusual = [
            word for word in self._find_all(_NAME) if not word.islower() or not word.isalpha()
        ]
        return next((word for word in quoted + unusual if word in names), None)

    def _find_all(self, pattern: str) -> list[str]:
        return re.findall(pattern, "\n".join(self.lines), re.IGNORECASE)


_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CODE = r"([EW][A-Z0-9][0-9]{4})"
# "E10001: ...", "E10001[PID: 7] ...", today's "Title(E10001): ...", and "E19999  ...".
_CODED = re.compile(rf"(?<![A-Z0-9_/.-]){_CODE}(?:\)?:|\[PID)|^{_CODE}(?:\s|$)")
_UNCODED = re.compile(
    r"\[ERROR\]|^[\w.]+(Error|Exception)\b|^Process ForkServerPoolWorker"
    r"|error while loading shared libraries|\batc'?:? (command )?not found|not found: atc"
    r"|atc: (未找到命令|No such file)|Segmentation fault|core dumped|Bus error"
    r"|Illegal instruction|terminate called|\bKilled\b|\bAborted\b|已杀死|段错误|核心已转储"
    r"|unknown command line flag|version `[\w.]+' not found"
    r"|ra rdev init failed|is v1 control operator|Table not initialized|undefined symbol"
)
# The status of a call into CANN's runtime, such as "errorCode = 507033".
_STATUS = re.compile(r"(?:code|ret|result|status|error|return)\D{0,12}\b([1235]\d{5})\b", re.I)
# What only one kind of program prints. Training also prints the other two, so it comes first.
_ORIGINS = {
    "training": re.compile(
        r"GeOp|npu_bridge|npu_device|tf_adapter|tensorflow[./](python|core)|HCCL|hccl|\bE[IJ]\d{4}"
    ),
    "atc": re.compile(r"(?i:\b(atc|omg)\b)|\bFMK\b|te_fusion|\btbe\b|ForkServerPoolWorker"),
    "board": re.compile(r"(?i:\bacl(\b|rt|mdl|lite))|ASCENDCL|rtSetDevice|msame|ais_bench"),
}
_LOG_LINE = re.compile(r"\[(DEBUG|INFO|EVENT|WARN|WARNING)\]")
_SAYS_NOTHING = re.compile(r"(Inner|Internal) Error!?$", re.IGNORECASE)
# atc looks for custom ops in a folder that most installs lack.
_HARMLESS = re.compile(r"op_impl/custom|opp/vendors")
# A log made with --log=debug can repeat its errors without end.
_MOST_MESSAGES = 100
_MOST_LINES = 200
_LONGEST_LINE = 2000


@dataclass
class Run:
    outcome: str | None = None  # "started", and then "succeeded" or "failed"
    signs: set[str] = field(default_factory=set)  # the origins whose words its lines hold
    errors: list[Message] = field(default_factory=list)  # the likeliest cause first
    harmless: list[Message] = field(default_factory=list)


def read_runs(lines: Iterable[str], origin: str | None = None) -> list[Run]:
    """Lists the runs in the order of the log. What goes wrong after a success is a run of its own.

    `origin` is "atc", "board" or "training". Without it, the words of each run decide.
    """
    reader = _Reader()
    for line in lines:
        reader.read(_COLOUR.sub("", line).rstrip()[:_LONGEST_LINE])
    found = "unknown"
    for run in reader.runs:
        shown = (name for name in _ORIGINS if name in run.signs)
        found = "atc" if run.outcome else next(shown, found)
        for message in run.errors:
            message.origin = origin or found
        run.errors.sort(key=_vagueness)
    return [run for run in reader.runs if run.outcome or run.errors or run.harmless] or [Run()]


class _Reader:
    def __init__(self) -> None:
        self.runs = [Run()]
        self._open: Message | None = None  # the error that the next line may continue

    def read(self, line: str) -> None:
        if "ATC start working" in line:
            self._begin("started")
        elif "ATC run success" in line or "OMG generate offline model success" in line:
            self._succeed()
        elif "ATC run failed" in line or "OMG generate offline model failed" in line:
            self._unfinished_run().outcome = "failed"
            self._open = None

        text = line.strip()
        is_chatter = not text or (_LOG_LINE.match(text) and not _CODED.search(text))
        if not (is_chatter and self.runs[-1].signs and self.runs[-1].outcome != "succeeded"):
            self._note_origin(text)  # too slow for each line of a debug log
        if is_chatter:
            return
        coded = _CODED.search(text)
        code = coded and (coded[1] or coded[2])
        if self._open and self._continues(self._open, line, code):
            if len(self._open.lines) < _MOST_LINES:
                self._open.lines.append(text)
        elif code or _status_in(text) or _UNCODED.search(text):
            self._add(Message(code or _status_in(text), [text]))
        else:
            self._open = None

    def _note_origin(self, text: str) -> None:
        signs = {name for name, words in _ORIGINS.items() if words.search(text)}
        run = self._unfinished_run() if signs - {"atc"} else self.runs[-1]
        run.signs |= signs

    def _continues(self, message: Message, line: str, code: str | None) -> bool:
        if code:
            return code == message.code and bool(_SAYS_NOTHING.search(message.lines[-1]))
        if (message.code or "").isdigit():  # a status has one line
            return False
        if _status_in(line) and message.code is None:
            return False
        if _UNCODED.search(line.strip()) and "[FUNC:" not in line:
            # omg spreads one error over several [ERROR] lines, and names the node in a later one.
            return message.code is None and not _HARMLESS.search(line)
        # atc prints its coded errors last. A forum may have taken the indentation of their details.
        return message.code is not None or line[0].isspace()

    def _add(self, message: Message) -> None:
        is_warning = (message.code or "").startswith("W")
        if is_warning or _HARMLESS.search(message.lines[0]):
            messages, self._open = self.runs[-1].harmless, None
        else:
            messages, self._open = self._unfinished_run().errors, message
        # Coded errors come last in a log, and say the most.
        if sum(other.code == message.code for other in messages) < _MOST_MESSAGES:
            messages.append(message)

    def _succeed(self) -> None:
        if self.runs[-1].outcome == "failed":
            self._begin("started")
        run = self.runs[-1]
        run.outcome, run.errors, run.harmless = "succeeded", [], run.errors + run.harmless
        self._open = None

    def _unfinished_run(self) -> Run:
        if self.runs[-1].outcome == "succeeded":
            self._begin(None)
        return self.runs[-1]

    def _begin(self, outcome: str | None) -> None:
        self.runs.append(Run(outcome))
        self._open = None


def _status_in(line: str) -> str | None:
    return next((status for status in _STATUS.findall(line) if title_of(status)), None)


def _vagueness(message: Message) -> int:
    """Ranks an error. A code says the most, unless it stands for any internal error."""
    if message.code and not message.code.endswith("9999"):
        return 0
    if message.cause and message.cause.wording:
        return 1
    return 2 if message.code else 3
