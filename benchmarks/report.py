"""The results as Markdown tables, and as a plot."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np

from benchmarks.contestants import KERAS, MNIST_RECIPES, PYTORCH, RELEASE, Result
from models import SMALL_BUILDERS
from training.recipes import RECIPES

_COMPARED = (("quick", PYTORCH[1]), ("default", PYTORCH[4]), ("default", KERAS), ("best", KERAS))
_CLOCKS = ("loop", "process")
_TRAIN_ROWS = 55_000


def table(*rows: Sequence[str]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def median(runs: Sequence[Result], clock: str) -> float:
    return float(np.median([getattr(run, f"{clock}_seconds") for run in runs]))


def grouped(results: Sequence[Result]) -> dict[str, list[Result]]:
    present = {result.name for result in results}
    names = [
        name
        for name in (*MNIST_RECIPES, *RELEASE.values(), *PYTORCH.values(), KERAS)
        if name in present
    ]
    return {name: [result for result in results if result.name == name] for name in names}


def accuracy_table(results: Sequence[Result]) -> str:
    rows = [("Test accuracy", "Runs", "Mean", "Lowest", "Highest")]
    for name, runs in grouped(results).items():
        scores = [run.accuracy for run in runs]
        mean, lowest, highest = np.mean(scores), min(scores), max(scores)
        rows.append((name, f"{len(runs)}", f"{mean:.3%}", f"{lowest:.2%}", f"{highest:.2%}"))
    return table(*rows)


def speed_tables(results: Sequence[Result]) -> str:
    groups = grouped(results)
    times = [["", "Runs", "Loop", "Process", "Memory", "GFLOP/s"]]
    for name, runs in groups.items():
        seconds = [f"{median(runs, clock):.2f} s" for clock in _CLOCKS]
        memory = f"{max(run.megabytes for run in runs):,.0f} MB"
        speed = f"{training_gigaflops(name) / median(runs, 'loop'):.0f}" if name in RECIPES else ""
        times.append([name, f"{len(runs)}", *seconds, memory, speed])

    ratios = [["Times as fast", "Peer", "Loop", "Process"]]
    for recipe, peer in (*_COMPARED, *RELEASE.items()):
        if recipe in groups and peer in groups:
            each = (median(groups[peer], c) / median(groups[recipe], c) for c in _CLOCKS)
            ratios.append([recipe, peer, *(f"{ratio:.2f}" for ratio in each)])

    builders = [["Loop", *SMALL_BUILDERS]]
    for recipe in (name for name in groups if name in RECIPES):
        by_builder = (
            [run for run in groups[recipe] if run.builder == name] for name in SMALL_BUILDERS
        )
        builders.append([recipe, *(f"{median(r, 'loop'):.2f} s" if r else "" for r in by_builder)])
    return "\n".join(table(*rows) for rows in (times, ratios, builders) if len(rows) > 1)


def inference_table(ours: dict[str, float], keras: dict[str, float]) -> str:
    rows = [(k, f"{ours[k]:,.0f}", f"{keras[k]:,.0f}", f"{ours[k] / keras[k]:.1f}") for k in keras]
    head = ("Images a second", "Our frozen `default` graph", f"{KERAS}'s `predict`", "Ratio")
    return f"{table(head, *rows)}\nA large float32 matmul reaches {ours['matmul']:.0f} GFLOP/s.\n"


def training_gigaflops(recipe_name: str) -> float:
    """Counts six operations for each multiply-add of the forward pass, and not the optimiser."""
    recipe = RECIPES[recipe_name]
    network = recipe.network
    (side, _, channels), multiply_adds = network.image_shape, 0
    for conv in network.convolutions:
        side = (side - (conv.size if conv.padding == "valid" else 1)) // conv.stride + 1
        multiply_adds += (side * conv.size) ** 2 * channels * conv.filters
        side, channels = side // 2 if conv.pool else side, conv.filters
    if network.average:
        multiply_adds += channels * network.classes
    else:
        multiply_adds += (side**2 * channels + network.classes) * network.units
    return 6 * multiply_adds * recipe.steps(_TRAIN_ROWS) * recipe.batch_size / 1e9


def draw(results: Sequence[Result], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for name, runs in grouped(results).items():
        colour = "tab:red" if name in RECIPES else "tab:gray"
        scores = [100 * run.accuracy for run in runs]
        centre = (median(runs, "process"), float(np.mean(scores)))
        axes.scatter([run.process_seconds for run in runs], scores, 12, colour, alpha=0.3)
        axes.scatter(*centre, 60, colour)
        axes.annotate(name, centre, (9, -3), textcoords="offset points", color=colour)
    axes.set(xscale="log", xlabel="Seconds for the whole command", ylabel="Test accuracy (%)")
    axes.set_xlim(right=2.5 * max(result.process_seconds for result in results))
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.grid(alpha=0.2, which="both")
    figure.savefig(path)
