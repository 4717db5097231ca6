"""The one way to write: `replace_file` for a file, and `replace_folder` for a folder.

Both write into a hidden work folder and then rename, so a full disk or a kill leaves the old
result whole. The next run clears up. Only files that the caller knows as its own are replaced,
and no link inside a folder is followed.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import Callable, Container, Iterable, Iterator, Sequence

from ascend_mnist.errors import CommandError, InputError

OwnFiles = Callable[[Path], Iterable[Path]]


@contextlib.contextmanager
def replace_file(path: Path, is_own: Callable[[Path], bool]) -> Iterator[Path]:
    """Yields a temporary path to write to, and then renames that file to `path`.

    `is_own` says whether an existing file is an earlier result of the same kind.
    """
    require_replaceable(path, is_own)
    with _work_folder(path.parent / _work_name(path), path) as work:
        partial = work / f"new-{path.name}"[-200:]
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        require_replaceable(path, is_own)
        partial.replace(path)


def require_replaceable(path: Path, is_own: Callable[[Path], bool]) -> None:
    """Raises the error that `replace_file` would, so that a command can ask before long work."""
    _require_no_file_above(path)
    if os.path.lexists(path) and not (path.is_file() and is_own(path)):
        raise _in_the_way(path)


@contextlib.contextmanager
def replace_folder(
    folder: Path, own_files: OwnFiles, *, names: Sequence[str] = (), exclusive: bool = False
) -> Iterator[Path]:
    """Yields an empty folder to fill, and then puts it in the place of `folder`.

    Files written beside the yielded folder, such as its record, go beside `folder`.
    `own_files(folder)` lists the earlier result: files or whole subfolders, inside or beside it.
    All of those go. Other files stay, and one that is in the way stops the write.

    `names` are files that will be written, so that a clash is found before the work starts.
    With `exclusive`, every visible file that is not our own is a clash.
    """
    folder = Path(os.path.realpath(folder))  # the user may name it through a link
    _require_no_file_above(folder / "any")
    with _work_folder(work_folder_of(folder), folder) as work:
        _leaving(folder, own_files, names, exclusive)
        staging = work / "new" / folder.name
        staging.mkdir(parents=True)
        yield staging
        written = [os.path.relpath(path, staging) for path in _files(work / "new")]
        for path in _leaving(folder, own_files, written, exclusive):
            aside = work / "old" / path.relative_to(folder.parent)
            aside.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(str(path), str(aside))
        (work / "new").rename(work / "ready")  # from here on, the new result is the one to keep


def recover_folder(folder: Path) -> None:
    """Completes or undoes a `replace_folder` that was killed between its renames.

    A command that only reads the folder calls this first.
    """
    folder = Path(os.path.realpath(folder))
    work = work_folder_of(folder)
    if (work / "old").exists() or (work / "ready").exists():
        with _work_folder(work, folder):
            pass


def files_under(folder: Path) -> list[str]:
    """Lists the relative names of the visible files. A link counts as a file."""
    real = os.path.realpath(folder)
    names = [path[len(real) + 1 :] for path in _files(real)]
    return sorted(name for name in names if not _is_hidden(name))


def _work_name(target: Path) -> str:
    return f".{target.name[:60]}.partial"  # 60 Chinese characters still fit in a file name


def work_folder_of(folder: Path) -> Path:
    """Returns the hidden folder in which `replace_folder` writes."""
    is_pinned = folder.is_dir() and not _can_rename(folder)
    return (folder if is_pinned else folder.parent) / _work_name(folder)


def _can_rename(folder: Path) -> bool:
    """Containers and ModelArts mount the output folder, often where the user cannot write."""
    return not os.path.ismount(folder) and os.access(folder.parent, os.W_OK)


@contextlib.contextmanager
def _work_folder(work: Path, target: Path) -> Iterator[Path]:
    """Locks the work folder, and settles what is in it before and after the work."""
    if os.path.lexists(work) and not _is_folder(work):
        raise _in_the_way(work)
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("a") as lock:  # freed however the process ends
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(
                f"Another run is writing {target}. Wait, or choose another output."
            ) from None
        _settle(work, target.parent)
        try:
            yield work
        finally:
            _settle(work, target.parent)
            shutil.rmtree(work)


def _settle(work: Path, parent: Path) -> None:
    """Puts the new result in place if it is ready, or else the old one back. Safe to repeat."""
    kept = work / "ready" if (work / "ready").exists() else work / "old"
    if _is_folder(kept):
        _move_into(kept, parent)
    # Sorted, so that "old" goes before "ready": alone, it would be put back.
    for path in sorted(set(work.iterdir()) - {work / "lock"}):
        if _is_folder(path):
            shutil.rmtree(path)
        else:
            path.unlink()


def _move_into(source: Path, target: Path) -> None:
    """Moves each entry that the target lacks. It never overwrites."""
    for name in os.listdir(source):
        if not os.path.lexists(target / name):
            shutil.move(str(source / name), str(target / name))
        elif _is_folder(source / name) and _is_folder(target / name):
            _move_into(source / name, target / name)


def _leaving(
    folder: Path, own_files: OwnFiles, names: Iterable[str], exclusive: bool
) -> list[Path]:
    """Lists what must make way for the new files. Raises InputError if any is not our own."""

    def is_beside(path: str) -> bool:
        return os.path.dirname(path) == os.path.dirname(folder)

    own = {os.path.normpath(path) for path in own_files(folder)}
    leaving, staying = _split(str(folder), own) if folder.exists() else ([], [])
    if leaving == [str(folder)] and (not _can_rename(folder) or folder == Path.cwd()):
        leaving = [str(path) for path in folder.iterdir()]
    leaving += filter(os.path.isfile, filter(is_beside, own))

    wanted = {os.path.normpath(os.path.join(folder, name)) for name in names}
    needed_folders = {up for path in set(map(os.path.dirname, wanted)) for up in _upwards(path)}
    staying += filter(os.path.lexists, filter(is_beside, wanted - own))
    clashes = [
        path
        for path in staying
        if not wanted.isdisjoint(_upwards(path))
        or (path in needed_folders and not _is_folder(path))
        or (exclusive and not _is_folder(path) and not _is_hidden(os.path.relpath(path, folder)))
    ]
    if clashes:
        raise _in_the_way(Path(min(clashes)))
    return [Path(path) for path in leaving]


def _split(path: str, own: Container[str]) -> tuple[list[str], list[str]]:
    """Splits a tree into the largest parts that are wholly our own, and the leaves that are not."""
    if path in own:
        return [path], []
    entries = os.listdir(path) if _is_folder(path) else []
    if not entries:
        return [], [path]
    leaving, staying = [], []
    for name in entries:
        ours, others = _split(os.path.join(path, name), own)
        leaving += ours
        staying += others
    return (leaving, staying) if staying else ([path], [])


def _files(folder: str | Path) -> list[str]:
    files = []
    for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
        files += _files(entry.path) if entry.is_dir(follow_symlinks=False) else [entry.path]
    return files


def _upwards(path: str) -> list[str]:
    return [path, *map(str, Path(path).parents)]


def _is_folder(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}"


def _require_no_file_above(path: Path) -> None:
    for parent in path.parents:
        if parent.is_file():
            raise _in_the_way(parent)


def _in_the_way(path: Path) -> InputError:
    shown = path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path
    return InputError(
        f"{shown} is in the way: this command did not write it, or it has been changed since. "
        "Move it, or choose another output."
    )
