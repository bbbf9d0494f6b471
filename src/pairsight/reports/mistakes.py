"""Where a model is right and wrong: by pair, by confidence and photo by photo."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from pairsight.data.dataset import Record
from pairsight.model.assessment import Assessment
from pairsight.reports.gallery import Strip, Thumbnail, thumbnail

GRID_SIDE = 40
_THRESHOLDS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95)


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


def pair_grid(assessment: Assessment, training: list[Record]) -> PairGrid:
    """Count each pair's training photos, and measure its accuracy where it was tested."""
    vocabulary = assessment.run.vocabulary
    trained = Counter(pair for record in training for pair in record.pairs())
    names = list(map(vocabulary.names, assessment.labels))
    tested = Counter(names)
    right = Counter(name for name, ok in zip(names, assessment.answers.correct, strict=True) if ok)
    seen = set(map(vocabulary.names, vocabulary.seen))

    def commonest(all_names: tuple[str, ...], part: int) -> list[str]:
        counts = Counter(pair[part] for pair in (trained + tested).elements())
        return sorted(sorted(all_names, key=lambda name: -counts[name])[:GRID_SIDE])

    def cell(*pair: str) -> Cell:
        key = pair[0], pair[1]
        accuracy = 100 * right[key] / tested[key] if tested[key] else None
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


def label_suspects(assessment: Assessment, count: int = 12) -> list[Thumbnail]:
    """Return the photos whose label the model doubts most, while being sure of another."""
    answers, records = assessment.answers, assessment.data.records
    doubt = answers.confidence - answers.label_probability
    return [
        thumbnail(
            records[image],
            f"labelled {' '.join(records[image].pair)}; the model says "
            f"{' '.join(assessment.run.vocabulary.names(answers.pairs[image]))} "
            f"({answers.confidence[image]:.0%})",
        )
        for image in np.argsort(-doubt)[:count]
        if not answers.correct[image]
    ]
