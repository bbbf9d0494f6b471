"""Filling a table's blank labels from its photos, given the cells that are known."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.layout import Column
from pairsight.core.parallel import chunks
from pairsight.data.cells import list_cell, read_lists, read_single_values
from pairsight.data.columns import column_key
from pairsight.data.dataset import Dataset, DataSettings, Record
from pairsight.data.photo_lists import ListedPhoto, PhotoList
from pairsight.data.tables import from_inert
from pairsight.features.images import ImageSet, worth_caching
from pairsight.features.verified_data import verify_once
from pairsight.model.columns import column_labels
from pairsight.model.predictor import Predictor
from pairsight.model.results import ImageResult, cell_choices
from pairsight.model.stored_run import StoredRun

_ROWS_PER_ROUND = 5000


@dataclass(frozen=True)
class FilledTable:
    """A table's rows, each with a cell for every column of `header`."""

    header: list[str]
    rows: list[dict[str, str]]
    filled: int
    """How many cells were blank and now are not."""
    errors: list[str]


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _Cells:
    """The run's columns in a table, with the object's last."""

    def __init__(self, run: StoredRun, photos: list[ListedPhoto], header: list[str]) -> None:
        self._run, self.columns = run, [*run.layout.columns, Column(run.layout.object)]
        by_key = {column_key(name): name for name in reversed(header)}
        self.names = [
            c.name if c.name in header else by_key.get(column_key(c.name), c.name)
            for c in self.columns
        ]
        self._readings = []
        for column, name in zip(self.columns, self.names, strict=True):
            cells = {from_inert(photo.columns.get(name, "")) for photo in photos}
            self._readings.append((read_lists if column.several else read_single_values)(cells))
        self.strangers: set[str] = set()

    def values(self, photo: ListedPhoto) -> list[list[str]]:
        """Return each column's values as the row has them."""
        cells = (from_inert(photo.columns.get(name, "")) for name in self.names)
        return [read[cell] for read, cell in zip(self._readings, cells, strict=True)]

    def known(self, photo: ListedPhoto) -> Record:
        """Return the row's labels that the model knows."""
        *cells, objects = self.values(photo)
        vocabularies = self._run.vocabularies
        values = tuple(
            tuple(value for value in cell if own.find("attribute", value) is not None)
            for cell, own in zip(cells, vocabularies, strict=True)
        )
        found = [o for o in objects if vocabularies[0].find("object", o) is not None]
        self.strangers |= set().union(*cells, objects) - set().union(*values, found)
        return Record(photo.path, "", "").with_labels(values, found[0] if len(found) == 1 else "")


def _answers(
    run: StoredRun, predictor: Predictor, records: list[Record]
) -> Iterator[tuple[int, ImageResult]]:
    """Yield a result or an error for each record, by its place."""
    runner = predictor.network.tower, run.workers
    cache = worth_caching(*runner, len(records))
    for places in chunks(range(len(records)), _ROWS_PER_ROUND):
        distinct = [Record(path, "", "") for path in dict.fromkeys(records[i].path for i in places)]
        data, _ = verify_once(Dataset("", distinct))
        digests = {record.path: record.digest for record in data.records}
        faults = {problem.message.partition(": ")[0]: problem.message for problem in data.problems}
        for i in places:
            if (path := records[i].path) not in digests:
                yield i, ImageResult(path, error=faults.get(path, f"{path}: cannot be read."))
        places = [i for i in places if records[i].path in digests]
        usable = [replace(records[i], digest=digests[records[i].path]) for i in places]
        known, start = column_labels(usable, run.vocabularies), 0
        for features in ImageSet(usable, *runner, cache).features():
            rows = slice(start, start := start + len(features.pooled))
            results = predictor.name(features, 1, [own[rows] for own in known])
            yield from zip(places[rows], results, strict=True)


def fill_table(
    run: StoredRun, predictor: Predictor, table: Path, settings: DataSettings, least: float = 0.0
) -> FilledTable:
    """Fill each blank with the answers whose probability is at least `least`."""
    if not 0 <= least <= 1:
        raise InputError("min_probability must lie between 0 and 1.")
    listed = PhotoList([table], settings)
    photos, (place, image) = list(listed), listed.image_column
    cells = _Cells(run, photos, listed.columns)
    header = list(
        dict.fromkeys([*listed.columns[:place], image, *listed.columns[place:], *cells.names])
    )
    if absent := [name for name in cells.names if name not in listed.columns]:
        say(f"{table}: has no column {', '.join(map(repr, absent))}, so all its cells are blank.")
    for name in [*(f"{name}_probability" for name in cells.names), "error"]:
        header.append(_unused(name, header))
    sureness, error = header[-1 - len(cells.names) : -1], header[-1]
    rows = [
        dict.fromkeys(header, "") | {image: photo.name, error: photo.error or ""} | photo.columns
        for photo in photos
    ]
    wanted = [i for i, photo in enumerate(photos) if not (photo.error or all(cells.values(photo)))]
    filled = 0
    for place, result in _answers(run, predictor, [cells.known(photos[i]) for i in wanted]):
        row, given = rows[wanted[place]], cells.values(photos[wanted[place]])
        if result.object is None:
            row[error] = result.error or ""
            continue
        answers = [*map(cell_choices, result.attributes.values()), [result.object]]
        for k, column in enumerate(cells.columns):
            if not given[k] and (sure := [c for c in answers[k] if c.probability >= least]):
                names = [choice.name for choice in sure]
                row[cells.names[k]] = list_cell(names) if column.several else names[0]
                row[sureness[k]] = "; ".join(f"{choice.probability:.3g}" for choice in sure)
                filled += 1
    if cells.strangers:
        some = ", ".join(map(repr, sorted(cells.strangers)[:5]))
        say(f"{len(cells.strangers):,} labels are new to the model, and told it nothing: {some}.")
    return FilledTable(header, rows, filled, [row[error] for row in rows if row[error]])
