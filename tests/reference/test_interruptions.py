"""Kills, full disks, second runs and other people's files."""

import itertools
import resource
import shutil
import signal
import sys

import pytest

from ascend_mnist.files.model_folder import OutputFolder
from tests.helpers import FROZEN, ROOT, assert_whole, call, cli, digests, make, manifest, run, start

WEIGHTS = "checkpoint/saved_ckpt.data-00000-of-00001"
# Publishes a copy of a model, and is killed just before the nth change to the file system.
PUBLISH_AND_DIE = """
import json, os, pathlib, shutil, signal, sys
from ascend_mnist.files.model_folder import OutputFolder
source, target, left = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), int(sys.argv[3])
def counted(change):
    def count(*arguments):
        global left
        left -= 1
        if left < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return change(*arguments)
    return count
with OutputFolder(target).writing() as folder:
    folder.staging.rmdir()
    shutil.copytree(source, folder.staging, ignore=shutil.ignore_patterns(".*", "manifest.json"))
    facts = json.loads((source / "manifest.json").read_text())
    for name in ("rename", "replace", "unlink"):
        setattr(pathlib.Path, name, counted(getattr(pathlib.Path, name)))
    folder.publish(facts, {})
"""


@pytest.fixture
def long_run(small_data):
    return ["--data", small_data, "--epochs", "8", "--seed", "5"]


def started_training(flags, folder):
    """Returns once the run has saved its second epoch."""
    command = [sys.executable, ROOT / "train.py", *flags, "--output_dir", folder]
    # A job in the background inherits an ignored Ctrl-C.
    process = start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert any(line.split()[0] == "2.00" for line in process.stderr)
    return process


@pytest.mark.slow
@pytest.mark.every_tensorflow
@pytest.mark.parametrize(
    ("model", "sent", "status"), [("raw", signal.SIGKILL, -9), ("keras_seq", signal.SIGINT, 130)]
)
def test_a_killed_run_harms_nothing_and_resumes_bit_for_bit(
    long_run, model_copy, tmp_path, model, sent, status
):
    flags, before = [*long_run, "--model", model], digests(model_copy)
    process = started_training(flags, model_copy)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert before.items() <= digests(model_copy).items()
    left = digests(model_copy).keys() - before.keys()
    assert [name[:5] for name in left] == (["logs/"] if sent == signal.SIGKILL else [])

    changed = ["--seed", "6", "--batch_size", "64", "--resume", "--output_dir", model_copy]
    message = call("train", *flags, *changed, status=2).stderr
    assert "seed was 5, and is now 6" in message
    assert "batch_size was 128, and is now 64" in message

    assert "resuming after" in call("train", *flags, "--resume", "--output_dir", model_copy).stderr
    fresh = call("train", *flags, "--resume", "--output_dir", tmp_path / "unbroken")
    assert "Nothing to resume" in fresh.stderr
    assert digests(model_copy)[WEIGHTS] == digests(tmp_path / "unbroken")[WEIGHTS]
    assert_whole(model_copy)


@pytest.mark.every_tensorflow
@pytest.mark.parametrize(
    ("model", "loss", "correct"),
    [("raw", 1.6956, 161), ("keras", 1.6520, 165), ("keras_seq", 1.6520, 165)],
)
def test_a_run_that_format_1_left_ends_as_it_would_have(small_data, tmp_path, model, loss, correct):
    """The figures are those of release 829c5ec, whose recipe had been given a tiny network."""
    (tmp_path / ".ascend-mnist").mkdir()
    stored = ROOT / f"tests/reference/snapshots/format-1/{model}.npz"
    shutil.copy(stored, tmp_path / ".ascend-mnist/snapshot.npz")
    flags = ["--data", small_data, "--model", model, "--epochs", "4", "--output_dir", tmp_path]
    progress = call("train", *flags, "--resume").stderr
    assert "resuming after step 18" in progress
    assert float(progress.split(" 4.00 ")[1].split()[0]) == pytest.approx(loss, abs=2e-3)
    assert manifest(tmp_path)["test_accuracy"] * 240 == pytest.approx(correct, abs=1.1)
    assert_whole(tmp_path)


