"""Filtering unlikely pairs out of the open world, as CompCos and CSP do.

A rejected pair is removed from the candidates. CSP's release multiplies its score by zero instead,
which lets it beat any negative score.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.inference.scoring import PrototypeBank
from pairsight.methods.interface import Embeddings
from pairsight.metrics.curves import summarise
from pairsight.metrics.leaders import Leaders

THRESHOLDS = 50


def _nearest_seen(vectors: Tensor, seen: Tensor) -> Tensor:
    """For each row of the mask `seen`, give every column its best cosine with the row's marked."""
    unit = normalize(vectors, dim=1)
    cosines = unit @ unit.T
    nothing = torch.full((len(vectors),), -1.0)
    return torch.stack([cosines[row].amax(0) if row.any() else nothing for row in seen])


def feasibility_scores(attributes: Tensor, objects: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Score each pair of the open world by how like a seen pair it is. Seen pairs get +inf."""
    seen = torch.zeros(len(attributes), len(objects), dtype=torch.bool)
    seen[tuple(torch.from_numpy(vocabulary.seen_pairs).T)] = True
    scores = (_nearest_seen(objects, seen) + _nearest_seen(attributes, seen.T).T) / 2
    return scores.masked_fill(seen, torch.inf).flatten()


def choose_threshold(
    bank: PrototypeBank, vocabulary: Vocabulary, images: Embeddings, labels: Indices, scores: Tensor
) -> float:
    """Return the lowest of 50 thresholds with the best AUC. `bank` holds the open world.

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
    return float(thresholds[int(np.argmax(areas[::-1]))])
