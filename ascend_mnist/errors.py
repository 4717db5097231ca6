"""The two ways in which a command ends badly. Both print their message, with no traceback."""

import os
import sys

# How a message spells our command: a checkout has no `ascend-mnist` on its PATH.
_ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_IN_CHECKOUT = os.path.realpath(sys.argv[0]) in (f"{_ROOT}/cli.py", f"{_ROOT}/train.py")
COMMAND = "python cli.py" if _IN_CHECKOUT else "ascend-mnist"


class CommandError(Exception):
    """The work failed, or the answer is no."""

    exit_status = 1


class InputError(CommandError):
    """The call or one of its inputs is unusable."""

    exit_status = 2


def first_line(error: BaseException) -> str:
    """Returns the gist of a library's error, without TensorFlow's stacks and op definitions."""
    preambles = (" ", "\t", "Graph execution error", "Detected at node", "Node: ")
    lines = [line for line in str(getattr(error, "message", error)).splitlines() if line]
    gist = next((line for line in lines if not line.startswith(preambles)), "".join(lines))
    node = getattr(error, "node_def", None)
    return gist[:400] + (f" (at {node.name})" if node else "")
