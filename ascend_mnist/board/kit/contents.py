"""Fills a kit: the graph, its inputs and expected outputs, atc's flags, the programs, the page."""

from __future__ import annotations

import os
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Mapping, Sequence

import numpy as np

from ascend_mnist.board.bins import Feeding, open_feeding, write_inputs
from ascend_mnist.board.comparison import Comparison
from ascend_mnist.board.folders import aipp_path, record_float16
from ascend_mnist.board.frozen import freeze
from ascend_mnist.board.interface import (
    Interface,
    find_classifier,
    is_class_number,
    read_class_names,
    score_count,
)
from ascend_mnist.board.kit import record
from ascend_mnist.board.kit.record import KitRecord
from ascend_mnist.board.kit.report import layer_table, write_page
from ascend_mnist.board.precision import study_precision
from ascend_mnist.board.sources import Source, open_source, open_test_split, preparation_for
from ascend_mnist.checker import check, list_layers
from ascend_mnist.chips.atc_flags import keep_file_text
from ascend_mnist.errors import COMMAND, CommandError, InputError
from ascend_mnist.files.layout import ATC_SCRIPT
from ascend_mnist.files.writing import files_under
from ascend_mnist.findings import Finding, findings_text, warning
from ascend_mnist.graph.inputs import sizes_text
from ascend_mnist.graph.runner import Runner
from ascend_mnist.tensors import Shape, TensorSpec

if TYPE_CHECKING:
    from ascend_mnist.board.kit.api import Request

_PACKAGE = Path(__file__).resolve().parents[2]
_IMPRECISE = "float16 changes the outputs more than precision allows, and this chip cannot help it."
_TEST_IMAGES = 200  # enough for a steady latency, and quick to copy


@dataclass(frozen=True)
class KitReport:
    """What `kit` returns."""

    path: Path
    interface: Interface
    rows: int  # of the inputs that run.sh checks
    warnings: list[Finding]
    notes: list[str]
    keep: list[str]  # the nodes that stay in float32
    float16: Comparison  # float32 against the simulation
    accuracy: float | None  # in float32, if the inputs have labels


