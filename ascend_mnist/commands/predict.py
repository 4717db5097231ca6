"""Says what is in each picture: the handwritten digit, or the class that your model gives it."""

from __future__ import annotations

import argparse
import contextlib
import shlex
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Sequence

import numpy as np

from ascend_mnist.board import loaded
from ascend_mnist.board.classifier import read_class_names, score_count
from ascend_mnist.board.kit import record
from ascend_mnist.board.kit.record import Interface
from ascend_mnist.board.loaded import Backend, LoadedModel
from ascend_mnist.board.om import call_om, is_om, opened_om
from ascend_mnist.board.sources import preparation_for
from ascend_mnist.chips import DEFAULT_SOC_VERSION
from ascend_mnist.commands.answers import add_answer_flags, picture_paths, print_answers
from ascend_mnist.commands.command import new_parser, progress, report
from ascend_mnist.commands.fix import add_fix_flags, fix_keywords
from ascend_mnist.commands.flags import add_preparation_flags
from ascend_mnist.commands.input_flags import (
    add_class_names_flag,
    add_graph_flag,
    add_pixel_flags,
    encoding_from,
    require_model,
)
from ascend_mnist.commands.memory_limit import memory_limit
from ascend_mnist.errors import COMMAND, InputError
from ascend_mnist.metadata.description import Description, describe
from ascend_mnist.pictures.normalisation import ZERO_TO_ONE, unknown_scale
from ascend_mnist.pictures.preparation import DIGITS, MNIST_SHAPE, Preparation
from ascend_mnist.runtime.startup import load_tensorflow
from ascend_mnist.tensors import TensorSpec

if TYPE_CHECKING:
    from ascend_mnist.board.model import Model

_CPU_BATCH = 125  # small enough for the activations to stay in the cache
# By the bytes of one value. A model with AIPP takes uint8.
_DTYPES: dict[float, str] = {1: "uint8", 2: "float16", 4: "float32"}
_DIGIT_READER = Description(DIGITS, Preparation(*MNIST_SHAPE, fit="handwriting"), ZERO_TO_ONE)
_MODEL_FLAGS = ("mean", "std", "bgr", "resize", "fit", "class_names")


def main(argv: list[str]) -> int:
    flags = _parser().parse_args(argv)
    path = flags.graph
    if not (is_om(path) and path.is_file()):
        require_model(path)
    paths, kit = picture_paths(flags), _kit_of(path)
    if kit and (_given(flags) or fix_keywords(flags)):
        raise InputError(f"The kit {kit} records how to use its model. Give only --graph for it.")
    if kit:
        model = loaded.load(kit, "auto" if path == kit else "npu" if is_om(path) else "cpu")
    else:
        model = _open_om(flags) if is_om(path) else _open_graph(flags)
    with model:
        return print_answers(model, paths, flags)


def _parser() -> argparse.ArgumentParser:
    parser = new_parser("predict", __doc__)
    parser.set_defaults(dtype=None)
    add_answer_flags(parser)
    add_graph_flag(parser, "a kit, any model that fix takes, or on a board an .om")
    add_pixel_flags(parser)
    add_preparation_flags(parser)
    add_class_names_flag(parser)
    add_fix_flags(parser)
    return parser


def _given(flags: argparse.Namespace) -> list[str]:
    return [name for name in _MODEL_FLAGS if getattr(flags, name)]


def _kit_of(path: Path) -> Path | None:
    """Returns the kit that this is, or whose graph or .om it is."""
    if path.name == record.GRAPH:
        path = path.parent
    elif is_om(path) and record.find_om(path.parent.parent) == path:
        path = path.parent.parent
    return path if record.is_kit(path) else None


def _open_graph(flags: argparse.Namespace) -> LoadedModel:
    model, description = _frozen_model(flags)
    from ascend_mnist.board.frozen import probability_outputs

    states = [each.input for each in description.states]
    inputs = [each for each in model.inputs if each.name not in states]
    if len(inputs) != 1:
        listed = ", ".join(map(str, inputs))
        raise InputError(f"{flags.graph} must take only a picture, and takes {listed}.")
    (tensor,) = inputs
    fits_mnist = _size_of_row(tensor) in (None, np.prod(MNIST_SHAPE))
    is_taken_for_mnist = fits_mnist and not (description.preparation or _given(flags))
    if is_taken_for_mnist:
        scale = ZERO_TO_ONE if tensor.is_float else None
        description = replace(_DIGIT_READER, normalisation=scale, states=description.states)
        tensor = replace(tensor, shape=tensor.shape or (None, *MNIST_SHAPE))
    description = _with_flags(description, tensor, flags)

    fixed = (tensor.shape or (None,))[0]
    interface = Interface(
        [tensor if each.name == tensor.name else each for each in model.inputs],
        [],
        [fixed] if fixed else range(1, _CPU_BATCH + 1),
        description,
        tensor.name,
        probability_outputs=probability_outputs(model.graph),
    )
    backend = loaded.open_graph(model, interface)
    return _with_outputs(interface, backend, model.graph.outputs, is_taken_for_mnist)


