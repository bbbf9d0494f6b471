"""Fitting the weights of a method's terms on validation data. The method never sees the labels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings, Mixing
from pairsight.metrics import Metrics
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.training.divergence import REMEDY, DivergedError, finite_metrics
from pairsight.training.selection import selection_score

_MOST_IMAGES = 5000
_RIVALS = 64
_PULL, _PULL_IMAGES = 0.2, 15.0
"""The penalty on leaving the start is `_PULL + _PULL_IMAGES / images`. Its first part stays with
any number of images, because they show only a few unseen pairs."""
_BALANCE = 1 / 3
"""An image of a pair with n images weighs n ** -_BALANCE. At 0, a few large pairs decide the fit,
and it learns to give up the rare ones."""
_TOLERANCE = 0.5
"""An image's loss is (1 - p ** t) / t in place of -log p. It is bounded, so that mislabelled images
cannot turn down a part that is usually right and sometimes far too sure."""


@dataclass(frozen=True)
class ChosenMix:
    """The weights that validation data chose, and its figures with them."""

    name: str
    weights: dict[str, float]
    metrics: Metrics


def _contests(
    bank: PrototypeBank, images: Embeddings, true: Tensor, seen: Tensor, mixing: Mixing
) -> tuple[Tensor, Tensor]:
    """Return (N, K, T) terms and (N, K) columns: each image's true pair, then its main rivals."""
    mix, parts = bank.method.mix, []
    mix.copy_(mixing.start)
    for rows, block in bank.rows(images):
        scores, picked = block.cpu(), [true[rows, None]]
        for side in (seen.nonzero()[:, 0], (~seen).nonzero()[:, 0]):
            picked.append(side[scores[:, side].topk(min(_RIVALS, len(side))).indices])
        parts.append(torch.cat(picked, 1))
    columns, terms = torch.cat(parts), []
    # The score is linear in the mix, so a single 1 in it gives one term.
    for unit in torch.eye(len(mix)):
        mix.copy_(unit)
        blocks = [block.cpu().gather(1, columns[rows]) for rows, block in bank.rows(images)]
        terms.append(torch.cat(blocks))
    return torch.stack(terms, 2), columns


def _likeliest(terms: Tensor, columns: Tensor, seen: Tensor, mixing: Mixing) -> Tensor:
    """Maximise the true pairs' likelihood. The scale and the bias are left to calibration."""
    terms, unseen = (terms - terms[:, :1]).double(), ~seen[columns]
    repeated = columns == columns[:, :1]
    repeated[:, 0] = False
    change = torch.zeros(len(mixing.start), dtype=torch.float64, requires_grad=True)
    log_scale, bias = (torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in (-0.7, 0))
    optimiser = torch.optim.LBFGS(
        [change, log_scale, bias], max_iter=60, line_search_fn="strong_wolfe"
    )
    shares = columns[:, 0].bincount()[columns[:, 0]].double() ** -_BALANCE
    pull = _PULL + _PULL_IMAGES / len(terms)

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = log_scale.exp() * (terms @ (mixing.start + change * mixing.free)) + bias * unseen
        logits = logits.masked_fill(repeated, -torch.inf)
        losses = cross_entropy(logits, columns.new_zeros(len(logits)), reduction="none")
        losses = (1 - (-_TOLERANCE * losses).exp()) / _TOLERANCE
        total = losses @ shares / shares.sum() + pull * change.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return (mixing.start + change.detach() * mixing.free).float()


def fit_mix(
    bank: PrototypeBank, vocabulary: Vocabulary, images: Embeddings, labels: Indices, mixing: Mixing
) -> ChosenMix:
    """Set the method's `mix` to the fitted weights, or to a fallback that does better here."""
    seen = torch.from_numpy(vocabulary.is_seen(bank.pairs))
    true = torch.from_numpy(vocabulary.positions(labels, bank.pairs))
    options = {"the starting mix": mixing.start}
    # With one kind of image, the fit would give the other kind up.
    if len(np.unique(vocabulary.is_seen(labels))) == 2:
        sample = slice(_MOST_IMAGES)
        terms, columns = _contests(bank, select(images, sample), true[sample], seen, mixing)
        if (fitted := _likeliest(terms, columns, seen, mixing)).isfinite().all():
            options = {"the fitted mix": fitted}
    options |= mixing.fallbacks
    results = {}
    for name, weights in options.items():
        bank.method.mix.copy_(weights)
        if (metrics := finite_metrics(bank, vocabulary, images, labels)) is not None:
            results[name] = metrics
    if not results:
        raise DivergedError(f"Training failed: no mix of its terms gives finite scores. {REMEDY}")
    best = max(results, key=lambda name: selection_score(results[name]))
    bank.method.mix.copy_(options[best])
    return ChosenMix(
        best, dict(zip(mixing.terms, options[best].tolist(), strict=True)), results[best]
    )
