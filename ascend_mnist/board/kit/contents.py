"""Fills a kit: the graph, its inputs and expected outputs, atc's flags, the programs, the page."""

from __future__ import annotations

import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ContextManager, Mapping, Sequence

import numpy as np

from ascend_mnist.board.bins import Encoding, Feeding, open_feeding, write_inputs
from ascend_mnist.board.classifier import find_classifier, score_count
from ascend_mnist.board.comparison import Comparison, record_float16
from ascend_mnist.board.folders import Show, aipp_path
from ascend_mnist.board.frozen import Frozen, freeze, probability_outputs
from ascend_mnist.board.kit import record
from ascend_mnist.board.kit.record import Interface, KitRecord
from ascend_mnist.board.kit.report import layer_table, write_page
from ascend_mnist.board.precision import study_precision
from ascend_mnist.board.sources import Source, open_source, open_test_split, preparation_for
from ascend_mnist.checker import Report, check, list_layers
from ascend_mnist.chips import Chip
from ascend_mnist.chips.atc_flags import keep_file_text
from ascend_mnist.errors import COMMAND, CommandError, InputError
from ascend_mnist.files.layout import ATC_SCRIPT
from ascend_mnist.files.writing import files_under
from ascend_mnist.findings import Finding, findings_text, warning
from ascend_mnist.graph.data_dependent import data_dependent_nodes, outputs_before_nms
from ascend_mnist.graph.imported import Imported
from ascend_mnist.graph.inputs import sizes_text, with_open_batches_at
from ascend_mnist.graph.runner import Runner
from ascend_mnist.tensors import Shape, TensorSpec

_PACKAGE = Path(__file__).resolve().parents[2]
_IMPRECISE = "float16 changes the outputs more than precision allows, and this chip cannot help it."
_TEST_IMAGES = 200  # enough for a steady latency, and quick to copy


@dataclass(frozen=True)
class Request:
    model: Any
    folder: Path
    chip: Chip
    source: Path | None  # None stands for the test split
    data: Path | None
    for_source: Mapping[str, Any]
    class_names: list[str]
    count: int | None
    batch_sizes: list[int]  # empty for the graph's own
    encoding: Encoding
    for_fix: Mapping[str, Any]
    around_fix: ContextManager[None]
    call: str  # the start of the user's command or Python call


@dataclass(frozen=True)
class KitReport:
    """What `kit` returns."""

    path: Path
    soc_version: str
    interface: Interface
    rows: int  # of the inputs that run.sh checks
    warnings: list[Finding]
    notes: list[str]
    keep: list[str]  # the nodes that stay in float32
    float16: Comparison  # float32 against the simulation


def write_contents(request: Request, staging: Path, scratch: Path, show: Show) -> KitReport:
    chip = request.chip
    with request.around_fix:
        frozen = freeze(request.model, scratch, chip.name, request.for_fix, request.call, show)
    frozen, before_nms, warnings = _with_fixed_output_sizes(frozen, request, scratch, show)
    model = frozen.model
    source, notes = _open_source(frozen, request)
    encoding = replace(request.encoding, default=frozen.description.normalisation)
    feeding = _write_inputs(frozen, source, encoding, request, staging, scratch, show)
    shutil.copyfile(model.path, staging / record.GRAPH)
    report = _checked(frozen, feeding, request, show)
    interface = _interface(frozen, report, source, encoding, feeding, request)

    compared = replace(model, graph=model.graph.pruned_to(before_nms)) if before_nms else model
    study = study_precision(compared, feeding, staging / record.EXPECTED, chip, "kit", show)
    keep, simulated = study.for_chip()
    record_float16(staging / record.EXPECTED, simulated)
    if keep:
        (staging / record.KEEP_DTYPE).write_text(keep_file_text(keep), encoding="utf-8")
    reasons = study.warnings if simulated.passed else [_IMPRECISE]
    warnings += [warning(None, each, f"See the layers in {record.PAGE}.") for each in reasons]

    def in_kit(text: str) -> str:
        """A command that check suggests must name a graph that stays."""
        graph = shlex.quote(str(request.folder / record.GRAPH))
        return text.replace(shlex.quote(str(model.path)), graph)

    warnings += [replace(each, advice=in_kit(each.advice)) for each in report.warnings]
    if before_nms:
        notes += [in_kit(note) for note in report.notes if "NMS" in note]
        notes.append(f"run.sh compares only the tensors in front of NMS: {', '.join(before_nms)}")
    om_outputs = list(dict.fromkeys([*model.graph.outputs, *before_nms]))
    kit = KitRecord(
        request.chip.name,
        _atc_flags(report, feeding, interface.batch_sizes, om_outputs, keep),
        interface,
        [each.reason for each in warnings],
        [om_outputs.index(name) for name in compared.graph.outputs],
    )

    show("Writing the report")
    layers = list_layers(model.with_shapes(feeding.shapes).graph, request.chip)
    title = f"The kit {request.folder.resolve().name}"
    write_page(staging, title, kit, warnings, simulated, layer_table(layers, study, keep))
    _copy_programs(staging)
    record.write_kit_record(staging, kit)
    rows = feeding.folder.record.rows
    return KitReport(
        request.folder, kit.soc_version, interface, rows, warnings, notes, keep, simulated
    )


