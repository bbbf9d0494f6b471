"""From scores to probabilities: a bias for unseen pairs, and a temperature.

A model scores the pairs that it was trained on far above the others. The bias is the one at which
seen and unseen accuracy are best balanced on validation images, and the temperature then makes
the probabilities fit those images, with the seen and the unseen ones weighing the same.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pairsight.metrics.curves import Outcomes
from pairsight.metrics.leaders import Leaders

_RIVALS = 512
_BINS = 10


@dataclass(frozen=True)
class Calibration:
    """probability = softmax((logit + bias * unseen) / temperature)."""

    bias: float = 0.0
    temperature: float = 1.0
    images: int = 0
    """How many validation images it was fitted on."""

    def probabilities(self, logits: Tensor, seen: Tensor) -> Tensor:
        """Turn (B, P) logits into probabilities. `seen` masks the columns."""
        return ((logits + self.bias * ~seen) / self.temperature).softmax(1)


@dataclass(frozen=True)
class _Sample:
    """Each image's true logit, and those of its strongest seen and unseen rivals."""

    true: Tensor
    is_seen: Tensor
    seen: Tensor
    unseen: Tensor

    def loss(self, bias: float, temperature: float) -> float:
        true = self.true + bias * ~self.is_seen
        logits = torch.cat([true[:, None], self.seen, self.unseen + bias], 1) / temperature
        total = logits.logsumexp(1)
        # As in Platt scaling, n right answers justify a confidence of (n + 1) / (n + 2), not 1.
        doubt = 1 / (len(true) + 2)
        runner_up = logits[:, 1:].amax(1) if logits.shape[1] > 1 else logits[:, 0]
        runner_up = torch.where(runner_up.isfinite(), runner_up, logits[:, 0])
        losses = total - (1 - doubt) * logits[:, 0] - doubt * runner_up
        sides = [losses[self.is_seen == side] for side in (True, False)]
        return float(sum(side.mean() for side in sides if len(side)))

    def outcomes(self) -> Outcomes:
        def leaders(rivals: Tensor, own: Tensor) -> Leaders:
            true = self.true.masked_fill(~own, -torch.inf)[:, None]
            return Leaders.of(torch.cat([rivals[:, :1], true], 1), torch.tensor([0, 1]), 1)

        sides = leaders(self.seen, self.is_seen), leaders(self.unseen, ~self.is_seen)
        return Outcomes.of(*sides, torch.ones(len(self.true), dtype=torch.long), self.is_seen, 1)


def _sample(blocks: Iterable[tuple[slice, Tensor]], labels: Tensor, seen: Tensor) -> _Sample:
    def strongest(logits: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(logits, (0, 1), value=-torch.inf)
        return padded.topk(min(_RIVALS, padded.shape[1])).values

    parts = []
    for rows, block in blocks:
        logits, columns = block.cpu(), labels[rows, None]
        true = logits.gather(1, columns)[:, 0]
        logits = logits.scatter(1, columns, -torch.inf)
        parts.append((true, strongest(logits[:, seen]), strongest(logits[:, ~seen])))
    true, best_seen, best_unseen = (torch.cat(part).double() for part in zip(*parts, strict=True))
    return _Sample(true, seen[labels], best_seen, best_unseen)


def _balanced_bias(sample: _Sample, likeliest: float) -> float:
    """Of the biases whose harmonic mean is within a point of the best, take the likeliest."""
    outcomes = sample.outcomes()
    curve = outcomes.exact_curve()
    good = curve.harmonic_mean >= curve.harmonic_mean.max() - 1
    turns = np.unique(outcomes.turn[np.isfinite(outcomes.turn)])
    biases = curve.bias[good & np.isfinite(curve.bias)]
    if not len(biases) or good[np.searchsorted(turns, likeliest)]:
        return likeliest
    return float(biases[np.abs(biases - likeliest).argmin()])


def fit_calibration(
    blocks: Iterable[tuple[slice, Tensor]], labels: Tensor, seen: Tensor
) -> Calibration:
    """Fit on whole rows of logits, in which -inf marks a pair that an image cannot be."""
    from scipy.optimize import minimize_scalar

    sample = _sample(blocks, labels, seen)
    gaps = torch.cat([sample.seen, sample.unseen], 1) - sample.true[:, None]
    gaps = gaps[gaps.isfinite()]
    if not len(gaps):
        return Calibration(images=len(labels))
    scale = max(float(gaps.abs().mean()), 1e-9)

    def best_temperature(bias: float) -> float:
        search = minimize_scalar(
            lambda power: sample.loss(bias, scale * np.exp(power)),
            bounds=(-7, 3),
            options={"xatol": 1e-3},
        )
        return float(scale * np.exp(search.x))

    bias, temperature = 0.0, best_temperature(0.0)
    if 0 < int(sample.is_seen.sum()) < len(labels):
        for _ in range(3):
            search = minimize_scalar(
                lambda shift, t=temperature: sample.loss(scale * shift, t),
                bounds=(-5, 5),
                options={"xatol": 1e-4},
            )
            bias = float(scale * search.x)
            temperature = best_temperature(bias)
        bias = _balanced_bias(sample, bias)
        temperature = best_temperature(bias)
    return Calibration(bias, temperature, len(labels))


def calibration_error(confidence: np.ndarray, correct: np.ndarray, is_seen: np.ndarray) -> float:
    """Return the expected calibration error in percent, over 10 bins of the top probability.

    As in the fit, the seen and the unseen images weigh the same.
    """
    weights = 1 / np.where(is_seen, is_seen.sum(), (~is_seen).sum())
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, weights * (confidence - correct), _BINS)
    return 100 * float(np.abs(gaps).sum() / weights.sum())
