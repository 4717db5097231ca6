"""`ascend_mnist.check`: applies every rule to a graph, and writes the report."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Mapping, Sequence

import tensorflow.compat.v1 as tf

from ascend_mnist.checker import answers, kernels, structure
from ascend_mnist.checker.layers import count_multiply_adds, count_weights, list_layers
from ascend_mnist.checker.report import Report, fix_command
from ascend_mnist.chips import DEFAULT_SOC_VERSION, Chip, find_chip
from ascend_mnist.errors import CommandError, InputError, first_line
from ascend_mnist.findings import Finding, advice_after_fix, error, merge_repeats
from ascend_mnist.graph.data_dependent import data_dependent_nodes, nms_nodes, outputs_before_nms
from ascend_mnist.graph.graph import Graph, header_of, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import (
    graph_inputs,
    parse_input_shape,
    sizes_text,
    with_input_shapes,
    with_open_batches_at,
)
from ascend_mnist.graph.limits import require_small_constants
from ascend_mnist.graph.nodes import node_name
from ascend_mnist.graph.outputs import find_outputs
from ascend_mnist.graph.training_mode import inference_settings
from ascend_mnist.loaders.file_kinds import read_graph_def
from ascend_mnist.runtime.startup import quietly
from ascend_mnist.tensors import Shape, TensorSpec


@quietly()
def check(
    graph: str | os.PathLike[str] | tf.GraphDef,
    *,
    soc_version: str = DEFAULT_SOC_VERSION,
    input_shape: str = "",
    target: str = "atc",
    layers: bool = False,
) -> Report:
    """Says whether atc should accept a frozen graph for a chip, and what the .om will be like.

    `graph` is the path of a .pb, or a GraphDef. `input_shape` is as for atc: "x:1,224,224,3".
    `target` is "atc", or "omg" for the converter before CANN. `layers` fills the
    report's table of layers.

    Faults of the graph are in the report's `errors` and `warnings`. InputError is raised only if
    there is no graph to judge, or if an argument is unusable.
    """
    shapes = parse_input_shape(input_shape)
    path, is_text = Path("model.pb"), False
    if isinstance(graph, (str, os.PathLike)):
        path = Path(graph)
        graph, is_text = read_graph_def(path)
    elif not isinstance(graph, tf.GraphDef):
        raise InputError(
            f"check takes the path of a frozen graph, not a {type(graph).__name__}.\n"
            'To freeze a live model, call: ascend_mnist.fix(model, "model.pb")'
        )
    return check_graph(
        graph, target, shapes, soc_version=soc_version, path=path, is_text=is_text, layers=layers
    )


def check_graph(
    graph_def: tf.GraphDef,
    target: str = "atc",
    given_shapes: Mapping[str, Shape] | None = None,
    *,
    soc_version: str = DEFAULT_SOC_VERSION,
    outputs: Sequence[str] = (),
    path: Path = Path("model.pb"),
    is_text: bool = False,
    layers: bool = False,
    after_fix: bool = False,
) -> Report:
    """Checks a GraphDef that is, or will be, at `path`. Without `outputs`, they are found.

    With `after_fix`, no finding advises what `fix` has already tried.
    """
    chip = find_chip(soc_version)
    if target not in ("atc", "omg"):
        raise InputError(f"The target is atc or omg, and {target!r} is neither.")
    if not graph_def.node:
        raise InputError("The graph has no nodes.")
    require_small_constants(graph_def.node, graph_def.library)

    nodes, findings = structure.names(graph_def)
    if is_text:
        reason = f"The graph is in text form, and {target} needs the binary form."
        findings.append(error(None, reason, "Run fix, which writes it.", "E13005"))
    graph = Graph(nodes, (), header_of(graph_def))
    miscounted = list(structure.input_counts(graph))
    graph = Graph(graph, outputs or find_outputs(graph), graph.header)
    graph = _with_given_inputs(graph, given_shapes or {})
    switches = {} if miscounted else inference_settings(graph)
    findings += [*miscounted, *structure.inputs(graph, target, switches)]
    findings += kernels.unknown_ops(graph)
    findings += structure.functions(graph, path.parent)
    findings += structure.v1_control_flow(graph)
    findings += structure.attributes(graph)
    findings += structure.blank_constants(graph, chip)
    findings += structure.norm_scopes(graph)
    findings += answers.variables(graph)
    findings += answers.weights(graph)

    as_converted = with_open_batches_at(graph, 1)
    imported = Imported(as_converted)
    notes = []
    if not miscounted:  # these rules take each op's inputs for granted
        findings += answers.training_mode(graph, switches)
        findings += answers.labels(graph, are_outputs_chosen=bool(outputs))
        findings += structure.outputs(graph, imported)
        findings += kernels.missing_kernels(graph, chip)
        findings += kernels.op_limits(graph, imported, chip)
        findings += kernels.empty_tensors(graph, imported)
        findings += answers.ids(graph)
        starts = data_dependent_nodes(graph, imported)
        ends = outputs_before_nms(graph, imported) if starts or nms_nodes(graph) else []
        cut = _cut_advice(ends, path, chip, target, given_shapes)
        findings += kernels.dynamic_sizes(graph, starts, chip, cut)
        if cut and not starts:
            notes.append(f"The graph holds NMS, whose order float16 can change. {cut}")
        findings += structure.omg_limits(graph, imported) if target == "omg" else ()
    if imported.failure and not _has_errors(findings):
        findings.append(_import_error(graph, imported.failure))
    multiply_adds = count_multiply_adds(graph, imported)
    inputs = [replace(i, shape=()) if i.name in switches else i for i in graph_inputs(graph)]
    if not _has_errors(findings):
        try:
            findings += answers.activations(as_converted, imported, multiply_adds)
        except CommandError as cause:
            notes.append(f"Overflow in float16 was not tried. {first_line(cause)}")
    if after_fix:
        findings = [replace(each, advice=advice_after_fix(each.advice)) for each in findings]

    weights, weight_bytes = count_weights(graph)
    table = [] if miscounted else list_layers(graph, chip, imported)
    return Report(
        path=path,
        target=target,
        chip=chip,
        inputs=inputs,
        outputs=_outputs(graph, imported, inputs),
        findings=merge_repeats(findings),
        notes=notes,
        ai_cpu_ops=dict(
            Counter(each.op for each in table if each.runs_on == "AI CPU").most_common()
        ),
        weights=weights,
        weight_bytes=weight_bytes,
        multiply_adds=multiply_adds,
        needs_out_nodes=_needs_out_nodes(graph, imported),
        layers=table if layers else [],
    )


def _cut_advice(
    outputs: list[str], path: Path, chip: Chip, target: str, shapes: Mapping[str, Shape] | None
) -> str:
    if not outputs:
        return ""
    flags = ["--outputs", ",".join(outputs)]
    if shapes:
        flags += ["--input_shape", ";".join(f"{n}:{sizes_text(s)}" for n, s in shapes.items())]
    command = fix_command(path, path.with_name(f"{path.stem}_cut.pb"), chip, target, flags)
    return f"To cut the graph in front of it, and do the rest on the host, run:\n  {command}"


def _has_errors(findings: list[Finding]) -> bool:
    return any(finding.level == "error" for finding in findings)


def _import_error(graph: Graph, with_batch_of_one: str) -> Finding:
    own_failure = Imported(graph).failure
    if own_failure:
        reason = f"TensorFlow itself refuses the graph: {own_failure}"
        return error(None, reason, "Check --input_shape, or export the graph again.", "E19999")
    reason = f"The graph does not work with a batch of 1: {with_batch_of_one}"
    return error(None, reason, "Give its real batch size with --input_shape.", "E19999")


def _with_given_inputs(graph: Graph, shapes: Mapping[str, Shape]) -> Graph:
    """Applies --input_shape. Naming an inner node cuts the graph there, as in atc."""
    cut = with_input_shapes(graph, shapes)
    upstream = graph.ancestors(shapes) - set(shapes)
    if not upstream:
        return cut
    needed = reachable(set(cut.nodes) - upstream, lambda name: cut[name].input)
    return Graph((node for node in cut if node.name in needed), cut.outputs, cut.header)


def _outputs(graph: Graph, imported: Imported, inputs: list[TensorSpec]) -> list[TensorSpec]:
    """Describes the outputs. `imported` has a batch of 1 where the inputs have a dynamic one."""
    has_dynamic_batch = any(each.shape and each.shape[0] is None for each in inputs)
    found = []
    for name in graph.outputs:
        tensor, shape = imported.tensor(name), imported.shape(name)
        if has_dynamic_batch and shape and shape[0] == 1:
            shape = (None, *shape[1:])
        found.append(TensorSpec(name, "unknown" if tensor is None else tensor.dtype.name, shape))
    return found


def _needs_out_nodes(graph: Graph, imported: Imported) -> bool:
    """Says whether atc needs --out_nodes. Without it, atc gives every leaf, in its own order."""
    read = {node_name(edge) for node in graph for edge in node.input}
    leaves = [node.name for node in graph if node.input and node.name not in read]
    is_plain = (
        leaves == list(graph.outputs) and sum(len(imported.tensors(n)) or 1 for n in leaves) == 1
    )
    return bool(graph.outputs) and not is_plain
