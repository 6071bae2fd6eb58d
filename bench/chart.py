"""Draws the twelve routes from a benchmark run: python bench/chart.py RUN.json CHART.svg"""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bridge._cli.bench import TWELVE
from bridge._cli.timing import readable

NAMES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX", "tensorflow": "TensorFlow"}


def routes(run: Path) -> list[tuple[float, str, float]]:
    found = []
    for benchmark in json.loads(run.read_text())["benchmarks"]:
        info = benchmark["extra_info"]
        ends = tuple(info["title"].split(" to "))
        if ends in TWELVE:
            (ratio,) = info["ratios"].values()
            found.append((ratio, " → ".join(NAMES[end] for end in ends), info["seconds"]))
    return sorted(found)


def draw(run: Path, chart: Path) -> None:
    ratios, titles, times = zip(*routes(run), strict=True)
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    labels = [f"{ratio:.1f}x  ({readable(time)})" for ratio, time in zip(ratios, times, strict=True)]
    axes.bar_label(axes.barh(titles, ratios, color="#2f6fb0"), labels, padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, max(ratios) * 1.25), xlabel="Speed of bridge.to over the target's own from_dlpack")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bridge"}):
        figure.savefig(chart, metadata={"Date": None})


if __name__ == "__main__":
    draw(*map(Path, sys.argv[1:]))
