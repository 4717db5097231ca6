"""A model file is data: only ops that touch nothing outside the process are ever run from it."""

from __future__ import annotations

import fnmatch
import functools
import re
from pathlib import Path
from typing import Any, Container, Iterable, Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.graph.nodes import attribute
from ascend_mnist.runtime.internals import op_definition

# PrintV2 can also write to any file, with file://
_CONSOLE = (b"", b"stderr", b"stdout", b"log(info)", b"log(warning)", b"log(error)")


class UnsafeError(InputError):
    """An op would have to run, and it may reach files, the network or Python."""


def require_safe(nodes: Iterable[tf.NodeDef], library: Any, also: Container[str] = ()) -> None:
    """Raises UnsafeError unless each node is on the list of safe ops, or its op is in `also`."""
    unsafe = next((node for node in unsafe_nodes(nodes, library) if node.op not in also), None)
    if unsafe is not None:
        raise UnsafeError(
            f"The node {unsafe.name} is a {unsafe.op}. We run only the ops that are known to touch "
            "no file and nothing else outside this process, and that is not one of them.\n"
            "Export the model without it."
        )


def unsafe_nodes(nodes: Iterable[tf.NodeDef], library: Any) -> Iterator[tf.NodeDef]:
    """Yields the unsafe nodes among these, and in each function that they can call."""
    functions = {function.signature.name for function in library.function}
    for node in with_functions(nodes, library):
        # A function cannot hide an op by taking its name.
        is_call = node.op in functions and op_definition(node.op) is None
        is_print = node.op == "PrintV2" and attribute(node, "output_stream").s in _CONSOLE
        if not (is_call or is_print or _is_listed(node.op)):
            yield node


def with_functions(nodes: Iterable[tf.NodeDef], library: Any) -> Iterator[tf.NodeDef]:
    """Yields the nodes, and those of each function that they call, directly or not."""
    bodies: dict[str, list[tf.NodeDef]] = {}
    for function in library.function:
        bodies.setdefault(function.signature.name, []).extend(function.node_def)
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        yield node
        called = _functions_in(node.attr.values()) if _may_call(node.op) else ()
        for name in (node.op, *called):
            waiting += bodies.pop(name, [])
            if name != node.op and op_definition(name) is not None:
                yield tf.NodeDef(name=node.name, op=name)  # a call may name an op as its function


@functools.lru_cache(maxsize=None)
def _may_call(op: str) -> bool:
    definition = op_definition(op)
    return definition is None or any("func" in each.type for each in definition.attr)


def _functions_in(attributes: Iterable[tf.AttrValue]) -> Iterator[str]:
    for value in attributes:
        kind = value.WhichOneof("value")
        for function in [value.func] if kind == "func" else value.list.func:
            yield function.name
            yield from _functions_in(function.attr.values())


@functools.lru_cache(maxsize=None)
def _is_listed(op: str) -> bool:
    # Families such as Sparse* and Optional* have members that belong to tf.data, which reads files.
    return bool(_safe_ops().match(op)) and "Dataset" not in op


@functools.lru_cache(maxsize=None)
def _safe_ops() -> re.Pattern[str]:
    text = Path(__file__).with_name("safe_ops.txt").read_text(encoding="utf-8")
    return re.compile("|".join(map(fnmatch.translate, re.sub("#.*", "", text).split())))
