"""Finding photos that are resaved or resized copies of each other, from their sketches."""

import numpy as np
from numpy.typing import NDArray

from pairsight.core.vocabulary import Indices

# Compression changes a photo more where its contrast is high, and distinct photos then differ more.
_RMS_PER_CONTRAST, _LEAST_RMS, _MOST_RMS = 0.04, 2.0, 3.0
_NEAREST = 4
_BLOCK = 4096
Sketches = NDArray[np.uint8]
"""(N, 12, 12, 3)."""


def _coarse(sketches: Sketches) -> NDArray[np.float32]:
    return sketches.reshape(-1, 3, 4, 3, 4, 3).mean((2, 4), dtype=np.float32).reshape(-1, 27)


def _matches(queries: Sketches, among: Sketches, count: int) -> Indices:
    """Return (M, 2) places of a query and a copy of it, in order and nearest first."""
    from scipy.spatial import KDTree

    if not len(queries) or not len(among):
        return np.zeros((0, 2), dtype=np.int64)
    # Averaging never increases the RMS difference, so the coarse search bounds the fine one.
    reach, tree = _MOST_RMS * np.sqrt(27), KDTree(_coarse(among))
    _, nearest = tree.query(_coarse(queries), k=count, distance_upper_bound=reach, eps=0.5)
    rows, ranks = np.nonzero(nearest < len(among))
    pairs = np.stack([rows, nearest[rows, ranks]], 1)
    close = np.zeros(len(pairs), dtype=bool)
    for start in range(0, len(pairs), _BLOCK):
        first, second = pairs[start : start + _BLOCK].T
        one, other = queries[first].astype(np.float32), among[second].astype(np.float32)
        contrast = (one + other).std((1, 2)).mean(1) / 2
        allowed = (_RMS_PER_CONTRAST * contrast).clip(_LEAST_RMS, _MOST_RMS)
        close[start : start + _BLOCK] = ((one - other) ** 2).mean((1, 2, 3)) < allowed**2
    return pairs[close]


def originals(queries: Sketches, among: Sketches) -> Indices:
    """Return, for each query, the place of a sketch that it is a copy of, or -1."""
    pairs, found = _matches(queries, among, _NEAREST), np.full(len(queries), -1)
    rows, first = np.unique(pairs[:, 0], return_index=True)
    found[rows] = pairs[first, 1]
    return found


def copy_pairs(sketches: Sketches) -> Indices:
    """Return (M, 2) places of sketches that are copies of each other, the lower first."""
    pairs = np.sort(_matches(sketches, sketches, _NEAREST + 1), 1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)
