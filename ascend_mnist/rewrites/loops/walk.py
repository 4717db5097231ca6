"""Walks through a graph as TensorFlow would run it, and writes down each op that it meets."""

from __future__ import annotations

import itertools

import tensorflow.compat.v1 as tf

from ascend_mnist.graph.branches import chosen_function
from ascend_mnist.graph.constants import is_pure
from ascend_mnist.graph.nodes import control_inputs, data_inputs, node_name, with_inputs
from ascend_mnist.graph.ops import BRANCHES, WHILES
from ascend_mnist.rewrites.loops import unsure_steps
from ascend_mnist.rewrites.loops.arrays import READS, WRITES, Arrays, array_action
from ascend_mnist.rewrites.loops.bodies import Bodies, Body, Frame, LoopParts, MustStay, Step
from ascend_mnist.rewrites.loops.conditions import DEPENDS_ON_DATA, may_continue, why_unknown
from ascend_mnist.rewrites.loops.flat_graph import FlatGraph
from ascend_mnist.rewrites.loops.scope import Scope

# For all loops together. A step of an LSTM has about 40, so this is about 5,000 steps.
MOST_UNROLLED_NODES = 200_000
MOST_STEPS = 5_000  # of one loop. A tiny endless loop would take a minute to reach the limit above


class Walk:
    def __init__(self, bodies: Bodies, flat: FlatGraph) -> None:
        self._bodies = bodies
        self._flat = flat
        self._arrays = Arrays(flat)
        self._copies: dict[tuple[int, tuple[str, ...]], str] = {}
        self._unrolled_nodes = 0

    def take(self, step: Step, scope: Scope) -> None:
        """Raises MustStay for a loop that cannot be unrolled."""
        if isinstance(step, Frame):
            self._loop(self._bodies.of_frame(step), scope)
        elif step.op == "Merge":
            self._merge(step, scope)
        elif any(map(scope.is_dead, step.input)):
            scope.set_dead(step.name)
        elif step.op in WHILES:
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
        if always_runs and node.op in (*BRANCHES, "Switch"):
            condition = flat.scalar(inputs[1] if node.op == "Switch" else inputs[0])
        if node.op in ("Identity", "IdentityN") and always_runs:
            scope.set_results(node.name, inputs)
        elif node.op in BRANCHES and condition is not None:
            body = self._bodies.of_function(chosen_function(node, condition))
            scope.set_results(node.name, self._run(body, inputs[1:], scope.inner(node.name)))
        elif node.op == "Switch" and condition is not None:
            scope.set_results(node.name, inputs[:1] * 2)
            scope.set_dead(node.name, 0 if condition else 1)
        elif array_action(node) is not None:
            self._array_op(node, inputs, scope)
        else:
            self._copy(node, inputs, scope)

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
            name = scope.name_for(node.name)
            inputs[2] = unsure_steps.item_to_write(self._flat, name, scope.running, inputs[2])
        result = self._arrays.follow(self._copy(node, inputs, scope))
        if result is not None:
            scope.set_results(node.name, [result])
        if scope.running and (result is None or action not in (*READS, *WRITES)):
            raise MustStay(DEPENDS_ON_DATA)

    def _copy(self, node: tf.NodeDef, inputs: list[str], scope: Scope) -> tf.NodeDef:
        """What is the same in every step, such as a weight, is written once."""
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
            if name in flat.facts.refused and not scope.is_outermost:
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
        running = None
        for index in itertools.count():
            (condition,) = self._run(loop.condition, values, outer.inner(loop.prefix, index))
            continues = may_continue(flat, condition)
            if continues is None:
                raise MustStay(why_unknown(flat, condition))
            if not continues:
                break
            if index == MOST_STEPS:
                raise MustStay(f"It has more steps than the limit of {MOST_STEPS:,}.")
            name = f"{node_name(condition)}/running"
            running = unsure_steps.still_running(flat, name, running, condition)
            values = self._run(loop.body, values, outer.inner(loop.prefix, index, running))
            if running is None:
                results = values
            else:
                results = [
                    unsure_steps.latest(flat, self._arrays, f"{name}/{place}", running, new, old)
                    for place, (new, old) in enumerate(zip(values, results))
                ]
        for edge, place in loop.outputs.items():
            outer[edge] = results[place]

    def _run(self, body: Body, arguments: list[str], scope: Scope) -> list[str]:
        self._unrolled_nodes += max(len(body.steps), 1)
        if self._unrolled_nodes > MOST_UNROLLED_NODES:
            raise MustStay(f"Unrolling it would pass the limit of {MOST_UNROLLED_NODES:,} nodes.")
        for parameter, argument in zip(body.parameters, arguments):
            scope[parameter] = argument
        for step in body.steps:
            self.take(step, scope)
        return [scope[edge] for edge in body.results]
