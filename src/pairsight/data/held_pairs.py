"""Choosing the whole pairs that training will not see."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import compress

from pairsight.data.dataset import Record
from pairsight.data.graphs import on_a_cycle
from pairsight.data.lots import Lots

OBJECT = -1
ANY_SIDE = "either"
_ENOUGH_IMAGES = 4
Concept = tuple[int, str]
"""An attribute column's number, or `OBJECT`, and a name."""
Pair = tuple[int, str, str]
"""An attribute column's number, one of its values, and an object."""
_Kind = tuple[tuple[Pair, ...], tuple[Concept, ...]]
"""What records with the same labels share."""


def pairs_of(record: Record) -> tuple[Pair, ...]:
    """Return a record's whole pairs, in every column."""
    return tuple((k, *pair) for k in range(len(record.values)) for pair in record.pairs(k))


def concepts_of(record: Record) -> tuple[Concept, ...]:
    """Return every label that a record has."""
    values = [(k, value) for k, cell in enumerate(record.values) for value in cell]
    return tuple(values + [(OBJECT, record.object)] * bool(record.object))


def _halves(pair: Pair) -> tuple[Concept, Concept]:
    return (pair[0], pair[1]), (OBJECT, pair[2])


class _Training:
    """What is left to train on. Holding a pair out takes its images' other labels with it."""

    def __init__(self, kinds: Counter[_Kind]) -> None:
        self._kinds = kinds.copy()
        self._holders: dict[Pair, list[_Kind]] = defaultdict(list)
        self.pairs: Counter[Pair] = Counter()
        self.images: Counter[Concept] = Counter()
        for kind, count in kinds.items():
            self.pairs.update(dict.fromkeys(kind[0], count))
            self.images.update(dict.fromkeys(kind[1], count))
            for pair in kind[0]:
                self._holders[pair].append(kind)
        self.partners = Counter(concept for pair in self.pairs for concept in _halves(pair))
        self._at_first = self.images.copy()

    def cost(self, pair: Pair) -> Counter[Concept]:
        """Count the images that each label would lose with this pair."""
        lost: Counter[Concept] = Counter()
        for kind in self._holders[pair]:
            lost.update(dict.fromkeys(kind[1], self._kinds[kind]))
        return +lost

    def can_spare(self, pair: Pair, partners: int, share: float) -> bool:
        """Whether its halves are in that many pairs, and each label keeps that share of images."""
        if not self.pairs[pair] or min(self.partners[half] for half in _halves(pair)) < partners:
            return False
        return all(
            self.images[concept] - lost >= max(share * self._at_first[concept], 1)
            for concept, lost in self.cost(pair).items()
        )

    def hold_out(self, pair: Pair) -> None:
        self.images.subtract(self.cost(pair))
        for kind in self._holders[pair]:
            count = self._kinds.pop(kind, 0)
            for other in kind[0] if count else ():
                self.pairs[other] -= count
                if not self.pairs[other]:
                    del self.pairs[other]
                    self.partners.subtract(_halves(other))

    def implied(self) -> set[Pair]:
        """Return the pairs whose attribute a chain of the other pairs links to their object."""
        listed = list(self.pairs)
        return set(compress(listed, on_a_cycle([_halves(pair) for pair in listed])))


def count_kinds(records: Iterable[Record]) -> Counter[_Kind]:
    """Count the records that have each combination of labels."""
    return Counter((pairs_of(record), concepts_of(record)) for record in records)


def _in_turn(pairs: list[Pair], counts: Counter[Pair]) -> list[Pair]:
    """Reorder the pairs so that the columns take turns, with the very small pairs last."""
    turns: Counter[tuple[bool, int]] = Counter()
    places = {}
    for pair in pairs:
        queue = counts[pair] < _ENOUGH_IMAGES, pair[0]
        turns[queue] += 1
        places[pair] = queue[0], turns[queue], pair[0]
    return sorted(pairs, key=places.__getitem__)


def choose_pairs(
    kinds: Counter[_Kind],
    sides: list[str],
    share: float,
    lots: Lots,
    earlier: Mapping[Pair, str],
    barred: Collection[Pair],
) -> dict[Pair, str]:
    """Give a side to some pairs, such that every label stays in training.

    The sides take turns from the two ends of the pairs' order, so that other rows change the choice
    only where the taking stops. The `earlier` ones keep their sides, and `barred` ones get none.
    """
    left = _Training(kinds)
    counts = left.pairs.copy()
    # With several pairs an image, the images run out before the pairs do, so they get no slack.
    slack = 1.5 if all(len(pairs) < 2 for pairs, _ in kinds) else 1.0
    budget = slack * share * sum(n for (pairs, _), n in kinds.items() if pairs)
    largest = budget * len(sides) / max(len({pair[0] for pair in counts}), 1)
    chosen: dict[Pair, str] = {}
    images: Counter[str] = Counter()

    def hold_out(pair: Pair, side: str) -> None:
        chosen[pair] = side
        images[side] += left.pairs[pair]
        left.hold_out(pair)

    for pair, side in sorted(earlier.items()):
        if not left.pairs[pair] or left.can_spare(pair, partners=1, share=0):
            hold_out(pair, side)
    line = sorted((p for p in counts if p not in earlier and p not in barred), key=lots)
    ends = [_in_turn(end, counts) for end in (line, line[::-1])]
    turns = [turn for row in zip(*ends, strict=True) for turn in zip(row, sides, strict=False)]

    wanted = {side: max(round(share * len(line)), side not in chosen.values()) for side in sides}
    for pair, side in turns:
        fits = wanted[side] and left.pairs[pair] <= min(budget - images[side], largest)
        if fits and left.can_spare(pair, partners=3, share=0.5):
            hold_out(pair, side)
            wanted[side] -= 1

    # That leaves each label well covered. A side that it left empty takes what a tiny set allows.
    implied: set[Pair] | None = None
    for pair, _ in turns:
        if not (empty := [side for side in sides if not images[side]]):
            break
        if not left.can_spare(pair, partners=2, share=0):
            continue
        # Pairs that share nothing cannot teach which of their two labels is which.
        if chosen and pair not in (implied := left.implied() if implied is None else implied):
            continue
        hold_out(pair, empty[0])
        implied = None
    new = [pair for pair in chosen if pair not in earlier]
    if new and not earlier and not all(images[side] for side in sides):
        chosen |= dict(zip(new, sides if len(new) > 1 else [ANY_SIDE], strict=False))
    return chosen
