"""Runs a model as it was saved: with its variables, its calls and its own restore op.

The original gets its weights from TensorFlow here, and the result gets them from our reader in
checkpoints.py, so the comparison shows a fault in either.
"""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Callable, Container, Dict, Iterable, Iterator, List, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.graph.control_flow import loop_frames
from ascend_mnist.graph.functions import header_for
from ascend_mnist.graph.graph import Graph, header_of, reachable
from ascend_mnist.graph.imported import for_cpu, importable
from ascend_mnist.graph.limits import (
    require_small_constants,
    require_small_tensors,
    seconds_allowed,
)
from ascend_mnist.graph.nodes import (
    attribute,
    control_inputs,
    copied,
    dtype_of,
    new_const,
    new_node,
    new_placeholder,
    node_name,
    port,
    rerouted,
    type_attr,
    with_inputs,
    writes_variable,
)
from ascend_mnist.graph.ops import CALLS, CONVOLUTIONS, PLACEHOLDERS, VARIABLES
from ascend_mnist.graph.runner import RUN_ERRORS, deadline, run_error
from ascend_mnist.graph.safety import require_safe, unsafe_nodes, with_functions
from ascend_mnist.loaders.variables import variable_of
from ascend_mnist.runtime.session import open_session
from ascend_mnist.runtime.startup import onednn_is_on

DOES_NOT_RUN = "The original does not run"

Feed = Dict[str, np.ndarray]
Answers = List[List[np.ndarray]]  # for each call, each output
Variables = Mapping[str, tf.Tensor]  # those of a session, by their saved names
Restore = Callable[[tf.Session, Variables], Any]  # gives each its saved value, if it has one
RESTORES = ("Restore", "RestoreSlice", "RestoreV2")
CANNOT_LOAD = "TensorFlow cannot restore the original's weights"
# Real models use these while they load. Only the restore ops are run: atc has none of the others.
_ORDINARY_SET_UP = re.compile("Restore|Table|Iterator|Dataset|Options")


@dataclass(frozen=True)
class Original:
    """What the result of `fix` is compared with. None of it comes from our own loaders."""

    graph: Graph  # with the saved names, and with no call inlined
    restore: Restore = lambda session, variables: None  # TensorFlow's own loader
    edges: Mapping[str, str] = field(default_factory=dict)  # for each name of ours, the saved one
    # The live model, if any. Its inputs and outputs are in the order of the signature.
    call_model: Callable[[Answers], Answers] | None = None


def run_with_variables(
    whole: Graph,
    restore: Restore,
    feeds: Sequence[Feed],
    fetches: Sequence[str],
    updates: Sequence[str] = (),
) -> Answers:
    """Runs the graph once for each feed, in one session. `updates` are run beside the fetches.

    Any tensor can be fed or fetched. An unsafe op, or a size past a limit, is refused first.
    """
    whole, inputs = with_inputs_at(whole, feeds)
    graph = _without_side_effects(whole).pruned_to([*map(node_name, fetches), *updates])
    library = graph.header.library
    require_safe(graph, library)
    require_small_constants(graph, library)
    seconds = seconds_allowed(graph, library)
    graph_def = _for_tensorflow(for_cpu(graph))

    answers = []
    try:
        if onednn_is_on():
            _make_filters_constant(graph_def, _filters(graph, restore))
        with _session_for(graph_def) as (session, variables):
            tensors = [_tensor_at(session.graph, edge) for edge in fetches]
            require_small_tensors(tensors)
            restore(session, variables)
            for feed in feeds:
                fed = {f"{name}:0": feed[e] for e, name in inputs.items() if name in graph.nodes}
                results, _ = session.run((tensors, list(updates)), fed, options=deadline(seconds))
                answers.append([np.array(each) for each in results])  # copied: a variable changes
    except RUN_ERRORS as error:
        raise run_error(error, DOES_NOT_RUN, seconds) from error
    return answers


def with_inputs_at(graph: Graph, feeds: Sequence[Feed]) -> tuple[Graph, dict[str, str]]:
    """Turns each fed tensor into a Placeholder. Also returns the Placeholder's name for each."""
    frames = loop_frames(graph)
    inputs, nodes, reroute = {}, [], {}
    for edge, value in feeds[0].items():
        if graph[edge].op in PLACEHOLDERS:
            name, dtype = node_name(edge), dtype_of(graph[edge])
        else:
            name = graph.unused_name(f"{node_name(edge)}/fed_{port(edge)}")
            dtype = tf.as_dtype(np.asarray(value).dtype)
            reroute[node_name(edge), port(edge)] = name
        if frames[node_name(edge)]:  # a v1 loop cannot read a Placeholder
            nodes.append(new_const(name, np.asarray(value), [f"^{node_name(edge)}"]))
            continue
        axes = zip(*(np.shape(feed[edge]) for feed in feeds))
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes)
        nodes.append(new_placeholder(name, dtype, shape))
        inputs[edge] = name
    nodes = [*(rerouted(node, reroute) for node in graph), *nodes]
    return Graph(nodes, graph.outputs, graph.header), inputs


