"""Several ranks as real processes, on stand-in HCCL ops."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

import ascend_mnist.distributed as hvd
from ascend_mnist.errors import InputError
from ascend_mnist.npu import ranks
from tests.helpers import ROOT, assert_whole, call, cli, manifest, run, start
from tests.small_scripts import MODEL, write_script
from tests.standins.card import HAS_ADAPTER, IS_TF1, Card

SCRIPT = ROOT / "tests/horovod_styles.py"
STYLES = ["session", "estimator", "tf_keras", "tf_keras_on_a_generator"]
STYLES += ["standalone_keras"] if IS_TF1 else []
VARIABLES = "RANK_SIZE RANK_ID RANK_TABLE_FILE JOB_ID ASCEND_DEVICE_ID DEVICE_ID SERVER_ID".split()  # noqa: SIM905
# It needs no TensorFlow, and so it starts quickly.
LAUNCHED = """
    import json, os, subprocess, sys, time
    from ascend_mnist.npu import ranks
    ranks._DEVICES = ranks.Path("dev")
    ranks._CARD_ADDRESSES = ranks.Path("hccn.conf")
    try:
        ranks.start_ranks(int(sys.argv[1]))
    except ranks.CommandError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
    print("I am", ranks.rank(), "of", ranks.size(), "on card", ranks.local_rank())
"""
WAITING = """
    worker = subprocess.Popen(["sleep", "100"])
    with open(f"partial{ranks.rank()}", "w") as file:
        print(os.getpid(), worker.pid, file=file)
    os.rename(file.name, f"pids{ranks.rank()}")
    while ranks.rank() != 1 or not os.path.exists("go"):
        time.sleep(0.01)
    print("EI0006: Getting socket times out.")
    os.kill(os.getpid(), 9)
