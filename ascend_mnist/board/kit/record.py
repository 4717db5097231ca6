"""A kit's folder: the names in it, its record kit.json, and which of its files are ours."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ascend_mnist.board import interface
from ascend_mnist.board.folders import Record, read_record
from ascend_mnist.board.interface import Interface
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.files import records
from ascend_mnist.files.records import Fields, is_inside, is_unchanged, sha256
from ascend_mnist.files.writing import files_under
from ascend_mnist.metadata.description import Description
from ascend_mnist.page import is_page
from ascend_mnist.pictures.preparation import Preparation
from ascend_mnist.tensors import TensorSpec

# What a person uses lies at the top. docs/board.md says what each file is.
RECORD = "kit.json"
GRAPH = "model.pb"
RUN_SCRIPT = "run.sh"
PREDICT_SCRIPT = "predict.py"
PAGE = "report.html"
INPUTS = "inputs"
EXPECTED = "expected"
PACKAGE = "ascend_mnist"
ATC_SCRIPT = "internal/atc.sh"
AIPP_CONFIG = "internal/aipp.cfg"
KEEP_DTYPE = "internal/keep_dtype.cfg"

# What run.sh adds.
REPORT = "report.txt"
REPORT_TITLE = "ascend-mnist kit report"  # run.sh has it too
OM = "output/model"
BOARD_OUTPUTS = "output/board"
CONVERSION = "output/model.kit"  # the checksum of what the .om was converted from
_BOARD_RESULTS = (
    *(f"{OM}*.om", f"{OM}*.om.json", f"{OM}.atc.*", CONVERSION),
    *(f"{BOARD_OUTPUTS}{batch}{end}" for batch in ("", "_batch_*") for end in ("", ".json")),
    f"{PACKAGE}/**/__pycache__",
)

_VERSION = 3
_FOLDER_SCHEMA = {"written_by": "kit", "files": {is_inside: str}}
_SCHEMA = {"soc_version": str, "atc_flags": [str], "warnings": [str], "compared_outputs": [int]}


@dataclass(frozen=True)
class KitRecord:
    soc_version: str
    atc_flags: list[str]  # kept as data, so that no name from a graph is ever read as a command
    interface: Interface
    warnings: list[str]
    # The places of the expected outputs among the .om's. Tensors in front of NMS come last there.
    compared_outputs: list[int]
    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each

    @property
    def conversion_checksum(self) -> str:
        """A checksum of everything that atc reads."""
        read = [self.files.get(name) for name in (GRAPH, AIPP_CONFIG, KEEP_DTYPE)]
        return hashlib.sha256(json.dumps([self.atc_flags, read]).encode()).hexdigest()


def is_kit(path: Path) -> bool:
    return (path / RECORD).is_file()


def read_kit(folder: Path) -> KitRecord:
    if not is_kit(folder):
        raise InputError(
            f"{folder} is not a kit: it has no {RECORD}. Write one with {COMMAND} kit."
        )
    schema = {**_FOLDER_SCHEMA, **_SCHEMA, **interface.SCHEMA}
    fields = records.read_record(folder / RECORD, schema, _VERSION, partial(_upgraded, folder))
    takes_pictures = [each["name"] for each in fields["inputs"] if fields.get("preparation")]
    if fields.get("picture_input") not in (None, *takes_pictures):
        raise records.damaged(folder / RECORD, "picture_input has no input or no preparation")
    plain = {key: fields[key] for key in (*_SCHEMA, "files")}
    return KitRecord(interface=Interface.from_fields(fields), **plain)


def write_kit_record(folder: Path, kit: KitRecord) -> None:
    """Writes kit.json, with the checksum of every file in the folder."""
    fields = {"written_by": "kit", **{key: getattr(kit, key) for key in _SCHEMA}}
    files = {name: sha256(folder / name) for name in files_under(folder)}
    fields.update(kit.interface.to_fields(), files=files)
    records.write_record(folder / RECORD, fields, _VERSION)


def listed_files(folder: Path) -> dict[str, str]:
    """Returns the files that an earlier kit in this folder lists, with their checksums."""
    if not is_kit(folder):
        return {}
    return dict(records.read_record(folder / RECORD, _FOLDER_SCHEMA, _VERSION)["files"])


def own_files(folder: Path) -> list[Path]:
    """Lists an earlier kit's unchanged files, and all that run.sh has added to it."""
    if not is_kit(folder):
        return []
    files = listed_files(folder).items()
    own = [folder / name for name, digest in files if is_unchanged(folder / name, digest)]
    own += [path for pattern in _BOARD_RESULTS for path in folder.glob(pattern)]
    reports = [folder / name for name in (REPORT, PAGE) if (folder / name).is_file()]
    return [folder / RECORD, *own, *filter(is_report, reports)]


