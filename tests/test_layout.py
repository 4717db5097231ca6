"""Which part of the source may import which."""

import ast
import re

import pytest

from tests.helpers import ROOT

REFERENCE = "train|cli|data|export|models|scripts|training|benchmarks|examples|tests"
TOOLKIT = r"ascend_mnist\."
# The modules that match on the left import none that match on the right, even through others.
FORBIDDEN = {
    "ascend_mnist": REFERENCE,
    TOOLKIT + "(?!commands)": TOOLKIT + "commands",
    TOOLKIT + "checker": TOOLKIT + "(rewrites|fixer)",
    TOOLKIT + "rewrites": TOOLKIT + "(checker|fixer)",
    TOOLKIT + "graph": TOOLKIT + "(checker|rewrites|loaders|fixer|board)",
    TOOLKIT + r"fixer\.comparison": TOOLKIT + r"(rewrites|graph\.branches)",
    TOOLKIT + r"(files|chips|migrate|pictures)": "tensorflow",
    "data": "tensorflow|models|training|export|scripts",
    "models": "training|export|scripts",
    "training|export": "scripts",
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import, which this test cannot follow"
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    folders = ("ascend_mnist", "data", "export", "models", "scripts", "training")
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).replace(".__init__", ""): set(
            imports_of(path)
        )
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        if path != ROOT / "ascend_mnist/__init__.py"  # whose imports wait for their first use
    }


def chains(imports, importers, forbidden):
    starts = [name for name in imports if re.match(rf"({importers})\b", name)]
    assert starts, f"no module matches {importers}"
    ways = {name: [name] for name in starts}
    for name in starts:  # which grows as we go
        for imported in sorted(imports.get(name, set()) - ways.keys()):
            ways[imported] = [*ways[name], imported]
            starts.append(imported)
    return [" > ".join(way) for name, way in ways.items() if re.match(rf"({forbidden})\b", name)]


@pytest.mark.parametrize("importers", FORBIDDEN)
def test_imports_go_one_way(imports, importers):
    assert chains(imports, importers, FORBIDDEN[importers]) == []


def test_an_indirect_import_is_seen(imports):
    broken = {**imports, "ascend_mnist.graph.nodes": {"ascend_mnist.rewrites.pipeline"}}
    found = chains(broken, TOOLKIT + "checker", TOOLKIT + "rewrites")
    assert "ascend_mnist.graph.nodes > ascend_mnist.rewrites.pipeline" in found[0]
