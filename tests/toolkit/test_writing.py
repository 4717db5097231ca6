"""The one way to write: with kills, a full disk and links, alone and through every command."""

import contextlib
import os
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st

from ascend_mnist.errors import CommandError, InputError
from ascend_mnist.files.writing import recover_folder, replace_file, replace_folder
from tests.graphs import build, save, weights
from tests.helpers import ROOT, call, run

PATH = {"PYTHONPATH": ROOT}
OLD, NEW = {"a": "old", "sub/b": "old", "gone": "old"}, {"a": "new", "sub/b": "new", "c": "new"}


def listed(folder):
    record = Path(f"{folder}.list")
    names = record.read_text().split() if record.exists() else []
    return [record, *(folder / name for name in names)]


def write(folder, files, **options):
    with replace_folder(folder, listed, **options) as staging:
        for name, text in files.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).write_text(text)
        Path(f"{staging}.list").write_text("\n".join(files))


def tree(folder):
    """Every file, hidden ones too."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def written(files):
    inside = {f"out/{name}": text.encode() for name, text in files.items()}
    return {**inside, "out.list": "\n".join(files).encode()}


def killed_after(changes, work):
    """Runs `work` in a child that dies, as by kill -9, before one of its changes to a folder."""
    child = os.fork()
    if child == 0:
        left = [changes]

        def dying(change):
            def changed(*arguments, **keywords):
                left[0] -= 1
                return os._exit(9) if left[0] < 0 else change(*arguments, **keywords)

            return changed

        for name in ("rename", "replace", "unlink", "rmdir"):
            setattr(os, name, dying(getattr(os, name)))
        try:
            work()
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.parametrize("theirs", [{}, {"out/sub/notes": b"theirs"}])
def test_a_kill_at_any_point_leaves_the_old_or_the_new_and_the_next_run_clears_up(tmp_path, theirs):
    outcomes = []
    for changes in range(100):
        top = tmp_path / str(changes)
        write(top / "out", OLD)
        for name, content in theirs.items():
            (top / name).write_bytes(content)
        if not killed_after(changes, lambda top=top: write(top / "out", NEW)):
            break
        assert not {b"old", b"new"} <= set(tree(top / "out").values())
        recover_folder(top / "out")
        visible = {name: text for name, text in tree(top).items() if name[0] != "."}
        outcomes.append([{**written(OLD), **theirs}, {**written(NEW), **theirs}].index(visible))
        write(top / "out", {"a": "last"})
        assert tree(top) == {**written({"a": "last"}), **theirs}
    assert outcomes == sorted(outcomes) and set(outcomes) == {0, 1}


NAMES = st.lists(st.sampled_from(["a", "b", "a/a", "a/b", "b/a/a", "c/a"]), max_size=3, unique=True)


def is_possible(names):
    return not any(other.startswith(f"{name}/") for name in names for other in names)


@given(NAMES, NAMES.filter(is_possible), NAMES)
def test_other_peoples_files_always_stay(tmp_path_factory, old, new, theirs):
    theirs = [name for name in theirs if name not in old]
    if not is_possible(old + theirs):
        return
    top = tmp_path_factory.mktemp("top")
    write(top / "out", dict.fromkeys(old, "old"))
    for name in theirs:
        (top / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (top / "out" / name).write_text("theirs")
    expected = tree(top)
    if is_possible(new + theirs) and not set(new) & set(theirs):
        write(top / "out", dict.fromkeys(new, "new"))
        expected = {**written(dict.fromkeys(new, "new")), **{f"out/{n}": b"theirs" for n in theirs}}
    else:
        with pytest.raises(InputError, match="is in the way"):
            write(top / "out", dict.fromkeys(new, "new"))
    assert tree(top) == expected


def test_an_exclusive_folder_takes_only_hidden_files_of_others(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.DS_Store").touch()
    write(tmp_path / "out", OLD, exclusive=True)
    (tmp_path / "out/notes").touch()
    with pytest.raises(InputError, match="notes is in the way"):
        write(tmp_path / "out", NEW, exclusive=True)


def test_the_working_folder_and_a_folder_behind_a_link_stay_where_they_are(tmp_path, monkeypatch):
    write(tmp_path / "out", OLD)
    (tmp_path / "link").symlink_to("out")
    monkeypatch.chdir(tmp_path / "out")
    write(Path(), NEW)
    assert Path("c").read_text() == "new"
    write(tmp_path / "link", OLD)
    assert Path("gone").exists() and (tmp_path / "link").is_symlink()


def test_a_mounted_folder_is_written_from_inside(tmp_path, monkeypatch):
    write(tmp_path / "out", OLD)
    inode = (tmp_path / "out").stat().st_ino
    monkeypatch.setattr(os.path, "ismount", lambda path: path == tmp_path / "out")
    write(tmp_path / "out", NEW)
    assert (tree(tmp_path), (tmp_path / "out").stat().st_ino) == (written(NEW), inode)


def test_a_second_writer_is_refused(tmp_path):
    with replace_folder(tmp_path / "out", listed), pytest.raises(CommandError, match="Another run"):
        write(tmp_path / "out", NEW)


def test_a_file_replaces_a_link_and_not_its_target(tmp_path):
    (tmp_path / "target").write_text("old")
    (tmp_path / "link").symlink_to("target")
    with replace_file(tmp_path / "link", Path.is_file) as partial:
        partial.write_text("new")
    assert tree(tmp_path) == {"target": b"old", "link": b"new"}


@contextlib.contextmanager
def full_disk(free_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


ROWS = "--source rows.npy --batch_size 100"
COMMANDS = {
    "fix": "fix in.pb --output top/out/model.pb",
    "bins": f"bins --graph in.pb {ROWS} --output_dir top/out",
    "infer": "infer --graph in.pb --input_dir inputs --output_dir top/out",
    "kit": f"kit in.pb {ROWS} --soc_version Ascend310B4 --output_dir top/out",
    "migrate": "migrate project --output_dir top/out",
    "new": "new top/out",
    "train": "train --data rows.npz --recipe quick --epochs 1 --output_dir top/out",
}


@pytest.fixture(params=COMMANDS)
def command(request, tmp_path, monkeypatch, mnist):
    """Returns a function that runs the command, which has already run once."""
    monkeypatch.chdir(tmp_path)
    save(build(lambda x: tf.matmul(x, weights(256, 256) / 16), [None, 256]), tmp_path / "in.pb")
    np.save("rows.npy", np.random.RandomState(0).rand(200, 256).astype(np.float32))
    np.savez("rows.npz", x_train=mnist.train.images[:300], y_train=mnist.train.labels[:300])
    Path("project/data").mkdir(parents=True)
    Path("project/a.py").write_text("import tensorflow as tf\ntf.Session()\n")
    Path("project/data/rows").write_bytes(bytes(10**5))
    call("bins", "--graph", "in.pb", *ROWS.split(), "--output_dir", "inputs")

    def command(status=0):
        return call(*COMMANDS[request.param].split(), status=status)

    command.name = request.param
    command()
    return command


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_result_whole(command):
    before = tree(Path("top"))
    with full_disk(50_000):
        assert "File too large" in command(status=1).stderr
    assert tree(Path("top")) == before
    command()


@pytest.mark.slow
def test_a_command_clears_up_after_a_kill(command):
    names = {name for name in tree(Path("top")) if "/logs/" not in name}
    dying = "import os, runpy, sys; os.rename = os.replace = lambda *_, **__: os._exit(9); "
    script = f"{dying}sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"
    words = COMMANDS[command.name].split()
    run(sys.executable, "-c", script, ROOT / "cli.py", *words, cwd=".", env=PATH, status=9)
    assert names < set(tree(Path("top")))
    command()
    assert {name for name in tree(Path("top")) if "/logs/" not in name} == names


@pytest.mark.slow
def test_nothing_is_removed_through_a_link(command):
    Path("far").mkdir()
    for path in Path("top/out").iterdir():
        shutil.move(str(path), "far")
        path.symlink_to(Path("far", path.name).absolute())
    before = tree(Path("far"))
    with contextlib.suppress(AssertionError):  # it may refuse, or replace the links themselves
        command()
    assert tree(Path("far")) == before
