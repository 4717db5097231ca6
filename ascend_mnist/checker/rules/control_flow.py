"""Loops, branches and calls, which atc takes only after a step of Huawei's own."""

from __future__ import annotations

from typing import Iterator

from ascend_mnist.findings import Finding, error, warning
from ascend_mnist.graph.graph import Graph, function_calls
from ascend_mnist.graph.loops import find_loops
from ascend_mnist.graph.ops import SWITCHES, WHILES

FUNCTION_FILE = "graph_def_library.pbtxt"
_FUNCTIONAL_OPS = (*WHILES, "For", "If", "StatelessIf", "Case", "StatelessCase")

_FIX_LOOP = "Run fix, which unrolls a loop whose count is known once the input shapes are."
_FIX_BRANCH = "Run fix, which removes a branch whose condition is fixed."
_FUNC2GRAPH = f"CANN's func2graph.py -m MODEL.pb, which writes {FUNCTION_FILE} beside the model."
_V1_ROUTE = f"If it stays, Huawei's route is to run its xlacompile tool, and then {_FUNC2GRAPH}"
_V1_RISK = "Huawei says that atc does not take v1 control flow, so it will probably fail."


def v1_control_flow(graph: Graph) -> Iterator[Finding]:
    """One finding for each loop, however many nodes it has."""
    loops = [loop for loop in find_loops(graph) if loop.is_v1]
    for loop in loops:
        yield warning(loop.name, f"This is a v1 loop. {_V1_RISK}", f"{_FIX_LOOP} {_V1_ROUTE}")
    in_loops = {name for loop in loops for name in loop.nodes}
    for node in graph.of_type("Merge") or graph.of_type(*SWITCHES):
        if node.name not in in_loops:
            reason = f"This is a v1 branch. {_V1_RISK}"
            yield warning(node.name, reason, f"{_FIX_BRANCH} {_V1_ROUTE}")


def functions(graph: Graph, has_function_file: bool) -> Iterator[Finding]:
    """atc never reads the functions in a .pb. It looks for them in a file beside it."""
    for node in function_calls(graph):
        if has_function_file:
            reason = (
                f"atc reads the function of {node.op} from {FUNCTION_FILE}. "
                "It should convert, if that file was made from this graph."
            )
            yield warning(node.name, reason, f"If you are not sure, run {_FUNC2GRAPH}", "E12013")
        elif node.op in _FUNCTIONAL_OPS:
            is_loop = node.op in (*WHILES, "For")
            reason = (
                f"This {'loop' if is_loop else 'branch'} calls a function. "
                f"atc takes it only with a {FUNCTION_FILE}, and there is none yet."
            )
            advice = f"{_FIX_LOOP if is_loop else _FIX_BRANCH} If it stays, run {_FUNC2GRAPH}"
            yield warning(node.name, reason, advice, "E12029")
        else:
            reason = f"It calls a function, which atc reads only from {FUNCTION_FILE}."
            yield error(node.name, reason, "Run fix, which inlines it.", "E12013 or E12029")