def _with_fixed_output_sizes(
    frozen: Frozen, request: Request, scratch: Path, show: Show
) -> tuple[Frozen, list[str], list[Finding]]:
    """Cuts the graph if an output's size depends on the data, because the runner needs that size.

    Also returns the tensors in front of an NMS that stays, and the warning about a cut.
    """
    graph = frozen.model.graph
    imported = Imported(with_open_batches_at(graph, 1))
    ends = outputs_before_nms(graph, imported)
    starts = data_dependent_nodes(graph, imported) if ends else []
    shapes = [imported.shape(name) for name in graph.outputs]
    if not starts or all(shape is not None and None not in shape for shape in shapes):
        return frozen, ends, []
    sizes = {each.name: each.shape for each in frozen.model.inputs if each.shape}
    for_fix = {"outputs": ends, "input_shape": _shapes_text(sizes)}
    (scratch / "cut").mkdir()
    cut = freeze(frozen.model.path, scratch / "cut", request.chip.name, for_fix, request.call, show)
    reason = (
        f"The size of what {starts[0].op} gives depends on the data, so the kit's model ends in "
        f"front of it, and its outputs are {', '.join(each.name for each in cut.report.outputs)}."
    )
    advice = "Do the rest on the host, as examples/detector.py does."
    if scratch not in frozen.model.path.parents:
        advice += f" The same cut: {COMMAND} {request.call} --outputs {shlex.quote(','.join(ends))}"
    return (
        replace(cut, description=frozen.description),
        [],
        [warning(starts[0].name, reason, advice)],
    )


def _open_source(frozen: Frozen, request: Request) -> tuple[Source, list[str]]:
    """Returns the rows for all inputs but the state, and sentences on what was left out."""
    known = request.class_names or frozen.description.class_names
    inputs, preparation = _fed_inputs(frozen), frozen.description.preparation
    if request.source:
        source = open_source(request.source, inputs, known, preparation, **request.for_source)
    else:
        graph = Path(request.model) if preparation else frozen.model.path  # by its manifest
        source = open_test_split(graph, request.data, inputs, **request.for_source)
        source = source if request.count else source.sample(_TEST_IMAGES)

    outputs = frozen.report.outputs
    counts = [score_count(each) for each in outputs]
    names = list(known or source.class_names)
    if not names or find_classifier(outputs, names):
        return replace(source, class_names=names), list(source.left_out)
    if known and len(outputs) == 1 and counts[0]:
        raise InputError(f"There are {len(known):,} class names, and the output is {outputs[0]}.")
    if known:  # a detector has class names too, but no label for a whole picture
        return replace(source, labels=[], class_names=names), list(source.left_out)
    note = (
        f"The {len(names):,} classes of {source.name} are not used, as no output has that many "
        "scores. --class_names FILE names the model's own."
    )
    return replace(source, labels=[], class_names=[]), [*source.left_out, note]


