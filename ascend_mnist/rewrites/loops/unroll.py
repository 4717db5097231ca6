"""Unrolls each loop that can be unrolled, and says why the others stay."""

from __future__ import annotations

import itertools
from typing import Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph import ops
from ascend_mnist.graph.branches import chosen_function
from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.nodes import (
    attribute,
    control_inputs,
    data_inputs,
    edge_to,
    is_pure,
    new_const,
    new_node,
    node_name,
    port,
    type_attr,
    with_inputs,
)
from ascend_mnist.rewrites.edits import Notes
from ascend_mnist.rewrites.loops.bodies import Bodies, Body, Frame, LoopParts, MustStay, Step
from ascend_mnist.rewrites.loops.flat_graph import READS, WRITES, Arrays, FlatGraph, array_action
from ascend_mnist.rewrites.shape_inference import DynamicSize, Inference, Inferred

# For all loops together. A step of an LSTM has about 40, so this is about 5,000 steps.
MOST_UNROLLED_NODES = 200_000
MOST_STEPS = 5_000  # of one loop. A tiny endless loop would take a minute to reach the limit above
_DEPENDS_ON_DATA = "Its number of steps depends on the data."
_INTEGER_DIVISIONS = ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv")
# The ops that fail on some integers, each with the input that holds them.
_CAN_FAIL = {
    **dict.fromkeys((*ops.GATHERS, "GatherNd", "Slice", "StridedSlice", *_INTEGER_DIVISIONS), 1),
    **dict.fromkeys(("TensorScatterUpdate", "TensorScatterAdd", "UnsortedSegmentSum"), 1),
    **dict.fromkeys(("ReverseSequence", "SparseSoftmaxCrossEntropyWithLogits"), 1),
    "Pow": 1,
    "ScatterNd": 0,
}
# Any other op may take its further integer inputs for sizes or axes, and fail on the padding.
_TAKE_ANY_INTEGERS = (
    *(*ops.ELEMENTWISE, *ops.SELECTS, *ops.JOINS, *ops.IDENTITIES),
    *("AddN", "ClipByValue", "Split", "StridedSlice"),
)


def unroll_loops(graph: Graph, notes: Notes) -> Graph:
    """while i < n: x = f(x, i) -> f(... f(f(x, 0), 1) ..., n - 1)

    Skips a loop whose count depends on the data or on a dynamic size, and one past the limit.
    Such a loop keeps its form, with all the loops inside it.
    """
    loops = find_loops(graph)
    if not loops:
        return graph
    bodies, scope, reasons = Bodies(graph), Scope(), {}
    with Inference(graph) as inferred:
        flat = FlatGraph(graph, inferred)
        walk = Walk(bodies, flat)
        for step in bodies.outermost_steps():
            try:
                walk.take(step, scope)
            except MustStay as reason:
                for node in step.nodes if isinstance(step, Frame) else [step]:
                    flat.add(with_inputs(node, [scope[edge] for edge in node.input]))
                    reasons[node.name] = str(reason)
    staying = [loop.name for loop in loops if loop.name in reasons]
    for name in staying:
        notes.skipped[name] = f"The loop was not unrolled. {reasons[name]}"
    if len(staying) == len(loops) or any(map(scope.is_dead, graph.outputs)):
        return graph
    for name in graph.outputs:
        if scope[name] != name:
            dtype = flat.inferred[scope[name]].dtype
            if dtype is None:
                return graph
            flat.add(new_node("Identity", name, [scope[name]], T=type_attr(dtype)))
    return graph.edited(flat.nodes.values())


