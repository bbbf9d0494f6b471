"""The pairs in a table, which may be a list of them or a whole catalogue."""

from dataclasses import replace
from pathlib import Path

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Vocabulary
from pairsight.data.cells import read_lists
from pairsight.data.columns import column_key, header_score, matching_columns
from pairsight.data.dataset import DataSettings
from pairsight.data.label_columns import Labelled, chosen_columns, find_labels
from pairsight.data.tables import Row, Table, from_inert, read_table

PAIR_COLUMNS = {"attribute": None, "object": None}
_ROWS_TRIED = 1000


def _column_of(kind: str, table: Table, rows: list[Row], vocabulary: Vocabulary) -> str | None:
    """Return the column with most of the model's names, of those with a usual heading if any."""
    usual = matching_columns(table.header, kind, None)
    known = {
        position: sum(vocabulary.find(kind, row[position]) is not None for _, row in rows)
        for position, name in enumerate(table.header)
        if name and vocabulary.find(kind, name) is None
    }
    best = max(known, key=lambda p: (known[p] > 0 and p in usual, known[p]), default=None)
    is_plain = len(usual) == 1 and column_key(table.header[usual[0]]) == kind
    return None if is_plain or best is None or not known[best] else table.header[best]


def _is_catalogue(table: Table, vocabulary: Vocabulary) -> bool:
    """Tell a table with headings of its own from lines of pairs, whose names may hold commas."""
    cells = [cell for cell in table.header if cell]
    starts = (mark.join(cells[:end]) for mark in (",", ", ") for end in range(1, len(cells)))
    is_pair = any(vocabulary.find("attribute", start) is not None for start in starts)
    return table.name.lower().endswith((".xlsx", ".parquet")) or (len(cells) > 2 and not is_pair)


def table_of_pairs(path: Path, vocabulary: Vocabulary, settings: DataSettings) -> Labelled | None:
    """Look for the columns that the settings name, and then for those that hold known labels."""
    named = chosen_columns(settings)
    usual, own = header_score(PAIR_COLUMNS), header_score({k: named[k] for k in PAIR_COLUMNS})
    table = read_table(path, lambda row: max(usual(row), own(row)), settings.encoding)
    if max(usual(table.header), own(table.header)) < 2 and not _is_catalogue(table, vocabulary):
        return None
    rows, chosen = list(table.rows), {}
    for kind in PAIR_COLUMNS:
        is_there = named[kind] and matching_columns(table.header, kind, named[kind])
        chosen[kind] = (
            named[kind] if is_there else _column_of(kind, table, rows[:_ROWS_TRIED], vocabulary)
        )
    try:
        return find_labels(replace(table, rows=iter(rows)), chosen, settings)
    except InputError:
        raise InputError(
            f"{path}: no two columns hold the model's attributes and objects. Add a header row "
            "that calls them attribute and object."
        ) from None


def pairs_in_table(labelled: Labelled, vocabulary: Vocabulary) -> list[tuple[int, int]]:
    """A list of pairs must be all known. A catalogue, which has more columns, need not be."""
    name, places = labelled.table.name, [labelled.columns[kind] for kind in PAIR_COLUMNS]
    rows = [(n, from_inert(row[places[0]]), from_inert(row[places[1]])) for n, row in labelled.rows]
    lists = read_lists({attribute for _, attribute, _ in rows})
    pairs, faults = [], []
    for number, cell, object_ in rows:
        is_one = vocabulary.find("attribute", cell) is not None
        for attribute in [cell] if is_one else lists[cell] or [cell]:
            pair = vocabulary.find("attribute", attribute), vocabulary.find("object", object_)
            if pair[0] is None or pair[1] is None:
                faults.append((number, attribute, object_))
            else:
                pairs.append((pair[0], pair[1]))
    if faults:
        number, attribute, object_ = faults[0]
        try:
            vocabulary.encode([(attribute, object_)])
        except InputError as error:
            if not pairs or sum(map(bool, labelled.table.header)) < 3:
                raise InputError(f"{name}, row {number}: {error}") from None
            say(
                f"{name}: passing over {len(faults):,} pairs with a blank or unknown label, such "
                f"as in row {number}: {error}"
            )
    if not pairs:
        raise InputError(f"{name}: has a header but no pairs. Add a row for each pair.")
    return pairs
