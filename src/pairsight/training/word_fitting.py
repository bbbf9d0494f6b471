"""Learning how to weigh the clues to a new word, by treating each old word in turn as new."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pairsight.nn.new_words import NewWords, word_clues
from pairsight.scoring.field_fitting import minimised

_START = (0.9, 0.75, 1.0, -1.5)
"""The clues' weights and the offset, which hold where validation images say little."""
_PULL = 4.0
_DRAWS, _MOST_CLUES = 3, 1_000_000
_DAMPED_DIRECTIONS, _DAMPING = 128, 4.0


class Likeness:
    """Directions toward examples, in which the features' strongest variations count for less."""

    def __init__(self, features: Tensor) -> None:
        self._mean = features.mean(0)
        self._spread = features.std(0, correction=0)
        self._spread = self._spread.clamp_min(0.1 * self._spread.mean() + 1e-8)
        self._points = (features - self._mean) / self._spread
        _, values, axes = torch.linalg.svd(self._points, full_matrices=False)
        # The weaker directions are mostly these images' own noise, which others do not share.
        count = min(_DAMPED_DIRECTIONS, len(features) // 4)
        variances = values[:count].square() / len(features)
        self._axes, self._damping = axes[:count], variances / (variances + _DAMPING)

    def toward(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        """Return a direction and a centre that give ordinary images a mean of 0 and spread of 1."""
        shift = (examples.mean(0) - self._mean) / self._spread
        shift = shift - (self._damping * (self._axes @ shift)) @ self._axes
        direction = shift / (self._points @ shift).std(correction=0).clamp_min(1e-6) / self._spread
        return direction, direction @ self._mean


@dataclass(frozen=True)
class Half:
    """What N held-out images show of one column's attributes, or of the objects."""

    features: Tensor
    old: Tensor
    """(N, K, P) log-probabilities of the old words' pairs."""
    text: Tensor
    """(N, K, P) logits of those pairs' prompts."""
    shown: Tensor
    """(N, K) marks each image's labels."""
    partners: Tensor
    """(N, P), likewise."""
    examples: list[Tensor]
    """The features of each new word's examples, which may be none."""


def _weights(half: Half, likeness: Likeness, shots: int) -> Tensor:
    """Fit the weights and the offset for a word that comes with so many examples."""
    images, count, partners = half.old.shape
    random, draws = np.random.default_rng(0), _DRAWS if shots else 1
    usable = random.permutation(np.flatnonzero((half.shown.sum(0).numpy() > shots) & (count > 1)))
    trials = np.tile(usable, draws)[: max(_MOST_CLUES // (images * partners), 10)]
    possible = half.partners | ~half.partners.any(1, keepdim=True)
    clues, truths = [], []
    for word in trials:
        rows, rest = half.shown.any(1), torch.arange(count) != word
        similar = torch.zeros(images, 1)
        if shots:
            drawn = random.choice(np.flatnonzero(half.shown[:, word].numpy()), shots, replace=False)
            direction, centre = likeness.toward(half.features[drawn])
            similar, rows[drawn] = (half.features @ direction - centre)[:, None], False
        others = half.old[:, rest].logsumexp(1).log_softmax(1)
        found = word_clues(others, half.text[:, word, None], half.text[:, rest], similar)
        clues.append(found[rows, 0])
        # The first place stands for all the old pairs together.
        has = half.shown[:, word, None]
        truths.append(torch.cat([~has, has & possible], 1)[rows])
    start = torch.tensor(_START)
    if not clues:
        return start
    given, untrue = torch.cat(clues), ~torch.cat(truths)

    def loss(change: Tensor) -> Tensor:
        weights = start + change.float()
        logits = pad(given @ weights[:-1] + weights[-1], (1, 0))
        losses = logits.logsumexp(1) - logits.masked_fill(untrue, -torch.inf).logsumexp(1)
        prior = _PULL * change[:-1].square().sum() + change[-1] ** 2 / 8
        return (losses.double().sum() / max(len(trials) / len(usable), 1) + prior) / images

    return start + minimised(loss, len(start)).float()


def fit_words(half: Half, likeness: Likeness) -> NewWords:
    """Return the new words, each taken to be as common as an old word is on average."""
    directions = torch.zeros(len(half.examples), half.features.shape[1])
    centres, fitted, rows = torch.zeros(len(half.examples)), {}, []
    # Half of the old words that were seen at all must have images left to be tried on.
    counts = half.shown.sum(0)
    most = max(int(counts[counts > 0].median()) // 2, 1) if counts.any() else 1
    for word, examples in enumerate(half.examples):
        if shots := min(len(examples), most):
            directions[word], centres[word] = likeness.toward(examples)
        if shots not in fitted:
            fitted[shots] = _weights(half, likeness, shots)
        rows.append(fitted[shots])
    weights = torch.stack(rows)
    tensors = {"directions": directions, "centres": centres}
    return NewWords(tensors | {"weights": weights[:, :-1], "offsets": weights[:, -1]})