class Scope:
    """One run of a body, such as one step of a loop, with its tensors in the flat graph."""

    def __init__(self, prefix: str = "", suffix: str = "", running: str | None = None) -> None:
        """`running` is the tensor that says whether the loop takes this step, if that is unsure."""
        self.running = running
        self.is_outermost = not prefix and not suffix
        self._prefix, self._suffix = prefix, suffix
        self._copies: dict[str, str] = {}
        self._tensors: dict[tuple[str, int], str] = {}
        self._dead: set[tuple[str, int | None]] = set()

    def inner(
        self, function: str = "", step: int | None = None, running: str | None = None
    ) -> Scope:
        prefix = f"{self._prefix}{function}/" if function else self._prefix
        suffix = self._suffix if step is None else f"{self._suffix}/step_{step}"
        return Scope(prefix, suffix, running or self.running)

    def name_for(self, name: str) -> str:
        return f"{self._prefix}{name}{self._suffix}"

    def __getitem__(self, edge: str) -> str:
        """Returns the edge in the flat graph. A node with no copy has kept its name."""
        name, index = node_name(edge), port(edge)
        tensor = self._tensors.get((name, max(index, 0)))
        if index < 0:
            return f"^{node_name(tensor or self._copies.get(name, name))}"
        return tensor or edge_to(self._copies.get(name, name), index)

    def __setitem__(self, edge: str, tensor: str) -> None:
        self._tensors[node_name(edge), port(edge)] = tensor

    def set_copy(self, name: str, copy: str) -> None:
        self._copies[name] = copy

    def set_results(self, name: str, tensors: Sequence[str]) -> None:
        self._tensors.update({(name, index): tensor for index, tensor in enumerate(tensors)})

    def set_dead(self, name: str, index: int | None = None) -> None:
        """Marks a node, or one of its results, as in a branch that is not taken."""
        self._dead.add((name, index))

    def is_dead(self, edge: str) -> bool:
        if not self._dead:
            return False
        return (node_name(edge), None) in self._dead or (node_name(edge), port(edge)) in self._dead


