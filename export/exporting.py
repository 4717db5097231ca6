"""From trained weights, or from the checkpoint, to a published folder."""

from __future__ import annotations

import platform
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

import numpy as np
import tensorflow.compat.v1 as tf

from ascend_mnist import check
from ascend_mnist.board.model import load_model
from ascend_mnist.files import layout
from ascend_mnist.files.manifest import SCORES, Manifest, interface
from ascend_mnist.files.model_folder import OutputFolder
from ascend_mnist.files.records import is_unchanged
from ascend_mnist.findings import Finding
from ascend_mnist.float16.simulation import rounded_to_float16
from ascend_mnist.graph.graph import Graph
from ascend_mnist.pictures.dataset import Dataset, to_float
from ascend_mnist.pictures.sheets import write_mistakes
from export import verification
from export.formats import InferenceModel, plain_folder, read_checkpoint
from export.verification import probabilities, read_frozen, require_equal
from models.network import Network


@dataclass(frozen=True)
class Exported:
    manifest: Manifest
    findings: list[Finding]


def export_trained(
    folder: OutputFolder, facts: Manifest, weights: Mapping[str, np.ndarray], dataset: Dataset
) -> Exported:
    network = Network.from_dict(facts["network"])
    with InferenceModel(facts["model"], network, weights) as model:
        frozen = _write_formats(model, network, folder.staging, dataset, with_checkpoint=True)
    scores = _test_scores(frozen, network, dataset, folder.staging)
    facts = {**facts, **scores, "versions": {"trained_with_tensorflow": tf.__version__}}
    return _publish(folder, facts, frozen, kept_files={})


def export_again(folder: OutputFolder, manifest: Manifest, dataset: Dataset | None) -> Exported:
    """From the folder's checkpoint. The builder may have been edited, and the data may be gone."""
    network = Network.from_dict(manifest["network"])
    with InferenceModel(manifest["model"], network, read_checkpoint(folder.path)) as model:
        frozen = _write_formats(model, network, folder.staging, dataset, with_checkpoint=False)

    facts = {key: manifest[key] for key in manifest if key not in ("format_version", "files")}
    kept = {name: sha for name, sha in manifest["files"].items() if (folder.path / name).exists()}
    if "test_accuracy" not in facts or not _is_as_before(folder, manifest, network):
        facts = {key: facts[key] for key in facts if key not in SCORES}
        kept.pop(layout.MISTAKES, None)
        if dataset:
            found = probabilities(frozen, dataset.validation.images, network)
            facts["validation_accuracy"] = dataset.validation.accuracy(found)
    if dataset:
        facts.update(_test_scores(frozen, network, dataset, folder.staging))
    return _publish(folder, facts, frozen, kept)


def _write_formats(
    model: InferenceModel,
    network: Network,
    staging: Path,
    dataset: Dataset | None,
    with_checkpoint: bool,
) -> Graph:
    """Returns the frozen graph, once it and the SavedModel have answered as the model does."""
    if dataset:
        sample = dataset.test.images[: verification.batch_size_for(network)]
    else:
        sample = verification.made_up_images(network)
    expected = model.predict(to_float(sample))

    with plain_folder() as name:
        scratch = Path(name)
        if with_checkpoint:
            model.write_checkpoint(scratch)
        model.write_graph_only(scratch)
        model.write_frozen(scratch)
        model.write_saved_model(scratch)

        frozen = read_frozen(scratch)
        require_equal("frozen graph", probabilities(frozen, sample, network), expected)
        require_equal(
            "SavedModel", verification.saved_model_probabilities(scratch, sample), expected
        )
        for written in scratch.iterdir():
            shutil.move(str(written), str(staging))
    return frozen


def _test_scores(frozen: Graph, network: Network, dataset: Dataset, staging: Path) -> Manifest:
    test = dataset.test
    found = probabilities(frozen, test.images, network)
    in_float16 = probabilities(rounded_to_float16(frozen), test.images, network)
    write_mistakes(staging / layout.MISTAKES, test, found.argmax(axis=1), dataset.class_names)
    return {
        "test_images": len(test),
        "test_accuracy": test.accuracy(found),
        "float16_simulation": {"test_accuracy": test.accuracy(in_float16)},
    }


def _is_as_before(folder: OutputFolder, manifest: Manifest, network: Network) -> bool:
    """Whether the new frozen graph is known to answer as the one that was scored."""
    checksum = manifest["files"].get(layout.FROZEN)
    if is_unchanged(folder.staging / layout.FROZEN, checksum):
        return True
    if not is_unchanged(folder.path / layout.FROZEN, checksum):
        return False
    old = load_model(folder.path / layout.FROZEN).graph  # which refuses ops that touch files
    return verification.answer_alike(old, read_frozen(folder.staging), network)


def _publish(
    folder: OutputFolder, facts: Manifest, frozen: Graph, kept_files: dict[str, str]
) -> Exported:
    findings = check(frozen.to_graph_def()).findings
    versions = {
        **facts["versions"],
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "numpy": np.__version__,
    }
    facts = {**facts, **interface(facts["network"]), "versions": versions}
    folder.publish(facts, kept_files)
    return Exported(facts, findings)