class KitWriter:
    """Freezes the model of a request, and fills the empty `folder` with its kit."""

    def __init__(self, request: Request, folder: Path, scratch: Path) -> None:
        self.request, self.folder, self.scratch = request, folder, scratch
        self.chip, self.show = request.chip, request.progress
        self.warnings: list[Finding] = []
        self.notes: list[str] = []
        with request.around_fix:
            self.model, self.checked, self.description = freeze(
                request.model, scratch, self.chip, request.for_fix, request.command, self.show
            )
        self.encoding = replace(request.encoding, default=self.description.normalisation)
        self.fed_inputs = self.description.without_state(self.model.inputs)

    def write(self) -> KitReport:
        folder, expected = self.folder, self.folder / record.EXPECTED
        compared = self.model.before_nms()
        if compared is not self.model and not self.model.has_fixed_outputs():
            self._cut_at(compared.graph.outputs)
            compared = self.model
        compared.require_repeatable()
        source = self._open_source()
        source = source if compared is self.model else replace(source, labels=[])
        feeding = self._write_inputs(source)
        self._check(feeding)
        interface = self._interface(source, feeding)

        outputs = list(dict.fromkeys([*self.model.graph.outputs, *compared.graph.outputs]))
        if compared is not self.model:
            ends = ", ".join(compared.graph.outputs)
            self.notes.append(f"run.sh compares only the tensors in front of NMS: {ends}")
        study = study_precision(compared, feeding, expected, self.chip, "kit", self.show)
        keep, simulated = study.for_chip()
        record_float16(expected, simulated.float16)
        if keep:
            (folder / record.KEEP_DTYPE).write_text(keep_file_text(keep), encoding="utf-8")
        changed_classes = replace(study, plain=simulated).warnings if interface.classifier else []
        for reason in changed_classes if simulated.passed else [_IMPRECISE]:
            self.warnings.append(warning(None, reason, f"See the layers in {record.PAGE}."))

        self.show("Writing the report")
        kit = KitRecord(
            self.chip.name,
            self._atc_flags(feeding, outputs, keep),
            interface,
            [each.reason for each in self.warnings],
            [outputs.index(name) for name in compared.graph.outputs],
        )
        layers = list_layers(self.model.with_shapes(feeding.shapes).graph, self.chip)
        write_page(folder, kit, self.warnings, simulated, layer_table(layers, study, keep))
        shutil.copyfile(self.model.path, folder / record.GRAPH)
        _copy_programs(folder)
        record.write_kit_record(folder, kit)

        written, accuracy = feeding.folder.record, None
        if written.labels and interface.has_classes_first:
            classes = simulated.outputs[0].verdict.rows.expected_classes
            accuracy = float(np.mean(classes == written.labels))
        found = self.warnings, self.notes, keep, simulated, accuracy
        return KitReport(self.request.output_dir, interface, written.rows, *found)

    def _cut_at(self, ends: Sequence[str]) -> None:
        """Cuts off the outputs whose size depends on the data, as the runner must allocate them."""
        whole, command = self.model, self.request.command
        shapes = _shapes_text({each.name: each.shape for each in whole.inputs if each.shape})
        (self.scratch / "cut").mkdir()
        for_fix = {"outputs": ends, "input_shape": shapes}
        self.model, self.checked, _ = freeze(
            whole.path, self.scratch / "cut", self.chip, for_fix, command, self.show
        )
        reason = (
            "The size of an output depends on the data, as after NMS. So the kit's model ends in "
            f"front of that step, at {', '.join(self.model.graph.outputs)}."
        )
        advice = "Do the rest on the host, as examples/detector.py does."
        if self.scratch not in whole.path.parents and not command.startswith("kit("):
            flags = shlex.quote(",".join(ends)), shlex.quote(shapes)
            advice += " To ask for this cut, run:\n  {} {} --outputs {} --input_shape {}".format(
                COMMAND, command, *flags
            )
        self.warnings.append(warning(None, reason, advice))

    def _open_source(self) -> Source:
        """Returns the rows for all inputs but the state, with the model's class names."""
        request, preparation = self.request, self.description.preparation
        known = request.class_names
        if isinstance(known, (str, os.PathLike)):
            known = read_class_names(Path(known))
        known = list(map(str, self.description.class_names if known is None else known))
        labels = Path(request.labels) if request.labels else None
        choices: dict = {"labels": labels, "resize": request.resize, "fit": request.fit}
        if request.source is not None:
            path = _as_file(request.source, self.scratch)
            source = open_source(path, self.fed_inputs, known, preparation, **choices)
        else:
            graph = Path(request.model) if preparation else self.model.path  # by its manifest
            data = Path(request.data) if request.data else None
            source = open_test_split(graph, data, self.fed_inputs, **choices)
            source = source.sample(request.count or _TEST_IMAGES)
        self.notes += source.left_out

        outputs, names = self.checked.outputs, known or source.class_names
        batches = [each.shape[0] for each in self.model.inputs if each.shape]
        if not names or find_classifier(outputs, names, batches) or is_class_number(outputs[0]):
            return replace(source, class_names=names)
        if known and len(outputs) == 1 and score_count(outputs[0]):
            raise InputError(f"There are {len(known):,} class names for the output {outputs[0]}.")
        if not known:
            self.notes.append(
                f"The {len(names):,} classes of {source.name} are not used, as no output has that "
                "many scores. --class_names FILE names the model's own."
            )
        return replace(source, labels=[], class_names=known)  # as a detector has

    def _write_inputs(self, source: Source) -> Feeding:
        """Writes batches of the largest size. run.sh takes them apart for the other sizes."""
        sizes, folder = self.request.batch_sizes, self.folder / record.INPUTS
        if len(sizes) > 1 and not any(each.has_dynamic_batch for each in self.model.inputs):
            raise InputError(
                f"The input {self.model.inputs[0]} has a fixed batch, so --batch_size cannot be a "
                "list. Give its first size as -1 in --input_shape."
            )
        settings = self.encoding, max(sizes, default=None), self.request.count, self.show
        if self.description.states:
            source, plain = source.sample(self.request.count), self.scratch / record.INPUTS
            write_inputs(plain, self.fed_inputs, source, *settings)
            source = self._with_states(source, open_feeding(plain, self.fed_inputs))
        written = write_inputs(folder, self.model.inputs, source, *settings)
        (self.folder / record.AIPP_CONFIG).parent.mkdir()
        if written.aipp_config():
            aipp_path(folder).rename(self.folder / record.AIPP_CONFIG)
        return open_feeding(folder, self.model.inputs)

    def _with_states(self, source: Source, feeding: Feeding) -> Source:
        """Runs the batches as one sequence, and adds the state that each meets.

        The initial state alone would prove little: zeros hide errors in the recurrent weights.
        """
        states, written = self.description.states, feeding.folder.record
        history = {each.input: [each.initial] for each in states}
        names = [each.name for each in feeding.inputs]
        with Runner(self.model.graph, [each.output for each in states], repeated=True) as run:
            for batch in range(written.batches - 1):
                feed = {name: values[-1] for name, values in history.items()}
                feed.update(zip(names, feeding.read(batch)))
                for values, value in zip(history.values(), run(feed)):
                    values.append(value)

        given = dict(zip(names, source.values))
        for spec, rows in zip(feeding.inputs, source.values):  # without those past --count
            if isinstance(rows, np.ndarray) and rows.ndim == len(spec.shape or ()) > 0:
                given[spec.name] = rows[: written.rows]
        for name, values in history.items():
            has_batch = values[0].shape[:1] == (written.batch_size,)
            given[name] = np.concatenate(values)[: written.rows] if has_batch else np.stack(values)
        return replace(source, values=[given[each.name] for each in self.model.inputs])

    def _check(self, feeding: Feeding) -> None:
        """Checks the graph at the sizes of its inputs, and collects the findings."""
        path, chip = self.model.path, self.chip.name
        shapes = _shapes_text({e.name: shape for e, shape in zip(feeding.inputs, feeding.shapes)})
        if self.checked.input_shape() != shapes:
            self.show("Checking the graph")
            self.checked = check(path, soc_version=chip, input_shape=shapes)
        if self.checked.errors:
            raise CommandError(
                f"{findings_text(self.checked.errors, 'atc')}\n\n"
                f"atc would probably refuse the model for {chip}, so no kit is written."
            )

        def in_kit(text: str) -> str:
            """Makes a suggested command name files that stay."""
            graph = str(self.request.output_dir / record.GRAPH)
            text = text.replace(str(path), graph) if self.scratch in path.parents else text
            return text.replace(f"{self.scratch}/", "")

        self.notes += [in_kit(note) for note in self.checked.notes if "NMS" in note]
        # check tries float16 on made-up inputs. The kit has real ones, and runs precision itself.
        found = [each for each in self.checked.warnings if "run precision" not in each.advice]
        self.warnings += [replace(each, advice=in_kit(each.advice)) for each in found]

    def _interface(self, source: Source, feeding: Feeding) -> Interface:
        written = feeding.folder.record
        size, sizes = written.batch_size, self.request.batch_sizes
        varies = size > 1 and any(each.has_dynamic_batch for each in feeding.inputs)
        inputs = [
            TensorSpec(each.name, dtype, _with_batch(shape, varies and each.has_dynamic_batch))
            for each, dtype, shape in zip(feeding.inputs, written.dtypes, written.shapes)
        ]
        outputs = []
        for each in self.checked.outputs:
            shape = tuple(each.shape or ())
            shape = (size, *shape[1:]) if shape[:1] == (None,) else shape
            if len(sizes) > 1 and shape[:1] != (size,):
                raise InputError(f"The output {each} has no batch axis, so give one --batch_size.")
            outputs.append(replace(each, shape=_with_batch(shape, varies and shape[:1] == (size,))))

        # An input takes pictures if it got some, or if its shape and its known scale say so.
        normalised = [each for each, steps in zip(feeding.inputs, written.preprocessing) if steps]
        has_scale = self.encoding.has_scale or self.encoding.default
        pictures = [
            replace(each, shape=shape)
            for each, shape in zip(feeding.inputs, feeding.shapes)
            if each in self.fed_inputs
            and (source.preparation or each.picture_shape)
            and (has_scale or each.dtype == "uint8" or source.preparation)
        ]
        picture, preparation = pictures[0] if len(pictures) == 1 else None, None
        if picture:
            choices = self.description.preparation, self.request.resize, self.request.fit
            preparation = source.preparation or preparation_for(picture, *choices)
        scaled = picture or next(iter(normalised), None)
        description = replace(
            self.description,
            class_names=source.class_names,
            preparation=preparation,
            normalisation=self.encoding.normalisation(scaled) if scaled else None,
        )
        return Interface(
            inputs,
            outputs,
            sizes or [size],
            description,
            picture.name if picture else None,
            [each.name for each, steps in zip(feeding.inputs, feeding.normalisations) if steps],
            self.model.probability_outputs(),
        )

    def _atc_flags(self, feeding: Feeding, outputs: list[str], keep: list[str]) -> list[str]:
        written, sizes = feeding.folder.record, self.request.batch_sizes
        shapes = {
            each.name: _with_batch(shape, len(sizes) > 1 and each.has_dynamic_batch)
            for each, shape in zip(feeding.inputs, feeding.shapes)
        }
        command = replace(
            self.checked.atc_command(),
            model=record.GRAPH,
            output=record.OM,
            input_shape=_shapes_text(shapes),
            dynamic_batch_size=",".join(map(str, sizes)) if len(sizes) > 1 else None,
            insert_op_conf=record.AIPP_CONFIG if written.aipp_config() else None,
            keep_dtype=record.KEEP_DTYPE if keep else None,
        )
        if any(steps and steps.channels_first for steps in feeding.normalisations):
            command = replace(command, input_format="NCHW")  # AIPP must know, whatever the layers
        if len(outputs) > len(self.checked.outputs):
            edges = (name if ":" in name else f"{name}:0" for name in outputs)
            command = replace(command, out_nodes=";".join(edges))
        halves = [name for name, dtype in zip(written.names, written.dtypes) if dtype == "float16"]
        return command.flags() + ([f"--input_fp16_nodes={';'.join(halves)}"] if halves else [])


