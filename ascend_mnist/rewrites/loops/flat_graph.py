"""The graph that unrolling writes, and the contents of its TensorArrays and TensorLists."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Iterable, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import nesting_depth
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    edge_to,
    new_const,
    new_node,
    node_name,
    port,
    type_attr,
    unused_name,
)
from ascend_mnist.graph.ops import SHAPE_READERS
from ascend_mnist.rewrites.shape_inference import Inference

_ARRAY_OP = re.compile(r"(?:Empty)?Tensor(?:Array|List)(.*?)(?:V[23])?")
READS = ("Read", "GetItem")
WRITES = ("Write", "SetItem")  # of one item, which is their third input
_MOST_ITEMS = 2**16


class FlatGraph:
    """The graph that unrolling writes. Each tensor is inferred as soon as its node is added."""

    def __init__(self, original: Graph, inferred: Inference) -> None:
        self.nodes: dict[str, tf.NodeDef] = {}
        self.inferred = inferred
        self._original = original
        self._depths: dict[str, int] = {}
        self._computed: set[str] = set()  # as Graph.computed

    def add(self, node: tf.NodeDef) -> str:
        self.nodes[node.name] = node
        self.inferred.add(node)
        self._depths[node.name] = nesting_depth(node, self.nodes, self._depths)
        reads_values = node.op not in SHAPE_READERS and any(map(self.is_computed, node.input))
        if reads_values or node.op == "Placeholder":
            self._computed.add(node.name)
        return str(node.name)

    def unused_name(self, wanted: str) -> str:
        return unused_name(wanted, self.nodes, self._original.nodes)

    def add_op(self, op: str, name: str, inputs: Sequence[str], **numbers: int) -> str:
        """Adds an op whose type, if it has one, is that of its last input."""
        attrs = {key: tf.AttrValue(i=number) for key, number in numbers.items()}
        if op != "LogicalAnd":
            attrs["T"] = type_attr(self.inferred[inputs[-1]].dtype)
        return self.add(new_node(op, self.unused_name(name), inputs, **attrs))

    def add_integer(self, name: str, number: int) -> str:
        return self.add(new_const(self.unused_name(name), np.array(number, np.int32)))

    def is_conditional(self, edge: str) -> bool:
        """Says whether the tensor is inside a v1 branch that the data chooses."""
        return self._depths.get(node_name(edge), 0) > 0

    def is_computed(self, edge: str) -> bool:
        """Says whether the tensor needs the values of an input, and not only its shape."""
        return port(edge) >= 0 and node_name(edge) in self._computed

    def scalar(self, edge: str) -> float | None:
        value = self.inferred[edge].value
        return None if value is None or value.size != 1 else float(value.item())


@dataclass(frozen=True)
class Contents:
    """The items of an array. Its versions share `written`, so that a write does not copy it."""

    size: int
    written: dict[int, tuple[int, str]]  # for an index: the number of writes before, and the item
    writes: int = 0  # how many of those writes this version has

    def item(self, index: int) -> str | None:
        order, item = self.written.get(index, (self.writes, ""))
        return item if order < self.writes else None

    def with_item(self, index: int, item: str) -> Contents:
        written = self.written
        if index in written or len(written) > self.writes:
            others = [(i, e) for i, (n, e) in written.items() if n < self.writes and i != index]
            written = {i: (order, edge) for order, (i, edge) in enumerate(others)}
        written[index] = (len(written), item)
        return Contents(max(self.size, index + 1), written, len(written))


def array_action(node: tf.NodeDef) -> str | None:
    """Returns "Read" for TensorArrayReadV3 and so on, or None for a node that has no array."""
    match = _ARRAY_OP.fullmatch(node.op)
    return match[1] if match else None


class Arrays:
    """Follows which tensor is at each index of a TensorArray or a TensorList.

    A read then becomes that tensor. Writes stay in the graph until nothing needs them, so an array
    that cannot be followed still works.
    """

    def __init__(self, flat: FlatGraph) -> None:
        self._flat = flat
        self.contents: dict[str, Contents] = {}  # by the list, or by the array's flow

    def follow(self, node: tf.NodeDef) -> str | None:
        """Takes a node of the flat graph. Returns the tensor to use for its first result.

        That is None if the indices or the contents are not known.
        """
        action, inputs = array_action(node), list(node.input)
        if any(port(edge) < 0 or self._flat.is_conditional(edge) for edge in inputs):
            return None
        if action in ("", "Reserve", "FromTensor") or node.op == "TensorListScatterV2":
            after = self._created(node)
        else:
            before = self._contents_before(node)
            if before is None:
                return None
            if action in (*READS, "Gather", "Stack", "Concat", "Size", "Length"):
                return self._read(node, before)
            after = self._changed(node, before)
        if after is None:
            return None
        self.contents[node.name] = after
        if node.op == "TensorArrayV3":
            self.contents[f"{node.name}:1"] = after
        return str(node.name)

    def _contents_before(self, node: tf.NodeDef) -> Contents | None:
        # Before V3, a TensorArray's first flow was a constant.
        is_by_flow = "Array" in node.op and self._flat.scalar(node.input[-1]) is None
        return self.contents.get(node.input[-1] if is_by_flow else node.input[0])

    def _created(self, node: tf.NodeDef) -> Contents | None:
        if node.op == "EmptyTensorList":
            return Contents(0, {})
        if node.op == "TensorListFromTensor":
            rows = self._rows(node, node.input[0])
            return None if rows is None else _with_items(Contents(0, {}), enumerate(rows))
        size = self._flat.scalar(node.input[-1])
        if size is None or size > _MOST_ITEMS:
            return None
        empty = Contents(max(int(size), 0), {})
        if node.op == "TensorListScatterV2":
            return self._scattered(node, empty, node.input[1], node.input[0])
        return empty

    def _changed(self, node: tf.NodeDef, before: Contents) -> Contents | None:
        action = array_action(node)
        if action == "PushBack":
            return before.with_item(before.size, node.input[1])
        if action == "ScatterIntoExistingList":
            return self._scattered(node, before, node.input[2], node.input[1])
        if action == "Scatter":
            return self._scattered(node, before, node.input[1], node.input[2])
        numbers = self._indices(node.input[1]) if action in (*WRITES, "Resize") else None
        if numbers and action in WRITES:
            return before.with_item(numbers[0], node.input[2])
        if numbers and numbers[0] >= before.size:
            return Contents(numbers[0], before.written, before.writes)
        return None

    def _scattered(
        self, node: tf.NodeDef, before: Contents, indices: str, tensor: str
    ) -> Contents | None:
        places, rows = self._indices(indices), self._rows(node, tensor)
        return None if places is None or rows is None else _with_items(before, zip(places, rows))

    def _read(self, node: tf.NodeDef, contents: Contents) -> str | None:
        action, flat = array_action(node), self._flat
        if action in ("Size", "Length"):
            return flat.add_integer(f"{node.name}/size", contents.size)
        reads_all = action in ("Stack", "Concat")
        indices = range(contents.size) if reads_all else self._indices(node.input[1])
        if not indices or max(indices) >= contents.size or not contents.writes:
            return None
        items = self._items(node, contents, indices)
        if action in READS:
            return items[0]
        if action != "Concat":
            return flat.add_op("Pack", f"{node.name}/items", items, N=len(items), axis=0)
        if len(items) == 1:
            return items[0]
        axis = flat.add_integer(f"{node.name}/axis", 0)
        types = {"T": type_attr(flat.inferred[items[0]].dtype), "Tidx": type_attr(tf.int32)}
        name, count = flat.unused_name(f"{node.name}/items"), tf.AttrValue(i=len(items))
        return flat.add(new_node("ConcatV2", name, [*items, axis], N=count, **types))

    def _items(self, node: tf.NodeDef, contents: Contents, indices: Sequence[int]) -> list[str]:
        """Returns the items at these indices. As in TensorFlow, an unwritten one is zeros."""
        items = [contents.item(index) or "" for index in indices]
        if not all(items):
            _, first = next(iter(contents.written.values()))
            zeros = self._flat.add_op("ZerosLike", f"{node.name}/unwritten", [first])
            items = [item or zeros for item in items]
        return items

    def _indices(self, edge: str) -> list[int] | None:
        value = self._flat.inferred[edge].value
        if value is None or (value < 0).any() or (value > _MOST_ITEMS).any():
            return None
        return [int(index) for index in value.flat]

    def _rows(self, node: tf.NodeDef, tensor: str) -> list[str] | None:
        shape = self._flat.inferred[tensor].shape
        if not shape or not isinstance(shape[0], int) or not 0 < shape[0] <= _MOST_ITEMS:
            return None
        rows = self._flat.add_op("Unpack", f"{node.name}/rows", [tensor], num=shape[0], axis=0)
        return [edge_to(rows, index) for index in range(shape[0])]


def _with_items(contents: Contents, items: Iterable[tuple[int, str]]) -> Contents:
    for index, item in items:
        contents = contents.with_item(index, item)
    return contents
