"""Learning from images of which only the attribute, or only the object, is known."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pairsight.core.layout import BLANK

_UNSEEN_SHARE = 0.1
"""Of the whole pairs' count: how much a half-labelled image is allowed to be of another pair."""


def known_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean over all the rows, to which a blank adds nothing."""
    return cross_entropy(logits, labels, ignore_index=BLANK, reduction="sum") / len(labels)


def expected_counts(whole: Tensor, attributes: Tensor, objects: Tensor) -> Tensor:
    """Share (A,) and (O,) counts of half-labelled images out over the (A, O) counts of pairs."""
    rows, columns = whole.sum(1) + attributes + 1, whole.sum(0) + objects + 1
    independent = (rows / rows.sum())[:, None] * (columns / columns.sum())
    guess = whole + (_UNSEEN_SHARE * whole.sum() + 1) * independent
    by_attribute = attributes[:, None] * guess / guess.sum(1, keepdim=True)
    return whole + by_attribute + objects * guess / guess.sum(0) + independent


def marginal_losses(attributes: Tensor, objects: Tensor, prior: Tensor, labels: Tensor) -> Tensor:
    """Return -log P(the known half), where P(a, o) is exp(logit a + logit o) * prior[a, o].

    `labels` is (B, 2), with one blank in each row.
    """
    halves = (
        attributes + (objects.softmax(1) @ prior.T).log(),
        objects + (attributes.softmax(1) @ prior).log(),
    )
    losses = [
        cross_entropy(logits, labels[:, k], ignore_index=BLANK, reduction="none")
        for k, logits in enumerate(halves)
    ]
    return losses[0] + losses[1]


def filled_in(attributes: Tensor, objects: Tensor, prior: Tensor, labels: Tensor) -> Tensor:
    """Replace each blank of (B, 2) labels by its likeliest value, given the other half."""
    guesses = (
        (attributes + prior.T[labels[:, 1]].log()).argmax(1),
        (objects + prior[labels[:, 0]].log()).argmax(1),
    )
    return torch.where(labels == BLANK, torch.stack(guesses, 1), labels)


def mean_over_known(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean cross-entropy of the rows that are not blank, or 0 if all are."""
    return known_cross_entropy(logits, labels) * (
        len(labels) / (labels != BLANK).sum().clamp_min(1)
    )
