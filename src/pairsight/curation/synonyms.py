"""Finding two labels of one column that may mean the same."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pairsight.core.vocabulary import label_key

_ENOUGH_PHOTOS = 8
_CLOSE_SPELLING, _SLIP_OF_THE_KEYS = 0.75, 0.8
_HARDLY_APART, _NOT_APART = 0.8, 0.62
"""Areas under the ROC curve, at which 0.5 is a guess."""
_SHARED = 0.6
_MOST_SPELT = 3000


@dataclass(frozen=True)
class Synonyms:
    """Two names in a column, and why they look like one."""

    column: str
    names: tuple[str, str]
    reason: str


def _letters(name: str) -> str:
    return "".join(re.findall(r"\d+(?:\.\d+)?|[^\W\d_]|[+#]", label_key(name)))


def _spelt_alike(names: Sequence[str]) -> Iterator[tuple[int, int, float]]:
    """Yield two places and their likeness, which is 1 for a plural or other punctuation."""
    keys = [_letters(name) for name in names[:_MOST_SPELT]]
    numbers = [re.findall(r"\d+", key) for key in keys]
    for i, key in enumerate(keys):
        matcher = difflib.SequenceMatcher(b=key)
        for j in (j for j in range(i) if numbers[i] == numbers[j] and key):
            short, long = sorted((key, keys[j]), key=len)
            matcher.set_seq1(keys[j])
            if long == short or (len(short) > 2 and long in (f"{short}s", f"{short}es")):
                yield j, i, 1.0
            elif matcher.quick_ratio() >= _CLOSE_SPELLING <= matcher.ratio():
                yield j, i, matcher.ratio()


def find_synonyms(
    column: str, names: Sequence[str], probabilities: np.ndarray, marked: NDArray[np.bool_]
) -> list[Synonyms]:
    """Judge by spelling, and by (N, A) out-of-fold probabilities beside the labels' marks."""
    from scipy.stats import rankdata

    counts = marked.sum(0)

    def apart(a: int, b: int) -> float | None:
        """Return how well the model tells the two labels' photos apart, if there are enough."""
        rows = marked[:, a] != marked[:, b]
        is_first = marked[rows, a]
        if min(first := int(is_first.sum()), second := int((~is_first).sum())) < _ENOUGH_PHOTOS:
            return None
        logs = np.log(probabilities[rows][:, [a, b]].clip(1e-30))
        ranks = rankdata(logs[:, 0] - logs[:, 1])
        return float(ranks[is_first].sum() - first * (first + 1) / 2) / (first * second)

    reasons = {}
    means = marked.T.astype(np.float32) @ probabilities / counts.clip(1)[:, None]
    shared = means + means.diagonal()[:, None] >= _SHARED
    for a, b in np.argwhere(np.triu(shared & shared.T, 1)).tolist():
        if (area := apart(a, b)) is not None and area < _NOT_APART:
            reasons[a, b] = "the model cannot tell their photos apart"
    for a, b, likeness in _spelt_alike(names):
        if likeness == 1:
            reasons[a, b] = "they differ only in punctuation or a plural"
        elif (area := apart(a, b)) is not None and area < _HARDLY_APART:
            reasons[a, b] = "they are spelt alike, and their photos look alike"
        elif area is None and likeness >= _SLIP_OF_THE_KEYS:
            rare, usual = sorted((a, b), key=lambda place: counts[place])
            if means[rare].argmax() in (rare, usual):
                reasons[a, b] = "they are spelt alike, and one is rare"
    return [Synonyms(column, (names[a], names[b]), why) for (a, b), why in sorted(reasons.items())]
