"""Cleaning the labels that people type."""

import difflib
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace
from decimal import Decimal

from pairsight.core.layout import MAX_VALUES_IN_A_CELL, Column, Layout
from pairsight.core.vocabulary import label_key, tidy, to_words
from pairsight.data.cells import is_blank as is_blank
from pairsight.data.cells import quoted_items, read_lists, read_single_values
from pairsight.data.dataset import Dataset, Problem, Record
from pairsight.data.sides import split_name as split_name

MAX_LABEL_LENGTH = 200
_RARE = 2


def group_key(cell: str) -> str | None:
    """Return what a group's cells have in common. Spreadsheets may write 17 as 17.0 or 1.7E+01."""
    key = label_key(cell)
    if re.fullmatch(r"\d+\.0|\d(\.\d+)?e\+\d\d?", key):
        return str(int(Decimal(key)))
    return None if is_blank(cell) else key


def _likely_typos(kind: str, names: Iterable[str]) -> list[Problem]:
    counts = Counter(names)
    common = [name for name, count in counts.most_common(1000) if count > 2 * _RARE]
    rare = [name for name, count in counts.items() if count <= _RARE][:200]
    return [
        Problem(
            "likely typo",
            f"The {kind} {name!r} has {counts[name]} row(s) and looks like {match!r}. "
            "If it is a slip, correct it.",
            unusable=0,
        )
        for name in rare
        for match in difflib.get_close_matches(name, common, n=1, cutoff=0.85)
    ]


def _words(name: str) -> str:
    return to_words(label_key(name))


def _made_of(name: str, known: Container[str]) -> bool:
    """Whether a name has several words, each of which is a label by itself."""
    return len(words := name.split()) > 1 and all(_words(word) in known for word in words)


def _likely_lists(column: Column, names: Iterable[str]) -> list[Problem]:
    counts = Counter(names)
    known = set(map(_words, counts))
    return [
        Problem(
            "likely list",
            f"The attribute {name!r} has {count:,} row(s), and each of its words is an attribute "
            f"too. If it stands for several, {_list_remedy(column)}.",
            unusable=0,
        )
        for name, count in counts.items()
        if not column.several and _made_of(name, known)
    ]


def _usual_spellings(counts: Counter[str], notes: list[str]) -> dict[str, str]:
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in counts.items():
        spellings[_words(name)][tidy(name)] += count
    # Of equally common spellings the plainest wins, and then the lower-case one, which sorts last.
    usual = {
        key: max((n, -s.count(".") - s.count("_"), s) for s, n in found.items())[-1]
        for key, found in spellings.items()
    }
    for key, found in spellings.items():
        if others := sorted(set(found) - {usual[key]}):
            notes.append(f"Reading {', '.join(map(repr, others))} as {usual[key]!r}.")
    return {name: usual[_words(name)] for name in counts}


def _read_column(
    cells: Iterable[str], several: bool, notes: list[str]
) -> dict[str, tuple[str, ...]]:
    """Give each distinct cell its sorted values, in their usual spellings."""
    counts = Counter(cells)
    read = (read_lists if several else read_single_values)(counts.keys())
    if several and all(len(values) < 2 for values in read.values()):
        # Nothing else divides this column's lists, so spaces do.
        known = {_words(value) for values in read.values() for value in values}
        spaced = [cell for cell in read if not quoted_items(cell) and _made_of(cell, known)]
        read |= {cell: cell.split() for cell in spaced}
        notes += [f"Reading cells such as {cell!r} as several values." for cell in spaced[:1]]
    names: Counter[str] = Counter()
    for cell, values in read.items():
        if several or len(values) == 1:
            names.update(dict.fromkeys(values, counts[cell]))
    usual = _usual_spellings(names, notes)
    return {
        cell: tuple(sorted({usual[v] for v in values}) if several or len(values) == 1 else values)
        for cell, values in read.items()
    }


def _list_remedy(column: Column) -> str:
    return f"pass --several {shlex.quote(column.name)} to read them all"


