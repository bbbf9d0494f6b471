"""How much the figures depend on which pairs a split happens to hold."""

import numpy as np

from pairsight.core.vocabulary import Indices
from pairsight.metrics.curves import Outcomes


def bootstrap_intervals(
    outcomes: Outcomes, labels: Indices, rounds: int = 1000, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """Return 95% intervals, resampling whole pairs: the seen ones and the unseen ones apart."""
    order = np.argsort(labels, kind="stable")
    by_pair = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    sides = [[rows for rows in by_pair if outcomes.is_seen[rows[0]] == s] for s in (True, False)]
    if not all(sides):
        return {}
    random = np.random.default_rng(seed)
    figures = []
    for _ in range(rounds):
        rows = [side[i] for side in sides for i in random.integers(len(side), size=len(side))]
        curve = outcomes[np.concatenate(rows)].standard_curve()
        figures.append(
            (curve.area, curve.seen.max(), curve.unseen.max(), curve.harmonic_mean.max())
        )
    low, high = np.percentile(figures, [2.5, 97.5], axis=0).tolist()
    names = ("auc", "best_seen", "best_unseen", "best_hm")
    return dict(zip(names, zip(low, high, strict=True), strict=True))
