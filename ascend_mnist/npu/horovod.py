"""Horovod's collectives, optimiser and hook.

Horovod's `device_dense` and `device_sparse` arguments choose a GPU, and are ignored.
"""

from __future__ import annotations

from typing import Any, Callable, Iterable

import tensorflow.compat.v1 as tf

from ascend_mnist.errors import InputError
from ascend_mnist.npu import hccl
from ascend_mnist.npu.api import device_of_rank
from ascend_mnist.npu.ranks import size

Average, Sum, Min, Max, Product = "mean", "sum", "min", "max", "prod"


class Compression:
    """The type in which floating-point values travel between cards."""

    none = None
    fp16 = tf.float16


def allreduce(
    tensor: Any,
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: tf.DType | None = Compression.none,
    op: str | None = None,
    name: str | None = None,
) -> Any:
    """Returns the mean of a tensor over all ranks, or the reduction that `op` names."""
    if op is None:
        op = Average if average is None or average else Sum
    is_sparse = isinstance(tensor, tf.IndexedSlices)
    if op not in ((Average, Sum) if is_sparse else (Average, Sum, Min, Max, Product)):
        raise InputError(
            f"op is {op!r}. It takes Average or Sum, and for a dense tensor Min, Max or Product."
        )
    if size() == 1:
        return tensor if is_sparse else tf.convert_to_tensor(tensor)
    with tf.name_scope(name or "allreduce"):
        if is_sparse:
            values = allgather(tensor.values / size() if op == Average else tensor.values)
            return tf.IndexedSlices(values, allgather(tensor.indices), tensor.dense_shape)
        if isinstance(tensor, tf.Variable):
            # HCCL refuses an input straight from a variable, and an Identity would be pruned.
            tensor = tf.maximum(tensor, tensor.dtype.base_dtype.min)
        tensor = tf.convert_to_tensor(tensor)
        dtype = tensor.dtype.base_dtype
        sent = tf.cast(tensor, compression) if compression and dtype.is_floating else tensor
        total = tf.cast(hccl.allreduce(sent, Sum if op == Average else op, device_of_rank()), dtype)
        if op != Average:
            return total
        return total / size() if dtype.is_floating else total // size()


def allgather(tensor: Any, name: str | None = None) -> tf.Tensor:
    """Joins every rank's tensor along the first axis. HCCL needs the same shape on each."""
    with tf.name_scope(name or "allgather"):
        tensor = tf.convert_to_tensor(tensor)
        return tensor if size() == 1 else hccl.allgather(tensor, device_of_rank())


def broadcast(tensor: Any, root_rank: int, name: str | None = None) -> tf.Tensor:
    """Returns the value that a tensor has on `root_rank`."""
    with tf.name_scope(name or "broadcast"):
        return _broadcast(tf.convert_to_tensor(tensor), root_rank, fuse=False)


def broadcast_variables(variables: Iterable[tf.Variable], root_rank: int) -> tf.Operation:
    """Returns an op that gives the variables the values that they have on `root_rank`."""
    if size() == 1:
        return tf.no_op()
    with tf.name_scope("broadcast"):
        return tf.group(
            [
                variable.assign(_broadcast(tf.convert_to_tensor(variable), root_rank, fuse=True))
                for variable in variables
                if variable.dtype.base_dtype != tf.string  # no card has strings
            ]
        )


def broadcast_global_variables(root_rank: int = 0) -> tf.Operation:
    """Returns an op that copies all state: weights, optimiser slots and batch norm statistics.

    Build it after the optimiser, and run it after initialising or restoring.
    """
    return broadcast_variables(tf.global_variables(), root_rank)


def _broadcast(tensor: tf.Tensor, root_rank: int, fuse: bool) -> tf.Tensor:
    if size() == 1:
        return tensor
    if not 0 <= root_rank < size():
        raise InputError(f"root_rank is {root_rank}, but the ranks are 0 to {size() - 1}.")
    if tensor.dtype.is_bool:  # HCCL has no such type
        return tf.cast(_broadcast(tf.cast(tensor, tf.int32), root_rank, fuse), tf.bool)
    return hccl.broadcast(tensor, root_rank, device_of_rank(), fuse)


class BroadcastGlobalVariablesHook(tf.train.SessionRunHook):
    """Broadcasts all state when an Estimator or a MonitoredSession opens its session."""

    def __init__(self, root_rank: int = 0, device: str = "") -> None:
        self.root_rank = root_rank

    def begin(self) -> None:
        self._broadcast = broadcast_global_variables(self.root_rank)

    def after_create_session(self, session: tf.Session, coord: Any) -> None:
        session.run(self._broadcast)


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    use_locking: bool = False,
    device_dense: str = "",
    device_sparse: str = "",
    compression: tf.DType | None = Compression.none,
    sparse_as_dense: bool = False,
    backward_passes_per_step: int = 1,
    op: str = Average,
    gradient_predivide_factor: float = 1.0,
) -> Any:
    """Makes a tf.train or Keras optimiser average its gradients over all ranks, and returns it.

    The optimiser is changed in place. Gradients are averaged as soon as it has computed them, so
    that clipping sees the average. If it computes none, `apply_gradients` averages what it gets.
    """
    if backward_passes_per_step != 1:
        raise InputError("backward_passes_per_step must be 1. Accumulate the gradients yourself.")
    if size() == 1:
        return optimizer
    if isinstance(optimizer, str):
        optimizer = tf.keras.optimizers.get(optimizer)
    has_computed = False

    def shared(gradient: Any) -> Any:
        if gradient is None:
            return None
        if sparse_as_dense:
            gradient = tf.convert_to_tensor(gradient)
        if gradient_predivide_factor == 1 or isinstance(gradient, tf.IndexedSlices):
            return allreduce(gradient, compression=compression, op=op)
        total = allreduce(gradient / gradient_predivide_factor, compression=compression, op=op)
        return total * gradient_predivide_factor

    def shared_pairs(pairs: Iterable[Any]) -> list[Any]:
        return [(shared(gradient), weight) for gradient, weight in pairs]

    def share_results(method_name: str, share: Callable[[Any], Any]) -> None:
        compute = getattr(optimizer, method_name, None)

        def compute_and_share(*args: Any, **kwargs: Any) -> Any:
            nonlocal has_computed
            has_computed = True
            return share(compute(*args, **kwargs))  # type: ignore[misc]

        if compute is not None:
            setattr(optimizer, method_name, compute_and_share)

    share_results("compute_gradients", shared_pairs)  # tf.train
    share_results("_compute_gradients", shared_pairs)  # Keras's minimize
    share_results("get_gradients", lambda gradients: list(map(shared, gradients)))  # Keras's fit
    apply = getattr(optimizer, "apply_gradients", None)

    def share_and_apply(grads_and_vars: Iterable[Any], *args: Any, **kwargs: Any) -> Any:
        pairs = grads_and_vars if has_computed else shared_pairs(grads_and_vars)
        return apply(pairs, *args, **kwargs)  # type: ignore[misc]

    if apply is not None:  # standalone Keras has none
        optimizer.apply_gradients = share_and_apply
    return optimizer
