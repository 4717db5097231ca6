"""Finds the scripts that people start, and gives each its use_npu() line."""

from __future__ import annotations

import ast
import re
from typing import Iterator

from ascend_mnist.migrate.advice import EAGER
from ascend_mnist.migrate.findings import DOUBTFUL, Finding
from ascend_mnist.migrate.imports import Imports
from ascend_mnist.migrate.names import Names
from ascend_mnist.migrate.script import Script, called_name, literal

_LINES = ["import ascend_mnist", "ascend_mnist.use_npu()"]
_ADD_BY_HAND = f"Add these lines before the first session is opened: {'; '.join(_LINES)}"
_STARTS_WORK = re.compile(
    r"\w*Session|run|main|train\w*|(fit|evaluate|predict)(_generator|_on_batch)?"
)


def add_use_npu(names: Names, imports: Imports) -> Iterator[Finding]:
    entries = [s for s in names.scripts if s in imports.reach_tensorflow]
    entries = [s for s in entries if _is_entry(s, names, bool(imports.importers[s]))]
    if not entries:
        reason = "No script here both imports TensorFlow and starts some work."
        remedy = f"Give migrate the whole project's folder. Or do it by hand. {_ADD_BY_HAND}"
        yield Finding(".", 0, DOUBTFUL, "use_npu", reason, remedy)

    # use_npu() would stop an eager script, which has a finding of its own.
    eager = imports.with_importers([s for s in names.scripts if _calls(s, names, EAGER)])
    for script in entries:
        if script not in eager and not _calls(script, names, r"ascend_mnist\.use_npu"):
            statement = _first_to_need_it(script, imports)
            if not script.insert_before(statement, _LINES):
                reason = "This statement shares its line, so nothing can be put before it."
                yield Finding(
                    script.name, statement.lineno, DOUBTFUL, "use_npu", reason, _ADD_BY_HAND
                )


def _calls(script: Script, names: Names, pattern: str) -> bool:
    return any(re.fullmatch(pattern, name) for _, name in names.references(script))


def _main_block(script: Script) -> ast.If | None:
    for statement in script.tree.body:
        if isinstance(statement, ast.If):
            parts = list(ast.walk(statement.test))
            if any(literal(part) == "__main__" for part in parts):
                return statement
    return None


def _is_entry(script: Script, names: Names, is_imported: bool) -> bool:
    if _calls(script, names, r"(tf\.test|unittest|pytest|.*absltest)\.main|setuptools\.setup"):
        return False
    if _main_block(script):
        return True
    if is_imported or script.name.endswith("__init__.py"):
        return False
    for call in script.calls:
        if script.scope[call] is script.tree:
            values = names.values(script, call.func) if isinstance(call.func, ast.Name) else []
            is_own = any(isinstance(value, ast.FunctionDef) for value in values)
            is_statement = isinstance(script.parent[call], ast.Expr)
            if _STARTS_WORK.fullmatch(called_name(call)) or (is_own and is_statement):
                return True
            if names.full_name(script, call.func).endswith("Session"):
                return True
    return False


def _first_to_need_it(script: Script, imports: Imports) -> ast.stmt:
    """The first import that leads to TensorFlow: any session, even a helper's, comes after it.

    What the script sets before that import, such as environment variables, stays before it.
    """
    main = _main_block(script)
    opens_session = any(
        called_name(call).endswith("Session") and script.scope[call] is script.tree
        for call in script.calls
        if main is None or main not in script.ancestors(call)
    )
    needed = [
        node
        for node, (is_tensorflow, files) in imports.of_node[script].items()
        if is_tensorflow or imports.reach_tensorflow.intersection(files)
    ]
    at_start = [node for node in needed if script.scope[node] is script.tree]
    if main and not opens_session and (imports.importers[script] or not at_start):
        # Importing the file must change nothing, and a late import keeps its place.
        docstrings = 1 if isinstance(literal(getattr(main.body[0], "value", None)), str) else 0
        return main.body[min(docstrings, len(main.body) - 1)]
    first = min(at_start or needed, key=lambda node: node.lineno)
    return next(s for s in script.tree.body if s is first or s in script.ancestors(first))
