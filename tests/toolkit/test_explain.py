"""`explain`, on logs in each generation's form."""

import re

import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st

from ascend_mnist.logs.causes import known_causes
from ascend_mnist.logs.explain import explain_text
from ascend_mnist.logs.reading import read_runs
from tests.graphs import build, conv, save
from tests.helpers import call, reference

STARTED = "ATC start working now, please wait for a moment.\n...\n"
FAILED = f"{STARTED}ATC run failed, Please check the detail log\n"
SUCCEEDED = f"{STARTED}ATC run success, welcome to the next use.\n"
TODAY = "[PID: 71] 2026-03-02-08:15:00.001.002"


@pytest.fixture
def explain(tmp_path):
    def explained(log, *flags, status=0):
        (tmp_path / "atc.log").write_bytes(log.encode() if isinstance(log, str) else log)
        return call("explain", tmp_path / "atc.log", *flags, status=status).stdout

    return explained


@pytest.mark.parametrize(
    ("error", "meaning"),
    [
        ("E10501: IR for Op [a, optype [Foo]], is not registered.", "does not know an op"),
        ("E10501: No IR.\n  Possible Cause: ASCEND_OPP_PATH is unset.", "does not know an op"),
        ("E12011: Op[a] type[Foo] has no IR", "does not know an op"),
        (f"{TODAY} Compilation_Error(E20001): Op [a] was not built.", "failed to compile"),
        ("E20001: [PID: 7] 2025-06-16-13:02:36.801.136 Failed to compile", "failed to compile"),
        ("E10016[PID: 7]: Opname [x:0] is not found", "not in the graph"),
        ("\x1b[31mEZ3003: No supported Ops kernel for [a]\x1b[0m\r", "no kernel"),
        ("E13003: No supported Ops kernel and engine[FILE:a.cc]", "no kernel"),
        ("E13003: Failed to read file [a.pb]", "cannot be opened or read"),
        ("E19999: Inner Error!\nE10002: Value [x] is invalid", "not written as atc expects"),
        ("try --help for more informationE10011: x has a size of 0", "-1 or 0"),
        ("E10001: Value [Ascend9] for parameter [--soc_version] is invalid.", "know the chip"),
        ("E10001: Value [aarch64] for parameter [--host_env_cpu] is invalid.", "op library"),
        ("EZ3002: Reason: dynamic shape is not supported.", "depends on the data"),
        ("E19999: Inner Error!\nE19999  load model from file failed", "another chip"),
        ("AttributeError: `np.float_` was removed in the NumPy 2.0 release.", "NumPy 2"),
        ("Process ForkServerPoolWorker-7:\nTraceback:\n  File a.py\nEOFError", "memory"),
        ("/opt/cann/bin/atc: line 17:  912 Killed     atc.bin", "Memory"),
        ("/opt/cann/bin/atc: 行 17: 912 已杀死 atc.bin", "Memory"),
        ("E10044: 100 KB of memory are available", "too little free memory"),
        ("ERROR: unknown command line flag 'ouput_type'", "does not know a flag"),
        ("E10003: Value [1,a] for parameter [--dynamic_batch_size] is invalid", "A flag has a"),
        ("E10001: --input_shape is NULL. Set input shape to specify it.", "unknown size"),
        ("E10501: No IR.\nPossible Cause:\n1. ASCEND_OPP_PATH is unset.", "does not know an op"),
        ("E19999: Inner Error!\nAssert failed\nTraceBack:\nFailed to init tbe.", "in Python"),
        ("zsh: command not found: atc", "not on PATH"),
        ("[ERROR] GE(7,atc.bin): op[a] does not support it", "The converter does not support"),
        ("[ERROR] FMK: op AddV2 is not supported", "omg does not know"),
    ],
)
def test_the_cause_comes_first_with_what_to_do(explain, error, meaning):
    output = explain(FAILED + error)
    assert meaning in output.splitlines()[0]
    assert "\nWhat to do: " in output


