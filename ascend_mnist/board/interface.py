"""What a program must know to call a converted model, and to read its scores as classes."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Collection, Sequence

import numpy as np

from ascend_mnist.errors import InputError
from ascend_mnist.files.records import Fields, is_count
from ascend_mnist.metadata import description
from ascend_mnist.metadata.description import Description
from ascend_mnist.tensors import TensorSpec

_SUM_TOLERANCE = 0.01  # float16 probabilities do not add up to exactly 1
_TENSOR = {"name": str, "dtype": str, "shape": [(int, None)]}
SCHEMA = {
    "inputs": [_TENSOR],
    "outputs": [_TENSOR],
    "batch_sizes": lambda sizes: isinstance(sizes, list) and sizes and all(map(is_count, sizes)),
    "picture_input": (str, None),
    "aipp_inputs": [str],
    "probability_outputs": [str],
    **description.SCHEMA,
}


@dataclass(frozen=True)
class Interface:
    inputs: Sequence[TensorSpec]  # as the .om takes them. None stands for any of `batch_sizes`
    outputs: Sequence[TensorSpec]
    batch_sizes: Sequence[int]  # from the smallest up
    description: Description
    picture_input: str | None = None  # the input that the description's preparation is for
    aipp_inputs: Sequence[str] = ()  # these take raw pixels, and the chip normalises them
    probability_outputs: Sequence[str] = ()  # those that a Softmax or a Sigmoid computes

    @property
    def classifier(self) -> Classifier | None:
        outputs = self.description.without_state(self.outputs)
        names = self.description.class_names
        return find_classifier(outputs, names, self.batch_sizes, self.probability_outputs)

    @property
    def has_classes_first(self) -> bool:
        """Whether `compare` can read a class from output 0, which a single logit does not show."""
        classifier, first = self.classifier, self.outputs[0]
        if classifier is None or classifier.output != first.name:
            return is_class_number(first) and bool(classifier or len(self.outputs) == 1)
        return classifier.gives_probabilities or score_count(first) > 1

    def picture_steps(self) -> str:
        """Says how a picture becomes the model's input, or returns "" if it takes no pixels."""
        steps = filter(None, (self.description.preparation, self.description.normalisation))
        return ", then ".join(map(str, steps)) + (", computed by AIPP" if self.aipp_inputs else "")

    def to_fields(self) -> Fields:
        fields = {name: value for name, value in vars(self).items() if name != "description"}
        for key in ("inputs", "outputs"):
            fields[key] = [{name: getattr(e, name) for name in _TENSOR} for e in fields[key]]
        return {**fields, **self.description.to_fields()}

    @classmethod
    def from_fields(cls, fields: Fields) -> Interface:
        """The inverse of `to_fields`, for a record that fits SCHEMA."""
        given: Fields = {name: fields.get(name) for name in cls.__annotations__}
        for key in ("inputs", "outputs"):
            given[key] = [TensorSpec(e["name"], e["dtype"], tuple(e["shape"])) for e in given[key]]
        return cls(**{**given, "description": Description.from_fields(fields)})


@dataclass(frozen=True)
class Classifier:
    output: str  # the name of the output with the scores
    names: Sequence[str]
    gives_probabilities: bool

    def ranked(self, scores: np.ndarray, top: int = 1) -> list[tuple[str, float]]:
        """Lists the likeliest classes of one row, each with its confidence."""
        scores = scores.astype(np.float64).ravel()
        if not np.isfinite(scores).all():
            raise InputError("The model gives NaN or infinity. Its values may overflow float16.")
        if scores.size == 1:  # a binary classifier gives the second class's score, as in Keras
            scores = np.append(1 - scores if self.gives_probabilities else 0, scores)
        adds_up = scores.min() >= 0 and abs(scores.sum() - 1) <= _SUM_TOLERANCE
        if not (self.gives_probabilities or adds_up):  # they are logits
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        best = np.argsort(-scores, kind="stable")[:top]
        return [(self.names[index], round(float(scores[index]), 4)) for index in best]


def find_classifier(
    outputs: Sequence[TensorSpec],
    names: Sequence[str],
    batch_sizes: Sequence[int | None],
    probability_outputs: Collection[str] = (),
) -> Classifier | None:
    """Finds the output with a score for each class. With no `names`, the classes are numbered."""
    has_boxes = any(
        each.is_float and not (score_count(each) and len(each.shape or ()) > 1) for each in outputs
    )
    if not names and len(outputs) > 1 and has_boxes:
        return None  # a detector has scores too, but for its boxes
    for output in sorted(outputs, key=lambda each: each.name not in probability_outputs):
        gives_probabilities = output.name in probability_outputs
        rows, *row_shape = output.shape or (None,)
        if row_shape and rows not in (None, 1, *batch_sizes):
            continue  # its rows stand for something else than the inputs, such as boxes
        count = score_count(output)
        if count == 1:  # one number is a class's score only if something says so
            count = 2 if gives_probabilities or len(names) == 2 else 0
        fits = count == len(names) if names else gives_probabilities or len(outputs) == 1
        if count and fits:
            return Classifier(
                output.name, names or list(map(str, range(count))), gives_probabilities
            )
    return None


def read_class_names(path: Path) -> list[str]:
    """Reads a text file with one name on each line, in the order of the model's scores."""
    try:
        names = [line.strip() for line in path.read_text(encoding="utf-8-sig").rstrip().split("\n")]
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise InputError(f"--class_names: {path} cannot be read: {reason}.") from error
    if not all(names):
        raise InputError(f"--class_names: line {names.index('') + 1} of {path} is empty.")
    return names


def score_count(output: TensorSpec) -> int:
    """Returns the length of an output's rows, or 0 if they are not vectors of floats."""
    shape = output.shape or ()
    if len(shape) == 1 and shape[0]:  # one row, whose batch axis was squeezed away
        return shape[0] if output.is_float else 0
    axes = [size for size in shape[1:] if size != 1]
    return row_size(output) if shape and output.is_float and len(axes) <= 1 else 0


def is_class_number(output: TensorSpec) -> bool:
    """Whether each row is one integer, as after ArgMax."""
    return output.dtype.startswith("int") and bool(output.shape) and row_size(output) == 1


def row_size(tensor: TensorSpec) -> int:
    """Returns the number of values in one row, or 0 if that is unknown."""
    return 0 if tensor.shape is None else int(np.prod([size or 0 for size in tensor.shape[1:]]))


def answer_text(ranked: Sequence[tuple[str, float]]) -> str:
    return ", ".join(f"{name} ({confidence:.1%})" for name, confidence in ranked)
