"""Writing a finished table as Markdown, LaTeX, CSV and, for a sweep, a plot."""

import csv
import io
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from pairsight.core.console import duration, say
from pairsight.core.files import replacing, write_text
from pairsight.core.outputs import RESULTS, check_output
from pairsight.data.tables import inert
from pairsight.experiments.escaping import beyond_latex, latex_text, markdown_text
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
# In disentangled spaces, a probe reads little of the other factor. A bias has no best.
_BEST = {"attribute_from_object": min, "object_from_attribute": min, "best_hm_bias": None}


def _keys(table: TableResult) -> list[str]:
    return [f"{world}.{figure}" for world in table.grid.worlds for figure in table.grid.figures]


def _spread(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def _cell(row: RowResult, key: str, show: Callable[[str], str]) -> str:
    values = row.values(key)
    text = f"{statistics.mean(values):.1f}" if values else "-"
    if (spread := _spread(values)) is not None:
        text += f" ± {spread:.1f}"
    return show(text) + (f" (paper {row.published[key]})" if key in row.published else "")


def _best_rows(table: TableResult, key: str) -> list[int]:
    """Return the rows whose mean, as printed, is the best of two or more that we measured."""
    means = {
        number: round(statistics.mean(values), 1)
        for number, row in enumerate(table.rows)
        if (values := row.values(key))
    }
    if len(means) < 2 or (best := _BEST.get(key.partition(".")[2], max)) is None:
        return []
    return [number for number, mean in means.items() if mean == best(means.values())]


def _cells(
    table: TableResult, plain: Callable[[str], str], bold: Callable[[str], str]
) -> list[list[str]]:
    def title(key: str) -> str:
        world, figure = key.split(".")
        name = _TITLES.get(figure, figure.replace("_", " "))
        name = f"{world} {name}" if len(table.grid.worlds) > 1 else name
        return name[0].upper() + name[1:]

    best = {key: _best_rows(table, key) for key in _keys(table)}
    rows = [["", *map(title, _keys(table)), "Seeds", "Time a run"]]
    for number, row in enumerate(table.rows):
        time = duration(statistics.mean(row.values("seconds"))) if row.seeds else "-"
        figures = (_cell(row, key, bold if number in best[key] else plain) for key in _keys(table))
        rows.append([plain(row.label), *figures, str(len(row.seeds)), time])
    return rows


def _notes(table: TableResult) -> list[str]:
    grid = table.grid
    scope = f"Split: {grid.split}. World: {', '.join(grid.worlds)}."
    failures = [f"{row.label} could not run: {row.failure}" for row in table.rows if row.failure]
    return [scope, "Mean ± standard deviation, in percent.", *table.notes, *failures]


def markdown(table: TableResult) -> str:
    """Return the table with its title and notes."""
    header, *body = _cells(table, markdown_text, markdown_text)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
    notes = markdown_text(" ".join(_notes(table)))
    return "\n".join([f"## {markdown_text(table.grid.title)}", "", *lines, "", notes, ""])


def _latex(table: TableResult) -> str:
    cells = _cells(table, latex_text, lambda text: rf"\textbf{{{latex_text(text)}}}")
    header, *body = (" & ".join(row) + r" \\" for row in cells)
    notes = _notes(table)
    if any(_best_rows(table, key) for key in _keys(table)):
        notes.insert(2, "Bold is the best of our own means in its column.")
    texts = [table.grid.title, *(row.label for row in table.rows), *notes]
    if lacking := beyond_latex(" ".join(texts)):
        say(
            f"{table.name}.tex: plain pdflatex cannot print {' '.join(lacking[:20])}, so each is "
            f"written as its number, like [U+{ord(lacking[0]):04X}]. Reword them, or edit the file."
        )
    lines = [
        r"\begin{table}",
        r"% Needs \usepackage{booktabs}.",
        r"\centering",
        rf"\caption{{{latex_text(table.grid.title)}.}}",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        # A caption is first set on one line, and long notes would pass TeX's greatest width.
        rf"\par\smallskip{{\footnotesize\raggedright {latex_text(' '.join(notes))}\par}}",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def _csv(table: TableResult) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    keys = [*_keys(table), "seconds"]
    parts = [f"{key}.{part}" for key in keys for part in ("mean", "std", "paper")]
    seeds = range(max((len(row.seeds) for row in table.rows), default=0))
    by_seed = [(key, seed) for key in keys for seed in seeds]
    writer.writerow(["row", "seeds", *parts, "failure", *(f"{k}.seed{n}" for k, n in by_seed)])
    for row in table.rows:
        numbers: list[float | None] = []
        for key in keys:
            values = row.values(key)
            numbers += [statistics.mean(values) if values else None, _spread(values)]
            numbers.append(row.published.get(key))
        own = [row.seeds[n].get(key) if n < len(row.seeds) else None for key, n in by_seed]
        failure = inert(row.failure or "")
        writer.writerow([inert(row.label), len(row.seeds), *numbers, failure, *own])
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
