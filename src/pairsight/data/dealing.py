"""Giving each photo a side, once the held-out pairs are chosen.

The units stand in the order of their lots. Validation takes from one end and test from the other,
so a new or corrected row changes the side only of a unit where the taking stops.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import inf

from pairsight.data.dataset import SPLITS, UNUSED, Record
from pairsight.data.held_pairs import ANY_SIDE, Pair, concepts_of, pairs_of
from pairsight.data.lots import Lots
from pairsight.data.units import Unit, name_of


@dataclass(frozen=True)
class Inherited:
    """The sides that an earlier split decides, by path."""

    kept: Mapping[str, str] = field(default_factory=dict)
    """Of the photos that it had, which stay there whatever their labels now are."""
    followed: Mapping[str, str] = field(default_factory=dict)
    """Of the photos that others are copies or group mates of."""

    def side_of(self, unit: Unit) -> str | None:
        """Return the side that a unit is tied to. Of several, training, which flatters nothing."""
        if not self.kept and not self.followed:
            return None
        sides = {self.kept.get(record.path) or self.followed.get(record.path) for record in unit}
        return next((side for side in SPLITS if side in sides), None)


def _from_both_ends(
    line: list[int], sizes: list[int], sides: list[str], room: float
) -> Iterator[tuple[int, str]]:
    """Fill each side with about `room` images. Yield the units that are taken, with their sides."""
    queues = dict(zip(sides, (deque(line), deque(reversed(line))), strict=False))
    filled, taken = dict.fromkeys(sides, 0), set()
    while waiting := [side for side in sides if queues[side] and filled[side] < room]:
        side = min(waiting, key=filled.__getitem__)
        number = queues[side].popleft()
        if number not in taken and filled[side] + sizes[number] / 2 <= room:
            taken.add(number)
            filled[side] += sizes[number]
            yield number, side


def _middle_first(count: int) -> list[int]:
    return sorted(range(count), key=lambda number: abs(2 * number - count))


def _needed_in_training(
    units: list[Unit], homes: list[list[str | None]], placed: dict[int, str], inherited: Inherited
) -> Iterator[int]:
    """Yield units that training needs, so that it has every label and each pair not held out."""
    trained: set[object] = set()
    # Those in the middle would mostly be trained on anyway.
    waiting = [number for number in _middle_first(len(units)) if number not in placed]
    for number in [number for number, side in placed.items() if side == "train"] + waiting:
        unit = units[number]
        free = [
            record
            for record, home in zip(unit, homes[number], strict=True)
            if inherited.kept.get(record.path, home or "train") == "train"
        ]
        ordinary = {pair for record in free for pair in pairs_of(record)}
        needs: set[object] = {concept for record in free for concept in concepts_of(record)}
        if len(unit) == 1 or (len(set(map(pairs_of, free))) == 1 and len(free) == len(unit)):
            needs |= ordinary
        if number in placed or not needs <= trained:
            trained |= needs | ordinary
            yield number


def deal(
    units: list[Unit],
    held_out: dict[Pair, str],
    sides: list[str],
    share: float,
    lots: Lots,
    inherited: Inherited,
) -> list[Record]:
    """Give each unit a side. Held-out rows in a unit of another side become unused."""
    units = sorted(units, key=lambda unit: lots(name_of(unit)))
    sizes = list(map(len, units))
    homes = [
        [next((held_out[p] for p in pairs_of(record) if p in held_out), None) for record in unit]
        for unit in units
    ]
    tied = {n: side for n, unit in enumerate(units) if (side := inherited.side_of(unit))}
    placed = tied | dict.fromkeys(_needed_in_training(units, homes, tied, inherited), "train")

    lines: dict[str, list[int]] = defaultdict(list)
    for number, own in enumerate(homes):
        votes = Counter(filter(None, own)) if any(own) else None
        if number in tied:
            continue
        if votes is None or votes.total() <= sizes[number] / 2 or number in placed:
            lines["mixed" if votes else "ordinary"].append(number)
        elif (side := votes.most_common(1)[0][0]) == ANY_SIDE:
            lines[ANY_SIDE].append(number)
        else:
            placed[number] = side
    for kind, line in lines.items():
        room = inf if kind == ANY_SIDE else share * sum(sizes[number] for number in line)
        placed.update(_from_both_ends([n for n in line if n not in placed], sizes, sides, room))

    records = []
    for number, unit in enumerate(units):
        side = placed.get(number, "train")
        for record, home in zip(unit, homes[number], strict=True):
            fits = home in (None, side) or (home == ANY_SIDE and side != "train")
            own_side = inherited.kept.get(record.path, side if fits else UNUSED)
            records.append(replace(record, split=own_side))
    return records
