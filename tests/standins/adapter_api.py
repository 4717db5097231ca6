"""What `from npu_bridge.npu_init import *` gives a script, on top of adapter.py."""

import os

import adapter_hccl as hccl_ops
import tensorflow.compat.v1 as tf
from adapter import npu_config_proto as npu_config_proto


def set_keras_session_npu_config(config=None):
    session = tf.Session(config=npu_config_proto(config))
    tf.keras.backend.set_session(session)
    return session


def npu_distributed_optimizer_wrapper(optimizer):
    compute_gradients = optimizer.compute_gradients
    size = int(os.environ.get("RANK_SIZE", "1"))

    def reduced(*args, **kwargs):
        assert os.environ.get("JOB_ID"), "'NoneType' object has no attribute '_rank_size'"
        pairs = compute_gradients(*args, **kwargs)
        return [(hccl_ops.allreduce(gradient, "sum") / size, weight) for gradient, weight in pairs]

    if size > 1:
        optimizer.compute_gradients = reduced
    return optimizer


if hasattr(tf, "estimator"):  # the newest TensorFlow has none

    class NPURunConfig(tf.estimator.RunConfig):
        def __init__(self, iterations_per_loop=1, precision_mode=None, **keywords):
            super().__init__(**{"save_summary_steps": 0, **keywords})
            self.iterations_per_loop = iterations_per_loop
            self.precision_mode = precision_mode

    class NPUEstimator(tf.estimator.Estimator):
        def __init__(self, model_fn=None, model_dir=None, config=None, params=None):
            if not isinstance(config, NPURunConfig):
                raise ValueError("config must be an NPURunConfig")
            if "JOB_ID" not in os.environ:
                raise ValueError("JOB_ID is not set")
            session_config = config.session_config or tf.ConfigProto()
            rewrites = session_config.graph_options.rewrite_options
            options = rewrites.custom_optimizers.add(name="NpuOptimizer").parameter_map
            options["enable_data_pre_proc"].b = True
            options["iterations_per_loop"].i = config.iterations_per_loop
            if config.precision_mode:
                options["precision_mode"].s = config.precision_mode.encode()
            config = config.replace(session_config=session_config)
            super().__init__(model_fn, model_dir, config, params)
