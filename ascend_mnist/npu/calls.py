"""Finds the ops that one call of a session runs, and whether they train a weight.

It reads the script's live graph and never adds to it: a new op would change the seeds of later
ones, and the graph may be finalised. A rehearsal imports this file before TensorFlow.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Mapping, Sequence

from ascend_mnist.graph.ops import CALLS, FUNCTIONAL_CONTROL_FLOW, PLACEHOLDERS, VARIABLES
from ascend_mnist.runtime.device import HEAVY_OP

if TYPE_CHECKING:
    import tensorflow.compat.v1 as tf

BATCH_SOURCE = re.compile("IteratorGetNext|MultiDeviceIteratorGetNext|QueueDequeue")
GRADIENT_NAME = re.compile(r"(^|/)gradient(s|_tape)(_\d+)?/|_grad(_\d+)?/")
OPTIMISER_OP = re.compile("(Resource)?(Sparse)?Apply|SdcaOptimizer|NpuApply")
WRITE_OP = re.compile("Assign|(Resource)?Scatter(Nd)?(Add|Sub|Update)$")


class Call:
    """The ops behind one set of fetches and feeds."""

    def __init__(
        self,
        graph: tf.Graph,
        fetches: Any,
        feeds: Sequence[Any],
        connections: Mapping[str, str] | None = None,
    ) -> None:
        """`connections` maps a placeholder to the tensor that Keras puts in its place, by name."""
        self.graph = graph
        self.feeds = [graph.as_graph_element(feed) for feed in feeds]
        self._fed = {id(tensor) for tensor in self.feeds}
        self._connected = {
            id(graph.as_graph_element(placeholder)): graph.as_graph_element(source)
            for placeholder, source in (connections or {}).items()
        }
        fetched = graph_elements(graph, fetches)
        ends = [getattr(each, "op", each) for each in fetched if not self.is_fed(each)]
        self.ops = _in_order(ops_behind(ends, self.sources))
        # Without what only a summary or an input pipeline needs: the host runs those by design.
        behind = ops_behind(ends, self._model_sources)
        self.model_ops = _in_order(op for op in behind if "Summary" not in op.type)
        # Training steps that share this op are the same step, whatever else they fetch.
        self.update: Any = next(self.updates(), None)
        self.is_training_step = self.update is not None

    def updates(self) -> Iterator[tf.Operation]:
        """Yields the ops that train a weight.

        Initialisers, restores, metrics, moving averages and copies write to variables too.
        """
        yield from (op for op in self.ops if OPTIMISER_OP.match(op.type) or _trains_inside(op))
        yield from (op for op in self.ops if WRITE_OP.match(op.type) and _is_handwritten_update(op))

    def is_fed(self, tensor: tf.Tensor) -> bool:
        return id(tensor) in self._fed

    def inputs_of(self, op: tf.Operation) -> Iterator[tf.Tensor]:
        """Yields the inputs that the graph computes in this call."""
        for tensor in op.inputs:
            if not self.is_fed(tensor):
                yield self._connected.get(id(tensor), tensor)

    def sources(self, op: tf.Operation) -> list[tf.Operation]:
        return [tensor.op for tensor in self.inputs_of(op)] + op.control_inputs

    def _model_sources(self, op: tf.Operation) -> list[tf.Operation]:
        return [] if "Summary" in op.type or BATCH_SOURCE.match(op.type) else self.sources(op)


def graph_elements(graph: tf.Graph, fetches: Any) -> list[Any]:
    """Lists the ops and tensors in any structure that Session.run takes."""
    from tensorflow.python.client.session import _FetchMapper

    with graph.as_default():
        return list(_FetchMapper.for_fetch(fetches).unique_fetches())


def ops_behind(
    ends: Iterable[tf.Operation], sources: Callable[[tf.Operation], Iterable[tf.Operation]]
) -> set[tf.Operation]:
    """Returns `ends`, and every op that `sources` leads to from them."""
    found = set(ends)
    waiting = list(found)
    while waiting:
        for source in sources(waiting.pop()):
            if source not in found:
                found.add(source)
                waiting.append(source)
    return found


def computed_from(tensors: Iterable[tf.Tensor]) -> set[tf.Operation]:
    """Returns the ops that these values depend on. It follows no control edge."""
    return ops_behind((tensor.op for tensor in tensors), lambda op: (t.op for t in op.inputs))


def written_from(write: tf.Operation) -> set[tf.Operation]:
    """Returns the ops behind the value that an op writes to a variable."""
    return computed_from(list(write.inputs)[1:])


def written_variable(write: tf.Operation) -> tf.Operation:
    while write.inputs:  # through the Switch or Enter of a branch or a loop
        write = write.inputs[0].op
    return write


def variables_in(graph: tf.Graph, collection: str) -> dict[str, tf.Variable]:
    """Returns the "variables" or the "trainable_variables" of a graph, by op name."""
    return {
        variable.name.rpartition(":")[0]: variable for variable in graph.get_collection(collection)
    }


def is_function(graph: tf.Graph, op_type: str) -> bool:
    return bool(graph._is_function(op_type))


def nodes_inside(op: tf.Operation) -> Iterator[tf.NodeDef]:
    """Yields the nodes of every function that an op calls, such as the body of a v2 loop."""
    if op.type not in (*CALLS, *FUNCTIONAL_CONTROL_FLOW) and not is_function(op.graph, op.type):
        return
    waiting, seen = [op.node_def], set()
    while waiting:
        for name in _names_used(waiting.pop()):
            if name not in seen and is_function(op.graph, name):
                seen.add(name)
                function = op.graph._get_function(name)
                # The first name is that of newer versions.
                definition = getattr(function, "cached_definition", None) or function.definition
                waiting.extend(definition.node_def)
                yield from definition.node_def


def op_types(op: tf.Operation) -> list[str]:
    """Lists an op's type, and the types inside its functions."""
    return sorted({op.type, *(node.op for node in nodes_inside(op))})


