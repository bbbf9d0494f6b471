"""Holding out whole pairs, and some images of the other pairs, for validation and test."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np

from pairsight.core.errors import InputError
from pairsight.core.vocabulary import NamedPair
from pairsight.data.dataset import SPLITS, UNUSED, Dataset, DataSettings, Record
from pairsight.data.graphs import components, on_a_cycle

_ATTEMPTS = 12
_ENOUGH_IMAGES = 4
_ANY_SIDE = "either"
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


def _concepts(pair: NamedPair) -> tuple[tuple[str, str], tuple[str, str]]:
    return ("attribute", pair[0]), ("object", pair[1])


def _implied(pairs: set[NamedPair]) -> set[NamedPair]:
    """Return the pairs whose attribute a chain of the other pairs links to their object."""
    listed = list(pairs)
    return set(compress(listed, on_a_cycle([_concepts(pair) for pair in listed])))


def _choose_pairs(
    counts: Counter[NamedPair], sides: list[str], share: float, random: np.random.Generator
) -> dict[NamedPair, str]:
    """Choose pairs whose attribute and object both stay in training."""
    pairs_left: Counter[tuple[str, str]] = Counter()
    images: Counter[tuple[str, str]] = Counter()
    for pair, count in counts.items():
        pairs_left.update(_concepts(pair))
        images.update(dict.fromkeys(_concepts(pair), count))
    images_left = images.copy()
    ordered = sorted(counts)
    shuffled = [ordered[i] for i in random.permutation(len(ordered))]
    shuffled.sort(key=lambda pair: counts[pair] < _ENOUGH_IMAGES)
    wanted = len(sides) * max(round(share * len(counts)), 1)
    budget = 1.5 * share * len(sides) * counts.total()

    chosen: list[NamedPair] = []
    taken: set[NamedPair] = set()
    implied: set[NamedPair] | None = None
    # The first pass leaves each concept well covered. The second takes what a tiny set allows.
    for careful in (True, False):
        for pair in shuffled:
            if len(chosen) >= (wanted if careful else len(sides)):
                break
            concepts = _concepts(pair)
            if pair in taken or min(pairs_left[c] for c in concepts) < (3 if careful else 2):
                continue
            starved = any(images_left[c] - counts[pair] < images[c] / 2 for c in concepts)
            if careful and (starved or counts[pair] > budget):
                continue
            # Pairs that share nothing cannot teach which of their two labels is which.
            if not careful and chosen:
                implied = _implied(counts.keys() - taken) if implied is None else implied
                if pair not in implied:
                    continue
            chosen.append(pair)
            taken.add(pair)
            implied = None
            budget -= counts[pair]
            pairs_left.subtract(concepts)
            images_left.subtract(dict.fromkeys(concepts, counts[pair]))
    if len(chosen) < len(sides):
        return dict.fromkeys(chosen, _ANY_SIDE)
    # Dealing them out by size gives the sides similar numbers of images.
    chosen.sort(key=lambda pair: -counts[pair])
    snake = sides + sides[::-1]
    return {pair: snake[i % len(snake)] for i, pair in enumerate(chosen)}


def _assign(
    units: list[Unit], held_out: dict[NamedPair, str], sides: list[str], share: float
) -> list[Record]:
    """Give each unit a side. Held-out rows in a unit of another side become unused."""
    shares = {"train": 1 - share * len(sides), **dict.fromkeys(sides, share)}
    trained: set[object] = set()
    filled: dict[object, Counter[str]] = defaultdict(Counter)
    records = []
    for unit in units:
        ordinary = {record.pair for record in unit if record.pair not in held_out}
        votes = Counter(held_out[record.pair] for record in unit if record.pair in held_out)
        needs: set[object] = {concept for pair in ordinary for concept in _concepts(pair)}
        if len(unit) == 1 or (len(ordinary) == 1 and not votes):
            needs |= ordinary
        tally = filled["mixed" if votes else "ordinary"]
        if not needs <= trained:
            side = "train"
        elif votes.total() > len(unit) / 2:
            side, tally = votes.most_common(1)[0][0], filled["held out"]
            if side == _ANY_SIDE:
                side = min(sides, key=lambda name: tally[name])
        else:
            side = min(shares, key=lambda name: (tally[name] + len(unit) / 2) / shares[name])
        tally[side] += len(unit)
        if side == "train":
            trained |= needs | ordinary
        for record in unit:
            home = held_out.get(record.pair, side)
            fits = home == side or (home == _ANY_SIDE and side != "train")
            records.append(replace(record, split=side if fits else UNUSED))
    return records


def _kinds_present(records: Iterable[Record], seen: set[NamedPair]) -> set[tuple[str | None, bool]]:
    return {(record.split, record.pair in seen) for record in records}


def _hold_out(
    source: str, records: list[Record], sides: list[str], settings: DataSettings, seed: int
) -> list[Record]:
    counts = Counter(record.pair for record in records)
    units = _units(records)
    wanted = {(side, is_seen) for side in sides for is_seen in (True, False)}
    best: tuple[tuple[bool, int], list[Record]] | None = None
    for attempt in range(_ATTEMPTS):
        random = np.random.default_rng([seed, attempt])
        held_out = _choose_pairs(counts, sides, settings.held_out_pairs, random)
        if not held_out:
            raise InputError(
                f"{source}: no pair can be held out, because each of the {len(counts)} pairs is "
                "the only one with its attribute or its object. Add photos so that some attribute "
                "and some object each appear in two pairs, or mark some rows as val."
            )
        order = random.permutation(len(units))
        result = _assign([units[i] for i in order], held_out, sides, settings.held_out_images)
        present = _kinds_present(result, {r.pair for r in result if r.split == "train"})
        quality = (("val", False) in present, len(present & wanted))
        if best is None or quality > best[0]:
            best = quality, result
        if present >= wanted:
            break
    if best is None or not best[0][0]:
        raise InputError(
            f"{source}: no held-out pair has an image left for validation, because groups and "
            f"identical files tie the images into only {len(units):,} sets that training needs. "
            "Choose a finer --group-column, or add photos."
        )
    return best[1]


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
    placed = {r.path: r for r in _hold_out(data.source, pool, sides, settings, seed)}
    records = [placed.get(record.path, record) for record in data.records]
    note = f"Held out whole pairs for {' and '.join(sides)}, with the seed {seed}."
    return replace(data, records=records, notes=[*data.notes, note], listed_pairs=None)


def split_counts(data: Dataset) -> dict[str, dict[str, int]]:
    """Count each split's images and pairs, seen and unseen."""
    seen = set(data.pairs("train"))
    counts = {}
    for split in SPLITS:
        records, pairs = data.part(split), data.pairs(split)
        seen_images = sum(record.pair in seen for record in records)
        seen_pairs = len(seen.intersection(pairs))
        if records:
            counts[split] = {
                "images": len(records),
                "seen_images": seen_images,
                "unseen_images": len(records) - seen_images,
                "seen_pairs": seen_pairs,
                "unseen_pairs": len(pairs) - seen_pairs,
            }
    return counts


