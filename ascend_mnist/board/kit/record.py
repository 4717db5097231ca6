"""A kit's folder: the names in it, its record kit.json, and which of its files are ours."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Sequence

from ascend_mnist.board.classifier import Classifier, find_classifier
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.files import records
from ascend_mnist.files.records import Fields, is_count, is_inside, is_unchanged, sha256
from ascend_mnist.files.writing import files_under
from ascend_mnist.metadata import description
from ascend_mnist.metadata.description import Description
from ascend_mnist.page import is_page
from ascend_mnist.pictures.normalisation import Normalisation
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
_TENSORS = [{"name": str, "dtype": str, "shape": [(int, None)]}]
_FOLDER_SCHEMA = {"written_by": "kit", "files": {is_inside: str}}
_SCHEMA = {
    **_FOLDER_SCHEMA,
    **description.SCHEMA,
    "soc_version": str,
    "atc_flags": [str],
    "warnings": [str],
    "compared_outputs": [int],
    "inputs": _TENSORS,
    "outputs": _TENSORS,
    "batch_sizes": [is_count],
    "picture_input": (str, None),
    "aipp_inputs": [str],
    "probability_outputs": [str],
}


@dataclass(frozen=True)
class Interface:
    """What a program must know to call a converted model."""

    inputs: Sequence[TensorSpec]  # as the .om takes them. None stands for any of `batch_sizes`
    outputs: Sequence[TensorSpec]
    batch_sizes: Sequence[int]  # from the smallest up
    description: Description
    picture_input: str | None = None  # the input that the description's preparation is for
    aipp_inputs: Sequence[str] = ()  # these take raw pixels, and the chip normalises them
    probability_outputs: Sequence[str] = ()  # those that a Softmax or a Sigmoid computes

    def without_state(self, tensors: Sequence[TensorSpec]) -> list[TensorSpec]:
        states = {name for each in self.description.states for name in (each.input, each.output)}
        return [each for each in tensors if each.name not in states]

    @property
    def classifier(self) -> Classifier | None:
        names = self.description.class_names
        return find_classifier(self.without_state(self.outputs), names, self.probability_outputs)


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
    fields = records.read_record(folder / RECORD, _SCHEMA, _VERSION, partial(_upgraded, folder))
    try:
        inputs, outputs = (
            [TensorSpec(each["name"], each["dtype"], tuple(each["shape"])) for each in fields[key]]
            for key in ("inputs", "outputs")
        )
        interface = Interface(
            inputs,
            outputs,
            fields["batch_sizes"] or [1],
            Description.from_fields(fields),
            fields.get("picture_input"),
            fields["aipp_inputs"],
            fields["probability_outputs"],
        )
    except TypeError as error:  # an unknown key in the preparation
        raise records.damaged(folder / RECORD, error) from error
    plain = {key: fields[key] for key in KitRecord.__annotations__ if key != "interface"}
    return KitRecord(interface=interface, **plain)


def write_kit_record(folder: Path, kit: KitRecord) -> None:
    """Writes kit.json, with the checksum of every file in the folder."""
    interface = dict(vars(kit.interface))
    for key in ("inputs", "outputs"):
        interface[key] = [tensor_fields(tensor) for tensor in interface[key]]
    interface.update(interface.pop("description").to_fields())
    fields = {
        "written_by": "kit",
        "soc_version": kit.soc_version,
        "atc_flags": kit.atc_flags,
        "warnings": kit.warnings,
        "compared_outputs": kit.compared_outputs,
        **interface,
        "files": {name: sha256(folder / name) for name in files_under(folder)},
    }
    records.write_record(folder / RECORD, fields, _VERSION)


def tensor_fields(tensor: TensorSpec) -> Fields:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": tensor.shape}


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
    inputs, outputs = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("inputs", "expected")
    )
    normalised = [index for index, steps in enumerate(inputs["preprocessing"]) if steps]
    names = inputs["names"]
    preparation = normalisation = picture_input = None
    if normalised:
        normalisation = Normalisation(**inputs["preprocessing"][normalised[0]])
    if len(names) == 1 and (normalised or inputs["sources"]):
        preparation = _preparation_in_format_1(inputs, normalisation)
        picture_input = names[0] if preparation else None
    return {
        **fields,
        "warnings": [],
        "compared_outputs": list(range(len(outputs["names"]))),
        "inputs": _tensors_in_format_1(inputs),
        "outputs": _tensors_in_format_1(outputs),
        "batch_sizes": [inputs["batch_size"]],
        "picture_input": picture_input,
        "aipp_inputs": [names[index] for index in normalised if inputs["dtypes"][index] == "uint8"],
        "probability_outputs": [],
        **Description(inputs["class_names"], None, normalisation).to_fields(),
        "preparation": preparation and asdict(preparation),
    }


def _tensors_in_format_1(record: Fields) -> list[Fields]:
    kinds = zip(record["names"], record["dtypes"], record["shapes"])
    return [{"name": name, "dtype": dtype, "shape": shape} for name, dtype, shape in kinds]


def _preparation_in_format_1(inputs: Fields, steps: Normalisation | None) -> Preparation | None:
    """Format 1 smoothed and stretched every picture, and gave the MNIST model its test images."""
    channels_first = bool(steps and steps.channels_first) and inputs["dtypes"] != ["uint8"]
    tensor = TensorSpec("", "", tuple(inputs["shapes"][0]), channels_first)
    if tensor.picture_shape is None:
        return None
    height, width, channels = (size or 0 for size in tensor.picture_shape)
    is_mnist = (
        (inputs["names"], tensor.picture_shape) == (["x_img"], (28, 28, 1))
        and inputs["class_names"] == list("0123456789")
        and not inputs["sources"]
    )
    return Preparation(height, width, channels, "smooth", "handwriting" if is_mnist else "stretch")
