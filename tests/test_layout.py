"""Which part of the source may import which."""

import ast
import itertools
import re

import pytest

import ascend_mnist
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
    """All that a file can import when it runs, at its top or inside a function."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    for node in tree.body:
        if isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING":
            node.body = []
    for node in ast.walk(tree):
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


def cycles(imports):
    """The modules that lead back to themselves."""

    def leads_back(name):
        seen, waiting = set(), [name]
        while waiting:
            new = (imports.get(waiting.pop(), set()) & imports.keys()) - seen
            seen |= new
            waiting += new
        return name in seen

    return sorted(filter(leads_back, imports))


def test_no_modules_import_each_other(imports):
    # `from package import module` also names the package, which is no cycle.
    inner = {name: found - {name, name.rpartition(".")[0]} for name, found in imports.items()}
    assert cycles(inner) == []


def test_no_packages_import_each_other(imports):
    def package(name):
        return ".".join(name.split(".")[:2])

    packages = {package(name): set() for name in imports if name.startswith("ascend_mnist.")}
    for name, found in imports.items():
        if package(name) in packages:
            packages[package(name)] |= set(map(package, found)) - {package(name)}
    assert cycles(packages) == []
    packages["ascend_mnist.errors"].add("ascend_mnist.commands")
    assert "ascend_mnist.errors" in cycles(packages)


def test_the_reference_uses_only_the_public_api():
    public = {"ascend_mnist", *(f"ascend_mnist.{name}" for name in ascend_mnist.__all__)}
    folders = [(ROOT / name).glob("*.py") for name in ("data", "export", "models", "training")]
    for path in itertools.chain([ROOT / "train.py"], *folders):
        used = {*imports_of(path), *re.findall(r"ascend_mnist\.\w+", path.read_text("utf-8"))}
        assert {name for name in used if name.startswith("ascend_mnist")} <= public, path


def test_an_indirect_import_is_seen(imports):
    broken = {**imports, "ascend_mnist.graph.nodes": {"ascend_mnist.rewrites.pipeline"}}
    found = chains(broken, TOOLKIT + "checker", TOOLKIT + "rewrites")
    assert "ascend_mnist.graph.nodes > ascend_mnist.rewrites.pipeline" in found[0]
