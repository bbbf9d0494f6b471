"""Choosing the photos on which several runs can be compared fairly."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from pairsight.core.console import say
from pairsight.core.errors import InputError
from pairsight.core.vocabulary import Indices, label_key
from pairsight.data.dataset import SPLITS, UNUSED, Dataset, DataSettings, Record
from pairsight.data.folds import tie_together
from pairsight.data.near_duplicates import copy_pairs
from pairsight.data.recognition import KnownPhotos, SketchesByDigest
from pairsight.data.sources import Source
from pairsight.data.verification import Sketch, stacked
from pairsight.features.verified_data import verify_once
from pairsight.model.met_photos import MetPhotos
from pairsight.model.opened_run import OpenedRun
from pairsight.model.reading import may_skip, read_like_the_run, require_same_columns

_ALL_SIDES = frozenset((*SPLITS, UNUSED))
_REMEDY = "Give new labelled photos with --data, or train the later run with --split-like."


@dataclass(frozen=True)
class SharedPhotos:
    """Photos that none of the scored models trained on, labelled in the shared columns alone."""

    records: list[Record]
    units: Indices
    """A number for each photo, which its copies and group mates share."""
    are_new: bool
    """Whether the deployed models can be scored on them, and not only the first ones."""
    labels_from: str
    left_out: int
    notes: list[str]


def in_columns(record: Record, columns: Sequence[int]) -> Record:
    """Keep some of a record's attribute columns."""
    return record.with_labels(tuple(record.values[k] for k in columns) or ((),), record.object)


def _spelling(record: Record) -> list[set[str]]:
    return [set(map(label_key, cell)) for cell in (*record.values, (record.object,))]


def _units(records: list[Record], sketches: SketchesByDigest) -> Indices:
    return tie_together(records, copy_pairs(stacked(sketches, (r.digest for r in records))))


class _Runs:
    def __init__(self, runs: Sequence[OpenedRun], columns: list[list[int]]) -> None:
        self.runs, self.columns, self.met = runs, columns, list(map(MetPhotos, runs))
        # Validation chose the epoch and the mix, so it is used only where there is nothing else.
        self.held_out = [{"test" if met.on({"test"}) else "val"} for met in self.met]

    def untrained(
        self, records: list[Record], sketches: SketchesByDigest, deployed: bool
    ) -> list[Record]:
        """Leave out what any model learned from, and its copies."""
        for run, met, held_out in zip(self.runs, self.met, self.held_out, strict=True):
            learnt = met.on(_ALL_SIDES if deployed and run.is_refitted else _ALL_SIDES - held_out)
            originals = met.originals(records, sketches, learnt)
            records = [record for record in records if record.digest not in originals]
        return records

    def groups(self, sides: Collection[str]) -> set[str]:
        return {row.group for met in self.met for row in met.on(sides) if row.group is not None}

    def notes(self, records: list[Record], sketches: SketchesByDigest) -> list[str]:
        """Say how the runs' own rows differ from these, and which of them chose a model."""
        notes = []
        by_digest = {record.digest: record for record in records}
        for run, met, columns in zip(self.runs, self.met, self.columns, strict=True):
            rows = {row.digest: row for row in met.records}
            originals = met.originals(records, sketches, met.records)
            same = [(by_digest[digest], rows[original]) for digest, original in originals.items()]
            if other := sum(_spelling(a) != _spelling(in_columns(b, columns)) for a, b in same):
                notes.append(f"{run.folder.path} has other labels for {other:,} of the photos.")
            if chose := sum(row.split == "val" for _, row in same):
                notes.append(
                    f"{run.folder.path} has no test side, and {chose:,} of the photos are from its "
                    "validation side, which may flatter it."
                )
        return notes


def _from_the_runs(own: _Runs) -> SharedPhotos:
    records: list[Record] = []
    sketches: dict[bytes, Sketch] = {}
    # The last run is likeliest to have the corrected labels, and the photos' present places.
    for met, columns, sides in list(zip(own.met, own.columns, own.held_out, strict=True))[::-1]:
        rows = met.on(sides)
        taken = KnownPhotos(records, sketches).recognise(rows, met.sketches)
        records += [in_columns(row, columns) for row in rows if row.digest not in taken]
        sketches |= met.sketches
    groups = own.groups({"train"})
    fair = [r for r in own.untrained(records, sketches, deployed=False) if r.group not in groups]
    if not fair:
        raise InputError(f"The runs share no held-out photo that none trained on. {_REMEDY}")
    present, sketches = verify_once(Dataset("", fair))
    found = {record.path: record.digest for record in present.records}
    if lost := [record.path for record in fair if found.get(record.path) != record.digest]:
        raise InputError(
            f"{len(lost):,} of the {len(fair):,} photos that the runs hold out have moved or "
            f"changed, such as {lost[0]}. Give the data's new place with --data."
        )
    source = "the last run that has each photo"
    return SharedPhotos(
        fair,
        _units(fair, sketches),
        False,
        source,
        len(records) - len(fair),
        own.notes(fair, sketches),
    )


def _read(own: _Runs, source: Source, settings: DataSettings) -> tuple[Dataset, list[int]]:
    """Read the data in the form of the last run that it fits. Return its shared columns too."""
    source = list(source) if isinstance(source, Iterator) else source
    errors = []
    for run, columns in list(zip(own.runs, own.columns, strict=True))[::-1]:
        try:
            data = read_like_the_run(run, source, settings)
            require_same_columns(run, data)
        except InputError as error:
            errors.append(error)
        else:
            return data, columns
    raise errors[0]


def _from_data(own: _Runs, source: Source, settings: DataSettings) -> SharedPhotos:
    data, columns = _read(own, source, settings)
    notes = []
    if 0 < len(test := data.part("test")) < len(data.records):
        notes.append(f"{data.source} has a split, so only its {len(test):,} test rows are used.")
    data, sketches = verify_once(replace(data, records=test or data.records))
    for line in data.require_usable(may_skip(own.runs[-1], settings)):
        say(line)
    records = [in_columns(record, columns) for record in data.records]
    fair = own.untrained(records, sketches, deployed=True)
    are_new = bool(fair)
    fair = fair or own.untrained(records, sketches, deployed=False)
    if not fair:
        raise InputError(
            f"{data.source}: each of its {len(records):,} photos is one that a run learned from, "
            f"or a copy of one. {_REMEDY}"
        )
    groups = own.groups(
        _ALL_SIDES if are_new and any(r.is_refitted for r in own.runs) else {"train"}
    )
    if mates := sum(record.group in groups for record in fair):
        notes.append(f"{mates:,} of the photos are in a group that a model trained on.")
    notes += own.notes(fair, sketches)
    return SharedPhotos(
        fair, _units(fair, sketches), are_new, data.source, len(records) - len(fair), notes
    )


def shared_photos(
    runs: Sequence[OpenedRun],
    columns: list[list[int]],
    source: Source | None,
    settings: DataSettings,
) -> SharedPhotos:
    """Take the photos from `source`, or else from those that the runs held out."""
    own = _Runs(runs, columns)
    return _from_the_runs(own) if source is None else _from_data(own, source, settings)
