"""Learning how to weigh the clues to a new word, by treating each old word in turn as new."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

from pairsight.nn.new_words import NewWords, word_clues
from pairsight.scoring.field_fitting import minimised

_START = (0.5, 0.2, 0.0, 1.0, 0.0, -3.0)
"""The clues' weights and the offset, which hold where validation images say little."""
_PULL = 4.0
_MOST_TRIALS, _DRAWS = 100, 3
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
    joint: Tensor | None
    names: Tensor
    """As `NewWords.names`."""
    old: Tensor
    """(N, K) log-probabilities of the old words."""
    shown: Tensor
    """(N, K) marks each image's labels."""
    examples: list[Tensor]
    """The features of each new word's examples, which may be none."""

    def text(self) -> Tensor:
        """Return the (N, W + K) logits of the names."""
        if self.joint is None:
            return self.features.new_zeros(len(self.features), len(self.names))
        return normalize(self.joint, dim=1) @ self.names.T


def _weights(half: Half, likeness: Likeness, shots: int) -> Tensor:
    """Fit the weights and the offset for a word that comes with so many examples."""
    text, count = half.text()[:, len(half.examples) :], half.old.shape[1]
    text, random = text - text.mean(0), np.random.default_rng(0)
    usable = np.flatnonzero(half.shown.sum(0).numpy() > shots) if count > 1 else np.array([], int)
    clues, targets = [], []
    for word in np.tile(random.permutation(usable)[:_MOST_TRIALS], _DRAWS if shots else 1):
        rows, rest = half.shown.any(1), torch.arange(count) != word
        similar = torch.zeros(len(text), 1)
        if shots:
            drawn = random.choice(np.flatnonzero(half.shown[:, word].numpy()), shots, replace=False)
            direction, centre = likeness.toward(half.features[drawn])
            similar, rows[drawn] = (half.features @ direction - centre)[:, None], False
        old = half.old[:, rest].log_softmax(1)
        clues.append(word_clues(text[:, word, None], text[:, rest], similar, old)[rows, 0])
        targets.append(half.shown[rows, word])
    start = torch.tensor(_START, dtype=torch.float64)
    if not clues:
        return start.float()
    given, wanted = torch.cat(clues).double(), torch.cat(targets).double()

    def loss(change: Tensor) -> Tensor:
        logits = given @ (start + change)[:-1] + (start + change)[-1]
        total = binary_cross_entropy_with_logits(logits, wanted, reduction="sum")
        return (
            total / (_DRAWS if shots else 1)
            + _PULL * change[:-1].square().sum()
            + change[-1] ** 2 / 8
        )

    return (start + minimised(loss, len(start))).float()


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
    tensors = {"names": half.names, "usual": half.text().mean(0), "directions": directions}
    return NewWords(
        tensors | {"centres": centres, "weights": weights[:, :-1], "offsets": weights[:, -1]}
    )
