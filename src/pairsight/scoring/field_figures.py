"""How well each field is named: plain accuracy or, for lists, mean average precision."""

from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from pairsight.core.layout import BLANK, ColumnLabels, Layout
from pairsight.core.vocabulary import Vocabulary
from pairsight.metrics import mean_average_precision
from pairsight.scoring.fields import Fields

Flags = NDArray[np.bool_]


class Figure(TypedDict):
    """In percent, or None where the images cannot give it."""

    value: float | None
    chance: float | None
    """Of always naming the commonest value or, for lists, of random scores."""
    images: int


class FieldFigures(TypedDict):
    """One field's figure on all images that have its label, and on those of each kind of pair."""

    measure: Literal["accuracy", "mAP"]
    all: Figure
    seen: Figure
    unseen: Figure


def _figure(probabilities: np.ndarray, marked: Flags, several: bool) -> Figure:
    if not len(marked):
        return Figure(value=None, chance=None, images=0)
    if several:
        found = mean_average_precision(probabilities, marked)
        return Figure(value=found.mean, chance=found.chance, images=len(marked))
    right = np.take_along_axis(marked, probabilities.argmax(1)[:, None], 1)
    chance = 100 * float(marked.mean(0).max())
    return Figure(value=100 * float(right.mean()), chance=chance, images=len(marked))


def _figures(
    probabilities: np.ndarray, marked: Flags, several: bool, seen: Flags, unseen: Flags
) -> FieldFigures:
    def on(rows: Flags) -> Figure:
        return _figure(probabilities[rows], marked[rows], several)

    measure: Literal["accuracy", "mAP"] = "mAP" if several else "accuracy"
    return FieldFigures(
        measure=measure, all=on(marked.sum(1) > 0), seen=on(seen), unseen=on(unseen)
    )


def _sides(labels: ColumnLabels, vocabulary: Vocabulary) -> tuple[Flags, Flags]:
    """Mark the photos that have a whole pair, and those that have an unseen one."""
    photos, pairs = labels.cases()
    whole = (pairs != BLANK).all(1)
    photos, unseen = photos[whole], ~vocabulary.is_seen(pairs[whole])
    return np.isin(np.arange(len(labels)), photos), np.isin(np.arange(len(labels)), photos[unseen])


def field_figures(
    fields: Fields,
    labels: Sequence[ColumnLabels],
    layout: Layout,
    vocabularies: Sequence[Vocabulary],
) -> dict[str, FieldFigures]:
    """Measure each column, and then the object. A photo is unseen if any of its pairs is."""
    sides = [_sides(own, vocabulary) for own, vocabulary in zip(labels, vocabularies, strict=True)]
    figures = {}
    for number, (column, (paired, unseen)) in enumerate(zip(layout.columns, sides, strict=True)):
        own = fields.attributes[number].numpy()
        marked = labels[number].mask(own.shape[1])
        figures[column.name] = _figures(own, marked, column.several, paired & ~unseen, unseen)
    paired, unseen = np.any(sides, axis=0)
    marked = labels[0].objects[:, None] == np.arange(fields.objects.shape[1])
    figures[layout.object] = _figures(
        fields.objects.numpy(), marked, False, paired & ~unseen, unseen
    )
    return figures
