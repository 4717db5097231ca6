"""What float16 costs on a folder of inputs, and which nodes to keep in float32 against it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ascend_mnist.board.comparison import Comparison, compare_folders
from ascend_mnist.board.feeding import Feeding
from ascend_mnist.board.model import Model, infer_folder
from ascend_mnist.chips import DEFAULT_SOC_VERSION, Chip, find_chip, has_float32_kernel
from ascend_mnist.errors import InputError
from ascend_mnist.float16.blame import ErrorSource, error_sources
from ascend_mnist.float16.search import Sampler, Simulation, Trials

# The share of the tolerance that the worst rows may use, in each attempt. It shrinks when a set
# that was enough for them fails on other rows.
_MARGINS = (1, 0.5, 0.25, 0)
_FEW_NODES = 16


@dataclass(frozen=True)
class Precision:
    plain: Comparison  # float32 against float16
    sources: list[ErrorSource]  # measured on `worst_files`
    worst_files: list[str]
    keep: list[str]  # empty if plain float16 passes
    kept: Comparison  # float32 against float16 with `keep`, on every file
    cannot_keep: list[str]  # those of `keep` that have no float32 kernel on the chip


def study_precision(
    model: Model,
    feeding: Feeding,
    expected_dir: Path,
    simulated_dir: Path,
    chip: Chip | None = None,
    verb: str = "precision",
) -> Precision:
    """Leaves float32's outputs in `expected_dir`, and those with `keep` in `simulated_dir`.

    With no `chip`, it judges for the 310, which has the fewest float32 kernels.
    """

    def simulate(keep: list[str], is_strict: bool = False) -> Comparison:
        infer_folder(model, feeding, simulated_dir, model.in_float16(keep), verb=verb)
        without_noise = expected_dir if is_strict else None
        return compare_folders(expected_dir, simulated_dir, simulated_dir=without_noise)

    infer_folder(model, feeding, expected_dir, verb=verb)
    plain = simulate([])
    _require_finite(plain)
    sampler = Sampler(model, feeding, plain)
    samples = sampler.worst(plain)
    names = [each.name for each in model.inputs]
    feeds = [dict(zip(names, sample.inputs)) for sample in samples]
    sources = error_sources(sampler.model.graph, feeds)
    worst_files = list(dict.fromkeys(sample.file for sample in samples))
    if plain.passed:
        return Precision(plain, sources, worst_files, [], plain, [])

    chip = chip or find_chip(DEFAULT_SOC_VERSION)
    with Simulation(sampler.model) as simulation:
        groups = [*(each.nodes for each in sources), *(each.nodes for each in simulation.places)]
        suspects = list(dict.fromkeys(name for group in groups for name in sorted(group)))
        keepable = [name for name in suspects if has_float32_kernel(model.graph[name].op, chip)]
        for margin in _MARGINS:
            trials = Trials(simulation, samples, plain)
            # compare's rule allows for noise. If a few nodes remove even that, they are worth it.
            is_strict = trials.is_enough(keepable[:_FEW_NODES], is_strict=True)
            candidates = keepable if is_strict or trials.is_enough(keepable) else suspects
            needed = trials.small_set(candidates, margin, is_strict)
            keep = [name for name in model.graph.nodes if name in needed]
            kept = simulate(keep, is_strict)
            if kept.passed:
                break
            samples += sampler.worst(kept)
    cannot_keep = [name for name in keep if name not in keepable]
    return Precision(plain, sources, worst_files, keep, kept, cannot_keep)


def _require_finite(plain: Comparison) -> None:
    for output in plain.outputs:
        if not all(np.isfinite(block).all() for block in output.expected):
            raise InputError(
                f"The output {output.name} has NaN or infinity even in float32, so float16 cannot "
                "be judged. Check the inputs and their scale."
            )
