"""The NPU path, against stand-in adapters."""

import re
import signal

import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import text_format

from ascend_mnist.graph.tensorflow_1 import in_tensorflow_1
from ascend_mnist.runtime.device import CPU, Device
from ascend_mnist.runtime.proof import offload_problem
from tests.graphs import load, ops
from tests.helpers import FROZEN, assert_whole, call, cli, digests, manifest
from tests.standins.card import HAS_ADAPTER, Card

pytestmark = pytest.mark.every_tensorflow
needs_adapter = pytest.mark.skipif(not HAS_ADAPTER, reason="this TensorFlow has no adapter")
VENDOR_CONFIG = """
allow_soft_placement: true
graph_options {
  optimizer_options { global_jit_level: OFF }
  rewrite_options {
    memory_optimization: MANUAL
    remapping: OFF
    custom_optimizers {
      name: "NpuOptimizer"
      parameter_map { key: "use_off_line" value { b: true } }
      parameter_map { key: "graph_run_mode" value { i: %d } }
      %s
    }
  }
}
"""


@pytest.fixture
def card(tmp_path):
    return Card(tmp_path)


@pytest.fixture
def train(card, short_run, tmp_path):
    def start(*flags, status=0, **env):
        flags = [*short_run, "--output_dir", tmp_path / "out", *flags]
        return cli("train", *flags, env={**card.env, **env}, status=status)

    return start


def assert_vendor_config(session, run_mode, extra=""):
    expected = text_format.Parse(VENDOR_CONFIG % (run_mode, extra), tf.ConfigProto())
    assert text_format.Parse(session["config"], tf.ConfigProto()) == expected


@needs_adapter
@pytest.mark.parametrize("model", ["raw", "keras", "keras_seq"])
def test_trains_on_the_npu_and_exports_on_the_cpu(train, card, tmp_path, model):
    assert "Trained on: npu," in train("--model", model, "--dropout", "0.1").stdout
    (session,) = card.sessions()
    assert_vendor_config(session, run_mode=1)
    assert session["shapes"]["x_img:0"] == [[128, 28, 28, 1]]  # validation has 120 images
    assert not {"Switch", "Merge", "Enter", "If", "IsFinite", "IsNan"} & set(session["ops"])
    assert all(map(in_tensorflow_1, session["ops"]))
    assert manifest(tmp_path / "out")["device"] == "npu"
    assert manifest(tmp_path / "out")["test_accuracy"] > 0.85
    assert "GeOp" not in ops(load(tmp_path / "out" / FROZEN))
    assert_whole(tmp_path / "out")


@needs_adapter
def test_work_that_stays_on_the_host_stops_the_run(train, card, tmp_path):
    message = train(status=1, ASCEND_OPP_PATH=tmp_path).stderr
    assert re.search("Conv2D.* stayed on the host", message)
    assert "ASCEND_OPP_PATH" in message
    assert "--allow_unproven_npu" in message
    assert len(card.sessions()) == 1
    assert digests(tmp_path / "out") == {}

    train("--allow_unproven_npu", ASCEND_OPP_PATH=tmp_path)
    assert manifest(tmp_path / "out")["device"] == "npu-unproven"


@needs_adapter
def test_infer_proves_the_npu_too(card, small_model, tmp_path):
    call("bins", "--output_dir", tmp_path / "in", "--count", "5")
    flags = ["infer", "--graph", small_model / FROZEN, "--precision_mode", "force_fp16"]
    flags += ["--input_dir", tmp_path / "in", "--output_dir", tmp_path / "out"]
    assert "on: npu\n" in cli(*flags, env=card.env).stdout
    precision = 'parameter_map { key: "precision_mode" value { s: "force_fp16" } }'
    assert_vendor_config(*card.sessions(), run_mode=0, extra=precision)
    stayed = cli(*flags, env={**card.env, "ASCEND_OPP_PATH": tmp_path}, status=1)
    assert "did not run on the NPU" in stayed.stderr


@needs_adapter
def test_a_failure_on_the_card_is_printed_whole(train):
    message = train(status=1, STANDIN_FAULT="card_fails").stderr
    assert "GeOp1_0 failed\nError Message is : \nEL0004: Failed to allocate memory." in message
    assert "Cause:" in message
    assert "no usable card" not in message


@needs_adapter
def test_an_abort_for_want_of_a_card_ends_in_a_hint(train):
    message = train(status=-signal.SIGABRT, STANDIN_FAULT="no_card").stderr
    assert message.endswith("pass --device cpu.\n")


@pytest.mark.slow
def test_a_broken_adapter_is_an_error_with_its_cause_unless_the_cpu_is_asked_for(train, tmp_path):
    assert "libge_runner.so: cannot open" in train(status=1, STANDIN_FAULT="broken").stderr
    train("--device", "cpu", STANDIN_FAULT="broken")
    assert manifest(tmp_path / "out")["device"] == "cpu"


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        (["--precision_mode", "half"], {}, "takes one of"),
        (["--precision_mode", "force_fp16"], {}, "inference only"),
        ([], {"ASCEND_DEVICE_ID": "-1"}, "ASCEND_DEVICE_ID is '-1'"),
        ([], {"DEVICE_ID": "npu0"}, "DEVICE_ID is 'npu0'"),
    ],
)
def test_values_that_would_abort_the_process_are_refused(train, flags, env, expected):
    assert expected in train(*flags, status=2, **env).stderr


def test_the_npu_without_an_adapter_names_the_versions_that_have_one():
    message = call("train", "--device", "npu", status=2).stderr
    assert "TensorFlow 1.15 on Python 3.7" in message
    assert "TensorFlow 2.6.5 on Python 3.7 to 3.9" in message


@pytest.mark.parametrize(
    ("partitions", "problem"),
    [
        (["_Arg GeOp _Retval"], None),
        (["_Arg GeOp", "Identity GeOp _Retval"], None),
        (["_Arg Conv2D MatMul"], "Conv2D, MatMul stayed on the host"),
        (["GeOp", "_FusedConv2D"], "_FusedConv2D stayed on the host"),
        (["GeOp ResourceApplyAdam"], "ResourceApplyAdam stayed on the host"),
        (["_Arg Relu"], "its graph holds no GeOp"),
        ([], "its graph holds no GeOp"),
    ],
)
def test_the_proof_reads_partition_graphs(partitions, problem):
    graphs = [tf.GraphDef(node=[tf.NodeDef(op=op) for op in each.split()]) for each in partitions]
    assert offload_problem(graphs) == problem


def test_the_loss_is_scaled_wherever_float16_may_be_used():
    assert Device("npu_bridge").may_use_float16
    assert Device("npu_device", "allow_mix_precision").may_use_float16
    assert Device("npu_bridge", "force_fp32").may_use_float16
    assert not Device("npu_bridge", "must_keep_origin_dtype").may_use_float16
    assert not CPU.may_use_float16


def test_modelarts_flags(small_data, tmp_path):
    flags = [f"--data_url={small_data}/", f"--train_url={tmp_path}/", "--epochs=1"]
    assert "not ours: --num_gpus=1" in call("train", *flags, "--num_gpus=1").stderr
    assert manifest(tmp_path)["test_images"] == 240
    assert "moxing" in call("train", "--data_url", "obs://bucket/mnist", status=2).stderr
