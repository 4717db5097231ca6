"""What an NPU does not take, from Huawei's guide, its FAQ and its lists of APIs.

`migrate` finds a restriction by the Python calls in a script, and `run` by the ops in a graph.
"""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass

from ascend_mnist.findings import Finding


@dataclass(frozen=True)
class Restriction:
    # "error": it fails on a card, or Huawei lists it as unsupported.
    # "warning": it may fail or be slow, and only the user can tell.
    # "note": it works.
    level: str
    reason: str
    advice: str
    calls: str = ""  # a pattern for full Python names. `tf.` also stands for tf.compat.v1
    ops: str = ""  # a pattern for op types

    def finding(self, name: str, file: str = "", line: int = 0) -> Finding:
        """Returns a finding for the call or the op with this name."""
        return Finding(self.level, (), self.reason, self.advice, name=name, file=file, line=line)


_SEVERAL_CARDS = (
    "For one card, remove it. For several, use ascend_mnist.distributed, which has Horovod's "
    "names, and start the script with `run --cards N`."
)
_USE_TF_DATA = "Read the data with tf.data, and end with batch(size, drop_remainder=True)."
_V2_CONTROL_FLOW = (
    "Keep one shape, or call tf.enable_control_flow_v2() and tf.enable_resource_variables()."
)

HOROVOD = Restriction(
    "error",
    "Horovod does not run on an NPU. Huawei's HCCL takes its place.",
    _SEVERAL_CARDS,
    calls=r"horovod\.[\w.]*",
    ops=r"Horovod\w+",
)
EAGER = Restriction(
    "error",
    "The adapter takes only graphs that run in a session, so eager code stays on the CPU.",
    "Remove it, and train with a Session, an Estimator, or Keras's compile and fit.",
    calls=r"tf\.((contrib\.eager\.)?enable_eager_execution|enable_v2_behavior)",
)
# Huawei's guide rules out queues, and names two exceptions. One is this. The other is
# tf.estimator.inputs.numpy_input_fn, which its list of APIs has as supported.
BATCH_QUEUE = Restriction(
    "warning",
    "Huawei advises against tf.train.batch, and allows it only with num_threads=1.",
    _USE_TF_DATA,
    calls=r"tf\.train\.batch",
)
QUEUE = Restriction(
    "error",
    "An NPU takes its input from placeholders or tf.data, and not from queues.",
    _USE_TF_DATA,
    calls=r"tf\.(train\.((maybe_)?(shuffle_)?batch(_join)?|\w*input_producer"
    r"|(queue_runner\.)?(QueueRunner|add_queue_runner))|(io\.|queue\.)?\w*Queue"
    r"|(Identity|LMDB|WholeFile|TFRecord|TextLine|FixedLengthRecord)Reader)",
    ops=r"(QueueDequeue|ReaderRead)\w*",
)
FLOAT64 = Restriction(
    "error",
    "An NPU has no float64 and no complex numbers.",
    "Use tf.float32. Keep the two parts of a complex number in two tensors.",
    calls=r"tf\.((dtypes\.)?(float64|double|complex(64|128)?)|to_double|to_complex\d+)",
)
NAN_TEST = Restriction(
    "error",
    "An original Ascend 910 has no NaN or infinity, so this test never fires.",
    "Fetch the loss, and test it with numpy.isfinite.",
    calls=r"tf\.((math\.|debugging\.)?is_(finite|inf|nan)|train\.NanTensorHook)"
    r"|(tf\.)?keras\.callbacks\.TerminateOnNaN",
    ops="Is(Finite|Inf|Nan)",
)
FORK = Restriction(
    "warning",
    "The adapter does not work in a forked process.",
    'Use multiprocessing.get_context("spawn"), or threads.',
    calls=r"multiprocessing\.(pool\.)?(Pool|Process)|os\.fork"
    r"|concurrent\.futures\.ProcessPoolExecutor",
)

