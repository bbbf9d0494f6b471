"""The `reproduce` command."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pairsight.cli import options
from pairsight.core.console import printable


def reproduce(
    table: Annotated[
        str, Argument(metavar="TABLE", help="A name such as deca-2 or i2cd-3, or a TOML grid.")
    ],
    data: options.Data,
    out: Annotated[Path, Option(metavar="DIR", help="For the runs and the finished table.")],
    seeds: Annotated[int, Option(min=1, max=100, help="How many seeds for each row.")] = 3,
    changes: options.Set = None,
) -> None:
    """Run a table over several seeds. Exits with 1 if a row could not run."""
    from pairsight.experiments.formats import check_table_outputs, markdown, write_table
    from pairsight.experiments.grid import load_grid
    from pairsight.experiments.reproduce import reproduce as run_table
    from pairsight.recipes.resolving import parse_assignments

    grid, path = load_grid(table)
    name = Path(table).stem if Path(table).is_file() else table.replace("/", "-")
    check_table_outputs(name, grid, out, [data, path])
    result = run_table(table, data, out, seeds, parse_assignments(changes or []))
    write_table(result, out)
    print(printable(markdown(result)))
    if any(row.failure for row in result.rows):
        raise typer.Exit(1)
