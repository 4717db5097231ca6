"""What atc's parser needs of a graph's nodes and attributes."""

from __future__ import annotations

from typing import Iterator

import tensorflow.compat.v1 as tf

from ascend_mnist.chips import Chip, op_support
from ascend_mnist.findings import EXPORT_AGAIN, RUN_FIX, Finding, error, warning
from ascend_mnist.graph.graph import Graph
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    attribute,
    const_size,
    data_inputs,
    dtype_of,
    is_numeric,
    node_name,
)
from ascend_mnist.graph.scopes import scopes_at_risk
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


def names(graph_def: tf.GraphDef) -> tuple[list[tf.NodeDef], list[Finding]]:
    """Also returns the nodes with their gaps filled, so that the other rules can still run."""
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
        if definition is None:
            continue
        if any(
            argument.number_attr or argument.type_list_attr for argument in definition.input_arg
        ):
            continue  # it takes a list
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


def layer_norm_scopes(graph: Graph, imported: Imported) -> Iterator[Finding]:
    for scopes in scopes_at_risk(graph, imported):
        reason = (
            "atc may take these moments/ and batchnorm/ scopes for a LayerNorm, and put its own in "
            "their place. That has other axes and an epsilon of 1e-7, so the answers would change."
        )
        yield warning(scopes.moments_nodes[-1].name, reason, "Run fix, which renames the scope.")