def _fault(
    raw: tuple[str, ...], read: list[tuple[str, ...]], layout: Layout, partial: bool
) -> tuple[str, str] | None:
    """Say what is wrong with a row's cells, of which the last is the object's."""
    for column, cell, values in zip(layout.columns, raw, read, strict=False):
        if len(values) > 1 and not column.several:
            return "several attributes", (
                f"{cell!r} looks like several attributes. Keep one, join them with a hyphen, or "
                f"{_list_remedy(column)}."
            )
        if len(values) > MAX_VALUES_IN_A_CELL:
            return "too many values", (
                f"{column.name} lists over {MAX_VALUES_IN_A_CELL} values. Check that it is not "
                "free text."
            )
    if len(read[-1]) > 1:
        return "several objects", (
            f"{raw[-1]!r} looks like several objects, and an image can have only one. Keep one, "
            "or join them with a hyphen."
        )
    if any(len(value) > MAX_LABEL_LENGTH for values in read for value in values):
        return "label too long", f"a label has over {MAX_LABEL_LENGTH} characters. Shorten it."
    names = [column.name for column in layout.columns] if len(read) > 2 else ["attribute"]
    lacking = [name for name, values in zip([*names, "object"], read, strict=True) if not values]
    if lacking and not partial:
        return "missing label", (
            f"has no {' and no '.join(lacking)}. Fill in the row, delete it, or pass --partial to "
            "learn from the labels that it has."
        )
    return None


def _merged(rows: list[Record], layout: Layout) -> Record | Problem:
    """Join the rows of one image. They may fill each other's blanks, and add to a list."""
    place = f"{'; '.join(row.origin for row in rows[:4])}: {rows[0].path}"
    by_column = zip(*(row.values for row in rows), strict=True)
    cells = tuple(tuple(sorted(set().union(*lists))) for lists in by_column)
    objects = {row.object for row in rows if row.object}
    clashes = [
        c for c, v in zip(layout.columns, cells, strict=True) if len(v) > 1 and not c.several
    ]
    if clashes or len(objects) > 1:
        cause = "objects, and an image can have only one. Keep one of its rows"
        if len(objects) < 2:
            cause = f"attributes. Keep one of its rows, or {_list_remedy(clashes[0])}"
        return Problem("several attributes", f"{place} has several {cause}.", len(rows))
    if len({row.split for row in rows}) > 1:
        message = f"{place} is in two splits. Keep one of its rows."
        return Problem("image in two splits", message, len(rows))
    return rows[0].with_labels(cells, min(objects, default=""))


def clean_labels(data: Dataset, partial: bool = False) -> Dataset:
    """Read cells as typed into values, and set aside rows that do not fit the layout.

    Each record comes with one cell for each column. With `partial`, a cell may be blank.
    """
    notes, problems, layout = list(data.notes), list(data.problems), data.layout
    typed = [(*("".join(cell) for cell in r.values), r.object) for r in data.records]
    readings = [
        _read_column((row[place] for row in typed), several, notes)
        for place, several in enumerate([*(column.several for column in layout.columns), False])
    ]
    read = {row: [own[cell] for own, cell in zip(readings, row, strict=True)] for row in set(typed)}
    faults = {row: _fault(row, values, layout, partial) for row, values in read.items()}

    by_path: dict[str, list[Record]] = defaultdict(list)
    unlabelled = []
    for record, row in zip(data.records, typed, strict=True):
        *cells, object_ = read[row]
        if fault := faults[row]:
            problems.append(Problem(fault[0], f"{record.place}: {fault[1]}"))
        elif any(read[row]):
            by_path[record.path].append(record.with_labels(tuple(cells), "".join(object_)))
        else:
            unlabelled.append(record)

    records, repeats = [], 0
    for rows in by_path.values():
        if isinstance(merged := rows[0] if len(rows) == 1 else _merged(rows, layout), Problem):
            problems.append(merged)
        else:
            records.append(merged)
            repeats += len(rows) - 1
    for place, column in enumerate(layout.columns):
        kind = "attribute" if len(layout.columns) == 1 else f"{column.name} value"
        values = [value for record in records for value in record.values[place]]
        problems += _likely_typos(kind, values) + _likely_lists(column, values)
    problems += _likely_typos("object", (record.object for record in records if record.object))
    if repeats:
        notes.append(f"{repeats:,} rows repeat an earlier row's image, which counts once.")
    if unlabelled:
        notes.append(
            f"{len(unlabelled):,} rows have no label at all and are left out, "
            f"such as {unlabelled[0].place}."
        )
    has_blanks = partial and not all(record.object and all(record.values) for record in records)
    layout = replace(layout, has_blanks=has_blanks)
    return replace(data, records=records, problems=problems, notes=notes, layout=layout)