def _fed_inputs(frozen: Frozen) -> list[TensorSpec]:
    states = {each.input for each in frozen.description.states}
    return [each for each in frozen.model.inputs if each.name not in states]


def _write_inputs(
    frozen: Frozen,
    source: Source,
    encoding: Encoding,
    request: Request,
    staging: Path,
    scratch: Path,
    show: Show,
) -> Feeding:
    """Writes batches of the largest size. run.sh takes them apart for the other sizes."""
    model, folder = frozen.model, staging / record.INPUTS
    is_dynamic = any(each.has_dynamic_batch for each in model.inputs)
    if len(request.batch_sizes) > 1 and not is_dynamic:
        raise InputError(
            f"The input {model.inputs[0]} has a fixed batch, so --batch_size cannot be a list. "
            "Give its first size as -1 in --input_shape."
        )
    size, count = max(request.batch_sizes, default=None), request.count
    if frozen.description.states:
        inputs = _fed_inputs(frozen)
        write_inputs(scratch / record.INPUTS, inputs, source, encoding, size, count, show)
        source = _with_states(frozen, source, open_feeding(scratch / record.INPUTS, inputs))
    written = write_inputs(folder, model.inputs, source, encoding, size, count, show)
    (staging / record.AIPP_CONFIG).parent.mkdir()
    if written.aipp_config():
        aipp_path(folder).rename(staging / record.AIPP_CONFIG)
    return open_feeding(folder, model.inputs)


def _with_states(frozen: Frozen, source: Source, feeding: Feeding) -> Source:
    """Runs the batches as one sequence, and adds the state that each meets.

    The initial state alone would prove little: zeros hide every error in the recurrent weights.
    """
    states, written = frozen.description.states, feeding.folder.record
    history = {each.input: [each.initial] for each in states}
    names = [each.name for each in feeding.inputs]
    with Runner(frozen.model.graph, [each.output for each in states], repeated=True) as run:
        for batch in range(written.batches - 1):
            feed = {name: values[-1] for name, values in history.items()}
            feed.update(zip(names, feeding.read(batch)))
            for values, value in zip(history.values(), run(feed)):
                values.append(value)

    def as_rows(values: list[np.ndarray]) -> np.ndarray:
        has_batch = values[0].shape[:1] == (written.batch_size,)
        return np.concatenate(values)[: written.rows] if has_batch else np.stack(values)

    given = {name: as_rows(values) for name, values in history.items()}
    given.update(zip(names, source.values))
    return replace(source, values=[given[each.name] for each in frozen.model.inputs])


def _checked(frozen: Frozen, feeding: Feeding, request: Request, show: Show) -> Report:
    """Checks the graph at the sizes of its inputs, unless that is what has been done."""
    model, report = frozen.model, frozen.report
    shapes = {each.name: shape for each, shape in zip(model.inputs, feeding.shapes)}
    if report.input_shape() != _shapes_text(shapes):
        show("Checking the graph")
        report = check(model.path, soc_version=request.chip.name, input_shape=_shapes_text(shapes))
    if report.errors:
        raise CommandError(
            f"{findings_text(report.errors, report.target)}\n\n"
            f"atc would probably refuse the model for {request.chip.name}, so no kit is written."
        )
    return report