"""


def on_cards(test):
    skip = pytest.mark.skipif(not HAS_ADAPTER, reason="this TensorFlow has no adapter")
    return pytest.mark.every_tensorflow(pytest.mark.slow(skip(test)))


@pytest.fixture
def card(tmp_path):
    card = Card(tmp_path)
    card.env["PYTHONPATH"] += f":{ROOT}"
    return card


def write_table(path, *servers):
    """Each server is a list of ranks."""
    listed = [
        {
            "server_id": f"host{index}",
            "device": [{"rank_id": str(rank), "device_ip": f"192.0.2.{rank}"} for rank in server],
        }
        for index, server in enumerate(servers)
    ]
    path.write_text(json.dumps({"server_list": listed}))
    return path


@pytest.fixture
def launch(tmp_path):
    def launch(cards, *parts, status=0, starter=run, **env):
        env = {"PYTHONPATH": ROOT, "TMPDIR": tmp_path, **env}
        options = {"status": status} if starter is run else {}
        script = write_script(tmp_path, LAUNCHED, *parts)
        return starter(sys.executable, script, cards, cwd=tmp_path, env=env, **options)

    return launch


def logs_of(result):
    return Path(re.search(r"are in (\S+)", result.stderr)[1])


def test_the_first_ranks_output_is_shown_and_the_others_is_kept(launch, tmp_path):
    (tmp_path / "dev").mkdir()
    for name in ("davinci4", "davinci5", "davinci6", "davinci10", "davinci_manager"):
        (tmp_path / "dev" / name).touch()
    (tmp_path / "hccn.conf").write_text("address_5=192.0.2.5\nnetmask_5=255.0.0.0\n")
    result = launch(2, "assert os.environ['JOB_ID']", ASCEND_RT_VISIBLE_DEVICES="1,3")
    assert result.stdout == "I am 0 of 2 on card 0\n"
    assert (logs_of(result) / "rank_1.log").read_text() == "I am 1 of 2 on card 1\n"
    devices = [
        {"device_id": "5", "device_ip": "192.0.2.5", "rank_id": "0"},
        {"device_id": "10", "rank_id": "1"},
    ]
    assert json.loads((logs_of(result) / "rank_table.json").read_text()) == {
        "status": "completed",
        "version": "1.0",
        "server_count": "1",
        "server_list": [{"server_id": "0", "device": devices}],
    }
    assert "can see only 4" in launch(8, status=2).stderr
    assert "at most 16" in launch(10**9, status=2).stderr


def test_ranks_that_the_platform_started_are_not_started_again(launch):
    result = launch(8, RANK_SIZE=8, RANK_ID=5, ASCEND_DEVICE_ID=5)
    assert (result.stdout, result.stderr) == ("I am 5 of 8 on card 5\n", "")


def test_one_card_starts_no_process(launch):
    result = launch(1, RANK_SIZE=8)
    assert (result.stdout, result.stderr) == ("I am 0 of 1 on card 0\n", "")


def test_a_table_for_several_machines(launch, tmp_path):
    table = write_table(tmp_path / "table.json", [0, 1], [2, 3])
    assert "SERVER_ID to one of: host0, host1" in launch(2, status=2, RANK_TABLE_FILE=table).stderr
    assert launch(2, RANK_TABLE_FILE=table, SERVER_ID="host1").stdout == "I am 2 of 4 on card 0\n"
    (tmp_path / "hccn.conf").write_text("address_0=192.0.2.2\n")
    assert launch(2, RANK_TABLE_FILE=table).stdout == "I am 2 of 4 on card 0\n"
    assert "Pass --cards 2" in launch(4, status=2, RANK_TABLE_FILE=table).stderr


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("cause", ["a rank dies", signal.SIGTERM, signal.SIGINT])
def test_no_rank_and_no_worker_outlives_the_run(launch, tmp_path, cause):
    parent = launch(3, WAITING, starter=start)
    wait_until(lambda: len(list(tmp_path.glob("pids*"))) == 3)
    if cause == "a rank dies":
        (tmp_path / "go").touch()
        message = parent.communicate()[1]
        assert parent.returncode == 1
        assert re.search("Rank 1 was killed by signal 9.*times out.*Cause:", message, re.S)
    else:
        parent.send_signal(cause)
        parent.communicate()
    pids = [pid for path in tmp_path.glob("pids*") for pid in path.read_text().split()]
    wait_until(lambda: not any(map(is_running, pids)))


@pytest.fixture
def environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k not in VARIABLES})
    return os.environ


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"RANK_ID": ""}, "RANK_ID is not set"),
        ({"RANK_ID": "job-0"}, "RANK_ID is 'job-0'"),
        ({"RANK_ID": "4"}, "must be below RANK_SIZE"),
        ({"RANK_SIZE": "8"}, "lists 4 cards"),
        ({"RANK_TABLE_FILE": ""}, "RANK_TABLE_FILE is not set"),
        ({"RANK_TABLE_FILE": "absent.json"}, "No such file"),
        ({"RANK_TABLE_FILE": __file__}, "not a rank table"),
        ({"CM_CHIEF_IP": "192.0.2.1"}, "both set"),
    ],
)
def test_settings_on_which_hccl_would_hang_are_refused(environment, tmp_path, changes, expected):
    table = write_table(tmp_path / "table.json", [0, 1], [2, 3])
    environment.update({"RANK_SIZE": "4", "RANK_ID": "3", "RANK_TABLE_FILE": str(table), **changes})
    with pytest.raises(InputError, match=expected):
        ranks.prepare_hccl()


def test_modelarts_may_name_the_tables_folder(environment, tmp_path):
    table = write_table(tmp_path / "jobstart_hccl.json", [0, 1], [2, 3])
    environment.update(RANK_SIZE="4", RANK_ID="3", ASCEND_DEVICE_ID="1")
    environment["RANK_TABLE_FILE"] = str(tmp_path)
    ranks.prepare_hccl()
    assert environment["RANK_TABLE_FILE"] == str(table)
    assert environment["JOB_ID"]
    assert (hvd.rank(), hvd.size(), hvd.local_rank(), hvd.local_size()) == (3, 4, 1, 2)


def test_with_one_card_nothing_changes():
    hvd.init()
    optimizer = tf.train.AdamOptimizer()
    before = dict(vars(optimizer))
    assert vars(hvd.DistributedOptimizer(optimizer)) == before
    with tf.Graph().as_default():
        x = tf.ones([2])
        assert hvd.allreduce(x) is hvd.allgather(x) is hvd.broadcast(x, 0) is x
    assert (hvd.rank(), hvd.size(), hvd.local_rank(), hvd.local_size()) == (0, 1, 0, 1)


def test_the_names_need_no_tensorflow():
    code = "import sys, ascend_mnist.distributed as h; h.init(); print('tensorflow' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout == "False\n"


@pytest.mark.slow
def test_every_name_exists():
    assert all(hasattr(hvd, name) for name in hvd.__all__)
    assert all(hasattr(hvd.callbacks, name) for name in hvd.callbacks.__all__)


@pytest.fixture(scope="module")
def whole_batch():
    """The weights that one process gets on the CPU, where `distributed` adds nothing."""
    return json.loads(run(sys.executable, SCRIPT, *STYLES, env={"PYTHONPATH": ROOT}).stdout)


@on_cards
@pytest.mark.parametrize("cards", [2, 4])
def test_ranks_equal_one_process_with_the_whole_batch(card, whole_batch, cards):
    result = cli("run", "--cards", cards, SCRIPT, *STYLES, env=card.env)
    for style, values in json.loads(result.stdout).items():
        np.testing.assert_allclose(values, whole_batch[style], atol=1e-5, err_msg=style)
    assert f"All {cards} ranks ended with equal values" in result.stderr
    assert "Trained on: npu," in result.stderr


@on_cards
def test_every_style_passes_a_rehearsal_of_eight_cards():
    result = cli("run", "--cards=8", SCRIPT, *STYLES)
    assert re.search("as rank 0 of 8. (Nothing to report|Found no error)", result.stderr)


@on_cards
def test_each_collective_gives_what_arithmetic_says(card, tmp_path):
    script = """
        import ascend_mnist.distributed as hvd, tensorflow.compat.v1 as tf
        x = tf.Variable([3.0 + 2 * hvd.rank()])
        results = [hvd.allreduce(x, op=op) for op in (hvd.Average, hvd.Min, hvd.Max, hvd.Product)]
        results += [hvd.allreduce(x, average=False, compression=hvd.Compression.fp16)]
        results += [hvd.allreduce([1 + hvd.rank()]), hvd.allgather(x), hvd.broadcast(x > 4, 1)]
        with tf.Session() as session:
            session.run(x.initializer)
            print([each.tolist() for each in session.run(results)])
    """
    result = cli("run", "--cards=2", write_script(tmp_path, script), env=card.env)
    assert result.stdout == "[[4.0], [3.0], [5.0], [15.0], [8.0], [1], [3.0, 5.0], [True]]\n"


SHARED_STEP = """
    import ascend_mnist.distributed as hvd
    train = hvd.DistributedOptimizer(optimizer).minimize(loss)
    session.run(hvd.broadcast_global_variables(0))
    step()
