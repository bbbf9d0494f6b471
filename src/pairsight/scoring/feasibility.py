"""Filtering unlikely pairs out of the open world, as CompCos and CSP do.

A rejected pair is removed from the candidates. CSP's release multiplies its score by zero instead,
which lets it beat any negative score. Its search may also reject many pairs that validation shows
to exist, for a chance gain there. Ours may not, unless `feasibility.least_kept` is 0.
"""

import numpy as np
import torch
from torch import Tensor

from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.metrics.curves import summarise
from pairsight.metrics.leaders import Leaders
from pairsight.scoring.bank import PrototypeBank

THRESHOLDS = 50


def choose_threshold(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    images: Embeddings,
    labels: Indices,
    scores: Tensor,
    least_kept: float = 0.0,
) -> float:
    """Return the lowest of 50 thresholds with the best AUC. `bank` holds the open world.

    Only thresholds that keep the share `least_kept` of the labels' unseen pairs compete.
    One pass suffices: it keeps each image's best pair between every two thresholds.
    """
    unseen = scores[scores.isfinite()]
    if not len(unseen):
        return -1.0
    thresholds = torch.linspace(float(unseen.min()), float(unseen.max()), THRESHOLDS)
    bands = torch.where(
        scores.isinf(), THRESHOLDS, torch.bucketize(scores, thresholds, right=True) - 1
    )
    members = [(bands == band).nonzero()[:, 0] for band in range(THRESHOLDS + 1)]
    leaders = [Leaders.empty(len(labels), 1) for _ in members]
    for rows, block in bank.rows(images):
        for columns, kept in zip(members, leaders, strict=True):
            best = Leaders.of(block[:, columns.to(block.device)], columns, 1)
            kept.scores[rows], kept.columns[rows] = best.scores, best.columns

    columns = torch.from_numpy(vocabulary.codes(labels))
    is_seen = torch.from_numpy(vocabulary.is_seen(labels))
    best_unseen, areas = Leaders.empty(len(labels), 1), []
    for band in reversed(leaders[:-1]):
        best_unseen = best_unseen.merge(band)
        areas.append(summarise(leaders[-1], best_unseen, columns, is_seen, 1).auc or 0.0)
    real = scores[columns[~is_seen].unique()]
    eligible = (real >= thresholds[:, None]).sum(1).numpy() >= least_kept * len(real)
    return float(thresholds[int(np.argmax(np.where(eligible, areas[::-1], -1)))])
