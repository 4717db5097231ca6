"""What each of the adapters' names does in a rehearsal. The names and arguments are Huawei's.

Settings for the card are accepted and have no effect. Collective ops go through horovod.py,
so that a rehearsal of several cards checks them.
"""

from __future__ import annotations

import contextlib
import importlib
import inspect
import types
from typing import Any, Callable

import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

from ascend_mnist.npu import horovod, ranks
from ascend_mnist.runtime.session import adapter_options

# The modules that Huawei's npu_init imports, on which scripts rely after `import *`.
_MODULES = {
    "os": "os",
    "config_pb2": "tensorflow.core.protobuf.config_pb2",
    "rewriter_config_pb2": "tensorflow.core.protobuf.rewriter_config_pb2",
    "session": "tensorflow.python.client.session",
    "session_run_hook": "tensorflow.python.training.session_run_hook",
    "backend": "tensorflow.python.keras.backend",
}


def find(name: str, module: str) -> Any:
    """Returns the equivalent that `module` offers under this name."""
    if name == "tf":
        return tf if module.startswith("npu_device") else importlib.import_module("tensorflow")
    return importlib.import_module(_MODULES[name]) if name in _MODULES else globals()[name]


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _no_op(name: str | None = None) -> tf.Operation:
    return tf.no_op(name)


def _no_scope() -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


class _Settings:
    """Takes any arguments, and has any attribute."""

    __init__ = _nothing

    def __getattr__(self, name: str) -> _Settings:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, _Settings())


# ---- Sessions

DumpConfig = ProfilingConfig = MemoryConfig = DynamicInputConfig = global_options = _Settings
set_split_strategy_by_idx = set_split_strategy_by_size = set_npu_loop_size = _nothing
without_npu_compile_scope = keep_dtype_scope = _no_scope
initialize_system = shutdown_system = _no_op
enable_v1 = tf.disable_v2_behavior


def npu_config_proto(config_proto: Any = None) -> tf.ConfigProto:
    """Scripts go on to edit the NpuOptimizer entry, which plain TensorFlow ignores."""
    config = config_proto if isinstance(config_proto, tf.ConfigProto) else tf.ConfigProto()
    adapter_options(config)
    config.graph_options.rewrite_options.remapping = RewriterConfig.OFF
    config.allow_soft_placement = True
    return config


def npu_graph_options(graph_options: Any = None) -> tf.GraphOptions:
    return graph_options or tf.GraphOptions()


def npu_optimizer_options(optimizer_options: Any = None) -> tf.OptimizerOptions:
    return optimizer_options or tf.OptimizerOptions()


def set_keras_session_npu_config(config: Any = None) -> tf.Session:
    session = tf.Session(config=npu_config_proto(config))
    tf.keras.backend.set_session(session)
    return session


def npu_clear_session(config: Any = None) -> None:
    tf.keras.backend.clear_session()
    set_keras_session_npu_config(config)


def init_resource(config: Any = None) -> tuple[tf.Session, tf.Operation]:
    return tf.Session(config=npu_config_proto(config)), tf.no_op()


shutdown_resource = _nothing


def close_session(sess: tf.Session) -> None:
    sess.close()


def set_iteration_per_loop(sess: Any, train_op: Any, iterations_per_loop: int = 1) -> Any:
    """Each call of the session stays one step."""
    return train_op


def set_graph_exec_config(fetch: Any, *_: Any, **__: Any) -> Any:
    return fetch


def open_device(device_id: int | None = None) -> Any:
    return types.SimpleNamespace(as_default=_no_scope)


# ---- Ops


def dropout(
    x: Any, keep_prob: Any, noise_shape: Any = None, seed: Any = None, name: Any = None
) -> tf.Tensor:
    return tf.nn.dropout(x, rate=1 - keep_prob, noise_shape=noise_shape, seed=seed, name=name)


def drop_out_gen_mask(
    shape: Any, prob: Any, seed: int = 0, seed2: int = 0, name: Any = None
) -> tf.Tensor:
    """`prob` is the share to keep."""
    return tf.less(tf.random.uniform(shape, seed=seed2 or None), tf.cast(prob, tf.float32), name)


def drop_out_do_mask(x: Any, mask: Any, keep_prob: Any, name: Any = None) -> tf.Tensor:
    return tf.multiply(x / keep_prob, tf.cast(mask, x.dtype), name)


def gelu(x: Any, name: str | None = None) -> tf.Tensor:
    """The approximation with tanh, as on the card."""
    return tf.multiply(x / 2, 1 + tf.tanh(0.7978845608 * (x + 0.044715 * x * x * x)), name)


# ---- Loss scales, which float32 does not need


class FixedLossScaleManager:
    def __init__(self, loss_scale: float, enable_overflow_check: bool = True) -> None:
        self._scale = tf.constant(loss_scale, tf.float32, name="loss_scale")  # fetched by name

    def get_loss_scale(self) -> tf.Tensor:
        return self._scale


class ExponentialUpdateLossScaleManager(FixedLossScaleManager):
    def __init__(self, init_loss_scale: float, *_: Any, **__: Any) -> None:
        super().__init__(init_loss_scale)


def NPULossScaleOptimizer(opt: Any, loss_scale_manager: Any, is_distributed: bool = False) -> Any:
    tf.constant(True, name="overflow_status_reduce_all")  # fetched by name: "no overflow"
    return opt


def NpuLossScaleOptimizer(inner_optimizer: Any, *arguments: Any, **keywords: Any) -> Any:
    wrapper = importlib.import_module("tensorflow").keras.mixed_precision.LossScaleOptimizer
    return wrapper(inner_optimizer, *arguments, **keywords)