def with_constant_input(
    graph: Graph, ops: Container[str], value: np.ndarray, edit: Callable[[tf.NodeDef, str], None]
) -> Graph:
    """Puts a constant beside each node of these ops, in the functions too.

    `edit` gets a copy of the node and the constant's edge, and makes the node read it.
    """
    content = tf.AttrValue(tensor=tf.make_tensor_proto(value))

    def constant(node: tf.NodeDef, *control: str) -> tf.NodeDef:
        dtype = type_attr(content.tensor.dtype)
        return new_node("Const", f"{node.name}/given_input", control, dtype=dtype, value=content)

    frames, changed = loop_frames(graph), []
    for node in (copied(node) for node in graph if node.op in ops):
        control = [f"^{node_name(node.input[0])}"] if frames[node.name] else []
        changed += [node, constant(node, *control)]
        edit(node, changed[-1].name)
    header = header_of(graph.header)
    for function in header.library.function:
        for node in [node for node in function.node_def if node.op in ops]:
            function.node_def.append(constant(node))
            edit(node, f"{function.node_def[-1].name}:output:0")
    return Graph([*graph, *changed], graph.outputs, header)


def _for_tensorflow(graph: Graph) -> tf.GraphDef:
    """Returns the GraphDef to import."""
    graph_def = importable(graph, header_for(graph, graph.header))
    for node in graph_def.node:
        if node.op in VARIABLES:  # Keras gives several one name, which would share their memory
            node.attr["shared_name"].s = node.name.encode()
    # A call has settings of its own. Optimising a function takes longer than our few runs of it.
    settings = tf.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    for node in with_functions(graph_def.node, graph_def.library):
        if node.op in CALLS:
            node.attr["config_proto"].s = settings.SerializeToString()
    return graph_def


def _tensor_at(graph: tf.Graph, edge: str) -> tf.Tensor:
    return graph.get_tensor_by_name(f"{node_name(edge)}:{port(edge)}")


def assign(values: Mapping[str, Any], session: tf.Session, variables: Variables) -> None:
    """Sets those of the variables that have a value in `values`."""
    assignments, feed = [], {}
    with session.graph.as_default():
        for name in (name for name in variables if values.get(name) is not None):
            variable, fed = variables[name], tf.placeholder(np.asarray(values[name]).dtype)
            feed[fed] = values[name]
            if variable.dtype == tf.resource:
                assignments.append(tf.raw_ops.AssignVariableOp(resource=variable, value=fed))
            else:
                assignments.append(tf.assign(variable, fed, validate_shape=False).op)
    session.run(assignments, feed)


def read_variable(variable: tf.Tensor, node: tf.NodeDef) -> Any:
    if node.op != "VarHandleOp":
        return variable
    return tf.raw_ops.ReadVariableOp(resource=variable, dtype=dtype_of(node))


def _without_side_effects(graph: Graph) -> Graph:
    """Drops the control edges to asserts, summaries, lookups and other nodes that must not run."""

    def is_skipped(node: tf.NodeDef) -> bool:
        was_frozen = writes_variable(node) and variable_of(graph, node.input[0]) is None
        is_unsafe = any(unsafe_nodes([node], graph.header.library))
        return node.op.startswith(("Assert", "LookupTable")) or was_frozen or is_unsafe

    waited_for = graph.ancestors(edge for node in graph for edge in control_inputs(node))
    skipped = graph.descendants(name for name in waited_for if is_skipped(graph[name]))
    changed = [
        with_inputs(node, [e for e in node.input if port(e) >= 0 or node_name(e) not in skipped])
        for node in graph
        if not skipped.isdisjoint(map(node_name, control_inputs(node)))
    ]
    return Graph([*graph, *changed], (), graph.header) if changed else graph


