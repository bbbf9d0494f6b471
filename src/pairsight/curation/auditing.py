"""Ranking a run's rows by how likely their labels are to be wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pairsight.core.console import progress
from pairsight.core.errors import InputError
from pairsight.core.layout import BLANK, ColumnLabels, Layout
from pairsight.core.outputs import PathLike
from pairsight.curation.audit_trials import every_row
from pairsight.curation.audit_trials import is_stored as is_stored
from pairsight.curation.rare_words import without_rare_words
from pairsight.curation.suspicion import odds_of_a_slip
from pairsight.curation.synonyms import Synonyms, find_synonyms
from pairsight.data.cells import list_cell
from pairsight.data.dataset import Record
from pairsight.data.graphs import components
from pairsight.data.near_duplicates import copy_pairs
from pairsight.data.table_files import Cell, TableFile
from pairsight.data.verification import Sketch, stacked
from pairsight.model.model import Model, load
from pairsight.runs.fingerprint import in_content_order
from pairsight.runs.sketches import read_sketches
from pairsight.scoring.fields import FieldCalibration, Fields
from pairsight.scoring.forecasts import Forecast
from pairsight.scoring.trials import as_images

_TABLE = TableFile("audit", lambda header: header[-2:] == ["suspicion", "near_duplicate_of"])


@dataclass(frozen=True)
class Suspect:
    """A row as it is labelled, and as the model would label it. Its blanks stay blank."""

    record: Record
    likelier: Record
    suspicion: float
    """The probability that one of its labels is wrong."""


def label_cells(record: Record, layout: Layout) -> list[str]:
    """Spell a record's labels, with the object last."""
    each = zip(layout.columns, record.values, strict=True)
    return [*(list_cell(own) if c.several else "".join(own) for c, own in each), record.object]


@dataclass(frozen=True)
class Audit:
    """Every row, most suspect first, with sets of near-duplicates and of likely synonyms."""

    rows: list[Suspect]
    duplicates: list[list[Record]]
    synonyms: list[Synonyms]
    too_rare: list[str]
    """Labels with too few photos to be checked."""
    layout: Layout

    @property
    def expected_wrong(self) -> float:
        """The sum of the suspicions. It is low where the model has learned the mistakes too."""
        return sum(row.suspicion for row in self.rows)

    def save(self, path: PathLike) -> None:
        """Write the rows as CSV or xlsx."""
        names = [*(column.name for column in self.layout.columns), self.layout.object]
        twins = {r.path: same[r is same[0]].path for same in self.duplicates for r in same}
        header = ["image", *names, *(f"likelier_{name}" for name in names)]

        def cells(row: Suspect) -> list[Cell]:
            labels = label_cells(row.record, self.layout) + label_cells(row.likelier, self.layout)
            return [row.record.path, *labels, row.suspicion, twins.get(row.record.path)]

        _TABLE.write(path, [*header, "suspicion", "near_duplicate_of"], map(cells, self.rows))


def _duplicates(records: Sequence[Record], sketches: dict[bytes, Sketch]) -> list[list[Record]]:
    digests = sorted(sketches)
    sets = components((digests[a], digests[b]) for a, b in copy_pairs(stacked(sketches, digests)))
    found: dict[object, list[Record]] = defaultdict(list)
    for record in records:
        found[sets.get(record.digest, record.digest)].append(record)
    # Copies with different labels come first, as one of them must be wrong.
    several = (same for same in found.values() if len(same) > 1)
    return sorted(several, key=lambda same: -len({(r.values, r.object) for r in same}))


def _checkable(forecast: Forecast, own: np.ndarray) -> tuple[list[ColumnLabels], list[str]]:
    trials, labels, rare = forecast.trials, [], set()
    for column, vocabulary in enumerate(forecast.vocabularies):
        kept, attributes, objects = without_rare_words(
            trials.labels(column)[own], trials.models[own]
        )
        labels.append(kept)
        rare |= {vocabulary.attributes[i] for i in attributes} | {
            vocabulary.objects[i] for i in objects
        }
    return labels, sorted(rare)


