"""A kit's two reports: report.html to look at, and report.txt to attach to a bug report."""

from __future__ import annotations

import contextlib
import itertools
import os
import platform
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np

from ascend_mnist import page
from ascend_mnist.board.comparison import Comparison
from ascend_mnist.board.folders import open_inputs
from ascend_mnist.board.interface import Interface, answer_text
from ascend_mnist.board.kit import record
from ascend_mnist.board.kit.record import KitRecord, is_report
from ascend_mnist.board.outputs import read_outputs
from ascend_mnist.files.writing import replace_file
from ascend_mnist.page import Html
from ascend_mnist.pictures.normalisation import Normalisation
from ascend_mnist.tensors import shape_text

if TYPE_CHECKING:
    from ascend_mnist.board.precision import Precision
    from ascend_mnist.checker.layers import Layer
    from ascend_mnist.findings import Finding

_MOST_SAMPLES = 16
_MOST_LAYERS = 5000  # an unrolled loop can have so many that a browser stalls
_NOT_RUN = "The kit has not run on a board yet. Copy it there, and run: bash run.sh"
# run.sh fills in these parts of the page. Users' text is escaped, so it cannot hold such a mark.
_SLOT = re.compile(r"<!--board (\w+)-->.*?<!--/board-->", re.DOTALL)
# Where each generation of CANN records its version, under its own folder.
_VERSION_FILES = ("*-linux/*install.info", "*install.info", "version.*", "*/version.info")
_VERSION = re.compile(r"^\w*version *= *\[?([\w.:-]+)", re.IGNORECASE | re.MULTILINE)


def write_page(
    folder: Path,
    kit: KitRecord,
    findings: Sequence[Finding],
    float16: Comparison,
    layers: Html,
) -> None:
    """Writes report.html into a kit that has its expected outputs."""
    rows = [(each.level, "\n".join(each.nodes[:3]), each.reason, each.advice) for each in findings]
    sections = {
        "Model": page.table([], _summary(kit.interface)),
        "Pictures, as the model sees them": _samples(folder, kit.interface),
        "On the board": _slot("result", page.paragraph(_NOT_RUN)),
        "Findings": page.table(["Level", "At", "Problem", "What to do"], rows)
        if rows
        else page.paragraph(f"There are none for {kit.soc_version}."),
        "Simulated float16 against float32": page.table([], [[float16]]),
        "Layers": layers,
    }
    (folder / record.PAGE).write_text(
        page.page(f"Kit for {kit.soc_version}", sections), encoding="utf-8"
    )


def layer_table(layers: Sequence[Layer], precision: Precision, keep: Sequence[str]) -> Html:
    """Lists each layer with its work, and with its error if every layer runs in float16."""
    rows = []
    for each in layers[:_MOST_LAYERS]:
        half = precision.layers.get(each.name)
        errors = [f"{half.added:.2%}", f"{half.error:.2%}"] if half else ["", ""]
        place = each.runs_on + (", kept in float32" if each.name in keep else "")
        work = [each.weights or "", each.multiply_adds or ""]
        name = Html(page.joined([each.name]).replace("/", "/<wbr>"))  # so that a long one wraps
        shape = shape_text(each.shape).replace(", ", ",")
        rows.append([name, each.op, shape, *work, *errors, place])
    if len(layers) > _MOST_LAYERS:
        rows.append([f"{len(layers) - _MOST_LAYERS:,} more, which check --layers lists"])
    header = ["Node", "Op", "Shape", "Weights", "Multiply-adds"]
    return page.table([*header, "float16 error added", "Error so far", "Runs on"], rows)


def show_board_result(
    folder: Path, facts: Mapping[str, str], details: str, interface: Interface | None = None
) -> None:
    """Puts a run's result into report.html. With `interface`, also the board's answers."""
    path = folder / record.PAGE
    if not (path.is_file() and is_report(path)):
        return
    content = path.read_text(encoding="utf-8")
    rows = [int(name) for name in _SLOT.findall(content) if name.isdecimal()]
    answers = _answers(interface, folder / record.BOARD_OUTPUTS, rows) if interface else {}
    parts: dict[str, str] = {str(row): f"Board: {answer}" for row, answer in answers.items()}
    table = [*facts.items(), ("Details", _without_user_paths(details))]
    parts["result"] = page.table([], table) if facts else page.paragraph(_NOT_RUN)
    with replace_file(path, is_report) as partial:
        content = _SLOT.sub(lambda slot: _slot(slot[1], parts.get(slot[1], "")), content)
        partial.write_text(content, encoding="utf-8")


