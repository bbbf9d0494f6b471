"""Where a model is right and wrong: by pair, by confidence and photo by photo."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.stats import binomtest

from pairsight.core.vocabulary import NamedPair
from pairsight.data.dataset import Record
from pairsight.model.assessment import Assessment
from pairsight.reports.gallery import Strip, thumbnail

GRID_SIDE = 40
_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95)


@cache
def _interval(right: int, tested: int) -> tuple[float, float]:
    """Return Wilson's 95% interval, in percent."""
    low, high = binomtest(right, tested).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


@dataclass(frozen=True)
class Cell:
    """One pair of the grid."""

    seen: bool
    trained: int
    tested: int
    accuracy: float | None


@dataclass(frozen=True)
class PairGrid:
    """The commonest attributes against the commonest objects."""

    objects: list[str]
    rows: list[tuple[str, list[Cell]]]
    is_cut: bool


@dataclass(frozen=True)
class WeakPair:
    """A pair with at least one photo named wrongly."""

    pair: NamedPair
    right: int
    tested: int
    taken_for: NamedPair

    @property
    def interval(self) -> tuple[float, float]:
        """The accuracies, in percent, that its photos leave plausible."""
        return _interval(self.right, self.tested)


def answers_by_pair(assessment: Assessment) -> dict[NamedPair, Counter[NamedPair]]:
    """Count what the photos of each tested pair were called."""
    names = assessment.run.vocabulary.names
    called: dict[NamedPair, Counter[NamedPair]] = defaultdict(Counter)
    for label, answer in zip(assessment.labels, assessment.answers.pairs, strict=True):
        called[names(label)][names(answer)] += 1
    return dict(called)


def weak_pairs(called: dict[NamedPair, Counter[NamedPair]]) -> list[WeakPair]:
    """Rank the pairs with mistakes by the top of their interval, so that 2 of 20 leads 0 of 1."""
    weak = []
    for pair, answers in called.items():
        if wrong := [answer for answer, _ in answers.most_common(2) if answer != pair]:
            weak.append(WeakPair(pair, answers[pair], answers.total(), wrong[0]))
    return sorted(weak, key=lambda own: (own.interval[1], own.pair))


def pair_grid(assessment: Assessment, training: list[Record]) -> PairGrid:
    """Count each pair's training photos, and measure its accuracy where it was tested."""
    vocabulary, called = assessment.network.vocabulary, answers_by_pair(assessment)
    trained = Counter(pair for record in training for pair in record.pairs())
    tested = Counter({pair: answers.total() for pair, answers in called.items()})
    seen = set(map(vocabulary.names, vocabulary.seen))

    def commonest(all_names: tuple[str, ...], part: int) -> list[str]:
        counts = Counter(pair[part] for pair in (trained + tested).elements())
        return sorted(sorted(all_names, key=lambda name: -counts[name])[:GRID_SIDE])

    def cell(*pair: str) -> Cell:
        key = pair[0], pair[1]
        accuracy = 100 * called[key][key] / tested[key] if tested[key] else None
        return Cell(key in seen, trained[key], tested[key], accuracy)

    attributes, objects = commonest(vocabulary.attributes, 0), commonest(vocabulary.objects, 1)
    is_cut = max(len(vocabulary.attributes), len(vocabulary.objects)) > GRID_SIDE
    return PairGrid(objects, [(a, [cell(a, o) for o in objects]) for a in attributes], is_cut)


def thresholds(assessment: Assessment) -> list[tuple[float, float, float | None]]:
    """Return (minimum probability, percent answered, percent of those right)."""
    answers, rows = assessment.answers, []
    for minimum in _THRESHOLDS:
        answered = answers.confidence >= minimum
        accuracy = 100 * float(answers.correct[answered].mean()) if answered.any() else None
        rows.append((minimum, 100 * float(answered.mean()), accuracy))
    return rows


def confusions(assessment: Assessment, count: int = 6) -> list[Strip]:
    """Return the commonest mistakes, each with a few of its photos."""
    names, answers = assessment.run.vocabulary.names, assessment.answers
    mistakes = defaultdict(list)
    for image in np.flatnonzero(~answers.correct):
        key = " ".join(names(assessment.labels[image])), " ".join(names(answers.pairs[image]))
        mistakes[key].append(assessment.data.records[image])
    return [
        Strip(
            f"{truth} taken for {answer}: {len(records)} photo{'s' * (len(records) > 1)}",
            [thumbnail(record) for record in records[:4]],
        )
        for (truth, answer), records in sorted(mistakes.items(), key=lambda m: -len(m[1]))[:count]
    ]
