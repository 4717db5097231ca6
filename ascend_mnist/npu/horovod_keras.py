"""Horovod's Keras callbacks. They are apart from the ops, because they import Keras."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist.npu.horovod import allreduce, broadcast_variables
from ascend_mnist.npu.ranks import size

__all__ = ["BroadcastGlobalVariablesCallback", "MetricAverageCallback"]


class BroadcastGlobalVariablesCallback(tf.keras.callbacks.Callback):
    """Broadcasts all state before the first step of `fit`."""

    def __init__(self, root_rank: int = 0, device: str = "") -> None:
        super().__init__()
        self.root_rank = root_rank

    def on_train_begin(self, logs: Any = None) -> None:
        if size() == 1 or tf.executing_eagerly():  # eager training is reported at its first step
            return
        self.model._make_train_function()  # this makes the optimiser's variables
        session = _session_of(self.model)  # and this initialises them
        with session.graph.as_default():
            variables = tf.global_variables()
            # Keras initialises only its own variables, and the graph may hold others.
            have_values = session.run(list(map(tf.is_variable_initialized, variables)))
            ready = [variable for variable, has_value in zip(variables, have_values) if has_value]
            session.run(broadcast_variables(ready, self.root_rank))


class MetricAverageCallback(tf.keras.callbacks.Callback):
    """Averages each epoch's metrics over all ranks, so that later callbacks act alike on each."""

    def __init__(self, device: str = "") -> None:
        super().__init__()
        self._ops: dict[tuple[tf.Graph, int], tuple[tf.Tensor, tf.Tensor]] = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if size() == 1 or tf.executing_eagerly() or not logs:
            return
        names = sorted(name for name in logs if np.ndim(logs[name]) == 0)
        session = _session_of(self.model)
        key = (session.graph, len(names))
        if key not in self._ops:
            with session.graph.as_default():
                values = tf.placeholder(tf.float32, [len(names)])
                self._ops[key] = values, allreduce(values)
        values, means = self._ops[key]
        logs.update(zip(names, session.run(means, {values: [logs[name] for name in names]})))


def _session_of(model: Any) -> tf.Session:
    """Returns the session of a model's Keras. Standalone Keras keeps its own."""
    owners = [base.__module__ for base in type(model).__mro__ if base.__name__ == "Model"]
    package = owners[-1].rpartition(".engine.")[0]
    return importlib.import_module(f"{package}.backend").get_session()
