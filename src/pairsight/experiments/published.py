"""The papers' own figures, kept apart from ours."""

import math
from pathlib import Path

from pairsight.data.dataset import Dataset
from pairsight.experiments.grid import Grid, Row
from pairsight.recipes.resolving import read_toml

# Attributes, objects and seen pairs. They identify a benchmark wherever its folder is.
_SIZES = {(16, 12, 83): "ut-zappos", (115, 245, 1262): "mit-states", (413, 674, 5592): "c-gqa"}


def benchmark_name(data: Dataset) -> str | None:
    """Name the benchmark that a data set is, if it is one."""
    vocabulary = data.vocabulary()
    return _SIZES.get((len(vocabulary.attributes), len(vocabulary.objects), len(vocabulary.seen)))


def published_figures(
    table: str | None, benchmark: str | None
) -> tuple[str | None, dict[str, dict[str, float]]]:
    """Return a table's source and, for each of its rows, figures by keys like "closed.auc"."""
    entry = read_toml(Path(__file__).with_suffix(".toml")).get(table or "", {})
    rows = entry.get(benchmark or "", {})
    figures = {
        name: {k: v for k, v in zip(entry["columns"], row, strict=True) if not math.isnan(v)}
        for name, row in rows.items()
    }
    for joined in entry.get("joins", ()):
        for name, own in published_figures(joined, benchmark)[1].items():
            figures[name] = figures.get(name, {}) | own
    return (entry["source"] if figures else None), figures


def figures_for_row(
    grid: Grid, row: Row, benchmark: str | None
) -> tuple[str | None, dict[str, float]]:
    """Return the source and figures of the first table that fills any of a row's cells.

    Tables are never mixed in a row, since their figures come from different models.
    """
    shown = {f"{world}.{figure}" for world in grid.worlds for figure in grid.figures}
    for table in grid.published_tables(row):
        source, rows = published_figures(table, benchmark)
        if shown & (figures := rows.get(row.published or row.label, {})).keys():
            return source, figures
    return None, {}