def _interface(
    frozen: Frozen,
    report: Report,
    source: Source,
    encoding: Encoding,
    feeding: Feeding,
    request: Request,
) -> Interface:
    model, written = frozen.model, feeding.folder.record
    size = written.batch_size
    varies = size > 1 and any(each.has_dynamic_batch for each in model.inputs)
    inputs = [
        TensorSpec(each.name, dtype, _with_batch(shape, varies and each.has_dynamic_batch))
        for each, dtype, shape in zip(model.inputs, written.dtypes, written.shapes)
    ]
    outputs = []
    for each in report.outputs:
        shape = tuple(each.shape or ())
        shape = (size, *shape[1:]) if shape[:1] == (None,) else shape
        if len(request.batch_sizes) > 1 and shape[:1] != (size,):
            raise InputError(f"The output {each} has no batch axis, so give one --batch_size.")
        outputs.append(replace(each, shape=_with_batch(shape, varies and shape[:1] == (size,))))

    normalised = [each for each, steps in zip(model.inputs, written.preprocessing) if steps]
    picture = _picture_input(frozen, source, normalised, encoding)
    pixel_input = picture or next(iter(normalised), None)
    preparation = source.preparation
    if picture and not preparation:
        choices = request.for_source["resize"], request.for_source["fit"]
        shape = feeding.shapes[model.inputs.index(picture)]
        preparation = preparation_for(
            replace(picture, shape=shape), frozen.description.preparation, *choices
        )
    description = replace(
        frozen.description,
        class_names=source.class_names,
        preparation=preparation if picture else None,
        normalisation=pixel_input and encoding.normalisation(pixel_input),
    )
    return Interface(
        inputs,
        outputs,
        request.batch_sizes or [size],
        description,
        picture and picture.name,
        [each.name for each in normalised if written.dtypes[model.inputs.index(each)] == "uint8"],
        probability_outputs(model.graph),
    )


def _picture_input(
    frozen: Frozen, source: Source, normalised: list[TensorSpec], encoding: Encoding
) -> TensorSpec | None:
    """Returns the one input that is known to take pictures, on a scale that is known too."""
    inputs = _fed_inputs(frozen)
    if source.preparation:
        return inputs[0]
    has_scale = encoding.has_scale or encoding.default
    found = [
        each
        for each in inputs
        if each.picture_shape and (each in normalised or each.dtype == "uint8" or has_scale)
    ]
    return found[0] if len(found) == 1 else None


def _with_batch(shape: Sequence[int | None], is_dynamic: bool) -> Shape:
    return (None, *shape[1:]) if is_dynamic else tuple(shape)


def _shapes_text(shapes: Mapping[str, Shape]) -> str:
    return ";".join(f"{name}:{sizes_text(shape)}" for name, shape in shapes.items())


def _atc_flags(
    report: Report, feeding: Feeding, sizes: Sequence[int], outputs: list[str], keep: list[str]
) -> list[str]:
    written, is_list = feeding.folder.record, len(sizes) > 1
    shapes = {
        each.name: _with_batch(shape, is_list and each.has_dynamic_batch)
        for each, shape in zip(feeding.inputs, feeding.shapes)
    }
    command = replace(
        report.atc_command(),
        model=record.GRAPH,
        output=record.OM,
        input_shape=_shapes_text(shapes),
        dynamic_batch_size=",".join(map(str, sizes)) if is_list else None,
        insert_op_conf=record.AIPP_CONFIG if written.aipp_config() else None,
        keep_dtype=record.KEEP_DTYPE if keep else None,
    )
    if len(outputs) > len(report.outputs):
        edges = (name if ":" in name else f"{name}:0" for name in outputs)
        command = replace(command, out_nodes=";".join(edges))
    halves = ";".join(n for n, dtype in zip(written.names, written.dtypes) if dtype == "float16")
    return command.flags() + ([f"--input_fp16_nodes={halves}"] if halves else [])


def _copy_programs(staging: Path) -> None:
    """The whole toolkit goes along, so that `import ascend_mnist` is the same everywhere."""
    for name in files_under(_PACKAGE):  # copytree would keep an installation's read-only modes
        if not name.startswith("reference/") and "__pycache__" not in name:
            target = staging / record.PACKAGE / name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(_PACKAGE / name, target)
    shutil.copyfile(_PACKAGE / "board/kit/run.sh", staging / record.RUN_SCRIPT)
    shutil.copyfile(_PACKAGE / "commands/kit_predict.py", staging / record.PREDICT_SCRIPT)
    shutil.copyfile(ATC_SCRIPT, staging / record.ATC_SCRIPT)
