"""One Python file: its syntax tree, its scopes, and edits that leave every other byte alone."""

from __future__ import annotations

import ast
import bisect
import difflib
import io
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Iterator

from ascend_mnist.findings import Finding

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True)
class Brackets:
    """Where a call's arguments are written. A place is a line from 1 and a column from 0."""

    line: int
    start: tuple[int, int]
    end: tuple[int, int]
    ends_in_comma: bool
    has_comment: bool


class Script:
    def __init__(self, name: str, content: bytes) -> None:
        """Raises SyntaxError or ValueError for a file that this Python cannot read."""
        self.name = name
        parts = PurePosixPath(name).with_suffix("").parts
        self.module_path = parts[:-1] if parts[-1] == "__init__" else parts
        self._encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        text = content.decode(self._encoding)
        if text.encode(self._encoding) != content:
            raise ValueError(f"saving it again as {self._encoding} would change its bytes")
        self._lines = io.StringIO(text, newline="").readlines()
        self._source = io.StringIO(text, newline=None).read()  # every line ends in \n
        self._edits: list[tuple[tuple[int, int], tuple[int, int], str]] = []
        self._tokens: list[tokenize.TokenInfo] = []
        self._token_starts: list[tuple[int, int]] = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the script's style, such as "\d"
            self.tree = ast.parse(self._source)

        self.nodes: list[ast.AST] = [self.tree]
        self.parent: dict[ast.AST, ast.AST] = {}
        self.scope: dict[ast.AST, ast.AST] = {self.tree: self.tree}  # a function, or the module
        for node in self.nodes:  # which grows as we go
            scope = node if isinstance(node, FUNCTIONS) else self.scope[node]
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr_context):  # a third of all nodes, and of no use
                    self.parent[child], self.scope[child] = node, scope
                    self.nodes.append(child)
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def line(self, number: int) -> str:
        return self._lines[number - 1]

    def start(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """Returns the node's line and column. The tree itself counts a column in UTF-8 bytes."""
        return node.lineno, len(self.line(node.lineno).encode()[: node.col_offset].decode())

    def finding(self, level: str, line: int, name: str, reason: str, advice: str) -> Finding:
        return Finding(level, (), reason, advice, name=name, file=self.name, line=line)

    def brackets(self, call: ast.Call) -> Brackets | None:
        """Finds a call's brackets in the tokens, as Python 3.7's tree has no end positions."""
        values = arguments(call)
        if not values or any(isinstance(node, ast.JoinedStr) for node in self.ancestors(call)):
            return None
        if not self._tokens:
            self._tokens = list(tokenize.generate_tokens(io.StringIO(self._source).readline))
            self._token_starts = [token.start for token in self._tokens]
        tokens = self._tokens
        first = bisect.bisect_left(self._token_starts, self.start(values[0]))
        while [token.string for token in tokens[first - 2 : first]] != [called_name(call), "("]:
            first -= 1  # over a keyword, a comment, or the brackets of ((a + b) * c)
            if first < 2 or tokens[first].string == ")":
                return None
        depth, last = 0, first
        while depth or tokens[last].string != ")":
            depth += tokens[last].string in ("(", "[", "{")
            depth -= tokens[last].string in (")", "]", "}")
            last += 1
        inside = [t for t in tokens[first:last] if t.type not in (tokenize.NL, tokenize.COMMENT)]
        return Brackets(
            tokens[first - 1].start[0],
            inside[0].start,
            inside[-1].end,
            inside[-1].string == ",",
            any(
                t.type == tokenize.COMMENT and t.start < inside[-1].end for t in tokens[first:last]
            ),
        )

    def replace(self, start: tuple[int, int], end: tuple[int, int], text: str) -> None:
        self._edits.append((start, end, text))

    def insert_before(self, statement: ast.stmt, lines: list[str]) -> bool:
        """Inserts lines with the statement's indentation, unless it shares its line."""
        first = min([statement, *getattr(statement, "decorator_list", [])], key=lambda n: n.lineno)
        line = self._lines[first.lineno - 1]
        indent = line[: len(line) - len(line.lstrip())]
        if statement.col_offset != len(indent):
            return False
        ending = self._lines[0][len(self._lines[0].rstrip("\r\n")) :] or "\n"
        place = (first.lineno, 0)
        self.replace(place, place, "".join(indent + text + ending for text in lines))
        return True

    @property
    def is_edited(self) -> bool:
        return bool(self._edits)

    def edited(self) -> bytes:
        return self._edited_text().encode(self._encoding)

    def diff(self) -> str:
        after = io.StringIO(self._edited_text(), newline="").readlines()
        lines = difflib.unified_diff(self._lines, after, f"a/{self.name}", f"b/{self.name}")
        return "".join(line.rstrip("\r\n") + "\n" for line in lines)

    def _edited_text(self) -> str:
        text = "".join(self._lines)
        for start, end, new in sorted(self._edits, reverse=True):
            first, last = (sum(map(len, self._lines[: row - 1])) + col for row, col in (start, end))
            text = text[:first] + new + text[last:]
        return text


def called_name(call: ast.AST | None) -> str:
    """Returns `fit` for model.fit(x) and for fit(x), and nothing for any other node."""
    function = call.func if isinstance(call, ast.Call) else None
    return getattr(function, "attr", getattr(function, "id", ""))


def literal(node: ast.AST | None) -> object:
    """Returns the value of a constant, or else the node itself."""
    try:
        return ast.literal_eval(node) if isinstance(node, ast.expr) else node
    except (TypeError, ValueError):
        return node


def keyword_value(call: ast.Call, name: str) -> ast.expr | None:
    return next((keyword.value for keyword in call.keywords if keyword.arg == name), None)


def arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]
