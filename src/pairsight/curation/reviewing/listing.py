"""The photos that a review lists: a run's own with their audit, or new ones with predictions."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pairsight.core.console import progress, say
from pairsight.core.errors import InputError
from pairsight.curation.auditing import audit
from pairsight.curation.proposals import RUNNERS_UP, Proposal, labels_of, propose
from pairsight.data.columns import matching_columns
from pairsight.data.dataset import DataSettings, Record
from pairsight.data.labels import group_key
from pairsight.data.photo_lists import ListedPhoto, PhotoList
from pairsight.data.tables import MAX_ROWS, from_inert
from pairsight.model.model import Model

Listing = tuple[list[Proposal], list[str]]
"""Proposals, and notes for the person who judges them."""


def audited_photos(model: Model) -> Listing:
    """List every row of the run, with the labels that the audit finds likelier."""
    found = audit(model)
    sets = {r.path: number for number, own in enumerate(found.duplicates, 1) for r in own}
    proposals = [
        Proposal(
            row.record.path,
            labels_of(row.likelier),
            1 - row.suspicion,
            labels_of(row.record),
            duplicate_set=sets.get(row.record.path),
        )
        for row in found.rows
    ]
    notes = [f"The audit expects about {found.expected_wrong:,.0f} wrong labels."]
    notes += [
        f"In {own.column}, {' and '.join(map(repr, own.names))} may be one label: {own.reason}."
        for own in found.synonyms
    ]
    return proposals, notes


def _group(photo: ListedPhoto, column: str | None) -> str | None:
    names = list(photo.columns)
    found = matching_columns(names, "group", column)
    return group_key(from_inert(photo.columns[names[found[0]]])) if found else None


def new_photos(
    model: Model, paths: Sequence[Path], settings: DataSettings, rows: Sequence[Record]
) -> Listing:
    """List each photo once, with its prediction. One that is in `rows` also has its labels."""
    real_folder = cache(os.path.realpath)

    def place(path: str) -> str:
        folder, name = os.path.split(path)
        return os.path.join(real_folder(folder), name)

    photos: dict[str, ListedPhoto] = {}
    errors: list[str] = []
    proposals: list[Proposal] = []
    own_rows = {place(record.path): record for record in rows}
    for photo in PhotoList(paths, settings):
        if photo.error is None:
            photos.setdefault(place(photo.path), photo)
        else:
            errors.append(f"{photo.name}: {photo.error}")
        if len(photos) > MAX_ROWS:
            raise InputError(f"{photo.path}: a review takes {MAX_ROWS:,} photos. Give fewer.")
    with progress("Predicting", len(photos)) as advance:
        for result in model.predictor().stream(photos, RUNNERS_UP):
            listed = photos[result.image]
            if result.error is not None:
                errors.append(f"{listed.path}: {result.error}")
            elif row := own_rows.get(result.image):
                proposal = propose(result, model.layout)
                proposals.append(replace(proposal, path=row.path, given=labels_of(row)))
            else:
                group = _group(listed, model.recipe.data.group_column)
                proposals.append(replace(propose(result, model.layout), group=group))
            advance(1)
    if not proposals:
        raise InputError("\n".join(["There is no photo to review.", *errors[:20]]))
    for error in errors:
        say(error)
    notes = [f"{len(errors):,} cannot be read and are not listed, such as {e}" for e in errors[:1]]
    return proposals, notes
