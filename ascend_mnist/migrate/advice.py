"""The Python calls that an NPU does not take, from Huawei's API lists and restrictions."""

from __future__ import annotations

import re
from typing import Iterator

from ascend_mnist.migrate.findings import DOUBTFUL, NOTE, UNSUPPORTED, Finding
from ascend_mnist.migrate.names import Names
from ascend_mnist.migrate.script import Script, arguments, keyword_value, literal

EAGER = r"tf\.((contrib\.eager\.)?enable_eager_execution|enable_v2_behavior)"
_HOROVOD = r"horovod\.[\w.]*"
_NO_HOROVOD = "Horovod does not run on an NPU. Huawei's HCCL takes its place."
_SEVERAL_CARDS = (
    "For one card, remove it. For several, start one process for each card, wrap the optimiser in "
    "npu_distributed_optimizer_wrapper, and send the first weights with hccl_ops.broadcast."
)
_NO_FORK = "The adapter does not work in a forked process."
_HCCL = {
    "init": "npu_ops.initialize_system(), run once in a session",
    "shutdown": "npu_ops.shutdown_system()",
    "size": "hccl.manage.api.get_rank_size(), or the variable RANK_SIZE",
    "rank": "hccl.manage.api.get_rank_id(), or the variable RANK_ID",
    "local_size": "hccl.manage.api.get_local_rank_size()",
    "local_rank": "hccl.manage.api.get_local_rank_id(). ASCEND_DEVICE_ID picks the card",
    "DistributedOptimizer": "npu_distributed_optimizer_wrapper(optimizer)",
    "DistributedGradientTape": "npu_allreduce(gradients)",
    "allreduce": "hccl_ops.allreduce(tensor, 'sum'), or npu_allreduce for gradients",
    "allgather": "hccl_ops.allgather(tensor, rank_size)",
    "broadcast(_global_variables|_variables)?": "hccl_ops.broadcast(tensors, root_rank)",
    "BroadcastGlobalVariablesHook": "NPUBroadcastGlobalVariablesHook(root_rank, index)",
    "BroadcastGlobalVariablesCallback": "NPUBroadcastGlobalVariablesCallback(root_rank)",
}

