"""A table to reproduce: rows of recipes and settings, from a TOML file."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, ValidationError

from pairsight.core.errors import InputError, suggestion
from pairsight.core.settings import Settings
from pairsight.recipes.resolving import built_in_recipes, flattened, read_toml
from pairsight.recipes.schema import World

_FOLDER = Path(__file__).parent / "tables"


class Row(Settings):
    """One model of a table."""

    label: str
    recipe: str | None = None
    """Without one, the row shows the paper's figures alone."""
    set: dict[str, Any] = Field(default_factory=dict)
    seeds: PositiveInt | None = None
    """At most this many, for a slow row."""
    published: str | None = None
    """The paper's name for this row, in `published.toml`. By default, the label."""
    published_in: str | None = None
    """The paper's table for this row, in place of the grid's."""


class Sweep(Settings):
    """One recipe at several values of one setting."""

    recipe: str
    key: str
    values: list[Any] = Field(min_length=1)


class Grid(Settings):
    """A whole table."""

    title: str = "Results"
    notes: list[str] = Field(default_factory=list)
    split: Literal["val", "test"] = "test"
    worlds: list[World] = Field(default=["closed"], min_length=1)
    figures: list[str] = Field(default=["auc", "best_seen", "best_unseen", "best_hm"], min_length=1)
    published: str | list[str] | None = None
    """The paper's table, in `published.toml`. Of several, a row takes the first that has it."""
    set: dict[str, Any] = Field(default_factory=dict)
    rows: list[Row] = Field(default_factory=list)
    sweep: Sweep | None = None

    def sweep_rows(self) -> list[Row]:
        """Return a row for each value of the sweep."""
        if (sweep := self.sweep) is None:
            return []
        name = sweep.key.rpartition(".")[2]
        return [
            Row(label=f"{name} = {v}", recipe=sweep.recipe, set={sweep.key: v})
            for v in sweep.values
        ]

    def published_tables(self, row: Row) -> list[str]:
        """Return the papers' tables in which to look for a row, in order."""
        tables = row.published_in or self.published or []
        return [tables] if isinstance(tables, str) else tables

    def overrides(self, row: Row) -> dict[str, Any]:
        """Return a row's settings on top of the table's."""
        return flattened(self.set) | flattened(row.set)


def built_in_tables() -> dict[str, Path]:
    """Return the tables that come with pairsight, by name."""
    tables = {path.stem: path for path in _FOLDER.glob("*.toml")}
    # DeCa's Tables III and IV have the same rows, on two benchmarks.
    return dict(sorted({**tables, "deca-3": tables["deca-4"]}.items()))


def load_grid(table: str) -> tuple[Grid, Path]:
    """Read a named table or a user's file, and return it with its path."""
    tables = built_in_tables()
    path = tables.get(table.replace("/", "-"), Path(table).expanduser())
    if not path.is_file():
        raise InputError(
            f"{table}: neither a table's name nor a file. {suggestion(table, tables)} "
            f"The tables are {', '.join(tables)}."
        )
    try:
        grid = Grid.model_validate(read_toml(path))
    except ValidationError as error:
        mistakes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        raise InputError(f"{path}: {' '.join(mistakes)} See docs/reproducing.md.") from None
    if not grid.rows and grid.sweep is None:
        raise InputError(f"{path}: has nothing to run. Add [[rows]] or a [sweep].")
    return grid, path


def recipe_for(recipe: str, benchmark: str | None, folder: Path) -> str:
    """Turn "deca/*" into the data's own recipe if there is one, else the all-purpose one."""
    known = built_in_recipes()
    if recipe.endswith("/*"):
        return special if (special := f"{recipe[:-1]}{benchmark}") in known else recipe[:-2]
    return recipe if recipe in known or not (folder / recipe).is_file() else str(folder / recipe)