class Walk:
    """Walks through a graph as TensorFlow would run it, and writes down each op that it meets.

    The data may skip steps, as a dynamic_rnn skips those after its longest sequence. Such a step
    is always computed, and what it gives is kept only if the loop was still running.
    """

    def __init__(self, bodies: Bodies, flat: FlatGraph) -> None:
        self._bodies = bodies
        self._flat = flat
        self._arrays = Arrays(flat)
        self._copies: dict[tuple[int, tuple[str, ...]], str] = {}
        self._unrolled_nodes = 0

    def take(self, step: Step, scope: Scope) -> None:
        """Writes one node, or all steps of a loop. Raises MustStay if it cannot."""
        if isinstance(step, Frame):
            self._loop(self._bodies.of_frame(step), scope)
        elif step.op == "Merge":
            self._merge(step, scope)
        elif any(map(scope.is_dead, step.input)):
            scope.set_dead(step.name)
        elif step.op in ops.WHILES:
            self._loop(self._bodies.of_while(step), scope)
        else:
            self._node(step, scope)

    def _node(self, node: tf.NodeDef, scope: Scope) -> None:
        flat = self._flat
        inputs = [scope[edge] for edge in data_inputs(node)]
        # Of the control edges, only one that holds a node inside its branch still matters.
        inputs += filter(flat.is_conditional, (scope[edge] for edge in control_inputs(node)))
        always_runs = not any(map(flat.is_conditional, inputs))
        condition = None
        if always_runs and node.op in (*ops.BRANCHES, "Switch"):
            condition = flat.scalar(inputs[1] if node.op == "Switch" else inputs[0])
        if node.op in ("Identity", "IdentityN") and always_runs:
            scope.set_results(node.name, inputs)
        elif node.op in ops.BRANCHES and condition is not None:
            body = self._bodies.of_function(chosen_function(node, condition))
            scope.set_results(node.name, self._run(body, inputs[1:], scope.inner(node.name)))
        elif node.op == "Switch" and condition is not None:
            scope.set_results(node.name, inputs[:1] * 2)
            scope.set_dead(node.name, 0 if condition else 1)
        elif array_action(node) is not None:
            self._array_op(node, inputs, scope)
        else:
            self._copy(node, self._guarded(node, inputs, scope) if scope.running else inputs, scope)

    def _guarded(self, node: tf.NodeDef, inputs: list[str], scope: Scope) -> list[str]:
        """Returns inputs on which the node cannot fail in a skipped step, or raises MustStay."""
        flat, place = self._flat, _CAN_FAIL.get(node.op)
        first = 0 if node.op in ("Fill", "Range") or "Bincount" in node.op else 1  # others: data
        sizes = [edge for index, edge in enumerate(inputs) if index >= first and index != place]
        has_risk = any(flat.is_computed(e) and flat.inferred[e].is_integer for e in sizes)
        if node.op in ops.BRANCHES or (has_risk and node.op not in _TAKE_ANY_INTEGERS):
            raise MustStay(f"{_DEPENDS_ON_DATA} {node.name} might fail in a step that is skipped.")
        name = scope.name_for(f"{node.name}/operand")
        harmless = None if place is None else self._harmless_operand(node, inputs, name)
        if scope.running and place is not None and harmless:
            inputs[place] = flat.add_op("SelectV2", name, [scope.running, inputs[place], harmless])
        return inputs

    def _harmless_operand(self, node: tf.NodeDef, inputs: list[str], name: str) -> str | None:
        """Returns what a skipped step reads in place of integers such as the padding id -1.

        Known integers stay, so that shapes still fold, unless they look up rows of floats.
        """
        flat, edge = self._flat, inputs[_CAN_FAIL[node.op]]
        table, operand = flat.inferred[inputs[0]], flat.inferred[edge]
        integers = operand.integers()
        is_known = integers is not None and None not in list(integers.flat)
        is_lookup = node.op in ops.GATHERS and table.dtype and table.dtype.is_floating
        if not operand.is_integer or (is_known and not is_lookup):
            return None
        if not node.op.endswith("Slice"):
            filler = "OnesLike" if node.op in _INTEGER_DIVISIONS else "ZerosLike"
            return flat.add_op(filler, f"{name}/skipped", [edge])
        # A slice must keep its shape, so only a single index may change, and no range.
        starts = [] if integers is None else list(integers.flat)
        unknown = sum(2**axis for axis, start in enumerate(starts) if not isinstance(start, int))
        if not starts or (node.op != "Slice" and unknown & ~attribute(node, "shrink_axis_mask").i):
            return None
        starts = [start if isinstance(start, int) else 0 for start in starts]
        value = np.array(starts, np.int64 if operand.dtype == tf.int64 else np.int32)
        return flat.add(new_const(flat.unused_name(f"{name}/skipped"), value))

    def _merge(self, node: tf.NodeDef, scope: Scope) -> None:
        edges = data_inputs(node)
        alive = [index for index, edge in enumerate(edges) if not scope.is_dead(edge)]
        if not alive:
            scope.set_dead(node.name)
        elif len(alive) == 1:
            which = self._flat.add_integer(scope.name_for(f"{node.name}/index"), alive[0])
            scope.set_results(node.name, [scope[edges[alive[0]]], which])
        else:
            self._copy(node, [scope[edges[index]] for index in alive], scope)

    def _array_op(self, node: tf.NodeDef, inputs: list[str], scope: Scope) -> None:
        action = array_action(node)
        if scope.running and action in WRITES:
            # A skipped step writes zeros, which is what an unwritten item holds.
            name = scope.name_for(f"{node.name}/item")
            zeros = self._flat.add_op("ZerosLike", f"{name}/skipped", [inputs[2]])
            inputs[2] = self._flat.add_op("SelectV2", name, [scope.running, inputs[2], zeros])
        result = self._arrays.follow(self._copy(node, inputs, scope))
        if result is not None:
            scope.set_results(node.name, [result])
        if scope.running and (result is None or action not in (*READS, *WRITES)):
            raise MustStay(_DEPENDS_ON_DATA)

    def _copy(self, node: tf.NodeDef, inputs: list[str], scope: Scope) -> tf.NodeDef:
        """Writes a node. What is the same in every step, such as a weight, is written once."""
        flat, key = self._flat, (id(node), tuple(inputs))
        name = self._copies.get(key)
        if name is None:
            is_unchanged = scope.is_outermost and inputs == node.input
            copy = node if is_unchanged else with_inputs(node, inputs)
            if not scope.is_outermost:
                copy.name = flat.unused_name(scope.name_for(node.name))
            if node.op == "Merge":
                copy.attr["N"].i = len(inputs)
            name = flat.add(copy)
            if name in flat.inferred.refused and not scope.is_outermost:
                raise MustStay(f"TensorFlow refuses the shapes that reach {name}.")
            if is_pure(node):
                self._copies[key] = name
        scope.set_copy(node.name, name)
        return flat.nodes[name]

    def _loop(self, loop: LoopParts, outer: Scope) -> None:
        flat = self._flat
        if any(map(outer.is_dead, loop.inputs)):
            for edge in loop.outputs:
                outer.set_dead(node_name(edge))
            return
        # The two differ after a step that the data may skip.
        values = results = [outer[edge] for edge in loop.inputs]
        if outer.running or any(map(flat.is_conditional, values)):
            raise MustStay("The data decides whether it runs at all.")
        running: str | None = None  # None for as long as every condition is surely true
        for index in itertools.count():
            scope = outer.inner(loop.prefix, index, running)
            (condition,) = self._run(loop.condition, values, scope)
            continues = _may_continue(flat, condition)
            if continues is None:
                raise MustStay(_why_unknown(flat, condition))
            if not continues:
                break
            if index == MOST_STEPS:
                raise MustStay(f"It has more steps than the limit of {MOST_STEPS:,}.")
            name = f"{node_name(condition)}/running"
            if flat.scalar(condition) is None:
                running = (
                    flat.add_op("LogicalAnd", name, [running, condition]) if running else condition
                )
            values = self._run(loop.body, values, outer.inner(loop.prefix, index, running))
            if running is None:
                results = values
            else:
                results = [
                    self._latest(f"{name}/{place}", running, new, old)
                    for place, (new, old) in enumerate(zip(values, results))
                ]
        for edge, place in loop.outputs.items():
            outer[edge] = results[place]

    def _latest(self, name: str, running: str, new: str, old: str) -> str:
        """Returns a loop variable's value after a step that may be skipped."""
        if new == old:
            return new
        before, after = self._arrays.contents.get(old), self._arrays.contents.get(new)
        if before and after and before.written is after.written and before.size == after.size:
            return new  # the step only filled empty places, and with zeros if it was skipped
        shape, new_shape = (self._flat.inferred[edge].tensor_shape for edge in (old, new))
        if before or after or shape.rank is None or not shape.is_compatible_with(new_shape):
            raise MustStay(_DEPENDS_ON_DATA)
        return self._flat.add_op("SelectV2", name, [running, new, old])

    def _run(self, body: Body, arguments: list[str], scope: Scope) -> list[str]:
        self._unrolled_nodes += max(len(body.steps), 1)
        if self._unrolled_nodes > MOST_UNROLLED_NODES:
            raise MustStay(f"Unrolling it would pass the limit of {MOST_UNROLLED_NODES:,} nodes.")
        for parameter, argument in zip(body.parameters, arguments):
            scope[parameter] = argument
        for step in body.steps:
            self.take(step, scope)
        return [scope[edge] for edge in body.results]


