"""Holding out whole pairs, and some images of the other pairs, for validation and test."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from pairsight.core.errors import InputError
from pairsight.data.dataset import UNUSED, Dataset, DataSettings, Record
from pairsight.data.graphs import components
from pairsight.data.held_pairs import (
    ANY_SIDE,
    Pair,
    choose_pairs,
    concepts_of,
    count_kinds,
    pairs_of,
)
from pairsight.data.split_summary import describe_split as describe_split
from pairsight.data.split_summary import split_counts as split_counts

_ATTEMPTS = 12
Unit = list[Record]
"""Records that must stay on one side: identical files, and members of one group."""


def _units(records: list[Record]) -> list[Unit]:
    def photo(record: Record) -> bytes | str:
        return record.digest or record.path

    tied = components((photo(r), ("group", r.group)) for r in records if r.group is not None)
    units: dict[object, Unit] = defaultdict(list)
    # Sorting makes the split independent of the order of the rows.
    for record in sorted(records, key=lambda record: (record.digest, record.path)):
        units[tied.get(photo(record), photo(record))].append(record)
    return list(units.values())


def _assign(
    units: list[Unit], held_out: dict[Pair, str], sides: list[str], share: float
) -> list[Record]:
    """Give each unit a side. Held-out rows in a unit of another side become unused."""
    shares = {"train": 1 - share * len(sides), **dict.fromkeys(sides, share)}
    trained: set[object] = set()
    filled: dict[object, Counter[str]] = defaultdict(Counter)
    records = []
    for unit in units:
        homes = [next((held_out[p] for p in pairs_of(r) if p in held_out), None) for r in unit]
        free = [record for record, home in zip(unit, homes, strict=True) if home is None]
        ordinary = {pair for record in free for pair in pairs_of(record)}
        votes = Counter(home for home in homes if home is not None)
        needs: set[object] = {concept for record in free for concept in concepts_of(record)}
        if len(unit) == 1 or (len(set(map(pairs_of, free))) == 1 and not votes):
            needs |= ordinary
        tally = filled["mixed" if votes else "ordinary"]
        if not needs <= trained:
            side = "train"
        elif votes.total() > len(unit) / 2:
            side, tally = votes.most_common(1)[0][0], filled["held out"]
            if side == ANY_SIDE:
                side = min(sides, key=lambda name: tally[name])
        else:
            side = min(shares, key=lambda name: (tally[name] + len(unit) / 2) / shares[name])
        tally[side] += len(unit)
        if side == "train":
            trained |= needs | ordinary
        for record, home in zip(unit, homes, strict=True):
            fits = home in (None, side) or (home == ANY_SIDE and side != "train")
            records.append(replace(record, split=side if fits else UNUSED))
    return records


def _kinds_present(records: list[Record]) -> set[tuple[str | None, bool]]:
    """Return each split that has images, with whether they show only seen pairs."""
    labelled = {(record.split, pairs_of(record)) for record in records}
    seen = {pair for split, pairs in labelled if split == "train" for pair in pairs}
    return {(split, seen.issuperset(pairs)) for split, pairs in labelled}


def _hold_out(
    data: Dataset, records: list[Record], sides: list[str], settings: DataSettings, seed: int
) -> tuple[list[Record], bool]:
    """Return the records with their sides, and whether any whole pair is held out."""
    kinds, units = count_kinds(records), _units(records)
    best: tuple[tuple[bool, int], list[Record]] | None = None
    for attempt in range(_ATTEMPTS):
        random = np.random.default_rng([seed, attempt])
        held_out = choose_pairs(kinds, sides, settings.held_out_pairs, random)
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
        order = random.permutation(len(units))
        result = _assign([units[i] for i in order], held_out, sides, settings.held_out_images)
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


def ensure_split(data: Dataset, settings: DataSettings, seed: int) -> Dataset:
    """Make the sides that the data lacks out of its training rows. Given sides stay as they are."""
    given = {record.split for record in data.records}
    if not given & {None, "train"}:
        raise InputError(f"{data.source}: has no training rows. Mark some rows' split as train.")
    if "val" in given:
        return data
    sides = ["val"] if "test" in given else ["val", "test"]
    pool = [record for record in data.records if record.split in (None, "train")]
    seed = seed if settings.split_seed is None else settings.split_seed
    assigned, has_pairs = _hold_out(data, pool, sides, settings, seed)
    placed = {record.path: record for record in assigned}
    records = [placed.get(record.path, record) for record in data.records]
    held = "whole pairs" if has_pairs else "images, as no whole pair can be spared,"
    note = f"Held out {held} for {' and '.join(sides)}, with the seed {seed}."
    return replace(data, records=records, notes=[*data.notes, note], listed_pairs=None)