# A pattern for the full name, the level, the reason and the remedy. The first match wins.
_ADVICE = (
    *(
        (rf"{_HOROVOD}\b{name}", UNSUPPORTED, _NO_HOROVOD, f"Use {counterpart}.")
        for name, counterpart in _HCCL.items()
    ),
    (_HOROVOD, UNSUPPORTED, _NO_HOROVOD, _SEVERAL_CARDS),
    (
        r"tf\.(contrib\.)?distribute\..*Strategy|(tf\.)?keras\.utils\..*multi_gpu_model"
        r"|tf\.train\.(replica_device_setter|Server|SyncReplicasOptimizer)|tf\.contrib\.nccl\..*"
        r"|tf\.config\.experimental_connect_to_\w+",
        UNSUPPORTED,
        "TensorFlow's own ways to use several devices do not reach NPUs. HCCL does that.",
        _SEVERAL_CARDS,
    ),
    (
        EAGER,
        UNSUPPORTED,
        "The adapter takes only graphs that run in a session, so eager code stays on the CPU.",
        "Remove it, and train with a Session, an Estimator, or Keras's compile and fit.",
    ),
    (
        r"tf\.(GradientTape|executing_eagerly|enable_tensor_equality|enable_v2_tensorshape"
        r"|config\.(experimental_)?run_functions_eagerly)",
        DOUBTFUL,
        "This belongs to eager code, and the adapter takes only graphs that run in a session.",
        "Remove it. For gradients, use an optimiser's minimize, or tf.gradients.",
    ),
    (
        r"tf\.(train\.((maybe_)?(shuffle_)?batch(_join)?|\w*input_producer|start_queue_runners"
        r"|(queue_runner\.)?(QueueRunner|add_queue_runner))|(io\.|queue\.)?\w*Queue"
        r"|(Identity|LMDB|WholeFile|TFRecord|TextLine|FixedLengthRecord)Reader)",
        UNSUPPORTED,
        "An NPU takes its input from placeholders or tf.data, and not from queues.",
        "Read the data with tf.data, and end with batch(size, drop_remainder=True).",
    ),
    (
        r"tf\.((dtypes\.)?(float64|double|complex(64|128)?)|to_double|to_complex\d+)",
        UNSUPPORTED,
        "An NPU has no float64 and no complex numbers.",
        "Use tf.float32. Keep the two parts of a complex number in two tensors.",
    ),
    (
        r"tf\.((math\.|debugging\.)?is_(finite|inf|nan)|train\.NanTensorHook)"
        r"|(tf\.)?keras\.callbacks\.TerminateOnNaN",
        UNSUPPORTED,
        "An original Ascend 910 has no NaN or infinity, so this test never fires.",
        "Fetch the loss, and test it with numpy.isfinite.",
    ),
    (
        r"tf\.contrib\.cudnn_rnn\.Cudnn(LSTM|GRU|RNN\w+)|(tf\.)?keras\.layers\.CuDNN\w+",
        UNSUPPORTED,
        "This layer runs only on an NVIDIA GPU.",
        "Use the plain LSTM or GRU layer.",
    ),
    (
        r"tf\.(contrib|estimator)\.tpu\.(TPUEstimator|CrossShardOptimizer)",
        DOUBTFUL,
        "This is for a TPU.",
        "Make sure that use_tpu is False, or use Estimator or NPUEstimator.",
    ),
    (
        r"tf\.(xla\.experimental\.\w+|config\.optimizer\.\w+)",
        UNSUPPORTED,
        "The adapter compiles the graph itself, without XLA or these options.",
        "Remove it.",
    ),
    (
        r"tf\.config\.(threading\.\w+|[gs]et_soft_device_placement"
        r"|experimental_list_devices|(experimental\.)?(\w+_devices|\w+_device_(policy|configuration)"
        r"|\w+_memory_growth|\w+_synchronous_execution|VirtualDeviceConfiguration))",
        UNSUPPORTED,
        "These settings are for GPUs and eager code. TensorFlow never lists an NPU as a device.",
        "Remove it. ASCEND_DEVICE_ID picks the card, and a ConfigProto sets the threads.",
    ),
    (
        r"tf\.test\.(is_gpu_available|gpu_device_name)",
        DOUBTFUL,
        "It finds no GPU on an NPU machine, so the script takes its path for the CPU.",
        "Check that this path is the one that you want.",
    ),
    (
        r"tf\.profiler\.(ProfileOptionBuilder|Profiler|advise|profile|write_op_log)",
        UNSUPPORTED,
        "TensorFlow's profiler cannot see inside the NPU.",
        "Remove it, and set the adapter's profiling_mode.",
    ),
    (
        r"tf\.train\.ChiefSessionCreator",
        UNSUPPORTED,
        "Huawei lists it as unsupported.",
        "Use tf.train.MonitoredTrainingSession.",
    ),
    (
        r"tf\.CriticalSection",
        UNSUPPORTED,
        "Huawei lists it as unsupported.",
        "Order the ops with tf.control_dependencies.",
    ),
    (
        r"multiprocessing\.(pool\.)?(Pool|Process)|os\.fork|concurrent\.futures\.ProcessPoolExecutor",
        DOUBTFUL,
        _NO_FORK,
        'Use multiprocessing.get_context("spawn"), or threads.',
    ),
    (
        r"tf\.(py_func|py_function|numpy_function)",
        NOTE,
        "Python code runs on the host. Inside the network, it cuts the NPU's graph in two.",
        "In an input pipeline, leave it. Elsewhere, use TensorFlow's ops.",
    ),
    (
        r"keras\.(models\.|engine\.\w+\.)?(Model|Sequential|load_model)",
        NOTE,
        "Huawei supports only tf.keras. use_npu() reaches standalone Keras's session as well.",
        "If it fails on the card, import from tensorflow.keras.",
    ),
)
_ANY_ADVICE = re.compile("|".join(f"(?:{pattern})" for pattern, *_ in _ADVICE))


def review_calls(script: Script, names: Names, uses_tensorflow: bool) -> Iterator[Finding]:
    for node, name in names.references(script):
        if _ANY_ADVICE.fullmatch(name):
            _, level, reason, remedy = next(a for a in _ADVICE if re.fullmatch(a[0], name))
            if uses_tensorflow or reason != _NO_FORK:
                yield Finding(script.name, node.lineno, level, name, reason, remedy)
    for call in script.calls:
        if literal(keyword_value(call, "use_multiprocessing")) is True:
            remedy = "Set it to False, which uses threads."
            yield Finding(
                script.name, call.lineno, DOUBTFUL, "use_multiprocessing", _NO_FORK, remedy
            )
        if names.full_name(script, call.func).startswith(("tf.", "keras.")):
            values = arguments(call)
            if any(literal(value) in ("float64", "double") for value in values):
                reason, remedy = "An NPU has no float64.", 'Use "float32".'
                yield Finding(script.name, call.lineno, UNSUPPORTED, "float64", reason, remedy)
