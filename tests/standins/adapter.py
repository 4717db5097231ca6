"""What the native part of npu_bridge and npu_device does to a session, as far as is documented.

It all runs on the CPU. At exit it writes what rank 0 saw of each session to $STANDIN_LOG.
$STANDIN_FAULT can be `broken` (the library does not load), `no_card` or `card_fails`.
"""

import atexit
import functools
import json
import os
import resource
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from adapter_hccl import RANK
from google.protobuf import text_format
from tensorflow.python.client.session import BaseSession

FAULT = os.environ.get("STANDIN_FAULT")
PRECISIONS = b"""allow_fp32_to_fp16 force_fp16 must_keep_origin_dtype allow_mix_precision
    allow_mix_precision_fp16 allow_mix_precision_bf16 allow_fp32_to_bf16 force_fp32
    cube_fp16in_fp32out""".split()
CARD_FAILURE = "[GEOP] GeOp1_0 failed\nError Message is : \nEL0004: Failed to allocate memory."
sessions = []


def load_native_library():
    """The real cause is only printed."""
    if FAULT == "broken":
        print("libge_runner.so: cannot open shared object file")
        raise ImportError("cannot import name 'npu_bridge_handle'")


def npu_config_proto(config_proto=None):
    config = config_proto if isinstance(config_proto, tf.ConfigProto) else tf.ConfigProto()
    rewrites = config.graph_options.rewrite_options
    if not any(entry.name == "NpuOptimizer" for entry in rewrites.custom_optimizers):
        rewrites.custom_optimizers.add(name="NpuOptimizer")
        rewrites.memory_optimization = 2
    rewrites.remapping = 2
    config.allow_soft_placement = True
    config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.OFF
    return config


def wrap_session_constructors():
    """As npu_init: every session gets the entry, in the caller's own config object."""

    def wrapped(original):
        def wrapper(self, *args, **kwargs):
            config = args[2] if len(args) > 2 else kwargs.get("config") or tf.ConfigProto()
            self.given_config = text_format.MessageToString(config)  # fails on a positional None
            original(self, *args[:2], **{**kwargs, "config": npu_config_proto(config)})

        return wrapper

    for session_class in (tf.Session, tf.InteractiveSession):
        session_class.__init__ = wrapped(session_class.__init__)


@functools.lru_cache(maxsize=None)
def register_graph_passes():
    """From here on, a session whose config asks for it is offloaded."""
    open_session, run, close = BaseSession.__init__, BaseSession.run, BaseSession.close
    call = BaseSession._Callable.__call__

    def new_open(self, target="", graph=None, config=None):
        if config is not None and RANK is not None:
            # Each stand-in collective holds a thread while it waits for the other ranks.
            config = tf.ConfigProto.FromString(config.SerializeToString())
            config.use_per_session_threads, config.inter_op_parallelism_threads = True, 64
        open_session(self, target, graph, config)
        self.seen = {
            "on_npu": asks_for_npu(self._config),
            "config": getattr(self, "given_config", ""),
            "closed": False,
            "traced": 0,
            "shapes": {},
            "ops": [],
        }
        sessions.append(self.seen)

    def new_run(self, fetches, feed_dict=None, *, options=None, run_metadata=None):
        for tensor, value in (feed_dict or {}).items():
            shapes = self.seen["shapes"].setdefault(str(getattr(tensor, "name", tensor)), [])
            if np.shape(value) not in shapes:
                shapes.append(np.shape(value))
        return on_card(
            self, run_metadata, lambda: run(self, fetches, feed_dict, options, run_metadata)
        )

    def new_call(self, *args, **kwargs):
        return on_card(
            self._session, kwargs.get("run_metadata"), lambda: call(self, *args, **kwargs)
        )

    def new_close(self):
        self.seen["closed"] = True
        close(self)

    BaseSession.__init__, BaseSession.run, BaseSession.close = new_open, new_run, new_close
    BaseSession._Callable.__call__ = new_call
    if RANK in (None, "0"):
        atexit.register(lambda: Path(os.environ["STANDIN_LOG"]).write_text(json.dumps(sessions)))


def asks_for_npu(config):
    entries = config.graph_options.rewrite_options.custom_optimizers
    for options in (entry.parameter_map for entry in entries if entry.name == "NpuOptimizer"):
        if "precision_mode" in options:
            assert options["precision_mode"].s in PRECISIONS
            assert "precision_mode_v2" not in options
        return "use_off_line" not in options or options["use_off_line"].b
    return False


def on_card(session, run_metadata, run):
    if not session.seen["on_npu"]:
        return run()
    if FAULT == "no_card" or not os.environ.get("ASCEND_DEVICE_ID", "0").isdigit():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    if FAULT == "card_fails":
        raise tf.errors.InternalError(None, None, CARD_FAILURE)
    result = run()
    if run_metadata is not None and run_metadata.partition_graphs:
        session.seen["traced"] += 1
        session.seen["ops"] = sorted({op.type for op in session.graph.get_operations()})
        offload(run_metadata.partition_graphs)
    return result


def offload(partition_graphs):
    """One GeOp replaces the ops on CANN's list. With no list, nothing is offloaded."""
    opp = Path(os.environ.get("ASCEND_OPP_PATH", "/usr/local/Ascend/opp"))
    path = opp / "built-in/framework/tensorflow/npu_supported_ops.json"
    listed = json.loads(path.read_text()) if path.exists() else {}
    for graph in partition_graphs:
        kept = [tf.NodeDef(name=n.name, op=n.op) for n in graph.node if n.op not in listed]
        if len(kept) < len(graph.node):
            graph.Clear()
            graph.node.extend([*kept, tf.NodeDef(name="GeOp1_0", op="GeOp")])
