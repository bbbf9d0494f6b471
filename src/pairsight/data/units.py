"""The sets of rows that no split may part."""

import os
from collections import defaultdict

from pairsight.data.dataset import Record
from pairsight.data.graphs import components

Unit = list[Record]
"""Records that must stay on one side: identical files, and members of one group."""


def _photo(record: Record) -> bytes | str:
    return record.digest or record.path


def units_of(records: list[Record]) -> list[Unit]:
    """Tie records by their content and their groups. The order of the rows makes no difference."""
    tied = components((_photo(r), ("group", r.group)) for r in records if r.group is not None)
    units: dict[object, Unit] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.digest, record.path)):
        units[tied.get(_photo(record), _photo(record))].append(record)
    return list(units.values())


def name_of(unit: Unit) -> bytes | str:
    """Return what identifies a unit when its labels change, or its group gains a photo."""
    # A row of several photos is named for the first, whose place must not decide its side.
    groups = (r.group for r in unit if r.group is not None and not os.path.isabs(r.group))
    return min(groups, default=None) or _photo(unit[0])
