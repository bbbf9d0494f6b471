"""Holding out whole pairs, and some images of the other pairs, for validation and test."""

from dataclasses import replace

from pairsight.core.errors import InputError
from pairsight.data.dataset import Dataset, DataSettings, Record
from pairsight.data.dealing import Inherited, deal
from pairsight.data.held_pairs import choose_pairs, count_kinds, pairs_of
from pairsight.data.lots import lots_from
from pairsight.data.split_summary import describe_split as describe_split
from pairsight.data.split_summary import split_counts as split_counts
from pairsight.data.units import units_of

_ATTEMPTS = 12


def _kinds_present(records: list[Record]) -> set[tuple[str | None, bool]]:
    """Return each split that has images, with whether they show only seen pairs."""
    labelled = {(record.split, pairs_of(record)) for record in records}
    seen = {pair for split, pairs in labelled if split == "train" for pair in pairs}
    return {(split, seen.issuperset(pairs)) for split, pairs in labelled}


def _hold_out(
    data: Dataset, records: list[Record], sides: list[str], settings: DataSettings, seed: int
) -> tuple[list[Record], bool]:
    """Return the records with their sides, and whether any whole pair is held out."""
    kinds, units = count_kinds(records), units_of(records)
    best: tuple[tuple[bool, int], list[Record]] | None = None
    for attempt in range(_ATTEMPTS):
        lots = lots_from(seed, attempt)
        held_out = choose_pairs(kinds, sides, settings.held_out_pairs, lots, {}, ())
        # Rows with half a pair can teach what their whole pairs, if any, cannot test.
        if not held_out and not data.layout.has_blanks:
            count = len({pair for pairs, _ in kinds for pair in pairs})
            raise InputError(
                f"{data.source}: no pair can be held out, because each of the {count} pairs is "
                "the only one with its attribute or its object. Add photos so that some attribute "
                "and some object each appear in two pairs, or mark some rows as val."
                + " --new-split would use the test images too."
                * ("test" not in sides)
            )
        result = deal(units, held_out, sides, settings.held_out_images, lots, Inherited())
        wanted = {(side, is_seen) for side in sides for is_seen in (True, not held_out)}
        present = _kinds_present(result)
        quality = (("val", not held_out) in present, len(present & wanted))
        if best is None or quality > best[0]:
            best = quality, result
        if present >= wanted:
            break
    if best is None or not best[0][0]:
        raise InputError(
            f"{data.source}: no held-out pair has an image left for validation, because groups and "
            f"identical files tie the images into only {len(units):,} sets that training needs. "
            "Choose a finer --group-column, or add photos."
        )
    return best[1], bool(held_out)


def sides_to_make(data: Dataset) -> list[str]:
    """Return the held-out sides that have to come out of the data's training rows."""
    given = {record.split for record in data.records}
    if not given & {None, "train"}:
        raise InputError(f"{data.source}: has no training rows. Mark some rows' split as train.")
    return [] if "val" in given else ["val"] if "test" in given else ["val", "test"]


def open_rows(data: Dataset) -> list[Record]:
    """Return the rows from which missing sides are made."""
    return [record for record in data.records if record.split in (None, "train")]


def with_sides(data: Dataset, assigned: list[Record], *notes: str) -> Dataset:
    """Put records with sides in the open rows' places. `split_origin` stays if others had sides."""
    placed = {record.path: record for record in assigned}
    return replace(
        data,
        records=[placed.get(record.path, record) for record in data.records],
        notes=[*data.notes, *notes],
        listed_pairs=None if assigned else data.listed_pairs,
        split_origin=data.split_origin or "the records"
        if len(assigned) < len(data.records)
        else "",
    )


def ensure_split(data: Dataset, settings: DataSettings, seed: int) -> Dataset:
    """Make the sides that the data lacks out of its training rows. Given sides stay as they are."""
    if not (sides := sides_to_make(data)):
        return with_sides(data, [])
    seed = seed if settings.split_seed is None else settings.split_seed
    assigned, has_pairs = _hold_out(data, open_rows(data), sides, settings, seed)
    held = "whole pairs" if has_pairs else "images, as no whole pair can be spared,"
    note = f"Held out {held} for {' and '.join(sides)}, with the seed {seed}."
    return with_sides(data, assigned, note)
