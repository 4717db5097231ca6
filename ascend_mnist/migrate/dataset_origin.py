"""Follows a value backwards, to learn whether it is a tf.data dataset."""

from __future__ import annotations

import ast
import re

from ascend_mnist.migrate.script import Script
from ascend_mnist.migrate.uses import MOST_PLACES, Place, Uses, given_to

_SOURCES = re.compile(r"tf\.(contrib\.)?data\..*|tensorflow_datasets\.load")


def trace_origin(uses: Uses, script: Script, node: ast.AST) -> tuple[bool, list[Place]]:
    """Whether every value that the node can have is a dataset, and all that lies on the way."""
    places, seen = [(script, node)], {node}
    has_source, has_other = False, False
    for script, node in places:  # which grows as we go
        if len(places) > MOST_PLACES:
            return False, places[:MOST_PLACES]
        called = uses.names.full_name(script, node.func) if isinstance(node, ast.Call) else ""
        if _SOURCES.fullmatch(called):
            has_source = True
            continue
        earlier = _one_step_back(uses, script, node)
        has_other = has_other or not earlier
        places += [place for place in earlier if place[1] not in seen]
        seen.update(found for _, found in earlier)
    return has_source and not has_other, places


def _one_step_back(uses: Uses, script: Script, node: ast.AST) -> list[Place]:
    """Empty if we cannot tell."""
    if isinstance(getattr(node, "ctx", None), ast.Store):
        statement = script.statement(node)
        return [(script, statement.value)] if isinstance(statement, ast.Assign) else []
    if isinstance(node, ast.Name):
        values = uses.names.values(script, node)
        values = [v for v in values if getattr(v, "lineno", 0) <= node.lineno] or values
        own = [(script, value) for value in values if isinstance(value, ast.AST)]
        return own if len(own) == len(values) else []
    if isinstance(node, ast.Attribute):
        return uses.of_attribute(script, node.attr, ast.Store)
    if isinstance(node, ast.Subscript):
        return [(script, node.value)]
    if isinstance(node, ast.Tuple):
        return [(script, part) for part in node.elts]
    if isinstance(node, ast.Call):
        functions = uses.called_by(script, node)
        if functions or not isinstance(node.func, ast.Attribute):
            return list(functions)
        return [(script, node.func.value)]
    if isinstance(node, ast.FunctionDef):
        returns = (each for each in ast.walk(node) if isinstance(each, ast.Return))
        return [(script, each.value or each) for each in returns if script.scope[each] is node]
    function = script.scope[node]
    if isinstance(node, ast.arg) and isinstance(function, ast.FunctionDef):
        calls = [(s, s.parent[use]) for s, use in uses.of(script, function.name, function)]
        given = [(s, given_to(function, call).get(node)) for s, call in calls]
        known = [(s, value) for s, value in given if value is not None]
        return list(known) if len(known) == len(given) else []
    return []
