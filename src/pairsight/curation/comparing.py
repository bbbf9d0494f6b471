"""Scoring runs on the same photos, which none of them trained on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.curation.comparison import ComparedRun, Comparison, Figure
from pairsight.curation.shared_columns import shared_columns
from pairsight.curation.shared_photos import SharedPhotos, shared_photos
from pairsight.data.dataset import DataSettings
from pairsight.data.sources import Source
from pairsight.features.images import ImageSet
from pairsight.metrics.paired import paired_difference
from pairsight.metrics.shares import share_interval
from pairsight.model.evaluation_notes import describe_labels
from pairsight.model.model import Model, load
from pairsight.model.open_predictors import open_predictor
from pairsight.model.unknown_labels import UnknownLabels

MAX_RUNS = 20
Run = Model | str | os.PathLike[str]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class _Marks:
    """For each photo, whether one model is right."""

    pair: Flags
    fields: list[Flags]
    """Each shared column's, and then the object's."""
    is_seen: Flags
    """Whether the model trained on the photo's pairs."""


def _is_among(own: Vocabulary, kind: str, answer: str, labels: Sequence[str]) -> bool:
    return own.find(kind, answer) in [own.find(kind, label) for label in labels]


def _mark(model: Model, columns: list[int], photos: SharedPhotos) -> _Marks:
    """In a column of lists, the likeliest value is right if the list has it."""
    predictor = open_predictor(model, photos.are_new)
    vocabularies, first = predictor.network.vocabularies, columns[0] if columns else 0
    names = [column.name for column in model.layout.columns]
    images = ImageSet(photos.records, predictor.network.tower, model.workers)
    results = (result for batch in images.features() for result in predictor.name(batch, 1))
    own, seen, rows = vocabularies[first], set(vocabularies[first].seen), []
    for record, result in zip(photos.records, results, strict=True):
        assert result.object is not None
        best = [result.attributes[name][0].name for name in names]
        fields = [
            _is_among(vocabularies[k], "attribute", best[k], cell)
            for k, cell in zip(columns, record.values, strict=False)
        ]
        fields.append(_is_among(own, "object", result.object.name, [record.object]))
        # Only the first column has its pairs ranked.
        value, object_ = (
            (best[first], result.object.name)
            if first
            else (result.best.attribute, result.best.object)
        )
        is_right = _is_among(own, "attribute", value, record.values[0])
        is_right &= _is_among(own, "object", object_, [record.object])
        pairs = ((own.find("attribute", a), own.find("object", o)) for a, o in record.pairs())
        rows.append([is_right, seen.issuperset(pairs), *fields])
    pair, is_seen, *by_field = np.array(rows, dtype=bool).T
    return _Marks(pair, by_field, is_seen)


def _figure(right: Flags, first: Flags | None, labelled: Flags, units: Indices) -> Figure:
    right, units = right[labelled], units[labelled]
    accuracy = share_interval(right, np.ones(len(right)), units)
    if first is None:
        return Figure(len(right), accuracy, None, 0, 0)
    first = first[labelled]
    gained, lost = int((right & ~first).sum()), int((first & ~right).sum())
    return Figure(len(right), accuracy, paired_difference(first, right, units), gained, lost)


def _figures(
    marks: _Marks, first: _Marks | None, photos: SharedPhotos, names: list[str]
) -> tuple[Figure | None, dict[str, Figure]]:
    """Measure the pair and each field, on the photos that have those labels."""
    records, units, columns = photos.records, photos.units, len(names) - 1
    labelled = np.array(
        [[*map(bool, (r.pairs(), *r.values[:columns], r.object))] for r in records], dtype=bool
    ).T
    own = [marks.pair, *marks.fields]
    theirs: Sequence[Flags | None] = [first.pair, *first.fields] if first else [None] * len(own)
    pair, *fields = (
        _figure(right, other, rows, units) if rows.any() else None
        for right, other, rows in zip(own, theirs, labelled, strict=True)
    )
    return pair, {name: figure for name, figure in zip(names, fields, strict=True) if figure}


def _notes(models: list[Model], columns: list[list[int]], marks: list[_Marks]) -> list[str]:
    notes = []
    for model, own in zip(models, columns, strict=True):
        if alone := [repr(c.name) for k, c in enumerate(model.layout.columns) if k not in own]:
            notes.append(
                f"{model.folder.path}: {', '.join(alone)} is not compared, as another run lacks it."
            )
    if uneven := int(np.ptp([own.is_seen.astype(int) for own in marks], axis=0).sum()):
        notes.append(
            f"{uneven:,} of the photos show a pair that only some of the models trained on, "
            "which favours those."
        )
    return notes


def compare(
    *runs: Run | Sequence[Run],
    data: Source | None = None,
    device: str = "auto",
    **data_settings: Any,
) -> Comparison:
    """Score runs on the same photos, in the open world, and set each against the first.

    Args:
        *runs: Run folders or models, oldest first, one by one or as a list.
        data: Labelled photos. The deployed models are scored on those that none of them trained
            on. By default, the first models are scored on the photos that the runs held out.
        device: Where run folders are loaded.
        **data_settings: How to read `data`.
    """
    listed = [
        run
        for own in runs
        for run in ([own] if isinstance(own, Model | str | os.PathLike) else own)
    ]
    if not 2 <= len(listed) <= MAX_RUNS:
        raise InputError(f"Give 2 to {MAX_RUNS} runs to compare, not {len(listed)}.")
    if data is None and data_settings:
        option = min(data_settings).replace("_", "-")
        raise InputError(
            f"--{option} says how to read other data. Give --data too, or leave it out."
        )
    models = [run if isinstance(run, Model) else load(run, device=device) for run in listed]
    columns = shared_columns(models)
    photos = shared_photos(models, columns, data, DataSettings(**data_settings))
    last = models[-1].layout
    names = [*(last.columns[k].name for k in columns[-1]), last.object]
    # A record always has one attribute column, which is blank if the runs share none.
    layout = replace(last, columns=tuple(last.columns[k] for k in columns[-1] or [0]))

    compared: list[ComparedRun] = []
    marks, notes = [], list(photos.notes)
    for run, model, own in zip(listed, models, columns, strict=True):
        # A model that was opened here is opened again, so that only one is in memory at a time.
        scored = model if model is run else load(model.folder.path, device=device)
        marks.append(_mark(scored, own, photos))
        figures = _figures(marks[-1], marks[0] if compared else None, photos, names)
        vocabularies = [model.vocabularies[k] for k in own or [0]]
        unknown = UnknownLabels.among(photos.records, vocabularies).counts(layout)
        if unknown:
            notes.append(
                f"{model.folder.path} does not know {describe_labels(unknown)}, so is wrong there."
            )
        is_deployed = photos.are_new or not model.is_refitted
        compared.append(
            ComparedRun(
                str(model.folder.path), "deployed" if is_deployed else "first", *figures, unknown
            )
        )
    return Comparison(
        compared,
        len(photos.records),
        "given" if photos.are_new else "held out",
        photos.labels_from,
        photos.left_out,
        notes + _notes(models, columns, marks),
    )
