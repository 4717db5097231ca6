"""Lets a rehearsal import npu_bridge, npu_device and hccl, for scripts that are already ported.

The modules hold the CPU equivalents in equivalents.py. They cover the names that the scripts of
Huawei's ModelZoo use most. Any other name can be imported, and raises an error when it is used.
"""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import sys
import types
from typing import Any, NoReturn

from ascend_mnist.errors import InputError
from ascend_mnist.runtime.device import REHEARSED

_PACKAGES = ("npu_bridge", "npu_device", "hccl")
_RANKS = "get_rank_id get_rank_size get_local_rank_id get_local_rank_size"
_SPLITS = "set_split_strategy_by_idx set_split_strategy_by_size"
_CONFIGS = "NPURunConfig DumpConfig ProfilingConfig MemoryConfig DynamicInputConfig"
_OPTIMISERS = """NPUDistributedOptimizer KerasDistributeOptimizer NPUOptimizer npu_allreduce
    npu_distributed_optimizer_wrapper"""
_SCALES = "FixedLossScaleManager ExponentialUpdateLossScaleManager"
_HOOKS = "NPUBroadcastGlobalVariablesHook NPUCheckpointSaverHook SetIterationsVarHook"
# Each module's names. `a=b` is the equivalent b under the name a. npu_device.compat.v1 has the
# same modules as npu_bridge.
_MODULES = {
    "hccl.manage.api": _RANKS,
    "hccl.split.api": _SPLITS,
    "npu_bridge.estimator.npu_ops": "dropout initialize_system shutdown_system",
    "npu_bridge.estimator.npu_unary_ops.npu_unary_ops": "gelu",
    "npu_bridge.estimator.npu.npu_callbacks": "NPUBroadcastGlobalVariablesCallback",
    "npu_bridge.estimator.npu.npu_config": _CONFIGS,
    "npu_bridge.estimator.npu.npu_estimator": f"NPUEstimator NPUEstimatorSpec {_CONFIGS}",
    "npu_bridge.estimator.npu.npu_hook": _HOOKS,
    "npu_bridge.estimator.npu.npu_loss_scale_manager": _SCALES,
    "npu_bridge.estimator.npu.npu_loss_scale_optimizer": "NPULossScaleOptimizer",
    "npu_bridge.estimator.npu.npu_optimizer": f"{_OPTIMISERS} allreduce",
    "npu_bridge.estimator.npu.npu_scope": "without_npu_compile_scope keep_dtype_scope",
    "npu_bridge.estimator.npu.util": "set_iteration_per_loop set_graph_exec_config",
    "npu_bridge.hccl.hccl_ops": "allreduce=hccl_allreduce allgather broadcast",
    "npu_bridge.npu_init": f"""{_RANKS} {_SPLITS} {_CONFIGS} {_OPTIMISERS} {_SCALES} {_HOOKS}
        NPUEstimator NPUEstimatorSpec NPULossScaleOptimizer NPUBroadcastGlobalVariablesCallback
        npu_config_proto npu_graph_options npu_optimizer_options npu_run_config_init
        set_keras_session_npu_config npu_clear_session init_resource shutdown_resource
        close_session npu_hooks_append npu_callbacks_append NpuEmptyHook
        npu_tf_optimizer=NPUDistributedOptimizer npu_keras_optimizer=NPUDistributedOptimizer
        get_npu_rank_id=get_rank_id get_npu_rank_size=get_rank_size
        get_npu_local_rank_id=get_local_rank_id get_npu_local_rank_size=get_local_rank_size
        os tf session session_run_hook backend config_pb2 rewriter_config_pb2 RewriterConfig""",
    "npu_device": "open=open_device global_options set_npu_loop_size keep_dtype_scope",
    "npu_device.compat": "enable_v1",
    "npu_device.distribute": """all_reduce=npu_allreduce broadcast=broadcast_variables
        npu_distributed_keras_optimizer_wrapper=NPUDistributedOptimizer
        shard_and_rebatch_dataset""",
    "npu_device.gen_npu_ops": """drop_out_gen_mask drop_out_gen_mask_v3=drop_out_gen_mask
        drop_out_do_mask drop_out_do_mask_v3=drop_out_do_mask""",
    "npu_device.ops": "gelu",
    "npu_device.train.optimizer": "NpuLossScaleOptimizer",
}
# What `from npu_bridge.npu_init import *` gives besides: modules, and names with no equivalent.
_MODULES_IN_NPU_INIT = {
    name.rpartition(".")[2]: name
    for name in _MODULES
    if name.endswith((".npu_ops", ".npu_unary_ops", ".npu_scope", ".util", ".hccl_ops"))
}
_MISSING_IN_NPU_INIT = """keras_to_npu npu_rnn npu_strategy npu_plugin npu_cpu_ops profiler
    NPUOutputTensorHook TellMeStepOrLossHook create_group destroy_group scoped_graph_manager
    get_world_rank_from_group_rank get_group_rank_from_world_rank"""


def install() -> None:
    """Hides any real adapter too, since importing that would move every session to the NPU."""
    sys.meta_path.insert(0, _Importer())


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in _PACKAGES:
            return None
        return importlib.machinery.ModuleSpec(name, self, origin=REHEARSED, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        name = _table_name(module.__name__)
        names = [word.partition("=")[0] for word in _MODULES.get(name, "").split()]
        if name == "npu_bridge.npu_init":
            names += [*_MODULES_IN_NPU_INIT, *_MISSING_IN_NPU_INIT.split()]
        vars(module)["__all__"] = names


class _Module(types.ModuleType):
    """A name with no equivalent is a module too, so that only calling it fails."""

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = _table_name(self.__name__)
        for word in _MODULES.get(name, "").split():
            if word.partition("=")[0] == attribute:
                equivalents = importlib.import_module(f"{__name__}.equivalents")
                return equivalents.find(word.rpartition("=")[2], self.__name__)
        if name == "npu_bridge.npu_init" and attribute in _MODULES_IN_NPU_INIT:
            return importlib.import_module(_MODULES_IN_NPU_INIT[attribute])
        return importlib.import_module(f"{self.__name__}.{attribute}")

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"A rehearsal has no CPU equivalent of {self.__name__}.\n"
            "Use TensorFlow's own op while you rehearse, or run this script on a card."
        )

    __mro_entries__ = __call__  # as a base class


def _table_name(module: str) -> str:
    module = module.replace("npu_device.npu_device", "npu_device")
    return module.replace("npu_device.compat.v1", "npu_bridge")