def _read(
    forecast: Forecast,
    calibration: FieldCalibration,
    own: np.ndarray,
    labels: list[ColumnLabels],
    complete: bool,
) -> tuple[np.ndarray, Fields]:
    reader, odds, parts = forecast.reader(calibration), [], []
    with progress("Auditing", len(own)) as advance:
        for rows, joints in reader.joints([as_images(own)] * len(labels)):
            parts.append(reader.fields(joints))
            given = [column[rows] for column in labels]
            odds.append(odds_of_a_slip(joints, parts[-1], given, forecast.layout, complete))
            advance(len(odds[-1]))
    return torch.cat(odds).numpy(), Fields.joined(parts)


def _likelier(
    records: Sequence[Record],
    checked: list[ColumnLabels],
    fields: Fields,
    forecast: Forecast,
    calibration: FieldCalibration,
) -> Iterator[Record]:
    each = zip(calibration.columns, fields.attributes, strict=True)
    marks, objects = [own.chosen(shares).numpy() for own, shares in each], fields.objects.argmax(1)
    for row, record in enumerate(records):
        cells = list(record.values)
        for k, vocabulary in enumerate(forecast.vocabularies):
            named = tuple(vocabulary.attributes[i] for i in marks[k][row].nonzero()[0])
            # A list in another order is no other label.
            if checked[k].values[row, 0] != BLANK and {*named} != {*cells[k]}:
                cells[k] = named
        is_checked = checked[0].objects[row] != BLANK
        object_ = forecast.vocabularies[0].objects[objects[row]] if is_checked else record.object
        yield record.with_labels(tuple(cells), object_)


def _synonyms(fields: Fields, forecast: Forecast, own: np.ndarray) -> Iterator[Synonyms]:
    layout, trials, objects = forecast.layout, forecast.trials, forecast.vocabularies[0].objects
    for k, (column, vocabulary) in enumerate(
        zip(layout.columns, forecast.vocabularies, strict=True)
    ):
        marked = trials.labels(k)[own].mask(len(vocabulary.attributes))
        yield from find_synonyms(
            column.name, vocabulary.attributes, fields.attributes[k].numpy(), marked
        )
    marked = trials.objects[own, None] == np.arange(len(objects))
    yield from find_synonyms(layout.object, objects, fields.objects.numpy(), marked)


def audit(run: Model | PathLike, out: PathLike | None = None) -> Audit:
    """Rank every row of a run by how likely its label is to be wrong.

    Args:
        run: A model, or its folder.
        out: A .csv or .xlsx file to write the rows to.
    """
    model = run if isinstance(run, Model) else load(run)
    if model.manifest.data_source is None:
        raise InputError(f"{model.folder.path}: was made without data, so it has no rows to audit.")
    if out is not None:
        _TABLE.check(out, [model.manifest.data_source])
    data = model.folder.read_images(model.manifest)
    forecast, calibration = every_row(model, data)
    own = np.flatnonzero(forecast.trials.is_own)
    own, records = own[forecast.trials.rows[own].argsort()], in_content_order(data.records)
    labels, rare = _checkable(forecast, own)
    odds, fields = _read(forecast, calibration, own, labels, model.recipe.data.unlisted == "absent")
    likelier = list(_likelier(records, labels, fields, forecast, calibration))
    order, suspicions = (-odds).argsort(kind="stable"), (odds / (1 + odds)).tolist()
    result = Audit(
        [Suspect(records[i], likelier[i], suspicions[i]) for i in order],
        _duplicates(records, read_sketches(model.folder, model.manifest)),
        list(_synonyms(fields, forecast, own)),
        rare,
        model.layout,
    )
    if out is not None:
        result.save(out)
    return result
