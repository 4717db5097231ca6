"""Rules of the converter's parser: for nodes, attributes, inputs, outputs and control flow."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Container, Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.chips import Chip, op_support
from ascend_mnist.findings import EXPORT_AGAIN, NO_KERNEL, RUN_FIX, Finding, error, fix_or, warning
from ascend_mnist.graph.control_flow import find_loops
from ascend_mnist.graph.graph import Graph, function_calls
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import input_shapes
from ascend_mnist.graph.nodes import (
    attribute,
    const_size,
    data_inputs,
    dtype_of,
    is_numeric,
    node_name,
)
from ascend_mnist.graph.ops import BATCH_NORMS, FUNCTIONAL_CONTROL_FLOW, LOOPS, MOVES, SWITCHES
from ascend_mnist.graph.patterns import find_5d_broadcasts, find_norm_scopes
from ascend_mnist.graph.tensorflow_1 import (
    in_tensorflow_1,
    missing_defaults,
    new_attributes,
    without_new_defaults,
)
from ascend_mnist.runtime.internals import op_definition

ABSENT = "_Absent"  # the op of a stand-in for a node that is read but is not there
_REQUIRED_ATTRIBUTES = {"transpose_a", "transpose_b", "adj_x", "adj_y"}
# A graph from an early TensorFlow 1 lacks these, and atc's parser was written for such graphs too.
_OPTIONAL_ATTRIBUTES = {
    *("dilations", "explicit_paddings", "use_cudnn_on_gpu", "half_pixel_centers", "batch_dims"),
    *("Truncate", "index_type", "incompatible_shape_error", "identical_element_shapes", "shape"),
}
_FAMILIES_BEFORE_2022 = ("310", "910")  # only these can meet a CANN that old
_INPUT_TYPES = {
    "atc": ("float16", "float32", "uint8", "int32", "int64", "bool"),
    "omg": ("float32", "uint8", "int32", "bool"),
}
_CUT = "with --input_shape NODE:SIZES, where NODE is the network's first tensor of numbers"
_FIX_FOR_OMG = fix_or("Give every size with --input_shape.", "Run fix with --target omg.")

FUNCTION_FILE = "graph_def_library.pbtxt"
_FIX_LOOP = "Run fix, which unrolls a loop whose count is known once the input shapes are."
_FIX_BRANCH = "Run fix, which removes a branch whose condition is fixed."
_FUNC2GRAPH = f"CANN's func2graph.py -m MODEL.pb, which writes {FUNCTION_FILE} beside the model."
_V1_ROUTE = f"Run Huawei's xlacompile tool, and then {_FUNC2GRAPH}"
_V1_RISK = "Huawei says that atc does not take v1 control flow, so it will probably fail."


def names(graph_def: tf.GraphDef) -> tuple[list[tf.NodeDef], list[Finding]]:
    """Finds repeated and missing names. Also returns nodes on which the other rules can run."""
    nodes: dict[str, tf.NodeDef] = {}
    findings = []
    for node in graph_def.node:
        if nodes.setdefault(node.name, node) is not node:
            findings.append(error(node.name, "Two nodes have this name.", EXPORT_AGAIN, "E13009"))
    for node in graph_def.node:
        for name in map(node_name, node.input):
            if name not in nodes:
                nodes[name] = tf.NodeDef(name=name, op=ABSENT)
                reason = f"It reads {name}, which is not in the graph."
                findings.append(error(node.name, reason, EXPORT_AGAIN, "E12009"))
    return list(nodes.values()), findings


def input_counts(graph: Graph) -> Iterator[Finding]:
    for node in graph:
        definition = op_definition(node.op)
        if definition is None or any(
            a.number_attr or a.type_list_attr for a in definition.input_arg
        ):
            continue  # it is unknown, or takes a list
        found, wanted = len(data_inputs(node)), len(definition.input_arg)
        if found != wanted:
            reason = f"{node.op} takes {wanted} inputs, and this one has {found}."
            yield error(node.name, reason, EXPORT_AGAIN, "E13014")


def attributes(graph: Graph) -> Iterator[Finding]:
    for node in graph:
        missing = missing_defaults(node)
        required = sorted(_REQUIRED_ATTRIBUTES.intersection(missing))
        if required:
            reason = f"{node.op} lacks {' and '.join(required)}, and atc fills in no defaults."
            yield error(node.name, reason, RUN_FIX, "E19999")
        elif set(missing) - _OPTIONAL_ATTRIBUTES:
            reason = "Attributes are left out, and atc fills in no defaults. It may refuse the op."
            yield warning(node.name, reason, RUN_FIX)

        in_use = new_attributes(without_new_defaults(node))
        if in_use:
            reason = (
                f"{node.op} uses {', '.join(in_use)}, which TensorFlow 1.15 does not have. "
                "atc will probably ignore that, and compute something else."
            )
            yield warning(node.name, reason, "Build the layer without that option.")
        elif not in_tensorflow_1(node.op) and op_support(node.op).parser == "mapped":
            reason = f"atc should take {node.op}, but the graph will not load in TensorFlow 1.15."
            yield warning(node.name, reason, "Replace the op only if the graph must load there.")


def blank_constants(graph: Graph, chip: Chip) -> Iterator[Finding]:
    for node in graph.of_type("Const") if chip.family in _FAMILIES_BEFORE_2022 else ():
        if _is_blank(node):
            reason = "These zeros are stored as no values. A CANN from before 2022 refuses that."
            yield warning(node.name, reason, "Run fix, which writes them out.", "E19999")


def _is_blank(node: tf.NodeDef) -> bool:
    stored = {field.name for field, _ in attribute(node, "value").tensor.ListFields()}
    has_no_values = stored <= {"dtype", "tensor_shape", "version_number"}
    return has_no_values and const_size(node) > 0 and is_numeric(dtype_of(node))


def norm_scopes(graph: Graph) -> Iterator[Finding]:
    reason = (
        "atc may take these moments/ and batchnorm/ scopes for a LayerNorm, and put its own in "
        "their place. That has other axes and an epsilon of 1e-7, so the answers would change."
    )
    for nodes in (graph, *(function.node_def for function in graph.header.library.function)):
        for members in find_norm_scopes(nodes).values():
            if any(node.op == "Mean" for node in members):
                advice = fix_or("Rename the scope moments/.", "Run fix, which renames the scope.")
                yield warning(members[-1].name, reason, advice)


def inputs(graph: Graph, target: str, training_switches: Container[str]) -> Iterator[Finding]:
    shapes = input_shapes(graph)
    if not shapes:
        reason = "The graph has no Placeholder, so it has no input."
        yield error(None, reason, f"Run fix {_CUT}.", "E19999")
    dynamic = []
    for name, shape in shapes.items():
        dtype = dtype_of(graph[name]).name
        if dtype not in _INPUT_TYPES[target]:
            advice = fix_or(f"Export with a float32 input, or cut the graph {_CUT}.")
            yield error(name, f"{target} takes no {dtype} input.", advice, NO_KERNEL)
        elif not graph.consumers(name):
            yield warning(name, "Nothing reads this input, but the .om will need it.", RUN_FIX)
        elif name not in training_switches and (shape is None or None in shape[1:]):
            dynamic.append(name)
    reason = f"An input has dynamic sizes, so we cannot work out its shape. {target} needs that."
    flag = shlex.quote(";".join(f"{name}:SIZES" for name in dynamic))
    for name in dynamic:
        yield warning(name, reason, f"Give the sizes with --input_shape {flag}", "E10001")
    for name in (*shapes, *graph.outputs):
        if ";" in name or ":" in name:
            yield error(name, "A ; or : in a name breaks the flags.", "Rename the node.", "E10002")


def outputs(graph: Graph, imported: Imported) -> Iterator[Finding]:
    if not graph.outputs:
        yield error(None, "No node looks like an output.", "Run fix with --outputs NODE.", "E19999")
    for name in graph.outputs:
        tensors = imported.tensors(name)
        if tensors and tensors[0].dtype == tf.int64:
            reason = (
                "This output is int64, which Huawei's manual lists as unsupported. "
                "An older CANN will probably refuse it."
            )
            advice = "End the model with tf.cast(..., tf.int32)."
            if graph.source(name, ("Identity", *MOVES)).op in ("ArgMax", "ArgMin"):
                advice = fix_or(advice, "Run fix, which makes an ArgMax int32.")
            yield warning(name, reason, advice)
        # A batch norm's other tensors are only for training.
        if len(tensors) > 1 and graph[name].op not in BATCH_NORMS:
            reason = (
                f"This node gives {len(tensors)} tensors, and the .om will have only the first."
            )
            advice = "To get the others too, end the model with a tf.identity of each."
            yield warning(name, reason, advice)


def v1_control_flow(graph: Graph) -> Iterator[Finding]:
    """Yields one finding for each loop, however many nodes it has."""
    loops = [loop for loop in find_loops(graph) if loop.is_v1]
    for loop in loops:
        yield warning(loop.name, f"This is a v1 loop. {_V1_RISK}", fix_or(_V1_ROUTE, _FIX_LOOP))
    in_loops = {name for loop in loops for name in loop.nodes}
    for node in graph.of_type("Merge") or graph.of_type(*SWITCHES):
        if node.name not in in_loops:
            reason = f"This is a v1 branch. {_V1_RISK}"
            yield warning(node.name, reason, fix_or(_V1_ROUTE, _FIX_BRANCH))


def functions(graph: Graph, folder: Path) -> Iterator[Finding]:
    """Reports calls. atc reads their functions from a file in `folder`, and never from the .pb."""
    for node in function_calls(graph):
        if (folder / FUNCTION_FILE).exists():
            reason = (
                f"atc reads the function of {node.op} from {FUNCTION_FILE}. "
                "It should convert, if that file was made from this graph."
            )
            yield warning(node.name, reason, f"If you are not sure, run {_FUNC2GRAPH}", "E12013")
        elif node.op in FUNCTIONAL_CONTROL_FLOW:
            is_loop = node.op in LOOPS
            reason = (
                f"This {'loop' if is_loop else 'branch'} calls a function. "
                f"atc takes it only with a {FUNCTION_FILE}, and there is none yet."
            )
            advice = fix_or(f"Run {_FUNC2GRAPH}", _FIX_LOOP if is_loop else _FIX_BRANCH)
            yield warning(node.name, reason, advice, "E12029")
        else:
            reason = f"It calls a function, which atc reads only from {FUNCTION_FILE}."
            advice = fix_or(f"Run {_FUNC2GRAPH}", "Run fix, which inlines it.")
            yield error(node.name, reason, advice, "E12013 or E12029")


def omg_limits(graph: Graph, imported: Imported) -> Iterator[Finding]:
    """Finds what omg, the converter before CANN, refuses on top of what atc does."""
    for node in graph.of_type("LeakyRelu", "AddV2", "SplitV"):
        yield error(
            node.name, f"omg does not know the op {node.op}.", _FIX_FOR_OMG, "refused at parsing"
        )
    for node in graph.of_type("Conv3D", "Conv3DBackpropInputV2"):
        yield error(node.name, "omg has only 2-D convolutions.", "Use atc.", "refused at parsing")
    variable = graph.descendants(node.name for node in graph.of_type("Placeholder"))
    for node in graph.of_type("Conv2D"):
        if graph[node.input[1]].name in variable:
            yield error(node.name, "omg needs a constant filter.", "Use atc.", "filter refused")

    broadcasts = find_5d_broadcasts(graph, imported)
    for node in graph:
        if node.name in broadcasts:
            reason = "omg cannot broadcast between 5-D tensors."
            yield error(node.name, reason, _FIX_FOR_OMG, "BroadcastOutputTensor5D: invalid dim")
        elif len(imported.shape(node.name) or ()) > 4:
            reason = "omg's manual allows four dimensions, and this has more. It may be refused."
            yield warning(node.name, reason, "Merge two axes if the conversion fails.")