# The first match wins.
RESTRICTIONS = (
    HOROVOD,
    Restriction(
        "error",
        "TensorFlow's own ways to use several devices do not reach NPUs. HCCL does that.",
        _SEVERAL_CARDS,
        calls=r"tf\.(contrib\.)?distribute\..*Strategy|(tf\.)?keras\.utils\..*multi_gpu_model"
        r"|tf\.train\.(replica_device_setter|Server|SyncReplicasOptimizer)|tf\.contrib\.nccl\..*"
        r"|tf\.config\.experimental_connect_to_\w+",
        ops=r"(Collective|Nccl)\w+",
    ),
    EAGER,
    Restriction(
        "warning",
        "This belongs to eager code, and the adapter takes only graphs that run in a session.",
        "Remove it. For gradients, use an optimiser's minimize, or tf.gradients.",
        calls=r"tf\.(GradientTape|executing_eagerly|enable_tensor_equality|enable_v2_tensorshape"
        r"|config\.(experimental_)?run_functions_eagerly)",
    ),
    BATCH_QUEUE,
    QUEUE,
    FLOAT64,
    NAN_TEST,
    Restriction(
        "error",
        "This layer runs only on an NVIDIA GPU.",
        "Use the plain LSTM or GRU layer.",
        calls=r"tf\.contrib\.cudnn_rnn\.Cudnn(LSTM|GRU|RNN\w+)|(tf\.)?keras\.layers\.CuDNN\w+",
        ops=r"CudnnRNN\w*",
    ),
    Restriction(
        "warning",
        "A lookup table fails on an NPU if a tf.data pipeline uses it.",
        "If one does, set mix_compile_mode in the NpuOptimizer's parameter_map.",
        calls=r"tf\.(contrib\.)?lookup\.(experimental\.)?(\w*Table\w*|\w+_table_from_\w+)"
        r"(?<!Initializer)",
    ),
    Restriction(
        "warning",
        "This is for a TPU.",
        "Make sure that use_tpu is False, or use Estimator or NPUEstimator.",
        calls=r"tf\.(contrib|estimator)\.tpu\.(TPUEstimator|CrossShardOptimizer)",
    ),
    Restriction(
        "error",
        "The adapter compiles the graph itself, without XLA or these options.",
        "Remove it.",
        calls=r"tf\.(xla\.experimental\.\w+|config\.optimizer\.\w+)",
    ),
    Restriction(
        "error",
        "These settings are for GPUs and eager code. TensorFlow never lists an NPU as a device.",
        "Remove it. ASCEND_DEVICE_ID picks the card, and a ConfigProto sets the threads.",
        calls=r"tf\.config\.(threading\.\w+|[gs]et_soft_device_placement|experimental_list_devices"
        r"|(experimental\.)?(\w+_devices|\w+_device_(policy|configuration)|\w+_memory_growth"
        r"|\w+_synchronous_execution|VirtualDeviceConfiguration))",
    ),
    Restriction(
        "warning",
        "It finds no GPU on an NPU machine, so the script takes its path for the CPU.",
        "Check that this path is the one that you want.",
        calls=r"tf\.test\.(is_gpu_available|gpu_device_name)",
    ),
    Restriction(
        "error",
        "TensorFlow's profiler cannot see inside the NPU.",
        "Remove it, and set the adapter's profiling_mode.",
        calls=r"tf\.profiler\.(ProfileOptionBuilder|Profiler|advise|profile|write_op_log)",
    ),
    Restriction(
        "error",
        "Huawei lists it as unsupported.",
        "Use tf.train.MonitoredTrainingSession.",
        calls=r"tf\.train\.ChiefSessionCreator",
    ),
    Restriction(
        "error",
        "Huawei lists it as unsupported.",
        "Order the ops with tf.control_dependencies.",
        calls=r"tf\.CriticalSection",
        ops="MutexLock",
    ),
    FORK,
    Restriction(
        "note",
        "Python code runs on the host. Inside the network, it cuts the NPU's graph in two.",
        "In an input pipeline, leave it. Elsewhere, use TensorFlow's ops.",
        calls=r"tf\.(py_func|py_function|numpy_function)",
        ops="(Eager)?PyFunc(Stateless)?",
    ),
    Restriction(
        "note",
        "Huawei supports only tf.keras. use_npu() reaches standalone Keras's session as well.",
        "If it fails on the card, import from tensorflow.keras.",
        calls=r"keras\.(models\.|engine\.\w+\.)?(Model|Sequential|load_model)",
    ),
)

# No single call or op shows the rest, so each command looks for those that it can see.
LAST_BATCH = Restriction(
    "note",
    "If the last batch is smaller than the others, the card compiles the graph again.",
    "For training, pass drop_remainder=True to batch. For an evaluation, pad the last batch.",
)
# The LeNet in Huawei's ModelZoo trains with such labels, so this is not an error.
FLOAT64_BATCH = Restriction(
    "warning",
    "Huawei lists this type as unsupported. Here the model only casts it, which may work.",
    "Convert the data to float32 before it goes into the dataset.",
)
CHANGED_SHAPE = Restriction(
    "warning",
    "The card compiles the graph again for each shape of an input.",
    "Keep one shape. Drop the last batch in training, and pad it in an evaluation.",
)
CONTROL_FLOW = Restriction(
    "error",
    "The card fails on v1 control flow in a graph whose input changes shape.",
    _V2_CONTROL_FLOW,
)
CONTROL_FLOW_ON_BATCHES = Restriction(
    "warning",
    "v1 control flow works only while every batch has one shape, and this dataset's may vary.",
    _V2_CONTROL_FLOW,
)
HOST_OP = Restriction(
    "warning",
    "The adapter does not support these ops, so data crosses to the host and back in every step.",
    "Use other ops, or move this work into the input pipeline.",
)
HEAVY_HOST_OP = Restriction(
    "error",
    "The adapter does not support these layers or optimiser ops, so the proof would stop the run.",
    "Use another layer or optimiser. For a sparse update, make the gradient dense.",
)
TABLE_IN_DATASET = Restriction(
    "error",
    "tf.data runs on the host, where it cannot read a table that was initialised on the card.",
    "Set mix_compile_mode in the NpuOptimizer's parameter_map.",
)
VARIABLE_IN_DATASET = Restriction(
    "error",
    "tf.data runs on the host, where it cannot read a variable that was initialised on the card.",
    "Use a constant or a placeholder.",
)
GROUPED_INITIALISERS = Restriction(
    "error",
    "An op that initialises an iterator stays on the host, so these variables stay 0 on the card.",
    "Run the iterator's initialiser in a call of its own.",
)
PARTIAL_RUN = Restriction(
    "error",
    "TensorFlow cannot trace a partial_run, so a training step in one cannot be proved.",
    "Use Session.run.",
)
OPEN_SESSION = Restriction(
    "warning",
    "Only closing a session frees the card.",
    "Open it in `with`, or call close().",
)

_ANY_CALL = re.compile("|".join(f"(?:{row.calls})" for row in RESTRICTIONS))


def restriction_on_call(name: str) -> Restriction | None:
    """Finds the restriction on a full Python name, such as tf.train.batch."""
    if not _ANY_CALL.fullmatch(name):  # one quick test, as a project has millions of names
        return None
    return next(row for row in RESTRICTIONS if re.fullmatch(row.calls, name))


@functools.lru_cache(maxsize=None)
def restriction_on_op(op_type: str) -> Restriction | None:
    return next((row for row in RESTRICTIONS if re.fullmatch(row.ops, op_type)), None)
