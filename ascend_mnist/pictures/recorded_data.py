"""What the manifest says of the training data, and how we find that data again."""

from __future__ import annotations

from pathlib import Path

from ascend_mnist.errors import InputError
from ascend_mnist.files.layout import MNIST_FOLDER
from ascend_mnist.files.manifest import Manifest
from ascend_mnist.pictures.dataset import Dataset, load_dataset


def describe_data(
    dataset: Dataset, path: Path | None, image_size: tuple[int, int] | None
) -> Manifest:
    height, width, channels = dataset.image_shape
    pixels = f"{height}x{width} {'grey' if channels == 1 else 'RGB'} pixels divided by 255"
    is_handwriting = dataset.is_handwriting
    return {
        "data_path": shareable_path(path),
        "image_size": image_size,
        "class_names": list(dataset.class_names),
        "handwriting": is_handwriting,
        "preprocessing": f"{pixels}, so that ink is 1 and paper 0" if is_handwriting else pixels,
    }


def shareable_path(path: Path | str | None) -> str | None:
    """People share the manifest, so it names no folder above the one that they worked in."""
    if path is None:
        return None
    path = Path(path)
    return path.resolve().name if path.is_absolute() or ".." in path.parts else path.as_posix()


def find_dataset(manifest: Manifest, folder: Path, given: Path | None = None) -> Dataset:
    """The data that trained the model in `folder`. Raises InputError if it is gone or differs."""
    recorded = manifest.get("data_path")
    if given or not recorded:
        places = [given or MNIST_FOLDER]
    else:  # here, or beside the model
        places = [base / recorded for base in (Path(), folder.resolve().parent)]
        places = [place for place in places if place.exists()]
    size = manifest.get("image_size")

    problem = InputError(f"The model was trained on {recorded}, which is not here.")
    for place in places:
        try:
            dataset = load_dataset(place, size and (size[0], size[1]), manifest["class_names"])
        except InputError as error:
            problem = error
            continue
        if dataset.checksum() == manifest["data_checksum"]:
            return dataset
        problem = InputError(f"{place} is not the data that the model was trained on.")
    raise problem