@pytest.mark.parametrize(
    "error",
    [
        f"{TODAY} Not_Supported_Operator(E10501): there is no IR for op block/a_1 of type B.",
        f"E19999: Internal error!\nE19999{TODAY} (E19999):  no size of node block/a_1 is known",
        "E89999: Inner Error!\n\nop[block/a_1], axis 7 is too large[FUNC:F][FILE:f.cc][LINE:2]",
        "E19999: Inner Error!\n" + "  filler\n" * 50 + "  block/a_1(Pad) infer failed.",
        "E19999: Inner Error!\nVerifying block/a_1(Pad) failed.",
        "E19999: Inner Error!\nPreRun failed\nTraceBack:\nno graph was built for op block/a_1",
        "E60108: In op[conv2d], too large\nFailed to compile Op [block/a_1].",
        f"{TODAY} Invalid(E10016): Op name block/a_1 specified in --out_nodes is absent.",
        "EZ3003: No supported Ops kernel and engine are found for [block/a_1], optype [B].",
    ],
)
def test_the_line_with_the_cause_is_kept_and_its_node_is_found(explain, error):
    output = explain(FAILED + error)
    assert f"  | {error.splitlines()[-1].strip()}\n" in output
    assert "\nAt: block/a_1\n" in output
    assert "Also" not in output


def test_a_harmless_error_is_set_aside(explain):
    harmless = "E19000: Path[/opp/op_impl/custom/ai_core/tbe/config/ascend310] is not valid"
    lines = explain(f"{FAILED}{harmless}\nE10001: Invalid value for x_img[-1]\n").splitlines()
    assert lines[0] == "Cause: An input has an unknown size."
    assert lines[-1] == f"Harmless: {harmless}"


def test_a_code_with_no_known_cause_gets_its_title(explain):
    assert "Cause: Resource busy." in explain("EL0005: try later.")
    assert "Cause: Stream model." in explain("[ERROR] launch failed, errorCode = 107005")
    output = explain(FAILED.encode() + b"\xff\xfe\nE77777: Something new\n    Solution: wait\n")
    assert "  | E77777: Something new\n  | Solution: wait" in output
    assert "What to do" not in output


def test_a_log_without_errors(explain):
    assert explain(f"{SUCCEEDED}W11001: slow op").startswith("The conversion succeeded.")
    assert "holds no error line" in explain("hello", status=1)
    assert "holds no error line" in explain("", status=1)


@pytest.mark.parametrize(
    ("after", "status", "words"),
    [
        (f"{FAILED}E10002: bad shape", 0, "--input_shape is not written"),
        ("Segmentation fault (core dumped)", 0, "crashed"),
        (FAILED, 1, "The conversion failed"),
        (STARTED, 1, "did not finish"),
    ],
)
def test_a_success_does_not_hide_what_follows(explain, after, status, words):
    output = explain(SUCCEEDED + after, status=status)
    assert words in output
    assert "succeeded" not in output


def test_a_success_does_not_hide_an_earlier_failure(explain):
    output = explain(f"{FAILED}E10002: bad shape\n{SUCCEEDED}")
    assert output.startswith("The last run in the log succeeded, but an earlier one failed.\nCause")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_log_that_windows_saved(explain, encoding):
    log = f"{FAILED}E10501: no IR for op 卷积 of type B.\n"
    assert explain(log.replace("\n", "\r\n").encode(encoding)) == explain(log)


@given(
    st.lists(st.sampled_from([FAILED, SUCCEEDED, "E19999: Inner Error!", "  more", "Killed", ""]))
)
def test_a_last_error_is_never_lost(parts):
    last = read_runs("\n".join([*parts, "E10002: the last"]).splitlines())[-1]
    assert last.outcome != "succeeded"
    assert last.errors[0].lines == ["E10002: the last"]


@pytest.mark.parametrize(
    "log",
    [
        "[ERROR] FMK: BroadcastOutputTensor5D: invalid dim\n[ERROR] FMK: op head/Add failed.\n",
        "E20001: Failed to compile Op [head/Addhead/Relu], which reads x.",
        "EZ3002: Optype [AddV2] is unsupported.",
    ],
)
def test_the_graph_shows_the_failing_node(explain, tmp_path, log):
    graph = build(lambda x: tf.raw_ops.AddV2(x=conv(x), y=1.0, name="head/Add"))
    output = explain(log, "--graph", save(graph, tmp_path / "g.pb"))
    assert "Node: head/Add (AddV2)" in output
    assert "  reads Conv2D (Conv2D) [?, 6, 6, 3]" in output
    assert "  feeds y (Identity)" in output


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("chip_unknown", "ops package"),
        ("dynamic_shape", "depends on the data"),
        ("host_env_os", "ASCEND_OPP_PATH"),
        ("load_on_another_chip", "another chip"),
        ("not_installed", "set_env.sh"),
        ("omg_no_shape", "--input_shape"),
        ("opp_path", "toolkit's set_env.sh"),
        ("pasted_flush_left", "At: cut"),
        ("python_too_old", "ATC_PYTHON"),
        ("today_internal", "At: conv1"),
        ("today_titled", "At: head/warp"),
        ("uncoded_from_atc", "The converter does not support"),
        ("workers_die", "TE_PARALLEL_COMPILER=1"),
    ],
)
def test_the_sample_logs(name, words):
    assert words in call("explain", reference(f"failing/logs/{name}.log")).stdout


