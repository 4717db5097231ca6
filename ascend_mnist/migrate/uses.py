"""Joins a variable to its readers, and a function to its calls. In doubt, a place is included."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from typing import Tuple

from ascend_mnist.migrate.imports import Imports
from ascend_mnist.migrate.names import Names
from ascend_mnist.migrate.script import Script, called_name

Place = Tuple[Script, ast.AST]
# For one dataset. More means that a common name, such as self.data, leads all over the project.
MOST_PLACES = 500


class Uses:
    def __init__(self, names: Names, imports: Imports) -> None:
        self.names = names
        self._imports = imports
        self._of_import: dict[tuple[str, ...], list[Place]] = defaultdict(list)
        for script in names.scripts:
            for reference, full_name in names.references(script):
                node: ast.AST | None = reference
                parts = full_name.split(".")
                while node is not None:  # data.rows.take also reads data.rows
                    self._of_import[tuple(parts[-2:])].append((script, node))
                    node, parts = getattr(node, "value", None), parts[:-1]

    def of(self, script: Script, name: str, binding: ast.AST) -> list[Place]:
        """`binding` is the assignment, the `def` or the parameter that gives the name its value."""
        if isinstance(script.parent[binding], ast.ClassDef):
            if name != "__init__":
                return self.of_attribute(script, name, ast.Load)
            binding = script.parent[binding]
            name = getattr(binding, "name", "")
        uses: list[Place] = [
            (script, use)
            for use in script.names[name]
            if isinstance(use.ctx, ast.Load) and self._may_read(script, use, binding)
        ]
        if script.scope[binding] is script.tree:
            near = self._imports.near(script)
            imported = self._of_import[(*script.module_path[-1:], name)]
            uses += [place for place in imported if place[0] in near]
        return uses

    def of_attribute(self, script: Script, name: str, context: type) -> list[Place]:
        """By name alone, as we do not know the types. `context` is ast.Load or ast.Store."""
        return [
            (other, node)
            for other in self._imports.near(script)
            for node in other.attributes.get(name, ())
            if isinstance(node.ctx, context)
        ]

    def called_by(self, script: Script, call: ast.Call) -> list[tuple[Script, ast.FunctionDef]]:
        """The project's own functions that this may call."""
        *module, name = self.names.full_name(script, call.func).split(".")
        is_method = not module and isinstance(call.func, ast.Attribute)
        if module:
            files = self.names.module(script, ".".join(module))
        else:
            files = list(self._imports.near(script)) if is_method else [script]
        return [
            (other, function)
            for other in files
            for function in other.functions.get(name or called_name(call), ())
            if is_method == _is_method(other, function)
        ]

    def _may_read(self, script: Script, use: ast.Name, binding: ast.AST) -> bool:
        values = [value for value in self.names.values(script, use) if isinstance(value, ast.AST)]
        if isinstance(binding, ast.arg):
            return binding in values
        statements = [script.statement(value) for value in values]
        if binding not in statements:
            return False
        if script.scope[use] is not script.scope[binding]:
            return True  # a function can be called at any time
        around = set(script.ancestors(use))
        start = getattr(binding, "lineno", 0)
        if use.lineno < start or binding in around:  # then only a loop's next round reads it
            shared = around.intersection(script.ancestors(binding))
            loops = [node.lineno for node in shared if isinstance(node, (ast.For, ast.While))]
            if not loops:
                return False
            start = min(loops)
        block = script.parent[binding]
        if isinstance(block, ast.If) and binding in block.body and around & set(block.orelse):
            return False
        # A later assignment ends the value's life, unless it is in a branch that the use is not in.
        return not any(
            start < other.lineno < use.lineno
            and other not in around
            and script.parent[other] in around
            and not isinstance(script.parent[other], (ast.If, ast.Try))
            for other in statements
        )


def given_to(function: ast.FunctionDef, call: ast.AST) -> dict[ast.arg, ast.expr]:
    """The value that a call, or a functools.partial, gives to each parameter, where it is plain."""
    if not isinstance(call, ast.Call):
        return {}
    parameters = [each for each in function.args.args if each.arg not in ("self", "cls")]
    values = call.args[1:] if called_name(call) == "partial" else call.args
    given = dict(zip(parameters, itertools.takewhile(_is_one_value, values)))
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    named = (each for each in (*parameters, *function.args.kwonlyargs) if each.arg in keywords)
    return {**given, **{each: keywords[each.arg] for each in named}}


def _is_method(script: Script, function: ast.FunctionDef) -> bool:
    """__init__ is called by the name of its class, as a plain function is."""
    return isinstance(script.parent[function], ast.ClassDef) and function.name != "__init__"


def _is_one_value(value: ast.expr) -> bool:
    return not isinstance(value, ast.Starred)