def is_report(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(REPORT_TITLE.encode()) or is_page(content)


def is_conversion(path: Path) -> bool:
    return re.fullmatch(b"[0-9a-f]{64}", path.read_bytes()) is not None


def find_om(folder: Path) -> Path | None:
    """Returns the .om that run.sh wrote. atc adds the host's name if it holds host libraries."""
    return max(folder.glob(f"{OM}*.om"), key=lambda om: om.stat().st_mtime, default=None)


def require_current(om: Path, folder: Path, kit: KitRecord) -> None:
    """Refuses an earlier kit's .om, which stays if a new kit is copied over the old one."""
    om_record, conversion = Path(f"{om}.json"), folder / CONVERSION
    same_graph = (
        not om_record.is_file() or kit.files.get(GRAPH, "").encode() in om_record.read_bytes()
    )
    same_flags = not conversion.is_file() or conversion.read_text() == kit.conversion_checksum
    if not (same_graph and same_flags):
        raise InputError(
            f"{om} was converted from an earlier kit. Convert again: bash {folder / RUN_SCRIPT}"
        )


def _upgraded(folder: Path, fields: Fields) -> Fields:
    """Adds the interface, which format 1 kept only in the records of its .bin folders."""
    inputs, outputs = read_record(folder / INPUTS), read_record(folder / EXPECTED)
    if inputs is None or outputs is None:
        raise ValueError(f"it needs {INPUTS}.json and {EXPECTED}.json beside it")
    steps = next(filter(None, inputs.preprocessing), None)
    taken, given = (
        [TensorSpec(n, d, tuple(s)) for n, d, s in zip(each.names, each.dtypes, each.shapes)]
        for each in (inputs, outputs)
    )
    preparation = None
    if len(taken) == 1 and (steps or inputs.sources):
        channels_first = bool(steps and steps.channels_first) and inputs.dtypes != ["uint8"]
        preparation = _old_preparation(replace(taken[0], channels_first=channels_first), inputs)
    found = Interface(
        taken,
        given,
        [inputs.batch_size],
        Description(inputs.class_names, preparation, steps),
        taken[0].name if preparation else None,
        [e.name for e, own in zip(taken, inputs.preprocessing) if own and e.dtype == "uint8"],
    )
    added = {"warnings": [], "compared_outputs": list(range(len(given))), **found.to_fields()}
    return {**fields, **json.loads(json.dumps(added))}


def _old_preparation(tensor: TensorSpec, inputs: Record) -> Preparation | None:
    """Returns the preparation of a kit that records none.

    Format 1 smoothed and stretched every picture, and gave the MNIST model its test images.
    """
    if tensor.picture_shape is None:
        return None
    is_mnist = (tensor.name, tensor.picture_shape, inputs.sources) == ("x_img", (28, 28, 1), [])
    fit = "handwriting" if is_mnist and inputs.class_names == list("0123456789") else "stretch"
    height, width, channels = (size or 0 for size in tensor.picture_shape)
    return Preparation(height, width, channels, "smooth", fit)