def _as_file(source: str | Path | np.ndarray | Mapping[str, np.ndarray], scratch: Path) -> Path:
    """Saves arrays from memory, so that they are read as those of a file are."""
    if isinstance(source, (str, os.PathLike)):
        return Path(source)
    if isinstance(source, Mapping):
        np.savez(scratch / "source.npz", **source)  # type: ignore[arg-type]
        return scratch / "source.npz"
    np.save(scratch / "source.npy", source)
    return scratch / "source.npy"


def _with_batch(shape: Sequence[int | None], is_dynamic: bool) -> Shape:
    return (None, *shape[1:]) if is_dynamic else tuple(shape)


def _shapes_text(shapes: Mapping[str, Shape]) -> str:
    return ";".join(f"{name}:{sizes_text(shape)}" for name, shape in shapes.items())


def _copy_programs(folder: Path) -> None:
    """Copies the whole toolkit, so that `import ascend_mnist` is the same everywhere."""
    for name in files_under(_PACKAGE):  # copytree would keep an installation's read-only modes
        if not name.startswith("reference/") and "__pycache__" not in name:
            target = folder / record.PACKAGE / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_PACKAGE / name, target)
    shutil.copyfile(_PACKAGE / "board/kit/run.sh", folder / record.RUN_SCRIPT)
    shutil.copyfile(_PACKAGE / "commands/kit_predict.py", folder / record.PREDICT_SCRIPT)
    shutil.copyfile(ATC_SCRIPT, folder / record.ATC_SCRIPT)
