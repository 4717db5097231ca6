"""Lets TensorFlow's own loader restore a model's variables, after the safety scan.

The original gets its weights here and the result gets them from weights.py, so the comparison
shows a fault in either.
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ascend_mnist.graph.functions import header_for
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.limits import MOST_SECONDS, require_small_constants, seconds_allowed
from ascend_mnist.graph.nodes import dtype_of, node_name
from ascend_mnist.graph.ops import VARIABLES
from ascend_mnist.graph.runner import RUN_ERRORS, deadline, run_error
from ascend_mnist.graph.safety import require_safe, with_functions
from ascend_mnist.loaders.original import (
    Feed,
    Variables,
    assign,
    for_tensorflow,
    read_variable,
    with_constant_input,
)
from ascend_mnist.loaders.weights import RESTORES, Checkpoint
from ascend_mnist.runtime.internals import eager_mode

_CANNOT_LOAD = "TensorFlow cannot restore the original's weights"
# Real models use these while they load. Only the restore ops are run: atc has none of the others.
_ORDINARY_SET_UP = re.compile("Restore|Table|Iterator|Dataset|Options")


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
    checkpoint: Checkpoint | None,
    session: tf.Session,
    variables: Variables,
) -> set[str]:
    """Runs the restore op and the initialisers in `set_up`, as TensorFlow's session loader does.

    Only the steps that touch the variables run. Returns the names of those that they set.
    """
    whole = subgraph(meta_graph.graph_def, set_up)
    stages = _steps_that_set(whole, set_up, list(variables))
    steps = [step for stage in stages for step in stage]
    if not steps:
        return set()
    path = checkpoint.pattern if checkpoint else ""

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
            tf.import_graph_def(for_tensorflow(graph), shared, name=scope)
        feed = {f"{scope}/{file_name}": path} if node_name(file_name) in graph.nodes else {}
        for stage in stages:
            session.run([f"{scope}/{step}" for step in stage], feed, options=deadline(seconds))
    except RUN_ERRORS as error:
        raise run_error(error, _CANNOT_LOAD, seconds) from error
    return set(map(node_name, shared))


def restore_by_name(
    graph: Graph, checkpoint: Checkpoint, session: tf.Session, variables: Variables
) -> None:
    """Restores a graph that has no Saver. The default one takes the variables' names for keys."""
    if not variables:
        return
    with session.graph.as_default():
        values = tf.raw_ops.RestoreV2(
            prefix=checkpoint.pattern,
            tensor_names=list(variables),
            shape_and_slices=[""] * len(variables),
            dtypes=[dtype_of(graph[name]) for name in variables],
        )
    assign(dict(zip(variables, session.run(values))), session, variables)


def restore_objects(
    folder: Path, meta_graph: tf.MetaGraphDef, signature: str, captured: Sequence[tf.NodeDef]
) -> Feed:
    """Restores the variables that a signature captures with tf.saved_model.load.

    That is slow, and fails on the optimiser of a Keras 2 model. It is only for the variables of
    Keras 3, which the file's restore op can miss.
    """
    graph_def, objects = meta_graph.graph_def, meta_graph.object_graph_def
    calls = [tf.NodeDef(name=name, op=name) for name in objects.concrete_functions]
    require_safe(calls, graph_def.library)  # the loader may call any of them
    require_small_constants([*graph_def.node, *calls], graph_def.library)
    with tempfile.TemporaryDirectory() as scratch, eager_mode():
        # The loader gets only the graph that was scanned, under a path that is no pattern.
        saved_model = SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
        Path(scratch, "saved_model.pb").write_bytes(saved_model.SerializeToString())
        Path(scratch, "variables").symlink_to(folder.resolve() / "variables")
        try:
            model = tf.saved_model.load_v2(scratch)
            handles = model.signatures[signature].captured_inputs
            return {
                node.name: np.array(read_variable(handle, node))
                for node, handle in zip(captured, handles)
                if node.op in VARIABLES
            }
        except (AttributeError, LookupError, OSError, RuntimeError, *RUN_ERRORS) as error:
            raise run_error(error, _CANNOT_LOAD, MOST_SECONDS) from error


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
