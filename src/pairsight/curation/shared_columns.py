"""The attribute columns that several runs have in common."""

from collections.abc import Sequence

from pairsight.data.columns import column_key
from pairsight.model.opened_run import OpenedRun


def _counterpart(run: OpenedRun, last: OpenedRun, column: int) -> int | None:
    """Find a column by its name or, if it was renamed, by having most of the same values."""
    names, taken = ([column_key(c.name) for c in own.layout.columns] for own in (run, last))
    if taken[column] in names:
        return names.index(taken[column])
    values = last.vocabularies[column].attributes
    for number, own in enumerate(run.vocabularies):
        common = sum(own.find("attribute", value) is not None for value in values)
        if names[number] not in taken and common > min(len(values), len(own.attributes)) / 2:
            return number
    return None


def shared_columns(runs: Sequence[OpenedRun]) -> list[list[int]]:
    """Return, for each run, the numbers of its columns that all have, in the last run's order."""
    places: list[list[int]] = [[] for _ in runs]
    for column in range(len(runs[-1].layout.columns)):
        found = [_counterpart(run, runs[-1], column) for run in runs]
        numbers = [
            n for n, own in zip(found, places, strict=True) if n is not None and n not in own
        ]
        if len(numbers) == len(runs):
            for own, number in zip(places, numbers, strict=True):
                own.append(number)
    return places
