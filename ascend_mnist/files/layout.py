"""Where the reference lies, and where each of its outputs lies within --output_dir."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the reference inside the package. In a checkout it lies beside the package.
REFERENCE = _PACKAGE / "reference" if (_PACKAGE / "reference").is_dir() else _PACKAGE.parent
MNIST_FOLDER = REFERENCE / "data"
ATC_SCRIPT = REFERENCE / "scripts/atc.sh"

DEFAULT_OUTPUT_DIR = Path("saved_model")

CHECKPOINT = "checkpoint/saved_ckpt"
GRAPH_ONLY = "graph/saved_graph.pbtxt"
SAVED_MODEL = "trainsaver"
FROZEN = "whole_graph/saved_model.pb"
FROZEN_TEXT = "whole_graph/saved_model.pbtxt"
LOGS = "logs"
MISTAKES = "mistakes.png"
REPORT = "report.html"
SNAPSHOTS = ".ascend-mnist"  # a folder, with a file for each interrupted run

_WEIGHT_SUFFIXES = (".index", ".data-00000-of-00001")
CHECKPOINT_WEIGHTS = tuple(CHECKPOINT + suffix for suffix in _WEIGHT_SUFFIXES)
# Known before a run starts, so that a clash with someone's own files is found at once.
FIXED_NAMES = (
    *("checkpoint/checkpoint", f"{CHECKPOINT}.meta", *CHECKPOINT_WEIGHTS),
    *(f"{SAVED_MODEL}/variables/variables{suffix}" for suffix in _WEIGHT_SUFFIXES),
    *(f"{SAVED_MODEL}/saved_model.pb", GRAPH_ONLY, FROZEN, FROZEN_TEXT, MISTAKES),
    *(f"{FROZEN}.flags", REPORT, f"{LOGS}/events", f"{SNAPSHOTS}/any"),
)

INPUT, OUTPUT = "x_img", "prediction"


def log_name(time: str) -> str:
    """Names a file in LOGS. TensorBoard reads event files in the order of their names."""
    return f"events.out.tfevents.{time}.ascend-mnist"
