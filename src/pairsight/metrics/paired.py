"""The difference between two models' accuracies on the same images."""

import numpy as np
from numpy.typing import NDArray

from pairsight.core.vocabulary import Indices
from pairsight.metrics.shares import Interval


def paired_difference(
    first: NDArray[np.bool_], second: NDArray[np.bool_], clusters: Indices
) -> Interval:
    """Return the second accuracy less the first, in points. A cluster's answers may go together.

    As in Agresti and Min's interval, half a cluster is added to each of the four outcomes, so that
    a few images on which the models agree do not pass for certainty.

    >>> images = np.arange(200)
    >>> str(paired_difference(images < 100, images < 120, images))
    '10% (6 to 14)'
    """
    from scipy.stats import t

    gains, places = second.astype(float) - first, np.unique(clusters, return_inverse=True)[1]
    sums, sizes = np.bincount(places, gains), np.bincount(places)
    count, usual, value = len(sizes), sizes.mean(), float(gains.mean())
    if count < 2:
        return Interval(100 * value, -100.0, 100.0)
    total = len(gains) + 2 * usual
    centre = gains.sum() / total
    added = usual**2 * ((np.array([-1, 0, 0, 1]) - centre) ** 2).sum() / 2
    spread = np.sqrt((((sums - sizes * centre) ** 2).sum() + added) * count / (count - 1)) / total
    reach = t.ppf(0.975, count - 1) * spread
    low, high = np.clip([centre - reach, centre + reach], [-1, value], [value, 1]).tolist()
    return Interval(100 * value, 100 * low, 100 * high)
