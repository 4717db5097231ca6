"""Which ops and attributes TensorFlow 1.15 knows."""

from __future__ import annotations

import functools
import json
from pathlib import Path

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.nodes import copied
from ascend_mnist.runtime.internals import op_definition

# A TensorFlow that predates these attributes cannot tell us their defaults.
_NEWER_DEFAULTS = {
    "explicit_paddings": tf.AttrValue(list={}),
    "exponential_avg_factor": tf.AttrValue(f=1.0),
    **{f"grad_{operand}": tf.AttrValue(b=False) for operand in "abxy"},
}


def in_tensorflow_1(op: str) -> bool:
    return op in _tensorflow_1_ops()


def new_attributes(node: tf.NodeDef) -> list[str]:
    """Lists the attributes that stop the node from loading in TensorFlow 1.15."""
    old = _tensorflow_1_ops().get(node.op)
    if old is None:
        return []
    return sorted(name for name in node.attr if name not in old and not name.startswith("_"))


def missing_defaults(node: tf.NodeDef) -> dict[str, tf.AttrValue]:
    """Returns the attributes of 1.15 that the node leaves out. atc fills in none of them."""
    old = _tensorflow_1_ops().get(node.op, ())
    defaults = _defaults(node.op)
    return {name: defaults[name] for name in defaults if name in old and name not in node.attr}


def without_new_defaults(node: tf.NodeDef) -> tf.NodeDef:
    """Drops the attributes that 1.15 lacks. One that is not at its default stays."""
    defaults = {**_NEWER_DEFAULTS, **_defaults(node.op)}
    idle = [name for name in new_attributes(node) if node.attr[name] == defaults.get(name)]
    if idle:
        node = copied(node)
        for name in idle:
            del node.attr[name]
    return node


@functools.lru_cache(maxsize=None)
def _defaults(op: str) -> dict[str, tf.AttrValue]:
    definition = op_definition(op)
    attrs = definition.attr if definition else ()
    return {attr.name: attr.default_value for attr in attrs if attr.HasField("default_value")}


@functools.lru_cache(maxsize=None)
def _tensorflow_1_ops() -> dict[str, frozenset[str]]:
    """Returns each op, with the names of its attributes."""
    rows = json.loads(Path(__file__).with_name("tensorflow_1_ops.json").read_bytes())
    return {op: frozenset(names.split()) for op, names in rows.items()}