"""


@on_cards
def test_ranks_that_end_with_different_weights_fail(card, tmp_path):
    drift = "session.run(weights.assign_add([[0.0], [1e-6 * hvd.rank()]]))"
    path = write_script(tmp_path, MODEL, SHARED_STEP, drift)
    message = cli("run", "--cards=2", path, env=card.env, status=1).stderr
    assert "Ranks 0 and 1 ended with different values of: Variable\n" in message
    assert "Trained on" not in message


@on_cards
def test_without_a_table_hccl_gives_the_rank(card, tmp_path):
    """The platform starts these ranks, with plain python, and `init` alone brings the proof."""
    first = "import ascend_mnist.distributed as hvd\nhvd.init()\nprint(hvd.rank(), hvd.size())"
    path = write_script(tmp_path, first, MODEL, SHARED_STEP)
    env = {**card.env, "CM_CHIEF_IP": "unused", "CM_WORKER_SIZE": 2}
    env["STANDIN_TABLE"] = write_table(tmp_path / "table.json", [0, 1])
    processes = [start(sys.executable, path, env={**env, "STANDIN_RANK": rank}) for rank in (0, 1)]
    for rank, process in enumerate(processes):
        output, errors = process.communicate()
        assert (output, process.returncode) == (f"{rank} 2\nstep\n", 0), errors
        assert "All 2 ranks ended with equal values" in errors


@on_cards
def test_a_rank_that_exits_does_not_wait_for_the_others(card, tmp_path):
    path = write_script(tmp_path, MODEL, SHARED_STEP, "if hvd.rank(): raise SystemExit(5)\nstep()")
    message = cli("run", "--cards=2", path, env=card.env, status=1).stderr
    assert "Rank 1 exited with status 5" in message


@on_cards
def test_an_unshared_step_stops_every_rank(card, tmp_path):
    result = cli(
        "run", "--cards=2", write_script(tmp_path, MODEL, "step()"), env=card.env, status=1
    )
    assert "No all-reduce shares the gradient of: Variable\n" in result.stderr
    assert not result.stdout


@on_cards
def test_huaweis_own_wrapper_passes_and_steps_ends_every_rank(card, tmp_path):
    wrapped = SHARED_STEP.replace("hvd.DistributedOptimizer", "npu_distributed_optimizer_wrapper")
    path = write_script(tmp_path, card.import_lines, MODEL, wrapped, "while True: step()")
    result = cli("run", "--cards=2", "--steps=3", path, env=card.env)
    assert result.stdout == "step\n" * 3
    assert "All 2 ranks ended with equal values of 1 weight." in result.stderr


def trained_weights(folder):
    reader = tf.train.load_checkpoint(str(folder / "checkpoint"))
    names = sorted(reader.get_variable_to_shape_map())
    return np.concatenate([np.ravel(reader.get_tensor(name)) for name in names])


@on_cards
@pytest.mark.parametrize("model", ["raw", "keras"])
def test_the_reference_on_several_cards_equals_one_card(card, small_data, tmp_path, model):
    flags = ["train", "--data", small_data, "--epochs=0.5", "--model", model]
    cli(*flags, "--output_dir", tmp_path / "1", env=card.env)
    for cards in (2, 4) if model == "raw" else (2,):
        folder = tmp_path / str(cards)
        result = cli(*flags, "--cards", cards, "--output_dir", folder, env=card.env)
        assert f"All {cards} ranks ended with equal values" in result.stderr
        difference = np.abs(trained_weights(folder) - trained_weights(tmp_path / "1"))
        # Sums in another order round differently, which can tip a ReLU for a few weights.
        assert difference.mean() < 2e-5 and difference.max() < 2e-3
        assert manifest(folder)["device"] == "npu"
        assert_whole(folder)


@on_cards
def test_batch_norm_and_dropout_end_equal_on_every_card(card, short_run, tmp_path):
    flags = [*short_run, "--model", ROOT / "tests/edited_builder.py", "--cards=2"]
    result = cli("train", *flags, "--output_dir", tmp_path / "out", env=card.env)
    assert "All 2 ranks ended with equal values" in result.stderr
    assert manifest(tmp_path / "out")["test_accuracy"] > 0.85


@on_cards
def test_the_reference_resumes_on_several_cards(card, short_run, tmp_path):
    flags = ["train", *short_run, "--cards=2", "--output_dir"]
    process = start(sys.executable, ROOT / "cli.py", *flags, tmp_path / "resumed", env=card.env)
    wait_until(lambda: list(tmp_path.glob("resumed/.ascend-mnist/snapshot*.npz")))
    process.terminate()
    process.communicate()
    assert "resuming after" in cli(*flags, tmp_path / "resumed", env=card.env).stderr
    cli(*flags, tmp_path / "unbroken", env=card.env)
    resumed, unbroken = (trained_weights(tmp_path / name) for name in ("resumed", "unbroken"))
    np.testing.assert_array_equal(resumed, unbroken)


@pytest.mark.slow
def test_with_no_adapter_the_reference_only_rehearses_several_cards(short_run, tmp_path):
    flags = [*short_run, "--output_dir", tmp_path / "out"]
    assert "run --cards 8 train.py" in call("train", *flags, "--cards=8", status=2).stderr
    assert not (tmp_path / "out").exists()
    report = cli("run", "--cards=8", "--steps=2", ROOT / "train.py", *flags).stderr
    assert report.endswith("as rank 0 of 8. Nothing to report.\n")
