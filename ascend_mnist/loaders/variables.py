"""Makes each node that uses a variable take its value instead, inside loops and branches too.

TensorFlow's own freezer imports the graph twice, copies the weights several times, drops state
silently, and in 1.15 turns a While into v1 control flow.
"""

from __future__ import annotations

import re
from typing import Any, Mapping, NamedTuple, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.errors import CommandError
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.nodes import (
    attribute,
    control_inputs,
    copied,
    data_inputs,
    new_const,
    new_node,
    node_name,
    port,
    type_attr,
)
from ascend_mnist.graph.ops import BRANCHES, ENTERS, SWITCHES, VARIABLES, WHILES

# Each op that writes a whole variable, and the op that computes its new value.
ASSIGNMENTS = {
    "Assign": "Identity",
    "AssignAdd": "Add",
    "AssignSub": "Sub",
    "AssignVariableOp": "Identity",
    "AssignAddVariableOp": "Add",
    "AssignSubVariableOp": "Sub",
}
PASS_A_VARIABLE_ON = ("Identity", "RefIdentity", *ENTERS, *SWITCHES)
_READS = ("ReadVariableOp", "DisableCopyOnRead", "RngReadAndSkip")
_OTHER_WRITES = re.compile(
    r"(Resource)?(Scatter(?!Nd$)|(Sparse)?Apply|StridedSliceAssign|CountUpTo)|RngReadAndSkip"
)
# In a function an edge is node:output_name:index, and what replaces these has another name.
_OLD_OUTPUT_NAMES = {**dict.fromkeys(_READS, "value"), "VarIsInitializedOp": "is_initialized"}


class Write(NamedTuple):
    node: tf.NodeDef  # the op that writes, or the loop or branch that holds it
    variable: str
    function: str = ""  # for a loop or a branch, which of its functions holds the op


def variable_of(graph: Graph, edge: str) -> tf.NodeDef | None:
    """Returns the variable that the tensor refers to, if there is one."""
    node = graph.source(edge, through=(*PASS_A_VARIABLE_ON, *ASSIGNMENTS))
    return node if node.op in VARIABLES else None


class ByValue:
    """Converts the nodes of a graph, or of one function. Each node keeps its name."""

    def __init__(self, library: Any, variables: Mapping[str, tf.NodeDef]) -> None:
        """Starts from `variables`, which has the variable's node for each name that is one."""
        self.writes: list[Write] = []
        self._library = library  # converted functions are added to it
        self._variables = {(name, 0): variable for name, variable in variables.items()}

    def convert(self, nodes: Sequence[tf.NodeDef]) -> list[tf.NodeDef]:
        count = None
        while count != len(self._variables):  # a function's nodes are in no order
            count = len(self._variables)
            for node in nodes:
                self._follow_variables(node)
        return [new for node in nodes for new in self._converted(node)]

    def _variable_inputs(self, node: tf.NodeDef) -> dict[int, tf.NodeDef]:
        found = {}
        for index, edge in enumerate(data_inputs(node)):
            variable = self._variables.get((node_name(edge), port(re.sub(":.*:", ":", edge))))
            # Only a resource variable is handed on as a variable in any other place than the first.
            takes_many = node.op in (*WHILES, *BRANCHES, "IdentityN")
            if variable and (variable.op == "VarHandleOp" or (index == 0 and not takes_many)):
                found[index] = variable
        return found

    def _follow_variables(self, node: tf.NodeDef) -> None:
        for index, variable in self._variable_inputs(node).items():
            if node.op in (*WHILES, "IdentityN"):
                self._variables[node.name, index] = variable
            elif node.op in (*PASS_A_VARIABLE_ON, *ASSIGNMENTS):
                self._variables[node.name, 0] = self._variables[node.name, 1] = variable

    def _converted(self, node: tf.NodeDef) -> list[tf.NodeDef]:
        variables = self._variable_inputs(node)
        if not variables:
            return [node]
        if node.op in (*WHILES, *BRANCHES, "IdentityN"):
            return [self._with_value_types(node, variables)]
        variable = next(iter(variables.values()))
        if node.op in ASSIGNMENTS or _OTHER_WRITES.match(node.op):
            self.writes.append(Write(node, variable.name))
        return _by_value(node, variable)

    def _with_value_types(self, node: tf.NodeDef, variables: dict[int, tf.NodeDef]) -> tf.NodeDef:
        new = copied(node)
        if node.op in BRANCHES:  # the first input chooses the branch
            variables = {index - 1: variable for index, variable in variables.items()}
        types = new.attr["Tin" if node.op in BRANCHES else "T"].list.type
        shapes = attribute(new, "output_shapes").list.shape if node.op in WHILES else ()
        for index, variable in variables.items():
            types[index] = variable.attr["dtype"].type
            if shapes:
                shapes[index].CopyFrom(variable.attr["shape"].shape)
        for name, value in new.attr.items():
            for call in [value.func] if value.func.name else value.list.func:
                function = self._converted_function(node, call.name, variables)
                if name == "body":
                    for index in variables:
                        _retype(function.signature.output_arg[index], types[index])
                call.name = function.signature.name
        return new

    def _converted_function(
        self, caller: tf.NodeDef, name: str, variables: dict[int, tf.NodeDef]
    ) -> Any:
        """Converts a copy, because another caller may pass the function other variables."""
        original = next(each for each in self._library.function if each.signature.name == name)
        function = self._library.function.add()
        function.CopyFrom(original)
        function.signature.name = f"{name}_frozen_{len(self._library.function)}"
        function.attr.pop("_input_shapes", None)
        arguments = function.signature.input_arg
        for index, variable in variables.items():
            _retype(arguments[index], variable.attr["dtype"].type)
            function.arg_attr.pop(index, None)
        inside = ByValue(self._library, {arguments[i].name: v for i, v in variables.items()})
        del function.node_def[:]
        function.node_def.extend(inside.convert(original.node_def))
        self.writes += [Write(caller, write.variable, name) for write in inside.writes]

        new_edges = {
            f"{old.name}:{_OLD_OUTPUT_NAMES[old.op]}:0": f"{old.name}:output:0"
            for old in original.node_def
            if old.op in _OLD_OUTPUT_NAMES and inside._variable_inputs(old)
        }
        for node in function.node_def:
            axis = f"{node.name}/axis" if node.op == "GatherV2" else None
            node.input[:] = [
                f"{edge}:output:0" if edge == axis else new_edges.get(edge, edge)
                for edge in node.input
            ]
        for output, edge in list(function.ret.items()):
            function.ret[output] = new_edges.get(edge, edge)
        return function


