"""The results as Markdown tables, and as a plot."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np

from benchmarks.contestants import KERAS, PYTORCH, Result, training_gigaflops
from models import BUILDERS
from training.recipes import RECIPES

# A recipe, the time that is compared, the peer, and how many times as fast we aim to be.
_GOALS = (
    ("quick", "loop", PYTORCH[1], 3),
    ("quick", "process", PYTORCH[1], 1),
    ("default", "loop", PYTORCH[4], 2),
    ("default", "process", KERAS, 12),
    ("best", "process", KERAS, 1),
)


def table(*rows: Sequence[str]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def median(runs: Sequence[Result], clock: str) -> float:
    return float(np.median([getattr(run, f"{clock}_seconds") for run in runs]))


def grouped(results: Sequence[Result]) -> dict[str, list[Result]]:
    present = {result.name for result in results}
    names = [name for name in (*RECIPES, *PYTORCH.values(), KERAS) if name in present]
    return {name: [result for result in results if result.name == name] for name in names}


def training_tables(results: Sequence[Result]) -> str:
    groups = grouped(results)
    figures = [("", "Runs", "Test accuracy: mean (range)", "Loop", "Process", "Memory", "GFLOP/s")]
    for name, runs in groups.items():
        scores = [run.accuracy for run in runs]
        accuracy = f"{np.mean(scores):.2%} ({100 * min(scores):.2f} to {100 * max(scores):.2f})"
        loop, process = median(runs, "loop"), median(runs, "process")
        memory = f"{max(run.megabytes for run in runs):,.0f} MB"
        speed = f"{training_gigaflops(name) / loop:.0f}" if name in RECIPES else ""
        figures += [
            (name, f"{len(runs)}", accuracy, f"{loop:.1f} s", f"{process:.1f} s", memory, speed)
        ]

    ratios = [("Ours", "Time of the", "Peer", "Times as fast", "Goal")]
    for recipe, clock, peer, goal in (goal for goal in _GOALS if goal[0] in groups):
        ratio = median(groups[peer], clock) / median(groups[recipe], clock)
        ratios += [(recipe, clock, peer, f"{ratio:.2f}", f"{goal}")]

    builders = [("Loop", *BUILDERS)]
    for recipe in (name for name in groups if name in RECIPES):
        each = [[run for run in groups[recipe] if run.builder == name] for name in BUILDERS]
        builders += [(recipe, *(f"{median(runs, 'loop'):.2f} s" if runs else "" for runs in each))]
    return "\n".join(table(*rows) for rows in (figures, ratios, builders))


def inference_table(ours: dict[str, float], keras: dict[str, float]) -> str:
    rows = [(k, f"{ours[k]:,.0f}", f"{keras[k]:,.0f}", f"{ours[k] / keras[k]:.1f}") for k in keras]
    return table(("Images a second", "Our frozen graph", f"{KERAS}'s predict", "Ratio"), *rows)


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
