"""What npu_bridge and npu_device do to a session, as far as their source shows.

It all runs on the CPU. At exit it writes what it saw of each session to $STANDIN_LOG.
"""

import atexit
import json
import os

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf import text_format

PRECISIONS = (b"allow_fp32_to_fp16", b"force_fp16", b"must_keep_origin_dtype")
PRECISIONS += (b"allow_mix_precision",)
HOST_OPS = ("_Arg", "_Retval", "_Send", "_Recv")
sessions = []


def load_native_library():
    """The real cause is only printed."""
    if os.environ.get("STANDIN_BROKEN"):
        print("libge_runner.so: cannot open shared object file")
        raise ImportError("cannot import name 'npu_bridge_handle'")


def npu_config_proto(config):
    rewrites = config.graph_options.rewrite_options
    if not any(entry.name == "NpuOptimizer" for entry in rewrites.custom_optimizers):
        rewrites.custom_optimizers.add(name="NpuOptimizer")
        rewrites.memory_optimization = 2
    rewrites.remapping = 2
    config.allow_soft_placement = True
    config.graph_options.optimizer_options.global_jit_level = tf.OptimizerOptions.OFF
    return config


def wrap_sessions():
    """From here on, every session is an NPU session unless it opts out."""
    open_session, run, close = tf.Session.__init__, tf.Session.run, tf.Session.close

    def new_open(self, target="", graph=None, config=None):
        given = text_format.MessageToString(config or tf.ConfigProto())
        config = npu_config_proto(config or tf.ConfigProto())
        options = config.graph_options.rewrite_options.custom_optimizers[0].parameter_map
        on_npu = "use_off_line" not in options or options["use_off_line"].b
        is_bad_mode = "precision_mode" in options and options["precision_mode"].s not in PRECISIONS
        if on_npu and (is_bad_mode or not os.environ.get("ASCEND_DEVICE_ID", "0").isdigit()):
            os.abort()
        self.seen = {"on_npu": on_npu, "config": given, "closed": False, "shapes": {}, "ops": []}
        sessions.append(self.seen)
        open_session(self, target, graph, config)

    def new_run(self, fetches, feed_dict=None, options=None, run_metadata=None):
        for tensor, value in (feed_dict or {}).items():
            shapes = self.seen["shapes"].setdefault(getattr(tensor, "name", tensor), [])
            if np.shape(value) not in shapes:
                shapes.append(np.shape(value))
        result = run(self, fetches, feed_dict, options, run_metadata)
        if run_metadata is not None and self.seen["on_npu"]:
            self.seen["ops"] = sorted({op.type for op in self.graph.get_operations()})
            if os.environ.get("ASCEND_OPP_PATH"):  # without its list of ops it offloads nothing
                offload(run_metadata.partition_graphs)
        return result

    def new_close(self):
        self.seen["closed"] = True
        close(self)

    tf.Session.__init__, tf.Session.run, tf.Session.close = new_open, new_run, new_close
    tf.Session.__del__ = lambda self: close(self)  # being collected is not being closed
    atexit.register(write_log)


def offload(partition_graphs):
    for graph in partition_graphs:
        kept = [tf.NodeDef(name=n.name, op=n.op) for n in graph.node if n.op in HOST_OPS]
        graph.Clear()
        graph.node.extend([*kept, tf.NodeDef(name="GeOp1_0", op="GeOp")])


def write_log():
    with open(os.environ["STANDIN_LOG"], "w") as log:
        json.dump(sessions, log)
