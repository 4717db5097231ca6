"""What every command shares: its parser, checked flag types, and the way that it ends."""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import time
from typing import Callable, Iterator, TypeVar

from ascend_mnist import __version__
from ascend_mnist.errors import COMMAND, CommandError, first_line

Number = TypeVar("Number", int, float)

_SECONDS_BETWEEN_LINES = 3
_PACKAGES = {
    "absl": "absl-py",
    "numpy": "numpy",
    "PIL": "pillow",
    "tensorflow": "tensorflow",
    "tqdm": "tqdm",
}


def new_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    from absl.flags import argparse_flags  # here, so that `run` can report its absence

    parser: argparse.ArgumentParser = argparse_flags.ArgumentParser(
        prog=f"{COMMAND} {command}",
        description=description,
        allow_abbrev=False,
        inherited_absl_flags=None,
    )
    parser.add_argument("--version", action="version", version=f"ascend-mnist {__version__}")
    return parser


def number(
    kind: Callable[[str], Number], wanted: str, accept: Callable[[Number], bool]
) -> Callable[[str], Number]:
    """Returns a flag type that refuses a value by saying what is wanted."""

    def parse(text: str) -> Number:
        try:
            if accept(kind(text)):
                return kind(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return parse


positive_int = number(int, "an integer above 0", lambda value: value > 0)


def report(message: str) -> None:
    """Progress and errors go to stderr, which leaves stdout to results."""
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # in one write, for threads


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yields a function that shows the current step of long work on stderr.

    On a terminal each step overwrites the last. Elsewhere, as in a CI log, a step gets a line of
    its own, but only after the work has taken a while, and not many lines a second.
    """
    is_terminal = sys.stderr.isatty()
    next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def show(step: str) -> None:
        nonlocal next_line
        if is_terminal:
            print(f"\r\033[K{step}", end="", file=sys.stderr, flush=True)
        elif step and time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            report(step)

    try:
        yield show
    finally:
        show("")


def add_verdict_flags(parser: argparse.ArgumentParser) -> None:
    """Adds --json and --strict. Every JSON result has the key "ok", which is exit status 0."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--strict", action="store_true", help="exit 1 on a warning too")


def run(main: Callable[[], int]) -> int:
    """Returns a command's exit status. Only a fault of ours gets a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return main()
    except CommandError as error:
        report(str(error))
        return error.exit_status
    except ModuleNotFoundError as error:
        if error.name not in _PACKAGES:
            raise
        report(
            f"{sys.executable} has no {_PACKAGES[error.name]}.\n"
            "In a checkout, run: make setup && . .venv/bin/activate\n"
            f"Or install it here: pip install {' '.join(_PACKAGES.values())}"
        )
        return 2
    except OSError as error:
        report(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except _tensorflow_errors() as error:  # such as a full disk, met inside an op
        report(f"TensorFlow failed: {first_line(error)}")
        return 1
    except KeyboardInterrupt:
        report("Interrupted.")
        return 130


def _tensorflow_errors() -> tuple[type[Exception], ...]:
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return (errors.OpError,) if errors else ()
