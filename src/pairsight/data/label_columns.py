"""Finding the labels in a table, however its columns and rows are arranged."""

import shlex
from dataclasses import dataclass

from pairsight.core.errors import InputError
from pairsight.core.layout import MAX_COLUMNS, Column, Layout
from pairsight.data.columns import Chosen, column_key, find_columns, matching_columns
from pairsight.data.dataset import DataSettings
from pairsight.data.one_hot import fold_one_hot
from pairsight.data.product_rows import fill_product_rows, repeated_product
from pairsight.data.tables import Row, Table

_A_HANDFUL = 5


@dataclass(frozen=True)
class Labelled:
    """A table's rows, with every label written out, and the place of each role's column."""

    table: Table
    rows: list[Row]
    columns: dict[str, int]
    layout: Layout

    @property
    def attribute_roles(self) -> list[str]:
        """The roles of the layout's columns, in its order."""
        return [role for role in self.columns if role.startswith("attribute")]


def chosen_columns(settings: DataSettings) -> Chosen:
    """Return the roles that a label table has, with any names that the user gave."""
    distinct: dict[str, str] = {}
    for name in settings.attribute_columns:
        distinct.setdefault(column_key(name), name)
    if len(distinct) > MAX_COLUMNS:
        raise InputError(
            f"{len(distinct)} attribute columns are over the limit of {MAX_COLUMNS}. Name fewer."
        )
    names = list(distinct.values())
    return {
        "image": settings.image_column,
        "attribute": names[0] if names else None,
        **{f"attribute {number}": name for number, name in enumerate(names[1:], 2)},
        "object": settings.object_column,
        **({} if settings.new_split else {"split": settings.split_column}),
        "group": settings.group_column,
    }


def _require_one_object_column(table: Table, rows: list[Row], columns: dict[str, int]) -> None:
    """Ask if a `type` of a few values cuts across `categories`, as a kind of listing does."""
    own = columns["object"]
    header = ["" if p in columns.values() else name for p, name in enumerate(table.header)]
    if column_key(table.header[own]) not in ("type", "producttype"):
        return
    for rival in matching_columns(header, "object", None):
        both = {(row[own].strip(), row[rival].strip()) for _, row in rows if row[rival].strip()}
        types, others = ({pair[side] for pair in both} for side in (0, 1))
        across = len(types) == 1 or len(both) > len(others)
        if across and len(others) > 1 and len(types) <= min(len(others), _A_HANDFUL):
            raise InputError(
                f"{table.name}: {table.header[own]!r} and {header[rival]!r} could each be the "
                f"object column. The first has only {', '.join(map(repr, sorted(types)))}. "
                "Choose with --object-column."
            )


def find_labels(table: Table, chosen: Chosen, settings: DataSettings) -> Labelled:
    """Find each role's column. Only the split and the group may be missing."""
    lists = set(map(column_key, settings.several))
    several = {role for role, name in chosen.items() if name and column_key(name) in lists}
    table, rows, chosen = fold_one_hot(table, list(table.rows), chosen)
    columns = find_columns(table, chosen, optional=("split", "group"))
    if chosen["object"] is None:
        _require_one_object_column(table, rows, columns)
    roles = [role for role in columns if role.startswith("attribute")]
    labels = [columns[role] for role in (*roles, "object")]
    if (product := fill_product_rows(table, rows, labels, columns.get("group"))) is not None:
        columns.setdefault("group", product)
    if "group" not in columns and (name := repeated_product(table, rows, columns.values())):
        table.notes.append(
            f"{table.name}: some rows share a {name!r}. To keep a product's photos on one side, "
            f"pass --group-column {shlex.quote(name)}."
        )
    layout = Layout(
        tuple(Column(table.header[columns[role]], role in several) for role in roles),
        table.header[columns["object"]],
    )
    return Labelled(table, rows, columns, layout)