def _names_used(node: tf.NodeDef) -> Iterator[str]:
    yield node.op
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func))


def _in_order(ops: Iterable[tf.Operation]) -> list[tf.Operation]:
    """Sorts ops in the order in which the script made them."""
    return sorted(ops, key=lambda op: op._id)


def _trains_inside(op: tf.Operation) -> bool:
    """Whether a function trains a weight, with its own gradient or one that it is given."""
    nodes = list(nodes_inside(op))
    if any(OPTIMISER_OP.match(node.op) for node in nodes):
        return True
    writes = any(WRITE_OP.match(node.op) for node in nodes)
    return writes and _has_gradient([*nodes, *computed_from(op.inputs)])


def _is_handwritten_update(write: tf.Operation) -> bool:
    """Whether a write computes a variable from its own value and a gradient or the data."""
    variable = written_variable(write)
    behind = written_from(write)
    if (variable in behind or write.type.startswith("AssignSub")) and _has_gradient(behind):
        return True
    read = [op for op in behind if op.type in VARIABLES]
    weights = variables_in(write.graph, "trainable_variables") if read else {}
    if variable.name not in weights:
        return False
    if variable in behind and any(map(_reads_data, behind)):
        return True
    # A sparse Adam's gradient reaches the weight only through its moment variables.
    users = (user for op in read if op.name not in weights for user in op.outputs[0].consumers())
    return any(WRITE_OP.match(user.type) and _has_gradient(written_from(user)) for user in users)


def _has_gradient(nodes: Iterable[tf.Operation | tf.NodeDef]) -> bool:
    return any(GRADIENT_NAME.search(node.name) for node in nodes)


def _reads_data(op: tf.Operation) -> bool:
    """Whether an op reads a batch. Data that is a constant shows by the sum over its rows."""
    if op.type in (*PLACEHOLDERS, "Mean", "Sum"):
        return True
    return bool(BATCH_SOURCE.match(op.type) or HEAVY_OP.search(op.type))
