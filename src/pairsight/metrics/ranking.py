"""Mean average precision, for labels that list several values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pairsight.core.errors import InputError


@dataclass(frozen=True)
class AveragePrecision:
    """In percent, over the `values` that have both a positive and a negative, or else None."""

    mean: float | None
    chance: float | None
    """The mean share of positives, which is about what random scores get."""
    values: int


def _average_precision(scores: NDArray[np.float64], positive: NDArray[np.bool_]) -> float:
    """Equal scores form one step, and nothing is interpolated."""
    _, steps = np.unique(-scores, return_inverse=True)
    hits = np.bincount(steps, positive)
    return float(hits @ (hits.cumsum() / np.bincount(steps).cumsum()) / hits.sum())


def mean_average_precision(scores: Any, labels: Any) -> AveragePrecision:
    """Rank the images for each value, and average the precision at each positive.

    Args:
        scores: (B, A), higher for likelier values.
        labels: (B, A), with 1 for present and 0 for absent. Anything else is unknown, and left out.

    >>> mean_average_precision([[0.9], [0.8], [0.7], [0.6]], [[1], [-1], [0], [1]]).mean
    83.33333333333333
    """
    scores, labels = np.asarray(scores, dtype=np.float64), np.asarray(labels)
    if scores.ndim != 2 or scores.shape != labels.shape or np.isnan(scores).any():
        raise InputError("`scores` and `labels` must both be images x values, with no NaN score.")
    found = []
    for own, given in zip(scores.T, labels.T, strict=True):
        known = (given == 0) | (given == 1)
        if 0 < (positive := given[known] == 1).sum() < len(positive):
            found.append((_average_precision(own[known], positive), positive.mean()))
    if not found:
        return AveragePrecision(None, None, 0)
    mean, chance = (100 * np.mean(found, axis=0)).tolist()
    return AveragePrecision(mean, chance, len(found))