def _frozen_model(flags: argparse.Namespace) -> tuple[Model, Description]:
    load_tensorflow()
    from ascend_mnist.board.model import load_model

    path, for_fix = flags.graph, fix_keywords(flags)
    if path.is_file() and for_fix.keys() <= {"input_shape"}:
        with contextlib.suppress(InputError):  # it is no frozen graph, so fix makes one
            return load_model(path, **for_fix), describe(path)
    from ascend_mnist.board.frozen import freeze

    words = ["predict", *flags.pictures, "--graph", path]
    for name in _given(flags):
        value = getattr(flags, name)
        text = ",".join(map(str, value)) if isinstance(value, tuple) else value
        words.append("--bgr" if name == "bgr" else f"--{name}={text}")
    call = " ".join(shlex.quote(str(word)) for word in words)
    with tempfile.TemporaryDirectory() as scratch, progress() as show, memory_limit(path):
        frozen = freeze(path, Path(scratch), DEFAULT_SOC_VERSION, for_fix, call, show)
    return replace(frozen.model, path=path), frozen.description


def _open_om(flags: argparse.Namespace) -> LoadedModel:
    """Opens an .om outside a kit. Its own sizes say which batch and type it was converted for."""
    if flags.mean or flags.std or flags.bgr:
        raise InputError(
            "An .om may normalise its pixels itself. For --mean, --std and --bgr, write a kit."
        )
    recorded = describe(flags.graph)
    description = recorded if recorded.preparation else _DIGIT_READER
    shape = (description.preparation or Preparation(*MNIST_SHAPE)).shape
    resources = contextlib.ExitStack()
    om, chip = resources.enter_context(opened_om(flags.graph))
    sizes = om.batch_sizes or om.output_shape(0)[:1] or [1]
    dtype = _DTYPES.get(om.input_sizes[0] / sizes[-1] / int(np.prod(shape)))
    if dtype is None or len(om.input_sizes) > 1:
        resources.close()
        raise _unknown_om(flags.graph)
    description = _with_flags(description, TensorSpec("input", "float32", (None, *shape)), flags)
    tensor = TensorSpec("input", dtype, (None, *shape))
    aipp_inputs = [tensor.name] if dtype == "uint8" else []
    interface = Interface([tensor], [], sizes, description, tensor.name, aipp_inputs)
    backend = Backend(flags.graph, chip, partial(call_om, om), resources)
    return _with_outputs(interface, backend, ["output"], not recorded.preparation)


def _with_flags(
    recorded: Description, tensor: TensorSpec, flags: argparse.Namespace
) -> Description:
    preparation = preparation_for(tensor, recorded.preparation, flags.resize, flags.fit)
    normalisation = encoding_from(flags, recorded.normalisation).normalisation(tensor)
    normalisation.require_channels(preparation.channels)
    names = read_class_names(flags.class_names) if flags.class_names else recorded.class_names
    return Description(names, preparation, normalisation, recorded.states)


def _with_outputs(
    interface: Interface, backend: Backend, names: Sequence[str], is_taken_for_mnist: bool
) -> LoadedModel:
    """Learns the outputs from one run on zeros, so that a model of the wrong kind is refused."""
    size = interface.batch_sizes[0]
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(backend.resources.close)
        shapes = [[length or size for length in each.shape or ()] for each in interface.inputs]
        results = backend.run([np.zeros(s, e.dtype) for s, e in zip(shapes, interface.inputs)])
        outputs = [TensorSpec(n, e.dtype.name, e.shape) for n, e in zip(names, results)]
        if is_taken_for_mnist and score_count(outputs[0]) != len(interface.description.class_names):
            is_graph = backend.device == "cpu"
            raise unknown_scale(str(interface.inputs[0])) if is_graph else _unknown_om(backend.path)
        on_failure.pop_all()
    if is_taken_for_mnist:
        report(f"Nothing describes {backend.path}, so it is taken to read digits as MNIST's.")
    return LoadedModel(replace(interface, outputs=outputs), backend)


def _size_of_row(tensor: TensorSpec) -> int | None:
    return None if tensor.shape is None else int(np.prod([size or 0 for size in tensor.shape[1:]]))


def _unknown_om(om: Path) -> InputError:
    return InputError(
        f"Nothing says how {om} takes its pictures, or what its classes are.\nFor a model that "
        "train wrote, put its manifest.json beside it, and the .om.json that make atc wrote. "
        f"For any other, write a kit: {COMMAND} kit"
    )
