"""Keeping the sides that a run gave its photos: for changed data, and for resuming the run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from pairsight.core.errors import InputError
from pairsight.data.dataset import UNUSED, Dataset, DataSettings, Record
from pairsight.data.dealing import Inherited, deal
from pairsight.data.held_pairs import ANY_SIDE, Pair, choose_pairs, count_kinds, pairs_of
from pairsight.data.lots import lots_from
from pairsight.data.recognition import KnownPhotos, SketchesByDigest
from pairsight.data.splits import open_rows, sides_to_make, with_sides
from pairsight.data.units import units_of


@dataclass(frozen=True)
class EarlierSplit:
    """A run's rows, with their sides."""

    run: str
    photos: KnownPhotos
    is_made: bool
    """Whether pairsight chose all of those sides."""


def _same_rows(
    records: Sequence[Record],
    stored: Sequence[Record],
    keys: Sequence[Callable[[Record], Hashable]],
) -> dict[str, Record]:
    """Match each record, by its path, to a stored row of its own. The first key is the surest."""
    found: dict[str, Record] = {}
    for key in keys:
        free: dict[Hashable, list[Record]] = defaultdict(list)
        for row in stored:
            free[key(row)].append(row)
        for record in records:
            if record.path not in found and (rows := free.get(key(record))):
                found[record.path] = rows.pop()
        stored = [row for rows in free.values() for row in rows]
    return found


def _inheritance(data: Dataset, sketches: SketchesByDigest, earlier: KnownPhotos) -> Inherited:
    source = earlier.recognise(data.records, sketches)

    def original(record: Record) -> bytes:
        return source.get(record.digest, record.digest)

    same = _same_rows(
        data.records,
        earlier.records,
        [
            lambda record: (record.digest, record.path),
            lambda record: (record.digest, record.values, record.object),
            lambda record: record.digest,
            lambda record: (original(record), record.values, record.object),
            original,
        ],
    )
    ties: dict[bytes | str | None, str] = {}
    # Training comes last, so that it wins where a given split parted copies or a group.
    for side in ("test", "val", "train"):
        for row in earlier.records:
            if row.split == side:
                ties[row.digest] = ties[row.group] = side
    ties.pop(None, None)
    followed = {r.path: ties.get(original(r)) or ties.get(r.group) for r in data.records}
    return Inherited(
        {path: row.split or "train" for path, row in same.items()},
        {path: side for path, side in followed.items() if side},
    )


def _require_agreement(data: Dataset, inherited: Inherited, made: list[str], run: str) -> None:
    """Refuse a given split that puts one of the run's photos on another side."""
    moved = []
    for record in data.records:
        allowed = ["train", *made] if record.split in (None, "train") else [record.split]
        was = inherited.kept.get(record.path, UNUSED)
        if was not in allowed and UNUSED not in (was, record.split):
            moved.append(f"{record.place} ({record.split}, and {was} in the run)")
    if moved:
        raise InputError(
            f"{data.source}: its own split puts {len(moved):,} of the photos of {run} on another "
            f"side, such as {moved[0]}. Pass --new-split to drop it, or leave out --split-like."
        )


def _pairs_by_side(records: list[Record], inherited: Inherited) -> dict[Pair, Counter[str]]:
    """Count, under their present labels, the known photos that each pair has on each side."""
    counts: dict[Pair, Counter[str]] = defaultdict(Counter)
    for record in records:
        if (side := inherited.kept.get(record.path, UNUSED)) != UNUSED:
            for pair in pairs_of(record):
                counts[pair][side] += 1
    return counts


def _home(counts: Counter[str]) -> str:
    """A few corrected labels do not make validation and test share a pair."""
    side, count = counts.most_common(1)[0]
    return side if count > counts.total() * 2 / 3 else ANY_SIDE


def _pairs_now_seen(data: Dataset, earlier: EarlierSplit) -> list[str]:
    def trained(records: Sequence[Record]) -> set[Pair]:
        return {pair for record in records if record.split == "train" for pair in pairs_of(record)}

    held_out = {pair for record in earlier.photos.records for pair in pairs_of(record)}
    pairs = sorted((held_out - trained(earlier.photos.records)) & trained(data.records))
    names = ", ".join(" ".join(pair[1:]) for pair in pairs[:10]) + ", ..." * (len(pairs) > 10)
    note = f"{len(pairs):,} pair(s) that it held out now have training images, and are seen"
    return [f"{note}: {names}."] * bool(pairs)


def split_like(
    data: Dataset,
    sketches: SketchesByDigest,
    earlier: EarlierSplit,
    settings: DataSettings,
    seed: int,
) -> Dataset:
    """Leave each of a run's photos on its side, and split the new ones around them."""
    sides, rows = sides_to_make(data), open_rows(data)
    inherited = _inheritance(data, sketches, earlier.photos)
    if not inherited.kept:
        raise InputError(
            f"{data.source}: has none of the photos of {earlier.run}. Give --split-like a run that "
            "was trained on some of them, or leave it out."
        )
    _require_agreement(data, inherited, sides, earlier.run)
    if not sides:
        note = f"The given split leaves the photos of {earlier.run} on their sides, and is kept."
        return with_sides(data, [], note)
    # A given test side takes no more rows.
    followed = {p: side for p, side in inherited.followed.items() if side in ("train", *sides)}
    inherited = replace(inherited, followed=followed)
    known = _pairs_by_side(rows, inherited)
    homes = {pair: _home(counts) for pair, counts in known.items() if not counts["train"]}
    lots = lots_from(seed if settings.split_seed is None else settings.split_seed, 0)
    held_out = choose_pairs(count_kinds(rows), sides, settings.held_out_pairs, lots, homes, known)
    assigned = deal(units_of(rows), held_out, sides, settings.held_out_images, lots, inherited)
    kept, new = len(inherited.kept), len(data.records) - len(inherited.kept)
    note = f"{kept:,} images keep their sides from {earlier.run}, and {new:,} are new."
    data = with_sides(data, assigned, note)
    for side in ("train", "val"):
        if not data.part(side):
            raise InputError(
                f"{data.source}: has none of the {side} photos of {earlier.run}, and too few new "
                "ones to take their place. Put them back, or leave out --split-like."
            )
    return replace(
        data,
        notes=data.notes + _pairs_now_seen(data, earlier),
        split_origin=data.split_origin or _origin(earlier),
    )


def _origin(earlier: EarlierSplit) -> str:
    return "" if earlier.is_made else f"the run {earlier.run}"


def split_as_begun(data: Dataset, earlier: EarlierSplit) -> Dataset:
    """Give the rows the sides that a run began with. A row that has changed goes to training."""
    if not (sides := sides_to_make(data)):
        return replace(data, split_origin=_origin(earlier))
    rows, allowed = open_rows(data), ("train", *sides, UNUSED)
    same = _same_rows(
        rows,
        [row for row in earlier.photos.records if row.split in allowed],
        [
            lambda record: (record.digest, record.values, record.object, record.path),
            lambda record: (record.digest, record.values, record.object, record.group),
            lambda record: (record.digest, record.values, record.object),
        ],
    )
    assigned = [replace(r, split=same[r.path].split if r.path in same else "train") for r in rows]
    return replace(with_sides(data, assigned), split_origin=_origin(earlier))
