"""Dividing rows for cross-validation over both photos and pairs."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pairsight.core.vocabulary import Indices
from pairsight.data.dataset import Record
from pairsight.data.graphs import components
from pairsight.data.held_pairs import OBJECT, Pair, concepts_of, pairs_of

_HELD_SHARE = 0.07
"""Of the photos, for the pairs that a fold holds out. More would make its model much weaker than
the one that it stands for."""
_LARGEST_HELD_SHARE = 0.25
_LEAST_TRAINED_SHARE = 0.2


@dataclass(frozen=True)
class Fold:
    """Places among the records."""

    training: Indices
    own: Indices
    """Each record is one fold's own, and is scored there."""
    guests: Indices
    """Photos of the pairs that this fold holds out, which are scored a second time."""


def tie_together(records: Sequence[Record], copies: Indices) -> Indices:
    """Number the records so that identical files, (M, 2) copies and a group share a number."""
    photos = [record.digest or record.path for record in records]
    edges = [
        (photo, photo if record.group is None else ("group", record.group))
        for photo, record in zip(photos, records, strict=True)
    ]
    numbers = components([*edges, *((photos[a], photos[b]) for a, b in copies)])
    return np.array([numbers[photo] for photo in photos], dtype=np.int64)


def _held_pairs(
    records: Sequence[Record], units: Indices, count: int, random: np.random.Generator
) -> list[set[Pair]]:
    """Give each fold some pairs of its own to hold out, such that their words stay in training."""
    rows: dict[Pair, list[int]] = defaultdict(list)
    for row, record in enumerate(records):
        for pair in pairs_of(record):
            rows[pair].append(row)
    totals = Counter(concept for record in records for concept in concepts_of(record))
    # A pair that lies in one unit is unseen in that unit's fold anyway.
    spare = sorted(pair for pair, own in rows.items() if len(set(units[own])) > 1)
    spare = [spare[i] for i in random.permutation(len(spare))]
    most, folds = max(len(spare) // count, 1), []
    for _ in range(count):
        held: set[Pair] = set()
        lost: Counter[tuple[int, str]] = Counter()
        size = 0
        for share, wanted in ((_HELD_SHARE, most), (_LARGEST_HELD_SHARE, 1)):
            for pair in spare:
                if len(held) >= wanted or size + len(rows[pair]) > share * len(records):
                    continue
                halves = (pair[0], pair[1]), (OBJECT, pair[2])
                if all(2 * (lost[half] + len(rows[pair])) <= totals[half] for half in halves):
                    held.add(pair)
                    size += len(rows[pair])
                    lost.update(c for row in rows[pair] for c in concepts_of(records[row]))
        spare = [pair for pair in spare if pair not in held]
        folds.append(held)
    return folds


def _deal(
    records: Sequence[Record], units: Indices, absent: np.ndarray, random: np.random.Generator
) -> Indices:
    """Give each unit the fold with the fewest photos of its pairs, unless it is absent there."""
    members = np.split(np.argsort(units, kind="stable"), np.bincount(units).cumsum()[:-1])
    sizes = np.zeros(len(absent))
    filled: dict[object, np.ndarray] = defaultdict(lambda: np.zeros(len(absent)))
    homes = np.zeros(len(records), dtype=np.int64)
    for unit in sorted(random.permutation(len(members)), key=lambda unit: -len(members[unit])):
        rows = members[unit]
        kinds = [k for row in rows for k in pairs_of(records[row]) or concepts_of(records[row])]
        crowding = sum((filled[kind] for kind in kinds), np.zeros(len(absent)))
        homes[rows] = home = np.lexsort((sizes, crowding, absent[:, unit]))[0]
        sizes[home] += len(rows)
        for kind in kinds:
            filled[kind][home] += 1
    return homes


def plan_folds(records: Sequence[Record], units: Indices, count: int, seed: int) -> list[Fold]:
    """Return up to `count` folds, or none if the units are too few or too uneven.

    No fold trains on a unit of which it scores a photo.
    """
    units = np.unique(units, return_inverse=True)[1]
    if (count := min(count, int(units.max(initial=0)) + 1)) < 2:
        return []
    random, pairs = np.random.default_rng(seed), list(map(pairs_of, records))
    held = _held_pairs(records, units, count, random)
    is_held = np.array([[not own.isdisjoint(shown) for shown in pairs] for own in held])
    absent = np.array([np.bincount(units, ~marks) == 0 for marks in is_held])
    homes = _deal(records, units, absent, random)
    folds = [
        Fold(*map(np.flatnonzero, (~own & ~is_held[k], own, absent[k][units] & ~own)))
        for k in range(count)
        if (own := homes == k).any()
    ]
    starved = any(
        len(fold.training) < max(_LEAST_TRAINED_SHARE * len(records), 2) for fold in folds
    )
    return [] if starved else folds


def novelty(records: Sequence[Record], units: Indices) -> float:
    """Estimate the share of new photos that will show a new pair, as Good and Turing do."""
    homes: dict[Pair, set[int]] = defaultdict(set)
    for record, unit in zip(records, units.tolist(), strict=True):
        for pair in pairs_of(record):
            homes[pair].add(unit)
    return float(np.mean([any(len(homes[p]) == 1 for p in pairs_of(r)) for r in records]))