def test_every_code_of_the_vendor_gets_its_title(explain):
    for row in reference("ascend/error-codes.tsv").read_text().splitlines()[1::4]:
        code, title = row.split("\t")
        assert title in explain(f"{SUCCEEDED}{code}: text")


ADAPTER = "tensorflow.python.errors_impl.InternalError: GeOp3_0GEOP::::DoRunAsync Failed\n"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("  import acl\nModuleNotFoundError: No module named 'acl'", "set_env.sh"),
        ("ModuleNotFoundError: No module named 'npu_bridge'", "rehearses"),
        ("  import acl, cv2\nModuleNotFoundError: No module named 'cv2'", "with pip"),
        ("[ERROR] aclrtSetDevice failed, errorCode is 507033", "did not open"),
        ("acl.rt.set_device failed with status 507033.", "did not open"),
        (f"{SUCCEEDED}[INFO] acl init\nSegmentation fault", "npu-smi"),
        ("[ERROR] ASCENDCL: format is not supported", "do not know"),
        ("EL0004: Failed to allocate memory.", "smaller batch"),
        (f"{ADAPTER}E30008: time out.\n  fault op_name=aicpu_getnext_A", "slow, or it is empty"),
        (f"{ADAPTER}EZ9999: Inner Error!\n  op[a] is not supported", "first [ERROR] line"),
        (f"{ADAPTER}EZ3003: No kernel for [a], optype [Conv2D].", "kernels package"),
        (f"{ADAPTER}E10501: No IR for [a].", "Not supported operator"),
        ("tensorflow.python.FailedPreconditionError: Table not initialized.", "mix_compile_mode"),
        ("OSError: libgraph.so: undefined symbol: _ZN2ge", "different CANN versions"),
        ("EI0002: [PID: 7] The wait timed out.", "other ranks' logs"),
        ("EI0004: The ranktable is invalid.", "RANK_TABLE_FILE"),
        ("EI0006: Getting socket times out.", "HCCL_CONNECT_TIMEOUT"),
        ("EJ0001: Failed to initialize the HCCP process.", "earlier training process"),
        ("[ERROR] HCCL(7): ra rdev init failed, ret [-17]", "/etc/hccn.conf"),
    ],
)
def test_a_board_or_a_training_run_never_gets_atcs_advice(explain, log, words):
    output = explain(log)
    assert words in output
    assert not re.search(r"\batc\b|ATC_PYTHON|converter|Also", output)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("estimator_ctx_null", "no context"),
        ("getnext_timeout", "empty"),
        ("no_acl", "set_env.sh"),
        ("no_npu_bridge", "adapter"),
        ("set_device_507033", "did not open"),
        ("set_device_pyacl", "did not open"),
        ("table_not_initialized", "mix_compile_mode"),
        ("undefined_symbol", "different CANN versions"),
    ],
)
def test_the_sample_logs_of_other_programs(name, words):
    output = call("explain", reference(f"failing/board_logs/{name}.log")).stdout
    assert words in output.partition("Also")[0]
    assert not re.search(r"\batc\b", output)


def test_only_atcs_causes_speak_of_atc():
    for cause in known_causes():
        if {"board", "training"} & set(cause.origins):
            assert not re.search(r"\batc\b", cause.meaning + cause.advice)


def test_the_origin_can_be_given(explain):
    assert "pass --origin" in explain("Killed")
    assert "TE_PARALLEL_COMPILER" in explain("Killed", "--origin", "atc")
    assert "smaller batch" in explain_text("Killed", "training")
    assert explain_text("ValueError: the script's own", "training") == ""


def test_a_failure_at_one_size_of_a_dynamic_batch_says_so(explain):
    log = f"{FAILED}E20001: Failed to compile Op [a_ascend_mbatch_batch_2]."
    assert "one size at a time" in explain(log)


def test_a_missing_kernel_for_a_common_op_points_to_the_package(explain):
    assert "install the chip's kernels package" in explain(f"{FAILED}EZ3003: optype [Conv2D]")
