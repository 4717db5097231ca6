"""Runs a frozen graph, again and again."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from ascend_mnist.npu.device import CPU, Device
from ascend_mnist.npu.proof import run_and_prove
from ascend_mnist.npu.session import open_session

BULK_BATCH_SIZE = 125  # small enough for the activations to stay in the cache


class FrozenGraph:
    """Call it with an array for each input, for a list of outputs. `with` closes its session.

    `seconds` limits each call on the CPU, for a graph whose loop may never end.
    """

    def __init__(
        self,
        graph_def: tf.GraphDef,
        inputs: str | Sequence[str],
        outputs: Sequence[str],
        device: Device = CPU,
        seconds: int | None = None,
    ) -> None:
        names = [inputs] if isinstance(inputs, str) else list(inputs)
        graph = tf.Graph()
        with graph.as_default():
            edges = [name if ":" in name else f"{name}:0" for name in (*names, *outputs)]
            tensors = tf.import_graph_def(graph_def, name="", return_elements=edges)
        self._inputs, self._outputs = tensors[: len(names)], tensors[len(names) :]
        self._dtypes = [tensor.dtype.as_numpy_dtype for tensor in self._inputs]
        self._device = device
        # An optimised session works in our own thread, where no deadline can stop it.
        self._session = open_session(graph, device, optimise=seconds is None)
        self.device_used: str | None = None  # on an NPU, known once the first call has proved it
        if device.adapter is None:
            self.device_used = "cpu"
            # `session.run` without its Python, which for one small image is a third of the time.
            options = CallableOptions(feed=edges[: len(names)], fetch=edges[len(names) :])
            options.run_options.timeout_in_ms = 1000 * (seconds or 0)
            self._run_on_cpu = self._session._make_callable_from_options(options)

    def __call__(self, *batch: np.ndarray) -> list[np.ndarray]:
        if self.device_used == "cpu":
            return list(self._run_on_cpu(*map(np.asarray, batch, self._dtypes)))
        feed = dict(zip(self._inputs, batch))
        if self.device_used is None:
            outputs, self.device_used = run_and_prove(
                self._session, self._outputs, feed, self._device
            )
            return list(outputs)
        return list(self._session.run(self._outputs, feed))

    def __enter__(self) -> FrozenGraph:
        return self

    def __exit__(self, *_: Any) -> None:
        self._session.close()


def in_fixed_batches(
    run: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, batch_size: int
) -> np.ndarray:
    """One result for each row. The last batch is padded, as a new shape makes an NPU recompile."""
    results = []
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        if len(batch) < batch_size:
            batch = np.resize(batch, (batch_size, *batch.shape[1:]))
        results.append(run(batch))
    return np.concatenate(results)[: len(rows)]
