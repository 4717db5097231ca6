"""Works out what a name in a script stands for, through imports and aliases."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Iterator, Sequence

from ascend_mnist.migrate.script import FUNCTIONS, Script

_TENSORFLOW = re.compile(r"^tensorflow(_core)?(\.compat\.v[12]|\.python)?\b")
_MOST_ALIASES = 20  # in a row, which also ends a = b; b = a


class Names:
    """For all the scripts of one project, since one can import an alias from another."""

    def __init__(self, scripts: Sequence[Script]) -> None:
        self.scripts = scripts
        self._modules: dict[str, list[Script]] = defaultdict(list)
        for script in scripts:
            parts = script.module_path
            for start in range(len(parts)):  # any folder may be on sys.path
                self._modules[".".join(parts[start:])].append(script)
        self._bindings = {script: _bindings(script) for script in scripts}
        self._references: dict[Script, list[tuple[ast.expr, str]]] = {}

    def full_name(self, script: Script, node: ast.AST) -> str:
        """Returns a name such as tf.train.batch, however it was imported, or else nothing."""
        return _TENSORFLOW.sub("tf", self._resolve(script, node, _MOST_ALIASES))

    def references(self, script: Script) -> list[tuple[ast.expr, str]]:
        """Lists each dotted name that the script reads from an import, with its full name."""
        if script not in self._references:
            found = (
                (node, self.full_name(script, node))
                for node in script.nodes
                if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load)
                if not isinstance(script.parent[node], ast.Attribute)
            )
            self._references[script] = [(node, name) for node, name in found if name]
        return self._references[script]

    def values(self, script: Script, name: ast.Name) -> list[ast.AST | str]:
        """Lists all that is bound to the name in its scope: assigned values, and imports."""
        bindings = self._bindings[script]
        scope: ast.AST = name
        while scope is not script.tree:
            scope = script.scope[scope]
            if (scope, name.id) in bindings:
                return bindings[scope, name.id]
        stars = bindings.get((script.tree, "*"), [])
        return [f"{module}.{name.id}" for module in stars]

    def imports(self, script: Script, node: ast.AST) -> tuple[bool, list[Script]]:
        """Whether a node imports TensorFlow or Keras, and which of the project's files."""
        modules = [module for _, module in _imported(script, node, whole=True)]
        prefixes = {m.rsplit(".", cut)[0] for m in modules for cut in range(m.count(".") + 1)}
        own = [found for prefix in sorted(prefixes) for found in self.module(script, prefix)]
        libraries = {"tensorflow", "keras", "tflearn", "tensorlayer", "tf_slim", "horovod"}
        libraries |= {"npu_bridge", "npu_device"}
        return bool(prefixes & {*libraries, "ascend_mnist.distributed"}), [
            found for found in own if found is not script
        ]

    def module(self, importer: Script, name: str) -> list[Script]:
        """Finds the files of a module. One beside the importer wins, as it does in Python."""
        folder = importer.name.rpartition("/")[0].replace("/", ".")
        return self._modules.get(f"{folder}.{name}") or self._modules.get(name, [])

    def _resolve(self, script: Script, node: ast.AST, steps: int) -> str:
        attributes = ""
        while isinstance(node, ast.Attribute):
            attributes, node = f".{node.attr}{attributes}", node.value
        if not isinstance(node, ast.Name) or not steps:
            return ""
        return self._first_resolved(script, self.values(script, node), attributes, steps)

    def _first_resolved(
        self, script: Script, values: Sequence[ast.AST | str], attributes: str, steps: int
    ) -> str:
        """Picks among several imports, as in try and except. TensorFlow's comes first."""
        found = []
        for value in values[:_MOST_ALIASES]:
            name = value if isinstance(value, str) else self._resolve(script, value, steps // 2)
            if name:
                found.append(self._through_project(script, name + attributes, steps - 1))
        return min(found, key=lambda name: not name.startswith("tensorflow"), default="")

    def _through_project(self, script: Script, name: str, steps: int) -> str:
        """Follows a name through the project's files, as from utils.tf.device to tf.device."""
        parts = name.split(".")
        for cut in range(len(parts) - 1, 0, -1) if steps > 0 else ():
            for module in self.module(script, ".".join(parts[:cut]))[:1]:
                values = self._bindings[module].get((module.tree, parts[cut]), [])
                rest = "".join(f".{part}" for part in parts[cut + 1 :])
                if module is not script:
                    return self._first_resolved(module, values, rest, steps // 2) or name
        return name


def _imported(script: Script, node: ast.AST, whole: bool = False) -> Iterator[tuple[str, str]]:
    """Yields each name that an import binds, and its meaning.

    `import a.b` binds a, unless `whole`.
    """
    if isinstance(node, ast.Import):
        for alias in node.names:
            top = alias.name.partition(".")[0]
            yield alias.asname or top, alias.name if alias.asname or whole else top
    elif isinstance(node, ast.ImportFrom):
        package = PurePosixPath(script.name).parts[: -node.level] if node.level else ()
        for alias in node.names:
            parts = [*package, node.module, alias.name.replace("*", "")]
            yield alias.asname or alias.name, ".".join(filter(None, parts))


def _bindings(script: Script) -> dict[tuple[ast.AST, str], list[ast.AST | str]]:
    """Maps each scope and name to its values. An unknown value is the node that binds it."""
    bindings: dict[tuple[ast.AST, str], list[ast.AST | str]] = defaultdict(list)
    for node in script.nodes[1:]:
        scope, parent = script.scope[node], script.parent[node]
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for name, meaning in _imported(script, node):
                bindings[scope, name].append(meaning)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            assigned = parent.value if isinstance(parent, (ast.Assign, ast.AnnAssign)) else None
            bindings[scope, node.id].append(assigned or parent)
        elif isinstance(node, ast.arg):
            bindings[scope, node.arg].append(node)
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef)) and not isinstance(parent, ast.ClassDef):
            bindings[scope, getattr(node, "name", "")].append(node)
    return dict(bindings)


class Imports:
    """Which of a project's files import which, and which of them reach TensorFlow."""

    def __init__(self, names: Names) -> None:
        self.of_node = {
            script: {
                node: names.imports(script, node)
                for node in script.nodes
                if isinstance(node, (ast.Import, ast.ImportFrom))
            }
            for script in names.scripts
        }
        self.importers: dict[Script, set[Script]] = {script: set() for script in names.scripts}
        for script, imports in self.of_node.items():
            for _, files in imports.values():
                for file in files:
                    self.importers[file].add(script)
        direct = [s for s, found in self.of_node.items() if any(tf for tf, _ in found.values())]
        self.reach_tensorflow = self.with_importers(direct)

    def with_importers(self, scripts: list[Script]) -> set[Script]:
        found, waiting = set(scripts), list(scripts)
        while waiting:
            new = self.importers[waiting.pop()] - found
            found |= new
            waiting += new
        return found
