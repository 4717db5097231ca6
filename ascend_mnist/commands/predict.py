"""Says what is in each picture: the handwritten digit, or the class that your model gives it."""

from __future__ import annotations

import argparse
import contextlib
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ascend_mnist.board import loaded
from ascend_mnist.board.interface import Interface, read_class_names, row_size, score_count
from ascend_mnist.board.kit import record
from ascend_mnist.board.loaded import Backend, LoadedModel
from ascend_mnist.board.om import call_om, is_om, opened_om
from ascend_mnist.board.sources import preparation_for
from ascend_mnist.chips import DEFAULT_SOC_VERSION, find_chip
from ascend_mnist.commands import input_flags
from ascend_mnist.commands.answers import add_answer_flags, picture_paths, print_answers
from ascend_mnist.commands.command import new_parser, progress, report
from ascend_mnist.commands.fix import add_fix_flags, fix_keywords
from ascend_mnist.commands.flags import add_preparation_flags
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.metadata.description import Description, describe
from ascend_mnist.pictures.normalisation import ZERO_TO_ONE, Normalisation
from ascend_mnist.pictures.preparation import DIGITS, MNIST_SHAPE, Preparation
from ascend_mnist.runtime.startup import load_tensorflow
from ascend_mnist.tensors import TensorSpec

if TYPE_CHECKING:
    from ascend_mnist.board.model import Model

_CPU_BATCH = 125  # small enough for the activations to stay in the cache
# By the bytes of one value. A model with AIPP takes uint8.
_DTYPES: dict[float, str] = {1: "uint8", 2: "float16", 4: "float32"}
_HANDWRITING = Preparation(*MNIST_SHAPE, fit="handwriting")


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    path = flags.graph
    if not (is_om(path) and path.is_file()):
        input_flags.require_model(path)
    paths, kit = picture_paths(flags), _kit_of(path)
    if kit and (_describes_model(flags) or fix_keywords(flags)):
        raise InputError(f"The kit {kit} records how to use its model. Give only --graph for it.")
    if kit:
        model = loaded.load(kit, "auto" if path == kit else "npu" if is_om(path) else "cpu")
    elif is_om(path):
        model = _open_om(flags)
    else:
        model = _open_graph(flags, input_flags.without_fix_flags("predict", argv))
    with model:
        return print_answers(model, paths, flags)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("predict", __doc__)
    parser.set_defaults(dtype=None)
    add_answer_flags(parser)
    input_flags.add_graph_flag(parser, "a kit, any model that fix takes, or on a board an .om")
    input_flags.add_pixel_flags(parser)
    add_preparation_flags(parser)
    input_flags.add_class_names_flag(parser)
    add_fix_flags(parser)
    return parser


def _describes_model(flags: argparse.Namespace) -> bool:
    return any([flags.mean, flags.std, flags.bgr, flags.resize, flags.fit, flags.class_names])


def _kit_of(path: Path) -> Path | None:
    """Returns the kit that this is, or whose graph or .om it is."""
    if path.name == record.GRAPH:
        path = path.parent
    elif is_om(path) and record.find_om(path.parent.parent) == path:
        path = path.parent.parent
    return path if record.is_kit(path) else None


def _open_graph(flags: argparse.Namespace, command: str) -> LoadedModel:
    model, description = _frozen_model(flags, command)
    tensor, *others = inputs = description.without_state(model.inputs)
    if others:
        listed = ", ".join(map(str, inputs))
        raise InputError(f"{flags.graph} must take only a picture, and takes {listed}.")
    is_undescribed = not (description.preparation or _describes_model(flags))
    if is_undescribed and tensor.shape is None:
        tensor = replace(tensor, shape=(None, *_HANDWRITING.shape))
    inputs = [tensor if each.name == tensor.name else each for each in model.inputs]
    is_known = all(each.shape is not None for each in inputs)
    outputs = (model.with_shapes([e.shape or () for e in inputs]) if is_known else model).outputs()
    if is_undescribed and row_size(tensor) == 28 * 28 and score_count(outputs[0]) == 10:
        digits = _digit_reader(flags.graph, ZERO_TO_ONE if tensor.is_float else None)
        description = replace(digits, states=description.states)

    fixed = (tensor.shape or (None,))[0]
    interface = Interface(
        inputs,
        outputs,
        [fixed] if fixed else range(1, _CPU_BATCH + 1),
        _with_flags(description, tensor, flags),
        tensor.name,
        probability_outputs=model.probability_outputs(),
    )
    return LoadedModel(interface, loaded.open_graph(model, interface))


def _frozen_model(flags: argparse.Namespace, command: str) -> tuple[Model, Description]:
    load_tensorflow()
    from ascend_mnist.board.model import load_model

    path, for_fix = flags.graph, fix_keywords(flags)
    if path.is_file() and for_fix.keys() <= {"input_shape"}:
        with contextlib.suppress(InputError):  # it is no frozen graph, so fix makes one
            return load_model(path, **for_fix), describe(path)
    from ascend_mnist.board.frozen import freeze

    chip = find_chip(DEFAULT_SOC_VERSION)
    with tempfile.TemporaryDirectory() as scratch, progress() as show, memory_limit(path):
        model, _, description = freeze(path, Path(scratch), chip, for_fix, command, show)
    return replace(model, path=path), description


def _open_om(flags: argparse.Namespace) -> LoadedModel:
    """Opens an .om outside a kit. Its own sizes say which batch and type it was converted for."""
    path, description = flags.graph, describe(flags.graph)
    if flags.mean or flags.std or flags.bgr:
        raise InputError("An .om may scale its pixels. For --mean, --std and --bgr, write a kit.")
    shape = (None, *(description.preparation or _HANDWRITING).shape)
    with contextlib.ExitStack() as resources:
        om, chip = resources.enter_context(opened_om(path))
        sizes = om.batch_sizes or om.output_shape(0)[:1] or [1]
        dtype = _DTYPES.get(om.input_sizes[0] / sizes[-1] / int(np.prod(shape[1:])))
        output = TensorSpec("output", "float32", tuple(om.output_shape(0)))
        is_described = description.preparation or score_count(output) == 10
        if dtype is None or len(om.input_sizes) > 1 or not is_described:
            raise InputError(
                f"Nothing says how {path} takes its pictures, or what its classes are.\nFor a "
                "model that train wrote, put its manifest.json beside it, and the .om.json that "
                f"make atc wrote. For any other, write a kit: {COMMAND} kit"
            )
        description = description if description.preparation else _digit_reader(path, ZERO_TO_ONE)
        description = _with_flags(description, TensorSpec("input", "float32", shape), flags)
        inputs, aipp = [TensorSpec("input", dtype, shape)], ["input"] if dtype == "uint8" else []
        backend = Backend(path, chip, partial(call_om, om), resources.pop_all())
    return LoadedModel(Interface(inputs, [output], sizes, description, "input", aipp), backend)


def _digit_reader(path: Path, scale: Normalisation | None) -> Description:
    report(f"Nothing describes {path}, so it is taken to read digits as MNIST's.")
    return Description(DIGITS, _HANDWRITING, scale)


def _with_flags(
    recorded: Description, tensor: TensorSpec, flags: argparse.Namespace
) -> Description:
    preparation = preparation_for(tensor, recorded.preparation, flags.resize, flags.fit)
    normalisation = input_flags.encoding_from(flags, recorded.normalisation).normalisation(tensor)
    normalisation.require_channels(preparation.channels)
    names = read_class_names(flags.class_names) if flags.class_names else recorded.class_names
    return Description(names, preparation, normalisation, recorded.states)