# ---- Several cards


def _of_any_group(function: Callable[[], int]) -> Callable[..., int]:
    return lambda group="": function()


get_rank_id, get_rank_size = _of_any_group(ranks.rank), _of_any_group(ranks.size)
get_local_rank_id = _of_any_group(ranks.local_rank)
get_local_rank_size = _of_any_group(ranks.local_size)


def NPUDistributedOptimizer(optimizer: Any, *_: Any, **__: Any) -> Any:
    return horovod.DistributedOptimizer(optimizer)


KerasDistributeOptimizer = npu_distributed_optimizer_wrapper = NPUDistributedOptimizer


def NPUOptimizer(
    opt: Any, loss_scale_manager: Any = None, is_distributed: bool = False, *_: Any, **__: Any
) -> Any:
    return NPUDistributedOptimizer(opt) if is_distributed else opt


def allreduce(tensor: Any, average: bool = True) -> Any:
    return horovod.allreduce(tensor, average=average)


def hccl_allreduce(tensor: Any, reduction: str, *_: Any, **__: Any) -> Any:
    return horovod.allreduce(tensor, op=reduction)


def npu_allreduce(values: Any, reduction: str = "mean", *_: Any, **__: Any) -> Any:
    return tf.nest.map_structure(lambda value: hccl_allreduce(value, reduction), values)


def allgather(tensor: Any, rank_size: int, *_: Any, **__: Any) -> tf.Tensor:
    return horovod.allgather(tensor)


def broadcast(tensor: Any, root_rank: int, *_: Any, **__: Any) -> list[tf.Tensor]:
    """Takes and returns a list."""
    return [horovod.broadcast(each, root_rank) for each in tensor]


broadcast_variables = _nothing  # for eager code, which a rehearsal does not watch


def shard_and_rebatch_dataset(dataset: Any, global_bs: int) -> tuple[Any, int]:
    return dataset.shard(get_rank_size(), get_rank_id()), global_bs // get_rank_size()


class NPUBroadcastGlobalVariablesHook(tf.train.SessionRunHook):
    """Like Huawei's, it sends only the trainable variables."""

    def __init__(self, root_rank: int = 0, index: int | None = None) -> None:
        self._root_rank = root_rank

    def begin(self) -> None:
        self._op = horovod.broadcast_variables(tf.trainable_variables(), self._root_rank)

    def after_create_session(self, session: tf.Session, coord: Any) -> None:
        session.run(self._op)


def NPUBroadcastGlobalVariablesCallback(root_rank: int) -> Any:
    from ascend_mnist.npu import horovod_keras  # late, as it imports Keras

    return horovod_keras.BroadcastGlobalVariablesCallback(root_rank)


def npu_hooks_append(hooks_list: Any = ()) -> list[Any]:
    hooks = hooks_list if isinstance(hooks_list, list) else []
    hooks.append(NPUBroadcastGlobalVariablesHook(0))
    return hooks


def npu_callbacks_append(callbacks_list: Any = ()) -> list[Any]:
    callbacks = callbacks_list if isinstance(callbacks_list, list) else []
    callbacks.append(NPUBroadcastGlobalVariablesCallback(0))
    return callbacks


# ---- Estimators. The newest TensorFlow has none, and then these fail only when they are used.

_estimator = getattr(tf, "estimator", None)
NPUCheckpointSaverHook = tf.train.CheckpointSaverHook


class NpuEmptyHook(tf.train.SessionRunHook):
    __init__ = _nothing


SetIterationsVarHook = NpuEmptyHook


def npu_run_config_init(run_config: Any = None) -> Any:
    config = (
        run_config if isinstance(run_config, tf.estimator.RunConfig) else tf.estimator.RunConfig()
    )
    return config.replace(session_config=npu_config_proto(config.session_config))


def NPUEstimatorSpec(*arguments: Any, host_call: Any = None, **keywords: Any) -> Any:
    return tf.estimator.EstimatorSpec(*arguments, **keywords)


class NPURunConfig(getattr(_estimator, "RunConfig", object)):  # type: ignore[misc]
    def __init__(
        self,
        iterations_per_loop: int = 1,
        profiling_config: Any = None,
        model_dir: Any = None,
        **keywords: Any,
    ) -> None:
        known = inspect.signature(tf.estimator.RunConfig).parameters
        plain = {
            name: keywords[name] for name in keywords if name in known and "distribute" not in name
        }
        plain["session_config"] = config = npu_config_proto(keywords.get("session_config"))
        if keywords.get("mix_compile_mode"):  # the one setting that changes a rehearsal's verdict
            adapter_options(config)["mix_compile_mode"].b = True
        super().__init__(model_dir, **{"save_summary_steps": 0, **plain})
        self.iterations_per_loop = iterations_per_loop


class NPUEstimator(getattr(_estimator, "Estimator", object)):  # type: ignore[misc]
    def __init__(
        self,
        model_fn: Any = None,
        model_dir: Any = None,
        config: Any = None,
        params: Any = None,
        job_start_file: str = "",
        warm_start_from: Any = None,
    ) -> None:
        if not isinstance(config, NPURunConfig):
            raise ValueError("NPUEstimator needs an NPURunConfig as its config.")
        super().__init__(model_fn, model_dir, config, params, warm_start_from)
        plain_train = super().train

        def train(input_fn: Any, hooks: Any = None, *arguments: Any, **keywords: Any) -> Any:
            return plain_train(input_fn, npu_hooks_append([*(hooks or ())]), *arguments, **keywords)

        self.train = train  # Estimator refuses a subclass that overrides it
