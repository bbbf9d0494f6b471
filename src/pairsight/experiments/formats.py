"""Writing a finished table as Markdown, LaTeX, CSV and, for a sweep, a plot."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from pairsight.core.console import duration
from pairsight.core.files import replacing, write_text
from pairsight.core.outputs import RESULTS, check_output
from pairsight.data.tables import inert
from pairsight.experiments.grid import Grid
from pairsight.experiments.reproduce import RowResult, TableResult

_TITLES = {
    "auc": "AUC",
    "auc_top2": "top-2 AUC",
    "auc_top3": "top-3 AUC",
    "auc_exact": "exact AUC",
    "best_seen": "seen",
    "best_unseen": "unseen",
    "best_hm": "HM",
    "attribute_accuracy": "attribute",
    "object_accuracy": "object",
}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"} | {"<": "$<$", ">": "$>$"}


def _keys(table: TableResult) -> list[str]:
    return [f"{world}.{figure}" for world in table.grid.worlds for figure in table.grid.figures]


def _spread(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _cell(row: RowResult, key: str) -> str:
    values = row.values(key)
    text = f"{statistics.mean(values):.1f}" if values else "-"
    if (spread := _spread(values)) is not None:
        text += f" ± {spread:.1f}"
    return text + (f" (paper {row.published[key]})" if key in row.published else "")


def _cells(table: TableResult) -> list[list[str]]:
    def title(key: str) -> str:
        world, figure = key.split(".")
        name = _TITLES.get(figure, figure.replace("_", " "))
        name = f"{world} {name}" if len(table.grid.worlds) > 1 else name
        return name[0].upper() + name[1:]

    rows = [["", *map(title, _keys(table)), "Seeds", "Time a run"]]
    for row in table.rows:
        time = duration(statistics.mean(row.values("seconds"))) if row.seeds else "-"
        rows.append(
            [row.label, *(_cell(row, key) for key in _keys(table)), str(len(row.seeds)), time]
        )
    return rows


def _notes(table: TableResult) -> list[str]:
    grid = table.grid
    scope = f"Split: {grid.split}. World: {', '.join(grid.worlds)}."
    failures = [f"{row.label} could not run: {row.failure}" for row in table.rows if row.failure]
    return [scope, "Mean ± standard deviation, in percent.", *table.notes, *failures]


def markdown(table: TableResult) -> str:
    """Return the table with its title and notes."""

    def plain(text: str) -> str:
        return re.sub(r"([|<\[\\])", r"\\\1", " ".join(text.split()))

    header, *body = _cells(table)
    lines = [f"| {' | '.join(map(plain, row))} |" for row in (header, ["---"] * len(header), *body)]
    notes = " ".join(map(plain, _notes(table)))
    return "\n".join([f"## {plain(table.grid.title)}", "", *lines, "", notes, ""])


def _latex(table: TableResult) -> str:
    def plain(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(_LATEX))

    cells = _cells(table)
    header, *body = (" & ".join(map(plain, row)) + r" \\" for row in cells)
    caption = plain(" ".join([table.grid.title + ".", *_notes(table)]))
    columns = "l" + "r" * (len(cells[0]) - 1)
    opening = [r"\begin{table}", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}"]
    rules = [r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*opening, *rules, r"\end{tabular}", r"\end{table}", ""])


def _csv(table: TableResult) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    keys = [*_keys(table), "seconds"]
    parts = [f"{key}.{part}" for key in keys for part in ("mean", "std", "paper")]
    writer.writerow(["row", "seeds", *parts, "failure"])
    for row in table.rows:
        numbers: list[float | None] = []
        for key in keys:
            values = row.values(key)
            numbers += [statistics.mean(values) if values else None, _spread(values)]
            numbers.append(row.published.get(key))
        writer.writerow([inert(row.label), len(row.seeds), *numbers, inert(row.failure or "")])
    return text.getvalue()


def _plot(table: TableResult, key: str, values: list[object], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    rows = table.rows[-len(values) :]
    for name in _keys(table):
        points = [(i, found) for i, row in enumerate(rows) if (found := row.values(name))]
        means = [statistics.mean(found) for _, found in points]
        spreads = [_spread(found) or 0 for _, found in points]
        axes.errorbar([i for i, _ in points], means, spreads, marker="o", capsize=3, label=name)
    axes.set_xticks(range(len(values)), list(map(str, values)), parse_math=False)
    axes.set_xlabel(key, parse_math=False)
    axes.set_ylabel("percent")
    figure.legend(loc="outside right upper", frameon=False)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=150)


def check_table_outputs(name: str, grid: Grid, out: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuse to let a table replace any file but an earlier table."""
    for suffix, kind in RESULTS.items():
        if suffix != ".png" or grid.sweep is not None:
            check_output(out / f"{name}{suffix}", kind, inputs)


def write_table(table: TableResult, out: Path) -> None:
    """Write `<name>.md`, `.tex`, `.csv` and, for a sweep, `.png` into `out`."""
    check_table_outputs(table.name, table.grid, out)
    for suffix, render in ((".md", markdown), (".tex", _latex), (".csv", _csv)):
        write_text(out / f"{table.name}{suffix}", render(table))
    if (sweep := table.grid.sweep) is not None:
        _plot(table, sweep.key, sweep.values, out / f"{table.name}.png")
