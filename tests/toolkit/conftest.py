from dataclasses import dataclass

import pytest

from ascend_mnist.graph.graph import Graph
from tests.graphs import load, save
from tests.helpers import call, digests


@dataclass
class Fixed:
    graph: Graph
    text: str

    @property
    def inputs(self):
        return {
            node.name: [dim.size for dim in node.attr["shape"].shape.dim]
            for node in self.graph.of_type("Placeholder")
        }

    @property
    def outputs(self):
        return [line.split()[1] for line in self.text.splitlines() if line.startswith("Output ")]


@pytest.fixture
def fix(tmp_path):
    """Returns the result, or the message of a refusal. Either way no other file may change."""

    def fixed(source, *flags, status=0):
        path = source if hasattr(source, "exists") else save(source, tmp_path / "in.pb")
        before, output = digests(tmp_path), tmp_path / "new/out.pb"
        result = call("fix", path, "--output", output, *flags, status=status)
        if status:
            assert digests(tmp_path) == before
            return result.stderr
        assert "Largest difference" in result.stdout
        if "loss" not in flags:
            call("check", output)
        graph = load(output)
        for written in output.parent.glob("out.pb*"):  # the graph, and its records
            written.unlink()
        assert digests(tmp_path) == before
        return Fixed(graph, result.stdout)

    return fixed
