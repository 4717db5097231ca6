"""Kills, full disks, second runs and other people's files."""

import resource
import shutil
import signal
import sys

import pytest

from ascend_mnist.metadata.model_folder import remove_model
from tests.helpers import FROZEN, ROOT, assert_whole, call, cli, digests, make, manifest, run, start
from tests.reference.steps import stored_photos
from training.batches import Batches

WEIGHTS = "checkpoint/saved_ckpt.data-00000-of-00001"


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

    assert "resuming after" in call("train", *flags, "--output_dir", model_copy).stderr
    fresh = call("train", *flags, "--resume", "--output_dir", tmp_path / "unbroken")
    assert "Nothing to resume" in fresh.stderr
    assert digests(model_copy)[WEIGHTS] == digests(tmp_path / "unbroken")[WEIGHTS]
    assert_whole(model_copy)


@pytest.mark.every_tensorflow
@pytest.mark.parametrize(
    ("stored", "step", "loss", "accuracy"),
    [
        ("format-1/raw", 18, 1.6956, 161 / 240),
        ("format-1/keras", 18, 1.6520, 165 / 240),
        ("format-1/keras_seq", 18, 1.6520, 165 / 240),
        ("format-2/keras_seq", 18, 1.6606, 126 / 240),
        ("format-2/photos", 12, 0.9834, 7 / 10),
    ],
)
def test_a_run_that_a_release_left_ends_as_it_would_have(
    small_data, tmp_path_factory, tmp_path, stored, step, loss, accuracy
):
    """The figures are those of releases 829c5ec and 87543f2, with a tiny network in the recipe."""
    (tmp_path / ".ascend-mnist").mkdir()
    snapshot = ROOT / f"tests/reference/snapshots/{stored}.npz"
    shutil.copy(snapshot, tmp_path / ".ascend-mnist/snapshot.npz")
    flags = ["--data", small_data, "--model", snapshot.stem]
    if snapshot.stem == "photos":
        flags = ["--data", stored_photos(tmp_path_factory.mktemp("data")), "--image_size", "16"]
    progress = call("train", *flags, "--epochs", "4", "--output_dir", tmp_path, "--resume").stderr
    assert f"resuming after step {step}" in progress
    assert float(progress.split(" 4.00 ")[1].split()[0]) == pytest.approx(loss, abs=2e-3)
    assert manifest(tmp_path)["test_accuracy"] == pytest.approx(accuracy, abs=0.005)
    assert_whole(tmp_path)


@pytest.fixture
def interrupted(short_run, tmp_path, monkeypatch):
    """The flags of a run that met Ctrl-C in its second epoch."""

    def take(batches, step, original=Batches.take):
        if step == 12:
            raise KeyboardInterrupt
        return original(batches, step)

    with monkeypatch.context() as patch:
        patch.setattr(Batches, "take", take)
        call("train", *short_run, "--output_dir", tmp_path, status=130)
    return [*short_run, "--output_dir", tmp_path]


def test_other_settings_leave_an_interrupted_run_alone_and_its_own_resume_it(interrupted, tmp_path):
    snapshot = tmp_path / ".ascend-mnist/snapshot.npz"
    before = snapshot.read_bytes()
    assert "seed was 0, and is now 1" in call("train", *interrupted, "--seed", "1").stderr
    assert snapshot.read_bytes() == before
    assert "resuming after step 9" in call("train", *interrupted).stderr
    assert not snapshot.parent.exists()


def test_a_damaged_snapshot_is_named_and_left(interrupted, tmp_path):
    snapshot = tmp_path / ".ascend-mnist/snapshot.npz"
    snapshot.write_bytes(snapshot.read_bytes()[:999])
    assert "snapshot.npz is damaged" in call("train", *interrupted, "--resume", status=2).stderr
    assert snapshot.stat().st_size == 999


def test_clean_removes_what_a_killed_run_left(interrupted, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/events.out.tfevents.1.5.ascend-mnist").write_text("half")
    remove_model(tmp_path)
    assert not tmp_path.exists()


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
    assert "Another run is writing" in message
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
    remove_model(model_copy)
    assert list(digests(model_copy)) == [f"{FROZEN}.kept"]
    assert (model_copy / f"{FROZEN}.kept").read_text() == "edited"
