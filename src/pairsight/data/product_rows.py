"""Tables with several rows for a product, of which only the first has its labels."""

import re
from collections.abc import Container, Sequence
from itertools import groupby

from pairsight.data.columns import column_key
from pairsight.data.tables import Row, Table

_PRODUCT_KEY = re.compile(
    r"handle|slug|(parent|product|item|style|model|article|listing|group|itemgroup)?"
    r"(id|sku|no|nr|number|code|key|ref)|parent|product|style|model|article|listing|group"
)
_PLAIN_PRODUCT_KEY = re.compile(r"handle|(parent|product|item|itemgroup|listing)(id|sku)|sku")
_ENOUGH_PRODUCTS = 3
Run = list[list[str]]


def _runs(rows: Sequence[Row], key: int) -> list[Run]:
    """Return each key's rows, or nothing if they do not follow one another."""
    cells = (row for _, row in rows)
    runs = [(name, list(run)) for name, run in groupby(cells, lambda row: row[key].strip())]
    names = {name for name, _ in runs}
    return [run for _, run in runs] if len(names) == len(runs) and "" not in names else []


def _written_once(run: Run, column: int) -> bool:
    return not any(row[column].strip() for row in run[1:])


def repeated_product(table: Table, rows: Sequence[Row], taken: Container[int]) -> str | None:
    """Return the name of a column that shows several rows to be of one product."""
    for position, name in enumerate(table.header):
        if position not in taken and _PLAIN_PRODUCT_KEY.fullmatch(column_key(name)):
            keys = [key for _, row in rows if (key := row[position].strip())]
            if len(set(keys)) < len(keys):
                return name
    return None


def fill_product_rows(
    table: Table, rows: Sequence[Row], labels: list[int], group: int | None
) -> int | None:
    """Repeat labels down each product's rows, and return the column that names the product.

    A blank can also mean "not known", so some label must be blank after every product's first row.
    """
    gapped = [column for column in labels if not all(row[column].strip() for _, row in rows)]
    keys = [position for position in range(len(table.header)) if gapped and position not in labels]
    named = {p for p in keys if p == group or _PRODUCT_KEY.fullmatch(column_key(table.header[p]))}
    for key in sorted(keys, key=lambda position: (position != group, position not in named)):
        runs = [run for run in _runs(rows, key) if len(run) > 1]
        if not any(
            all(_written_once(run, column) for run in runs)
            and sum(bool(run[0][column].strip()) for run in runs)
            >= (1 if key in named else _ENOUGH_PRODUCTS)
            for column in gapped
        ):
            continue
        for run in runs:
            for column in gapped:
                for row in run[1:] if _written_once(run, column) else ():
                    row[column] = run[0][column]
        table.notes.append(
            f"{table.name}: rows with the same {table.header[key]!r} are one product, and take "
            "the labels that only its first row has."
        )
        return key
    return None
