"""Which of a project's files import which, and which of them reach TensorFlow."""

from __future__ import annotations

import ast

from ascend_mnist.migrate.names import Names
from ascend_mnist.migrate.script import Script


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
        self._near: dict[Script, set[Script]] = {}

    def with_importers(self, scripts: list[Script]) -> set[Script]:
        found, waiting = set(scripts), list(scripts)
        while waiting:
            new = self.importers[waiting.pop()] - found
            found |= new
            waiting += new
        return found

    def near(self, script: Script) -> set[Script]:
        """The files that may get this one's objects: its importers, and what they import."""
        if script not in self._near:
            users = self.with_importers([script])
            used = (files for user in users for _, files in self.of_node[user].values())
            self._near[script] = users.union(*used)
        return self._near[script]
