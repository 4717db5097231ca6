"""The environment of a machine with an adapter and CANN's list of ops, and what the adapter saw."""

import json
from pathlib import Path

import tensorflow.compat.v1 as tf

STANDINS = Path(__file__).parent
IS_TF1 = tf.__version__.startswith("1.")
HAS_ADAPTER = tf.__version__.startswith(("1.15.", "2.6."))


def write_op_list(opp, without=(), folder="built-in/framework"):
    """A made-up list: every op of this TensorFlow, except Python calls and `without`."""
    ops = {op for op in dir(tf.raw_ops) if op[0].isupper() and "PyFunc" not in op} - set(without)
    path = opp / folder / "tensorflow/npu_supported_ops.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({op: {"isGray": False, "isHeavy": False} for op in ops}))


class Card:
    # As Huawei documents them.
    import_lines = (
        "from npu_bridge.npu_init import *"
        if IS_TF1
        else "import npu_device\nfrom npu_device.compat.v1.npu_init import *\n"
        "npu_device.compat.enable_v1()"
    )

    def __init__(self, folder):
        self.opp = folder / "opp"
        self.log = folder / "sessions.json"
        write_op_list(self.opp)
        (folder / "temporary").mkdir()
        self.env = {
            "PYTHONPATH": f"{STANDINS}:{STANDINS / ('bridge' if IS_TF1 else 'device')}",
            "STANDIN_LOG": self.log,
            "ASCEND_OPP_PATH": self.opp,
            "TMPDIR": folder / "temporary",  # where the launcher keeps the ranks' logs
        }

    def sessions(self):
        """Those on the NPU. Every session must have been closed."""
        sessions = json.loads(self.log.read_text())
        assert all(session["closed"] for session in sessions)
        return [session for session in sessions if session["on_npu"]]
