"""Choosing the whole pairs that training will not see."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import compress

import numpy as np

from pairsight.data.dataset import Record
from pairsight.data.graphs import on_a_cycle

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

    def cost(self, pair: Pair) -> Counter[Concept]:
        """Count the images that each label would lose with this pair."""
        lost: Counter[Concept] = Counter()
        for kind in self._holders[pair]:
            lost.update(dict.fromkeys(kind[1], self._kinds[kind]))
        return +lost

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


def _in_turn(counts: Counter[Pair], random: np.random.Generator) -> list[Pair]:
    """Shuffle the pairs so that the columns take turns, with the very small pairs last."""
    ordered = sorted(counts)
    shuffled = [ordered[i] for i in random.permutation(len(ordered))]
    turns: Counter[tuple[bool, int]] = Counter()
    places = {}
    for pair in shuffled:
        queue = counts[pair] < _ENOUGH_IMAGES, pair[0]
        turns[queue] += 1
        places[pair] = queue[0], turns[queue]
    return sorted(shuffled, key=places.__getitem__)


def choose_pairs(
    kinds: Counter[_Kind], sides: list[str], share: float, random: np.random.Generator
) -> dict[Pair, str]:
    """Give a side to some pairs, such that every label stays in training."""
    left = _Training(kinds)
    counts, images = left.pairs.copy(), left.images.copy()
    shuffled = _in_turn(counts, random)
    wanted = len(sides) * max(round(share * len(counts)), 1)
    # With several pairs an image, the images run out before the pairs do, so they get no slack.
    slack = 1.5 if all(len(pairs) < 2 for pairs, _ in kinds) else 1.0
    budget = slack * share * len(sides) * sum(n for (pairs, _), n in kinds.items() if pairs)
    largest = budget / max(len({pair[0] for pair in counts}), 1)

    chosen: list[Pair] = []
    implied: set[Pair] | None = None
    # The first pass leaves each concept well covered. The second takes what a tiny set allows.
    for careful in (True, False):
        for pair in shuffled:
            if len(chosen) >= (wanted if careful else len(sides)):
                break
            size, least = left.pairs[pair], 3 if careful else 2
            if not size or min(left.partners[half] for half in _halves(pair)) < least:
                continue
            if careful and size > min(budget, largest):
                continue
            after = {c: left.images[c] - lost for c, lost in left.cost(pair).items()}
            if any(count < (images[c] / 2 if careful else 1) for c, count in after.items()):
                continue
            # Pairs that share nothing cannot teach which of their two labels is which.
            if not careful and chosen:
                implied = left.implied() if implied is None else implied
                if pair not in implied:
                    continue
            chosen.append(pair)
            left.hold_out(pair)
            implied = None
            budget -= size
    if len(chosen) < len(sides):
        return dict.fromkeys(chosen, ANY_SIDE)
    # Dealing them out by size gives the sides similar numbers of images.
    chosen.sort(key=lambda pair: (pair[0], -counts[pair]))
    snake = sides + sides[::-1]
    return {pair: snake[i % len(snake)] for i, pair in enumerate(chosen)}
