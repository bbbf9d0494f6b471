"""Draws docs/auc-photos.png from docs/results.md: `python -m benchmarks.photos_plot`."""

import re
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

_DOCS = Path(__file__).parents[1] / "docs"
_COUNTS = ("0", "1", "2", "5", "all")
_ROW = re.compile(r"^\| `([\w-]+)` \| (0|1|2|5|all) \| ([\d.]+)(?: ± ([\d.]+))? \|", re.MULTILINE)


def main() -> None:
    """Plot each recipe's closed-world test AUC against the training photos that a pair has."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes, lines = figure.subplots(), defaultdict(list)
    for recipe, count, auc, spread in _ROW.findall((_DOCS / "results.md").read_text("utf-8")):
        lines[recipe].append((_COUNTS.index(count), float(auc), float(spread or 0)))
    for recipe, points in lines.items():
        axes.errorbar(*zip(*sorted(points), strict=True), fmt="o-", capsize=3, label=recipe)
    axes.set_xticks(range(len(_COUNTS)), _COUNTS)
    axes.set(xlabel="Training photos a pair", ylabel="Test AUC on natural photos", ylim=(0, None))
    axes.legend(frameon=False, loc="center")
    figure.savefig(_DOCS / "auc-photos.png", dpi=110)


if __name__ == "__main__":
    main()