def _make_filters_constant(graph_def: tf.GraphDef, values: Mapping[str, np.ndarray]) -> None:
    """Gives each convolution its filter as a Const. This is only for speed: see `for_cpu`."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    every_node = with_functions(graph_def.node, graph_def.library)
    uses = Counter(node.attr["f"].func.name for node in every_node if node.op in CALLS)

    def visit(nodes: Any, values: Mapping[str, np.ndarray], suffix: str) -> None:
        reads = {n.name: n.input[0] for n in nodes if n.op in ("Identity", "ReadVariableOp")}

        def variable(edge: str) -> str:
            while node_name(edge) in reads:
                edge = reads[node_name(edge)]
            return node_name(edge)

        written = {variable(node.input[0]) for node in nodes if writes_variable(node)}
        fixed = {name: values[name] for name in values.keys() - written}
        for node in list(nodes):
            if node.op in ("Conv3D", *CONVOLUTIONS) and variable(node.input[1]) in fixed:
                nodes.append(new_const(f"{node.name}/given_filter", fixed[variable(node.input[1])]))
                node.input[1] = nodes[-1].name + suffix
            elif node.op in CALLS and uses[node.attr["f"].func.name] == 1:
                function = functions[node.attr["f"].func.name]
                arguments = zip(function.signature.input_arg, map(variable, node.input))
                passed = {inner.name: fixed[name] for inner, name in arguments if name in fixed}
                visit(function.node_def, passed, ":output:0")

    visit(graph_def.node, values, "")


@contextlib.contextmanager
def _session_for(graph_def: tf.GraphDef) -> Iterator[tuple[tf.Session, Variables]]:
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(graph_def, name="")
    variables = {n.name: _tensor_at(graph, n.name) for n in graph_def.node if n.op in VARIABLES}
    with contextlib.closing(open_session(graph, optimise=False)) as session:
        yield session, variables


def _filters(graph: Graph, restore: Restore) -> Feed:
    """Reads the variables that can be filters, as TensorFlow restores them."""
    nodes = [n for n in graph.of_type(*VARIABLES) if len(attribute(n, "shape").shape.dim) > 3]
    if not nodes:
        return {}
    bare = Graph((with_inputs(node, []) for node in nodes), (), graph.header)
    with _session_for(_for_tensorflow(bare)) as (session, variables):
        restore(session, variables)
        with session.graph.as_default():
            reads = {node.name: read_variable(variables[node.name], node) for node in nodes}
        return dict(session.run(reads))


def subgraph(graph_def: tf.GraphDef, edges: Iterable[str]) -> Graph:
    """Returns only what the edges need. Most of a file is for training and for saving."""
    nodes = {node.name: node for node in graph_def.node}
    needed = reachable(edges, lambda name: nodes[name].input)
    kept = [node for node in graph_def.node if node.name in needed]
    return Graph(kept, (), header_for(kept, graph_def))


def require_safe_set_up(graph: Graph) -> None:
    """Refuses a model that reaches outside the process while it loads, except for its weights."""
    ops = {node.op for node in with_functions(graph, graph.header.library)}
    require_safe(graph, graph.header.library, also=set(filter(_ORDINARY_SET_UP.search, ops)))


def restore_in_session(
    meta_graph: tf.MetaGraphDef,
    set_up: Sequence[str],
    path: str,
    session: tf.Session,
    variables: Variables,
) -> set[str]:
    """Runs the restore op and the initialisers in `set_up`, as TensorFlow's session loader does.

    `path` is that of the weights. Only the steps that touch the variables run. Returns the names
    of those that they set.
    """
    whole = subgraph(meta_graph.graph_def, set_up)
    stages = _steps_that_set(whole, set_up, list(variables))
    steps = [step for stage in stages for step in stage]
    if not steps:
        return set()

    def read_own_files(node: tf.NodeDef, edge: str) -> None:
        node.input[0] = edge  # the graph could name any path or address

    graph = with_constant_input(whole, RESTORES, np.array(path), read_own_files).pruned_to(steps)
    library = graph.header.library
    require_safe(graph, library, also=RESTORES)
    require_small_constants(graph, library)
    seconds = seconds_allowed(graph, library)
    file_name = meta_graph.saver_def.filename_tensor_name
    shared = {f"{name}:0": variables[name] for name in variables if name in graph.nodes}
    try:
        with session.graph.as_default():
            scope = session.graph.unique_name("set_up", mark_as_used=False)
            tf.import_graph_def(_for_tensorflow(graph), shared, name=scope)
        feed = {f"{scope}/{file_name}": path} if node_name(file_name) in graph.nodes else {}
        for stage in stages:
            session.run([f"{scope}/{step}" for step in stage], feed, options=deadline(seconds))
    except RUN_ERRORS as error:
        raise run_error(error, CANNOT_LOAD, seconds) from error
    return set(map(node_name, shared))


def restore_by_name(graph: Graph, path: str, session: tf.Session, variables: Variables) -> None:
    """Restores a graph that has no Saver. The default one takes the variables' names for keys."""
    if not variables:
        return
    with session.graph.as_default():
        values = tf.raw_ops.RestoreV2(
            prefix=path,
            tensor_names=list(variables),
            shape_and_slices=[""] * len(variables),
            dtypes=[dtype_of(graph[name]) for name in variables],
        )
    assign(dict(zip(variables, session.run(values))), session, variables)


def _steps_that_set(graph: Graph, set_up: Sequence[str], names: Sequence[str]) -> list[list[str]]:
    """Lists, for each node of `set_up`, those of the steps that it groups that the names need."""
    wanted, stages = set(names), []
    variables = {node.name for node in graph.of_type(*VARIABLES)}
    for stage in reversed(set_up):  # an initialiser may read what an earlier stage has set
        grouped = reachable([stage], lambda n: graph[n].input if graph[n].op == "NoOp" else ())
        steps = [step for step in sorted(grouped) if not wanted.isdisjoint(graph.ancestors([step]))]
        wanted |= variables & graph.ancestors(steps)
        stages.append(steps)
    return stages[::-1]