def write_text_report(path: Path, facts: Mapping[str, str], details: str) -> None:
    lines = [record.REPORT_TITLE, *(f"{name}: {value}" for name, value in facts.items())]
    with replace_file(path, is_report) as partial:
        text = _without_user_paths("\n".join([*lines, "", details, ""]))
        partial.write_text(text, encoding="utf-8", errors="replace")


def software_versions() -> dict[str, str]:
    python = f"{platform.python_version()} on {platform.machine()}, NumPy {np.__version__}"
    return {"CANN": _cann_version(), "Python": python}


def _summary(interface: Interface) -> list[tuple[str, str]]:
    rows = [
        ("Inputs", "\n".join(map(str, interface.inputs))),
        ("Outputs", "\n".join(map(str, interface.outputs))),
        ("Batch size", " or ".join(map(str, interface.batch_sizes))),
        ("Pictures", interface.picture_steps()),
        ("Classes", ", ".join(interface.description.class_names)),
    ]
    return [(name, value) for name, value in rows if value]


def _samples(folder: Path, interface: Interface) -> Html:
    """Shows pictures from all over the inputs, each read back from its .bin file."""
    preparation, steps = interface.description.preparation, interface.description.normalisation
    if not (preparation and interface.picture_input):
        return Html()
    inputs = open_inputs(folder / record.INPUTS)
    written, figures = inputs.record, []
    rows = np.linspace(0, written.rows - 1, min(written.rows, _MOST_SAMPLES)).astype(int).tolist()
    answers = _answers(interface, folder / record.EXPECTED, rows)
    for row in rows:
        batch, place = divmod(row, written.batch_size)
        values = inputs.read(batch)[written.names.index(interface.picture_input)][place]
        if steps and interface.picture_input not in interface.aipp_inputs:
            values = _as_pixels(values, steps, preparation.shape)
        lines = [written.sources[row] if written.sources else f"Row {row}"]
        if written.labels and written.labels[row] < len(written.class_names):
            lines.append(f"Label: {written.class_names[written.labels[row]]}")
        lines += [f"CPU: {answers[row]}"] if row in answers else []
        figures.append(page.picture(values, page.joined([*lines, _slot(row, "")])))
    return page.joined(figures)


def _as_pixels(values: np.ndarray, steps: Normalisation, shape: tuple[int, ...]) -> np.ndarray:
    """Undoes the normalisation."""
    values = np.moveaxis(values, 0, -1) if steps.channels_first else values.reshape(shape)
    values = (values * np.array(steps.std) + steps.mean).round().clip(0, 255).astype(np.uint8)
    return values[..., ::-1] if steps.bgr else values


def _answers(interface: Interface, outputs_dir: Path, rows: Sequence[int]) -> dict[int, str]:
    """Returns a classifier's answer for each of these rows, or nothing for another model."""
    classifier = interface.classifier
    scores = [e for e in read_outputs(outputs_dir) if classifier and e.name == classifier.output]
    if not (classifier and scores):
        return {}
    values = {row: scores[0].row(row) for row in rows if row < scores[0].rows}
    return {
        row: answer_text(classifier.ranked(each)) if np.isfinite(each).all() else "NaN or infinity"
        for row, each in values.items()
    }


def _slot(name: object, content: str) -> Html:
    return Html(f"<!--board {name}-->{page.joined([content])}<!--/board-->")


def _without_user_paths(text: str) -> str:
    """Shortens the paths that name the user, because people attach this to bug reports."""
    for folder, short in ((os.getcwd(), "."), (os.path.expanduser("~"), "~")):
        text = re.sub(rf"{re.escape(folder)}(?![\w.-])", short, text) if folder != "/" else text
    return text


def _cann_version() -> str:
    homes = [os.environ.get(name) for name in ("ASCEND_TOOLKIT_HOME", "ASCEND_HOME_PATH")]
    atc = shutil.which("atc")
    if atc:
        homes.append(os.path.dirname(os.path.dirname(atc)))
    for home, pattern in itertools.product(filter(None, homes), _VERSION_FILES):
        for file in sorted(Path(home).glob(pattern)):
            with contextlib.suppress(OSError):  # some are for root alone
                match = _VERSION.search(file.read_text(errors="replace"))
                if match:
                    return match[1]
    return "unknown"
