"""Removes GPU placement: tf.device("/gpu:0") becomes tf.device(None), so no line moves."""

from __future__ import annotations

import ast
import re
from typing import Iterator

from ascend_mnist.migrate.findings import DOUBTFUL, Finding
from ascend_mnist.migrate.names import Names
from ascend_mnist.migrate.script import Script, arguments, called_name, literal

_DEVICE = re.compile(r"/?(device:)?(?P<kind>cpu|gpu)\b[^/]*", re.IGNORECASE)


def remove_gpu_placement(script: Script, names: Names) -> Iterator[Finding]:
    for call in script.calls:
        values = arguments(call)
        if len(values) != 1 or not _places_ops(script, names, call) or literal(values[0]) is None:
            continue
        device = _DEVICE.fullmatch(_text_of(script, names, values[0]))
        if device and device["kind"].lower() == "cpu":
            continue
        brackets = script.brackets(call)
        calls = {called_name(node) for node in ast.walk(values[0])} - {"", "format", "str"}
        if device and brackets and not brackets.has_comment and not calls:
            script.replace(brackets.start, brackets.end, "None")
        else:
            yield Finding(
                script.name,
                call.lineno,
                DOUBTFUL,
                "tf.device",
                "This may name a GPU or another machine. The adapter places the ops itself.",
                "Write tf.device(None), or remove it.",
            )


def _places_ops(script: Script, names: Names, call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute) and call.func.attr == "device":
        owner = call.func.value
        for value in names.values(script, owner) if isinstance(owner, ast.Name) else [owner]:
            if isinstance(value, ast.Call):
                return names.full_name(script, value.func) in ("tf.Graph", "tf.get_default_graph")
    return names.full_name(script, call.func) in ("tf.device", "tf.framework.ops.device")


def _text_of(script: Script, names: Names, node: ast.AST) -> str:
    """The fixed start of a device's name, as in "/gpu:%d" % index. "" if it has none."""
    if isinstance(node, ast.Name):
        values = names.values(script, node)
        if len(values) == 1 and isinstance(values[0], ast.AST):
            node = values[0]
    while isinstance(node, ast.BinOp):
        node = node.left
    if isinstance(node, ast.Call) and called_name(node) == "format":
        node = getattr(node.func, "value", node)
    elif isinstance(node, ast.JoinedStr) and node.values:
        node = node.values[0]
    text = literal(node)
    return text if isinstance(text, str) else ""
