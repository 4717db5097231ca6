"""The one way to run a graph: after the safety scan, within the limits, and with plain errors."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from ascend_mnist.errors import CommandError, first_line
from ascend_mnist.graph import limits
from ascend_mnist.graph.graph import Graph, reachable
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.nodes import (
    as_identity,
    const_value,
    data_inputs,
    is_pure,
    node_name,
    with_inputs,
)
from ascend_mnist.graph.ops import SWITCHES
from ascend_mnist.graph.safety import require_safe, unsafe_nodes
from ascend_mnist.graph.tensorflow_1 import without_new_defaults
from ascend_mnist.runtime.device import CPU, Device
from ascend_mnist.runtime.proof import run_and_prove
from ascend_mnist.runtime.session import open_session

RUN_ERRORS = (TypeError, ValueError, tf.errors.OpError)  # what loading or running a graph raises
# Making a single op raises more: the first two mean a wrong number of inputs.
OP_ERRORS = (AssertionError, IndexError, OverflowError, *RUN_ERRORS)
_IN_THIS_THREAD = tf.RunOptions(inter_op_thread_pool=-1)  # waking another costs more than an op


class Runner:
    """Runs a frozen graph. Call it with arrays by input name, and it returns a list of outputs.

    Use it in `with`, which closes its session. `outputs` are the graph's own by default.
    `repeated` lets TensorFlow optimise the graph, which pays off over many calls. An `Imported`
    may be given in place of the graph, to save importing it again.

    Before anything runs, it raises InputError for an unsafe op or a size past the limits.
    It raises CommandError if TensorFlow cannot load or run the graph.
    """

    def __init__(
        self,
        graph: Graph | Imported,
        outputs: Sequence[str] | None = None,
        *,
        repeated: bool = False,
        device: Device = CPU,
    ) -> None:
        on_cpu = device.adapter is None
        if isinstance(graph, Graph):
            graph = Imported(graph, feed_weights=on_cpu and not repeated, on_cpu=on_cpu)
        self._imported, self._device, self._repeated = graph, device, repeated
        source, library = graph.graph, graph.graph.header.library
        outputs = source.outputs if outputs is None else outputs

        present = [edge for edge in outputs if node_name(edge) in source.nodes]
        needed = [source[name] for name in sorted(reachable(present, lambda n: source[n].input))]
        require_safe(needed, library)
        self._outputs = [self._tensor(edge) for edge in outputs]
        limits.require_small_tensors(self._outputs)
        self._weights = {n.name: const_value(n) for n in needed if n.name in graph.fed_weights}

        # An optimised session works in the calling thread, where no deadline can stop a loop.
        optimise = repeated and not limits.has_loop(needed, library)
        self._seconds = limits.seconds_allowed(needed, library)
        if repeated:  # the user's own inputs may keep a loop busy for longer than made-up ones
            self._seconds = 0 if optimise else limits.MOST_SECONDS_WITH_A_LOOP
        self._session = open_session(graph.tf_graph, device, optimise=optimise)
        self._calls: dict[tuple[str, ...], Callable[..., Any]] = {}
        self.device_used = "cpu" if on_cpu else None  # on an NPU, the first call proves it

    def __call__(self, feed: Mapping[str, Any]) -> list[np.ndarray]:
        """Arrays are converted to the inputs' types. A name that the graph lacks is ignored."""
        feed = {**self._weights, **feed}
        names = tuple(feed)
        try:
            if names not in self._calls:
                self._calls[names] = self._new_call(names)
            return [np.asarray(result) for result in self._calls[names](feed)]
        except RUN_ERRORS as error:
            raise run_error(error, "TensorFlow cannot run the graph", self._seconds) from error

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: Any) -> None:
        self._session.close()
        del self._weights, self._imported, self._calls  # the caller may keep this object for long

    def _tensor(self, edge: str) -> tf.Tensor:
        tensor = self._imported.tensor(edge)
        if tensor is None:
            cause = self._imported.failure or "it needs an op that this TensorFlow lacks"
            raise CommandError(f"TensorFlow cannot compute {edge}: {cause}")
        return tensor

    def _new_call(self, names: Sequence[str]) -> Callable[[Mapping[str, Any]], Any]:
        found = {name: self._imported.tensor(name) for name in names}
        inputs = {name: tensor for name, tensor in found.items() if tensor is not None}
        if self._repeated and self._device.adapter is None:
            return self._fast_call(inputs)
        return lambda feed: self._session_run({inputs[name].name: feed[name] for name in inputs})

    def _fast_call(self, inputs: Mapping[str, tf.Tensor]) -> Callable[[Mapping[str, Any]], Any]:
        """Skips the Python of `session.run`, which for one small image is a third of the time."""
        options = CallableOptions(
            feed=[tensor.name for tensor in inputs.values()],
            fetch=[tensor.name for tensor in self._outputs],
            run_options=deadline(self._seconds),
        )
        call = self._session._make_callable_from_options(options)
        dtypes = [(name, tensor.dtype.as_numpy_dtype) for name, tensor in inputs.items()]
        return lambda feed: call(*(np.asarray(feed[name], dtype) for name, dtype in dtypes))

    def _session_run(self, feed: dict[str, Any]) -> Any:
        if self.device_used is None:
            results, self.device_used = run_and_prove(
                self._session, self._outputs, feed, self._device
            )
            return results
        options = deadline(self._seconds) if self._device.adapter is None else None
        return self._session.run(self._outputs, feed, options=options)


