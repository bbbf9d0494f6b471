"""Finding a split that a table already has, and dropping one that is not wanted."""

import os
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cache

from pairsight.core.errors import InputError
from pairsight.data.columns import column_key
from pairsight.data.dataset import SPLITS, Dataset, Problem
from pairsight.data.endings import without_shared_start
from pairsight.data.label_columns import Labelled
from pairsight.data.one_hot import is_flag_column, is_yes
from pairsight.data.sides import find_sides, side_in, split_name

_MOST_NAMES = 20
_FLAG = re.compile(r"(?:is|in(?!valid$)|for|usefor)?(.+?)(?:set|image|img|data|split|flag)?")
_SPLIT_LIKE = re.compile(r"k?fold(id)?|cvfold|\w+split|split\w+")


@dataclass
class GivenSides:
    """What a table's columns say of its split."""

    sides: list[str] | None = None
    """Each row's side or, if it names none, its cell."""
    origin: str = ""
    warnings: list[Problem] = field(default_factory=list)


def _unused(where: str, remedy: str) -> Problem:
    message = f"{where} may be a split, which is not used. {remedy}, or pass --new-split."
    return Problem("possible split", message, unusable=0)


def _is_a_split(sides: Container[str | None]) -> bool:
    return "train" in sides and ("val" in sides or "test" in sides)


def _in_words(labelled: Labelled, position: int) -> list[str]:
    cells = [row[position] for _, row in labelled.rows]
    named = find_sides(set(cells))
    return [named[cell][0] if cell in named else cell for cell in cells]


def _flagged_side(name: str) -> str | None:
    match = _FLAG.fullmatch(column_key(name))
    return side if match and (side := split_name(match[1])) in SPLITS else None


def _in_flags(labelled: Labelled, flags: dict[int, str]) -> list[str]:
    """A row with no flag set is on the side that has no column."""
    rest = next((side for side in ("train", "test", "val") if side not in flags.values()), "")
    ticked = ({side for p, side in flags.items() if is_yes(row[p])} for _, row in labelled.rows)
    return [" and ".join(sorted(sides)) or rest for sides in ticked]


def _named_sides(labelled: Labelled, position: int) -> Counter[str]:
    """Count a column's sides, if most of its filled cells name one."""
    cells: Counter[str] = Counter()
    for _, row in labelled.rows:
        cells[row[position].strip()] += 1
        if len(cells) > _MOST_NAMES:
            return Counter()
    sides: Counter[str] = Counter()
    for cell, (side, _) in find_sides(cells).items():
        sides[side] += cells[cell]
    return sides if sides.total() > (cells.total() - cells[""]) / 2 else Counter()


def sides_in_columns(labelled: Labelled) -> GivenSides:
    """Read the split column or, without one, a column that holds sides or is a flag for one."""
    table, rows, columns = labelled.table, labelled.rows, labelled.columns
    header, own = table.header, columns.get("split")
    is_named = own is not None and any(row[own].strip() for _, row in rows)
    free = [p for p, name in enumerate(header) if name and p not in columns.values()]
    places = [own] if own is not None and is_named else free
    flags = {p: s for p in places if (s := _flagged_side(header[p])) and is_flag_column(rows, p)}
    counts = {p: _named_sides(labelled, p) for p in places if not is_named}
    worded = [p for p in places if p not in flags and (is_named or _is_a_split(counts[p]))]

    def origin(positions: list[int]) -> str:
        names = " and ".join(repr(header[position]) for position in positions)
        return f"the column{'s' * (len(positions) > 1)} {names}"

    readings = [_in_words(labelled, position) for position in worded]
    if any(reading != readings[0] for reading in readings[1:]):
        raise InputError(
            f"{table.name}: {origin(worded)} could each be the split. "
            "Choose with --split-column, or pass --new-split."
        )
    if worded:
        return GivenSides(readings[0], origin(worded[:1]))
    sides = _in_flags(labelled, flags) if flags else []
    # `is_valid` on most rows says that they are sound, and `train` on a few that they show one.
    is_likely = sides.count("val") < len(rows) / 2 and sides.count("train") >= len(rows) / 3
    if flags and (is_named or (is_likely and _is_a_split(sides))):
        return GivenSides(sides, origin(list(flags)))
    doubtful = [
        p
        for p in free
        if p in flags
        or counts[p].keys() & {"val", "test"}
        or _SPLIT_LIKE.fullmatch(column_key(header[p]))
    ]
    remedy = "Name it with --split-column once it has train, val or test in each row"
    return GivenSides(warnings=[_unused(f"{table.name}: {origin([p])}", remedy) for p in doubtful])


def _sides_of_folders(paths: dict[str, str]) -> dict[str, str | None]:
    """Return the side that each value's folders name, if there are a training side and another."""
    folders = {
        key: path[: max(path.rfind("/"), path.rfind("\\")) + 1] for key, path in paths.items()
    }
    parts = without_shared_start(set(folders.values()))
    named = find_sides({name for names in parts.values() for name in names})
    sides = {folder: side_in(names, named) for folder, names in parts.items()}
    return {key: sides[f] for key, f in folders.items()} if _is_a_split(set(sides.values())) else {}


def sides_in_paths(data: Dataset, written: dict[str, str]) -> Dataset:
    """Take the split from the folders that a table's photos lie in or, as `written`, once did."""
    exists = cache(os.path.isdir)
    paths = [record.path for record in data.records if exists(os.path.dirname(record.path))]
    sides = _sides_of_folders({path: path for path in paths})
    sides = sides or _sides_of_folders({path: written[path] for path in paths})
    if not sides:
        return data
    if stray := next((p for p, side in sides.items() if not side and os.path.isfile(p)), None):
        where = f"{stray}: is outside the folders train, val and test. They"
        warning = _unused(where, "Move every photo into one of them")
        return replace(data, problems=[*data.problems, warning])
    # A photo that is missing needs no side, as it is reported later.
    records = [replace(r, split=sides.get(r.path) or "train") for r in data.records]
    return replace(data, records=records, split_origin="the photos' paths")


def _teaches_nothing(data: Dataset) -> bool:
    """Whether training has one attribute, as in sets for finding anomalies, and nothing is val."""
    sides = {record.split for record in data.records}
    if "train" not in sides or "val" in sides:
        return False
    trained = {record.values for record in data.part("train")}
    return len(trained) == 1 and any(record.values not in trained for record in data.records)


def kept_or_dropped(data: Dataset, new_split: bool) -> Dataset:
    """Take the given sides off the records, if asked to or if nothing could be learnt from them."""
    notes = data.notes
    if not new_split:
        if not _teaches_nothing(data):
            return data
        only = data.part("train")[0].attribute
        notes = [*notes, f"The given split trains on {only!r} alone, so a new one is made."]
    records = [replace(record, split=None) for record in data.records]
    return replace(data, records=records, notes=notes, listed_pairs=None)
