"""Ends a command whose model takes more memory than its shapes show."""

from __future__ import annotations

import contextlib
import glob
import os
import threading
from pathlib import Path
from typing import Iterator

from ascend_mnist.commands.command import report
from ascend_mnist.errors import InputError

_STATM = Path("/proc/self/statm")
_COPIES_OF_WEIGHTS = 12  # the original, the result, their files and their sessions hold some each


@contextlib.contextmanager
def memory_limit(model: Path) -> Iterator[None]:
    """Watches the memory from a thread: a size can depend on the data, and no op can be stopped."""
    from ascend_mnist.graph.limits import MB, MOST_TENSOR_BYTES, SMALLER_SHAPE

    done = threading.Event()

    def watch(start: int) -> None:
        limit = MOST_TENSOR_BYTES + _COPIES_OF_WEIGHTS * _bytes_on_disk(model)
        while not done.wait(0.02):
            if _memory() - start > limit:
                report(
                    f"The model takes more memory than the limit of {limit // MB:,} MB.\n"
                    f"{SMALLER_SHAPE}"
                )
                os._exit(InputError.exit_status)

    if _STATM.exists():  # only Linux has it
        threading.Thread(target=watch, args=[_memory()], daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _memory() -> int:
    return int(_STATM.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _bytes_on_disk(model: Path) -> int:
    """Returns the size of the largest file that may hold the model's weights."""
    if model.name.startswith(("saved_model.", "checkpoint")) and model.is_file():
        model = model.parent
    # A checkpoint's files share the start of their names.
    files = model.rglob("*") if model.is_dir() else model.parent.glob(f"{glob.escape(model.stem)}*")
    return max((path.stat().st_size for path in files if path.is_file()), default=0)
