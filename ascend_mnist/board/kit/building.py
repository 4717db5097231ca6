"""Builds a kit: the inputs, the outputs to expect, the conversion, and the programs to run."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ascend_mnist.board.bins import Batching, aipp_path, write_inputs
from ascend_mnist.board.comparison import Comparison
from ascend_mnist.board.encoding import Encoding
from ascend_mnist.board.feeding import Feeding, open_feeding
from ascend_mnist.board.kit import layout
from ascend_mnist.board.kit.folder import publish_kit, staging_for
from ascend_mnist.board.model import Model, infer_folder
from ascend_mnist.board.records import Record
from ascend_mnist.board.sources import Source
from ascend_mnist.checker import Report, check
from ascend_mnist.chips import Chip
from ascend_mnist.errors import COMMAND, CommandError
from ascend_mnist.findings import findings_text
from ascend_mnist.float16.keep_file import keep_file_text
from ascend_mnist.float16.study import study_precision

_PACKAGE_PARENT = Path(__file__).resolve().parents[3]
_BOARD_PROGRAMS = ("ascend_mnist.commands.kit_run", "ascend_mnist.board.runner")
# Times the tolerance. To allow for a larger error than this would let a wrong board pass too.
_MOST_ALLOWED_EXCESS = 5


@dataclass(frozen=True)
class Kit:
    inputs: Record
    report: Report  # from `check`
    keep: list[str]  # the nodes that stay in float32
    simulated: Comparison  # float32 against float16, as the board should compute it


def write_kit(
    folder: Path,
    model: Model,
    source: Source,
    encoding: Encoding,
    batching: Batching,
    chip: Chip,
    atc_script: Path,
) -> Kit:
    """Writes the whole kit or nothing. `atc_script` is the wrapper that run.sh converts with."""
    with staging_for(folder) as staging:
        inputs = write_inputs(staging / layout.INPUTS, model.inputs, source, encoding, batching)
        feeding = open_feeding(staging / layout.INPUTS, model.inputs)
        report = _checked(model, feeding, chip)
        keep, simulated = _write_outputs(staging, model, feeding, chip)
        if keep:
            (staging / layout.KEEP_DTYPE).write_text(keep_file_text(keep), encoding="utf-8")
        shutil.copyfile(model.path, staging / layout.GRAPH)
        shutil.copyfile(atc_script, staging / layout.ATC_SCRIPT)
        shutil.copyfile(Path(__file__).with_name(layout.RUN_SCRIPT), staging / layout.RUN_SCRIPT)
        for module in _BOARD_PROGRAMS:
            _copy_module(module, staging)
        publish_kit(staging, folder, chip.name, _atc_flags(report, feeding, keep))
    return Kit(inputs, report, keep, simulated)


def _checked(model: Model, feeding: Feeding, chip: Chip) -> Report:
    input_shape = ";".join(
        f"{feed.graph_input.name}:{','.join(map(str, feed.shape))}"
        for feed in feeding.feeds
        if feed.shape
    )
    report = check(model.path, soc_version=chip.name, input_shape=input_shape)
    if report.errors:
        raise CommandError(
            f"{findings_text(report.errors, report.target)}\n\n"
            f"atc would probably refuse {model.path} for {chip.name}, so no kit is written."
        )
    return report


def _write_outputs(
    staging: Path, model: Model, feeding: Feeding, chip: Chip
) -> tuple[list[str], Comparison]:
    """In float32 and in simulated float16. Returns the nodes to keep, and how the two differ."""
    simulated = staging / layout.SIMULATED
    study = study_precision(model, feeding, staging / layout.EXPECTED, simulated, chip, "kit")
    if study.kept.passed and not study.cannot_keep:
        return study.keep, study.kept
    if all(each.verdict.rows.excess.max() <= _MOST_ALLOWED_EXCESS for each in study.plain.outputs):
        infer_folder(model, feeding, simulated, model.in_float16(), verb="kit")
        return [], study.plain
    reason = f"{chip.name} cannot keep {', '.join(study.cannot_keep)} in float32"
    raise CommandError(
        f"{study.plain}\n\nIn simulated float16 the answers are wrong, and "
        f"{reason if study.cannot_keep else 'no set of nodes kept in float32 was enough'}, so no "
        f"kit is written.\nScale those values down, or use another chip. {COMMAND} precision shows "
        "where the error enters."
    )


def _atc_flags(report: Report, feeding: Feeding, keep: list[str]) -> list[str]:
    record = feeding.folder.record
    command = replace(
        report.atc_command(),
        model=layout.GRAPH,
        output=layout.OM,
        insert_op_conf=aipp_path(feeding.folder.path).name if record.aipp_config() else None,
        keep_dtype=layout.KEEP_DTYPE if keep else None,
    )
    in_float16 = ";".join(n for n, dtype in zip(record.names, record.dtypes) if dtype == "float16")
    return command.flags() + ([f"--input_fp16_nodes={in_float16}"] if in_float16 else [])


def _copy_module(name: str, staging: Path) -> None:
    """Copies one of our modules or packages, with its parents and all that it imports of ours."""
    path = Path(*name.split("."))
    file = path / "__init__.py" if (_PACKAGE_PARENT / path).is_dir() else path.with_suffix(".py")
    if (staging / file).exists():
        return
    (staging / file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_PACKAGE_PARENT / file, staging / file)
    source = (staging / file).read_text(encoding="utf-8")
    for imported in re.findall(r"^from (ascend_mnist[\w.]*) import", source, re.MULTILINE):
        _copy_module(imported, staging)
    if "." in name:
        _copy_module(name.rpartition(".")[0], staging)
