"""What the manifest says of the training data, and how we find that data again."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

from ascend_mnist.errors import InputError
from ascend_mnist.files.layout import MNIST_FOLDER
from ascend_mnist.metadata.manifest import Manifest
from ascend_mnist.pictures.dataset import Dataset, load_dataset
from ascend_mnist.pictures.preparation import Preparation


def describe_data(dataset: Dataset, path: Path | None, labels: Path | None) -> Manifest:
    height, width, channels = dataset.image_shape
    pixels = f"{height}x{width} {'grey' if channels == 1 else 'RGB'} pixels divided by 255"
    is_handwriting = dataset.is_handwriting
    return {
        "data_path": shareable_path(path),
        "labels_path": shareable_path(labels),
        "class_names": list(dataset.class_names),
        "preparation": asdict(dataset.preparation),
        "handwriting": is_handwriting,
        "preprocessing": f"{pixels}, so that ink is 1 and paper 0" if is_handwriting else pixels,
    }


def shareable_path(path: Path | str | None) -> str | None:
    """Drops the folders above the one that the user works in, as people share the manifest."""
    if path is None:
        return None
    path = Path(path)
    return path.resolve().name if path.is_absolute() or ".." in path.parts else path.as_posix()


def find_dataset(
    manifest: Manifest, folder: Path, given: Path | None = None, labels: Path | None = None
) -> Dataset:
    """Loads the data that trained the model in `folder`, or raises InputError."""
    recorded, recorded_labels = manifest.get("data_path"), manifest.get("labels_path")
    bases = [Path(), folder.resolve().parent]  # here, or beside the model
    if given or not recorded:
        places = [given or MNIST_FOLDER]
    else:
        places = [base / recorded for base in bases if (base / recorded).exists()]
    preparation = Preparation(**manifest["preparation"])

    problem = InputError(f"The model was trained on {recorded}, which is not here.")
    for place in places:
        if recorded_labels and not labels:
            files = [base / recorded_labels for base in (*bases, place, place.parent)]
            labels = next(filter(Path.is_file, files), files[0])
        try:
            names = manifest["class_names"]
            dataset = load_dataset(place, None, names, labels=labels, preparation=preparation)
        except InputError as error:
            problem = error
            continue
        if dataset.checksum() == manifest["data_checksum"]:
            return dataset
        problem = InputError(f"{place} is not the data that the model was trained on.")
    raise problem