def _retype(argument: Any, dtype: int) -> None:
    argument.CopyFrom(type(argument)(name=argument.name, type=dtype))


def _by_value(node: tf.NodeDef, variable: tf.NodeDef) -> list[tf.NodeDef]:
    """Converts one node. A write then only computes the variable's new value."""
    dtype, inputs, control = variable.attr["dtype"], data_inputs(node), control_inputs(node)
    if node.op in PASS_A_VARIABLE_ON:
        new = copied(node)
        new.op = node.op.replace("Ref", "")
        new.attr["T"].CopyFrom(dtype)
        return [new]
    if node.op in ASSIGNMENTS:
        op = ASSIGNMENTS[node.op]
        return [
            new_node(op, node.name, node.input[1:] if op == "Identity" else node.input, T=dtype)
        ]
    if node.op in _READS or _OTHER_WRITES.match(node.op):
        return [new_node("Identity", node.name, [inputs[0], *control], T=dtype)]
    if node.op == "VariableShape":
        out_type = node.attr["out_type"] if "out_type" in node.attr else type_attr(tf.int32)
        return [new_node("Shape", node.name, node.input, T=dtype, out_type=out_type)]
    if node.op in ("VarIsInitializedOp", "IsVariableInitialized"):
        return [new_const(node.name, np.array(True), [f"^{node_name(inputs[0])}", *control])]
    if node.op in ("ResourceGather", "ResourceGatherNd"):
        return _gather(node, dtype)
    if variable.op == "VarHandleOp":
        raise CommandError(
            f"The variable {variable.name} cannot be frozen, because the {node.op} {node.name} "
            "needs a real variable. Export the model without that op."
        )
    return [node]


def _gather(node: tf.NodeDef, dtype: tf.AttrValue) -> list[tf.NodeDef]:
    types = {"Tparams": dtype, "Tindices": node.attr["Tindices"]}
    if node.op == "ResourceGatherNd":
        return [new_node("GatherNd", node.name, node.input, **types)]
    batch_dims = tf.AttrValue(i=attribute(node, "batch_dims").i)
    # The control edge puts the constant in the same v1 loop as the gather.
    after = [f"^{node_name(node.input[0])}"]
    axis = new_const(f"{node.name}/axis", np.array(batch_dims.i, np.int32), after)
    inputs = [*data_inputs(node), axis.name, *control_inputs(node)]
    attrs = {**types, "Taxis": type_attr(tf.int32), "batch_dims": batch_dims}
    return [axis, new_node("GatherV2", node.name, inputs, **attrs)]
