"""Printing results, with users' text left as text."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len

from pairsight.core.console import printable
from pairsight.core.parallel import chunks

_ROWS_PER_LAYOUT = 200


def print_json(value: Any, indent: int | None = None) -> None:
    """Print one JSON value."""
    print(json.dumps(value, indent=indent), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. Rows stream, so later ones may widen a column."""
    widths, pending = [0] * len(header), [header] if any(header) else []
    for chunk in chunks(rows, _ROWS_PER_LAYOUT):
        lines = [[printable(cell).replace("\n", " ") for cell in row] for row in pending + chunk]
        widths = [
            max(width, *(cell_len(line[i]) for line in lines)) for i, width in enumerate(widths)
        ]
        for line in lines:
            padded = (
                cell + " " * (w - cell_len(cell)) for cell, w in zip(line, widths, strict=True)
            )
            print("  ".join(padded).rstrip())
        sys.stdout.flush()
        pending = []


def print_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print CSV in which no cell is a formula."""
    from pairsight.data.tables import inert

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(inert, header))
    writer.writerows(map(inert, row) for row in rows)


def percent(value: float | None) -> str:
    """Spell a figure that may not exist."""
    return "-" if value is None else f"{value:.1f}"
