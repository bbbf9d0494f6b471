"""Fitting the weights of a method's terms on validation data. The method never sees the labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pairsight.core.layout import ColumnLabels
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings, Mixing
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.contests import Contests, pick_contests
from pairsight.training.divergence import REMEDY, DivergedError, finite_metrics
from pairsight.training.selection import Figures, selection_score

_MOST_IMAGES = 5000
_MOST_OPEN_SCORES = 50_000_000
_RETREATS = (0.5, 0.75, 0.9)
_ENOUGH_TO_TIE = 100
"""On so many images, mixes tie because both name them all. The fit then has nothing to go by, and
leaves the further terms at their start, so the simpler mix is the safer."""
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
    metrics: Figures


@dataclass(frozen=True)
class _Evidence:
    """Contests, with each candidate's terms."""

    contests: Contests
    terms: Tensor
    """(C, K, T), less the first candidate's."""

    def loss(self, weights: Tensor, log_scale: Tensor, bias: Tensor) -> Tensor:
        contests, true = self.contests, self.contests.columns[:, 0]
        losses = contests.losses(log_scale.exp() * (self.terms @ weights) + bias * contests.unseen)
        losses = (1 - (-_TOLERANCE * losses).exp()) / _TOLERANCE
        shares = true.bincount()[true].double() ** -_BALANCE
        return losses @ shares / shares.sum()


def _evidence(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    images: Embeddings,
    labels: ColumnLabels,
    start: Tensor,
) -> _Evidence:
    mix, each = bank.method.mix, []
    mix.copy_(start)
    contests = pick_contests(bank, vocabulary, images, labels, _RIVALS)
    # The score is linear in the mix, so a single 1 in it gives one term.
    for unit in torch.eye(len(mix)):
        mix.copy_(unit)
        each.append(contests.scores(bank.rows(images)))
    terms = torch.stack(each, 2)
    return _Evidence(contests, (terms - terms[:, :1]).double())


def _likeliest(worlds: list[_Evidence], mixing: Mixing) -> Tensor:
    """Maximise the true pairs' likelihood. The scale and the bias are left to calibration."""
    change = torch.zeros(len(mixing.start), dtype=torch.float64, requires_grad=True)
    log_scales, biases = (
        torch.full((len(worlds),), v, dtype=torch.float64, requires_grad=True) for v in (-0.7, 0.0)
    )
    optimiser = torch.optim.LBFGS(
        [change, log_scales, biases], max_iter=60, line_search_fn="strong_wolfe"
    )
    pull = _PULL + _PULL_IMAGES / len(worlds[0].terms)

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights = mixing.start + change * mixing.free
        losses = [w.loss(weights, log_scales[i], biases[i]) for i, w in enumerate(worlds)]
        total = torch.stack(losses).mean() + pull * change.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return (mixing.start + change.detach() * mixing.free).float()


def _fitted(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    images: Embeddings,
    labels: ColumnLabels,
    mixing: Mixing,
) -> Tensor:
    def contests(bank: PrototypeBank, count: int) -> _Evidence:
        sample = slice(min(count, _MOST_IMAGES))
        return _evidence(bank, vocabulary, select(images, sample), labels[sample], mixing.start)

    worlds = [contests(bank, len(labels))]
    if mixing.open_world and len(every := vocabulary.all_pairs()) > len(bank.pairs):
        worlds.append(contests(PrototypeBank(bank.method, every), _MOST_OPEN_SCORES // len(every)))
    return _likeliest(worlds, mixing)


def fit_mix(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    images: Embeddings,
    labels: Indices | ColumnLabels,
    mixing: Mixing,
    judge: Callable[[], Figures | None] | None = None,
) -> ChosenMix:
    """Set the method's `mix` to the fitted weights, or to a fallback that does better here.

    `labels` are (B, 2) pairs, which the AUC judges, or labels of any form with their own `judge`.
    """
    one_kind = False
    if not isinstance(labels, ColumnLabels):
        judge = partial(finite_metrics, bank, vocabulary, images, labels)
        one_kind = len(np.unique(vocabulary.is_seen(labels))) < 2
        labels = ColumnLabels.of_pairs(labels)
    assert judge is not None

    def tried(options: dict[str, Tensor]) -> Iterator[ChosenMix]:
        for name, weights in options.items():
            bank.method.mix.copy_(weights)
            if (metrics := judge()) is not None:
                named = dict(zip(mixing.terms, weights.tolist(), strict=True))
                yield ChosenMix(name, named, metrics)

    def fitted(own: Mixing) -> Tensor:
        # With one kind of image, the fit would give the other kind, and so the AUC, up.
        if one_kind:
            return own.start
        weights = _fitted(bank, vocabulary, images, labels, own)
        return weights if weights.isfinite().all() else own.start

    first = fitted(mixing)
    name = "the starting mix" if first is mixing.start else "the fitted mix"
    options = {name: first, **{k: fitted(v) for k, v in mixing.simpler.items()}, **mixing.fallbacks}
    scored = list(tried(options))
    best = max(scored, key=lambda mix: selection_score(mix.metrics), default=None)
    if best is None:
        raise DivergedError(f"Training failed: no mix of its terms gives finite scores. {REMEDY}")
    equals = [
        mix for mix in scored if selection_score(mix.metrics) == selection_score(best.metrics)
    ]
    simpler = [mix for mix in equals if mix.name in mixing.simpler]
    if simpler and best.name == name and len(labels) >= _ENOUGH_TO_TIE:
        best = simpler[0]
    elif mixing.open_world and best.name != name:
        # A fallback knows less of the open world, so a step toward it is enough if it does as well.
        target = options[best.name] * first.abs().sum() / options[best.name].abs().sum()
        steps = {
            f"{name}, {s:.0%} of the way to {best.name}": first.lerp(target, s) for s in _RETREATS
        }
        floor = selection_score(best.metrics)
        best = next((mix for mix in tried(steps) if selection_score(mix.metrics) >= floor), best)
    bank.method.mix.copy_(torch.tensor([*best.weights.values()]))
    return best
