"""An output folder that holds one whole model at all times, whatever happens to a run.

A run writes into `staging`. Renaming that to `ready` commits it, and from then on any command
can finish moving its files into place. The manifest moves last. Only a "live" file, such as
a log, is in its place before that, and it goes again if the run does not finish.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from pathlib import Path
from typing import Iterable, Iterator

from ascend_mnist.errors import CommandError
from ascend_mnist.files.manifest import MANIFEST, Manifest, files_in, read_manifest, write_manifest
from ascend_mnist.files.records import is_inside, is_unchanged, sha256
from ascend_mnist.files.writing import require_replaceable

_WORK = ".ascend-mnist"


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging = path / _WORK / "staging"
        self.snapshot = path / _WORK / "snapshot.npz"
        self.set_aside: list[Path] = []  # files of ours that someone had changed
        self._ready = path / _WORK / "ready"
        self._live_record = path / _WORK / "live"  # holds the live file's name

    @contextlib.contextmanager
    def writing(self, names: Iterable[str] = ()) -> Iterator[OutputFolder]:
        """Gives one command the folder to itself, with an empty `staging`.

        `names` are files that it will write, so that a clash is found before the work starts.
        """
        if not self._ready.exists():
            self._refuse_clashes(names)
        with self._locked():
            shutil.rmtree(self.staging, ignore_errors=True)
            self.staging.mkdir()
            try:
                yield self
            finally:
                shutil.rmtree(self.staging, ignore_errors=True)
                self._remove_live_file()

    def live_file(self, name: str) -> Path:
        """The path for a new file that others read while it grows. `publish` makes it stay."""
        self._refuse_clashes([name])
        self._live_record.write_text(name, encoding="utf-8")
        (self.path / name).parent.mkdir(exist_ok=True)
        return self.path / name

    def publish(self, facts: Manifest, kept_files: dict[str, str]) -> None:
        """Replaces the model with the one in `staging`. `kept_files` stay from the old one."""
        live = self._live_name()
        if live:
            (self.staging / live).parent.mkdir(exist_ok=True)
            (self.path / live).replace(self.staging / live)
            self._live_record.unlink()
        write_manifest(self.staging, facts, kept_files)
        names = files_in(self.staging)
        self._refuse_clashes(name for name in names if name != MANIFEST)
        for name in names:
            with (self.staging / name).open("rb") as file:
                os.fsync(file.fileno())
        self.staging.rename(self._ready)
        self._move_ready_files()

    def finish_publishing(self) -> None:
        """For a command that only reads: finishes what a killed run had committed."""
        if self._ready.exists():
            with self._locked(wait=True):
                pass

    def clean(self) -> None:
        """Removes what we wrote and nobody has changed since."""
        if not (self.path / _WORK).exists() and not (self.path / MANIFEST).exists():
            return
        files = self._our_files()  # before the lock, which leaves a file
        with self._locked():
            self._remove({**files, **self._our_files()})
            with contextlib.suppress(FileNotFoundError):
                (self.path / MANIFEST).unlink()
            shutil.rmtree(self.path / _WORK)
        with contextlib.suppress(OSError):
            self.path.rmdir()

    @contextlib.contextmanager
    def _locked(self, wait: bool = False) -> Iterator[None]:
        (self.path / _WORK).mkdir(parents=True, exist_ok=True)
        with (self.path / _WORK / "lock").open("a") as lock:  # freed however the process ends
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise CommandError(
                    f"Another run is using {self.path}. Wait, or choose another --output_dir."
                ) from None
            self._remove_live_file()  # of a killed run
            self._move_ready_files()
            yield

    def _live_name(self) -> str | None:
        name = self._live_record.read_text(encoding="utf-8") if self._live_record.exists() else ""
        return name if is_inside(name) and (self.path / name).is_file() else None

    def _remove_live_file(self) -> None:
        name = self._live_name()
        if name:
            self._remove({name: sha256(self.path / name)})
        with contextlib.suppress(FileNotFoundError):
            self._live_record.unlink()

    def _our_files(self) -> dict[str, str]:
        manifest = read_manifest(self.path)
        return manifest["files"] if manifest else {}

    def _refuse_clashes(self, names: Iterable[str]) -> None:
        ours = {self.path / name for name in self._our_files()}
        paths = (self.path / name for name in names)
        for each in paths:
            require_replaceable(each, lambda path: path in ours)

    def _move_ready_files(self) -> None:
        """Safe to repeat from any point."""
        new = read_manifest(self._ready)
        if new:
            old = self._our_files()
            for name in files_in(self._ready):
                if name != MANIFEST:
                    self._move_into_place(name, old.get(name))
            self._remove({name: old[name] for name in old if name not in new["files"]})
            (self._ready / MANIFEST).replace(self.path / MANIFEST)
        shutil.rmtree(self._ready, ignore_errors=True)

    def _move_into_place(self, name: str, old_digest: str | None) -> None:
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not is_unchanged(target, old_digest):
            aside = target
            while aside.exists():
                aside = aside.with_name(f"{aside.name}.kept")
            target.rename(aside)
            self.set_aside.append(aside)
        (self._ready / name).replace(target)

    def _remove(self, files: dict[str, str]) -> None:
        for name, digest in files.items():
            if is_unchanged(self.path / name, digest):
                (self.path / name).unlink()
            for parent in list(Path(name).parents)[:-1]:
                with contextlib.suppress(OSError):  # which is to say, unless it is empty
                    (self.path / parent).rmdir()


def finish_publishing_near(graph: Path) -> None:
    """Call it before reading a model that may be one of ours."""
    for folder in (graph, *list(graph.absolute().parents)[:2]):
        OutputFolder(folder).finish_publishing()