def _may_continue(flat: FlatGraph, condition: str) -> bool | None:
    """Says whether the loop may take another step. None if the data decides, with no known end.

    A dynamic_rnn with sequence lengths tests time < minimum(steps, longest). The data decides
    that too, but the loop surely ends after `steps`.
    """
    value, node = flat.scalar(condition), flat.nodes[node_name(condition)]
    if value is not None:
        return bool(value)
    if node.op == "LogicalAnd":
        parts = [_may_continue(flat, edge) for edge in data_inputs(node)]
        if False in parts:
            return False
        return None if None in parts else True
    if node.op == "Less":
        time, bound = flat.scalar(node.input[0]), flat.nodes[node_name(node.input[1])]
        ends = [end for end in map(flat.scalar, data_inputs(bound)) if end is not None]
        if time is not None and bound.op == "Minimum" and ends:
            return time < min(ends)
    return None


def _why_unknown(flat: FlatGraph, condition: str) -> str:
    def unknown_integers(name: str) -> list[str]:
        inputs = [] if flat.nodes[name].op in ops.SHAPE_OPS else data_inputs(flat.nodes[name])
        inferred = ((edge, flat.inferred[edge]) for edge in inputs)
        return [e for e, f in inferred if f.value is None and f.dtype and not f.dtype.is_floating]

    causes = reachable([condition], unknown_integers)
    open_inputs = [
        name
        for name, node in flat.nodes.items()
        if node.op == "Placeholder" and flat.inferred[name].fixed_shape is None
    ]
    if open_inputs and any(flat.nodes[name].op in ops.SHAPE_OPS for name in causes):
        sizes = ";".join(f"{name}:{_suggested_sizes(flat.inferred[name])}" for name in open_inputs)
        return (
            f'Its number of steps depends on a dynamic size. Give it with --input_shape "{sizes}"'
        )
    return _DEPENDS_ON_DATA


def _suggested_sizes(known: Inferred) -> str:
    """Returns a batch of 1, and a word for each size that only the user knows."""
    if not known.shape:
        return "SIZES"
    sizes = (1 if isinstance(known.shape[0], DynamicSize) else known.shape[0], *known.shape[1:])
    return ",".join("SIZE" if isinstance(size, DynamicSize) else str(size) for size in sizes)