class OpRunner:
    """Runs single ops on arrays, for constant folding. Ops that are alike share one kernel."""

    def __init__(self) -> None:
        self._session = open_session(tf.Graph(), optimise=False)
        self._ops: dict[tuple[Any, ...], tf.Operation] = {}

    def __call__(self, node: tf.NodeDef, values: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """Returns None if the op fails or may not run. The caller limits the size of the result."""
        key = (op_signature(node), *(value.dtype for value in values))
        try:
            if key not in self._ops:
                if not can_fold(node):
                    return None
                with self._session.graph.as_default():
                    self._ops[key] = add_op(node, [tf.placeholder(each.dtype) for each in values])
            op = self._ops[key]
            results = self._session.run(op.outputs, dict(zip(op.inputs, values)), _IN_THIS_THREAD)
        except OP_ERRORS:
            return None
        return [np.asarray(result) for result in results]

    def close(self) -> None:
        self._session.close()


def can_fold(node: tf.NodeDef) -> bool:
    """Says whether the node's inputs alone decide its outputs, and it is safe to run."""
    return is_pure(node) and not any(unsafe_nodes([node], tf.GraphDef().library))


def op_signature(node: tf.NodeDef) -> bytes:
    """Returns a key that is equal for nodes that differ only in their names and inputs."""
    return bytes(tf.NodeDef(op=node.op, attr=node.attr).SerializeToString(deterministic=True))


def add_op(node: tf.NodeDef, inputs: list[tf.Tensor]) -> tf.Operation:
    """Adds a copy of the node to the default graph."""
    attrs = without_new_defaults(node).attr
    wanted = {name: value for name, value in attrs.items() if not name.startswith("_")}
    return tf.get_default_graph().create_op(node.op, inputs, name="op", attrs=wanted)


def run_once(
    graph: Graph | Imported, outputs: Sequence[str], feed: Mapping[str, Any]
) -> list[np.ndarray]:
    with Runner(graph, outputs) as run:
        return run(feed)


def deadline(seconds: int) -> tf.RunOptions:
    """Returns the options that stop a run after so many seconds. With 0 it is never stopped."""
    return tf.RunOptions(timeout_in_ms=1000 * seconds)


def run_error(error: Exception, failure: str, seconds: int) -> CommandError:
    """Turns one of RUN_ERRORS into the error that the user sees. `failure` begins its message."""
    if isinstance(error, tf.errors.DeadlineExceededError):
        return limits.LimitError(
            f"One run of the graph passed the limit of {seconds} seconds. "
            "It may hold a loop that never ends, or its inputs may be too large."
        )
    return CommandError(f"{failure}: {first_line(error)}")


def scalar_value(graph: Graph, tensor: str) -> float | None:
    """Returns the one number that a tensor always holds, even inside a branch or a loop.

    Returns None if it depends on an input. A placeholder's default value counts as an input.
    """
    carriers = ("Identity", *SWITCHES, "Enter")
    nodes = {}
    start = graph.source(tensor, through=carriers)
    waiting = [start]
    while waiting:
        node = waiting.pop()
        if node.name in nodes:
            continue
        if node.op in carriers:
            node = as_identity(node, node.input[0])
        elif not is_pure(node):
            return None
        inputs = [node_name(e) if graph[e].op in SWITCHES else e for e in data_inputs(node)]
        nodes[node.name] = with_inputs(node, inputs)
        waiting += [graph[edge] for edge in inputs]

    if start.op == "Const":
        value = const_value(start)
    else:
        imported = Imported(Graph(nodes.values(), (), graph.header))
        if len(imported.tensors(start.name)) != 1:
            return None
        try:
            (value,) = run_once(imported, [start.name], {})
        except CommandError:
            return None
    values = np.unique(value)
    return float(values[0]) if values.size == 1 and values.dtype.kind in "biuf" else None