def _some(names: list[str], limit: int = 10) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" * (len(names) > limit))


def describe_split(data: Dataset) -> list[str]:
    """Say what is on each side, what is on none, and what will make the figures mislead."""
    seen = set(data.pairs("train"))
    unseen = {split: [p for p in data.pairs(split) if p not in seen] for split in SPLITS}
    lines = []
    for split, count in split_counts(data).items():
        line = f"{split}: {count['seen_images']:,} images of {count['seen_pairs']:,} seen pairs"
        if split != "train":
            line += f", {count['unseen_images']:,} of {count['unseen_pairs']:,} held-out pairs"
            if unseen[split] and data.listed_pairs is None:
                line += f" ({_some([' '.join(pair) for pair in unseen[split]])})"
        lines.append(line + ".")
    if unused := data.part(UNUSED):
        lines.append(
            f"unused: {len(unused):,} images of held-out pairs that a group or an identical file "
            f"ties to another side: {_some([r.origin or r.path for r in unused], 3)}. "
            "`pairsight data split` and a run's images.jsonl mark them all."
        )
    if set(unseen["val"]) & set(unseen["test"]):
        lines.append("Validation and test share a held-out pair, so test figures may flatter.")
    if (val := split_counts(data).get("val")) and not val["unseen_images"]:
        lines.append(
            "Validation has no unseen pair, so predictions will favour seen pairs and no AUC can "
            "be measured. To have whole pairs held out, remove the given split."
        )
    elif val and not val["seen_images"]:
        lines.append(
            "Validation has no image of a seen pair, so predictions will favour seen pairs and no "
            "AUC can be measured. Some pairs need more photos, in more than one group."
        )
    trained = {concept for pair in seen for concept in _concepts(pair)}
    if lost := {concept for pair in data.all_pairs() for concept in _concepts(pair)} - trained:
        names = _some([f"{kind} {name!r}" for kind, name in sorted(lost)])
        lines.append(f"No training image shows the {names}, so expect mistakes there.")
    sides: dict[str, set[str | None]] = defaultdict(set)
    for record in data.records:
        if record.group is not None and record.split != UNUSED:
            sides[record.group].add(record.split)
    if crossing := sorted(group for group, found in sides.items() if len(found) > 1):
        lines.append(f"The given split puts these groups on two sides: {_some(crossing)}.")
    return lines