def test_clean_removes_the_log_of_a_killed_run(tmp_path):
    program = """
import os, pathlib, sys
from ascend_mnist.files.model_folder import OutputFolder
with OutputFolder(pathlib.Path(sys.argv[1])).writing() as folder:
    folder.live_file("logs/events").write_text("half")
    os._exit(0)
"""
    run(sys.executable, "-c", program, tmp_path / "model")
    assert list(digests(tmp_path)) == ["model/logs/events"]
    OutputFolder(tmp_path / "model").clean()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_kill_at_each_step_of_publishing_leaves_one_whole_run(short_run, small_model, tmp_path):
    new, folder, seeds = tmp_path / "new", tmp_path / "folder", []
    call("train", *short_run, "--seed", "1", "--output_dir", new)
    for changes in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(small_model, folder)
        process = start(sys.executable, "-c", PUBLISH_AND_DIE, new, folder, changes)
        assert process.communicate() == ("", "")
        OutputFolder(folder).finish_publishing()
        assert_whole(folder)
        seeds.append(manifest(folder)["seed"])
        if process.returncode == 0:
            break
    assert len(seeds) > 12
    assert seeds == [0] + [1] * (len(seeds) - 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "room"), [("train", 100), ("train", 400_000), ("export", 400_000)]
)
def test_a_full_disk_leaves_the_finished_model(short_run, model_copy, verb, room):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    before = digests(model_copy)
    flags = [*(short_run if verb == "train" else ()), "--output_dir", model_copy]
    result = cli(verb, *flags, preexec_fn=limit_file_size, status=1)
    assert "File too large" in result.stderr
    assert digests(model_copy) == before


@pytest.mark.slow
def test_a_second_run_is_turned_away(long_run, short_run, tmp_path):
    first = started_training(long_run, tmp_path)
    first.send_signal(signal.SIGSTOP)
    try:
        message = call("train", *short_run, "--output_dir", tmp_path, status=1).stderr
        run(
            sys.executable,
            "-m",
            "ascend_mnist.commands.clean",
            tmp_path,
            tmp_path / "output",
            status=1,
        )
    finally:
        first.send_signal(signal.SIGCONT)
        first.communicate()
    assert "Another run is using" in message
    assert manifest(tmp_path)["seed"] == 5
    assert_whole(tmp_path)


@pytest.mark.parametrize(
    "name", ["trainsaver/saved_model.pb", "checkpoint", "manifest.json", "mistakes.png", "logs"]
)
def test_a_file_in_the_way_is_named_and_left(short_run, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("theirs")
    before = digests(tmp_path)
    assert name in call("train", *short_run, "--output_dir", tmp_path, status=2).stderr
    assert digests(tmp_path) == before


@pytest.mark.slow
def test_training_and_cleaning_leave_other_files_alone(short_run, tmp_path, monkeypatch):
    for name in ("saved_model.pb", "variables/a", "logs/events.out.tfevents.1", "output/a.om"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("theirs")
    before = digests(tmp_path)
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        call("train", *short_run, "--output_dir", ".")
    assert before.items() < digests(tmp_path).items()
    make("-f", ROOT / "Makefile", "clean", "OUTPUT_DIR=.", cwd=tmp_path, env={"PYTHONPATH": ROOT})
    assert digests(tmp_path) == before


def test_a_file_of_ours_that_was_changed_is_kept(model_copy):
    (model_copy / FROZEN).write_text("edited")
    assert "kept as" in call("export", "--output_dir", model_copy).stderr
    OutputFolder(model_copy).clean()
    assert list(digests(model_copy)) == [f"{FROZEN}.kept"]
    assert (model_copy / f"{FROZEN}.kept").read_text() == "edited"
