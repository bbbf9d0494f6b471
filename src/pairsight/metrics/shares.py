"""A weighted share of right answers, with an interval that allows for clusters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pairsight.core.vocabulary import Indices

_Z = 1.96


@dataclass(frozen=True)
class Interval:
    """A figure and its 95% interval, in percent."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0f}% ({self.low:.0f} to {self.high:.0f})"


def share_interval(
    correct: NDArray[np.bool_], weights: NDArray[np.float64], clusters: Indices
) -> Interval:
    """Return Wilson's interval, for as many independent answers as these are worth.

    >>> str(share_interval(np.arange(100) < 80, np.ones(100), np.arange(100)))
    '80% (71 to 87)'
    """
    kept = weights > 0
    correct, weights = correct[kept], weights[kept] / weights.sum()
    share, places = (
        min(float(weights @ correct), 1.0),
        np.unique(clusters[kept], return_inverse=True)[1],
    )
    variance = (np.bincount(places, weights * (correct - share)) ** 2).sum()
    worth = 1 / (weights**2).sum()
    if correct.all() or not correct.any() or not places.any():
        worth = 1 / (np.bincount(places, weights) ** 2).sum()
    elif variance > 0:
        count = places.max() + 1
        worth = min(worth, share * (1 - share) / variance * (count - 1) / count)
    pull = _Z**2 / worth
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = np.clip([centre - reach, centre + reach], [0, share], [share, 1]).tolist()
    return Interval(100 * share, 100 * low, 100 * high)
