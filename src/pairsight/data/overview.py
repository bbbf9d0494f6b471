"""Showing what was understood of the data, so that a misreading is seen at once."""

from collections import Counter

from pairsight.data.dataset import Dataset

_NAMES_SHOWN = 30


def count_labels(data: Dataset) -> tuple[dict[str, dict[str, int]], dict[str, int]]:
    """Count the images of each column's attributes, and of the objects, commonest first."""

    def ranked(counts: Counter[str]) -> dict[str, int]:
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    attributes = {
        column.name: ranked(Counter(v for record in data.records for v in record.values[place]))
        for place, column in enumerate(data.layout.columns)
    }
    return attributes, ranked(Counter(record.object for record in data.records if record.object))


def split_source(data: Dataset) -> str | None:
    """Say where the given split came from. None if there is none."""
    given = any(record.split for record in data.records)
    return data.split_origin or "the records" if given else None


def describe_reading(data: Dataset, from_a_run: bool = False) -> list[str]:
    """List the labels with their counts, and say where the split comes from."""

    def line(kind: str, column: str, counts: dict[str, int]) -> str:
        shown = [f"{name} ({count:,})" for name, count in list(counts.items())[:_NAMES_SHOWN]]
        more = f", and {len(counts) - len(shown):,} more" * (len(counts) > len(shown))
        heading = f"{kind.title()}s" + f" in {column!r}" * (column.lower() != kind)
        return f"{heading}: {', '.join(shown) or 'none'}{more}."

    attributes, objects = count_labels(data)
    source = split_source(data)
    otherwise = "as in the run" if from_a_run else "made by pairsight, from the seed"
    return [
        *(line("attribute", column, counts) for column, counts in attributes.items()),
        line("object", data.layout.object, objects),
        f"Split: from {source}." if source else f"Split: {otherwise}.",
    ]
