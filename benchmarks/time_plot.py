"""Draws docs/auc-time.png from docs/results.md: `python -m benchmarks.time_plot`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"
_ROW = re.compile(
    r"^\| `([\w/-]+)` \| ([\d.]+) ± ([\d.]+) \|.*\| (\d+) min (\(.+\)) \|$", re.MULTILINE
)


def main() -> None:
    """Plot each recipe's closed-world test AUC against its time from a cold cache."""
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    sections = (_DOCS / "results.md").read_text("utf-8").split("\n## ")
    section = next(text for text in sections if text.startswith("UT-Zappos"))
    for recipe, auc, spread, minutes, processor in _ROW.findall(section):
        point = int(minutes), float(auc)
        axes.errorbar(*point, float(spread), fmt="o", capsize=3)
        axes.annotate(f"{recipe} {processor}", point, xytext=(7, -8), textcoords="offset points")
    axes.axhline(46.4, color="grey", linestyle=":")
    axes.text(0.5, 46, "I2CD's paper: CLIP ViT-L/14 on a GPU", color="grey", va="top")
    axes.set(xlabel="Minutes on 2 cores, from a cold cache", ylabel="Test AUC on UT-Zappos")
    axes.set_xlim(0, 1.3 * axes.get_xlim()[1])
    figure.savefig(_DOCS / "auc-time.png", dpi=110)


if __name__ == "__main__":
    main()
