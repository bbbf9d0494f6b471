"""The blend's evidence from the labels' words."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.methods.interface import Embeddings
from pairsight.nn.concepts import by_pair, pair_mask
from pairsight.nn.pair_prompts import PairPrompts

TEXT_TERMS = (
    "text attribute",
    "text object",
    "text pair",
    "text usual",
    "text tuned",
    "text sense",
)
_LOGITS = ("text attribute", "text object", "text rests")
_MOST_IMAGES, _MOST_SCORES = 10_000, 20_000_000
_DECAY = 1.5
"""The precision of a Gaussian prior on the corrections, so more images earn larger ones."""
_SCALE_DECAY = 10.0
_SIGNIFICANT = 2.5
_LIKENESS_SHARPNESS, _LEAST_SENSE = 5.0, 0.04
_WEIGHT = 1.7
"""Of logits at their fitted scale, beside the blend's other parts."""
_USUAL, _TUNED, _SENSE = 0.6, 0.9, 1.0
"""As shares of `_WEIGHT`."""


def names_fit(logits: Tensor, labels: Tensor) -> bool:
    """Whether (N, C) logits favour each label's own name more than shuffled names would.

    The test counts labels, not images: any code's vector leans toward some photos by chance.
    """
    present, places, counts = labels.unique(return_inverse=True, return_counts=True)
    if (size := len(present)) < 2:
        return False
    means = logits.new_zeros(size, size).index_add_(0, places, logits[:, present]) / counts[:, None]
    means = means - means.mean(0) - means.mean(1, keepdim=True) + means.mean()
    spread = (means.square().sum() / (size - 1)).sqrt()
    # Even a perfect match of n names is only n - 1 deviations above chance.
    return bool(means.trace() > min(_SIGNIFICANT, 0.6 * (size - 1)) * spread)


def _seen_with_similar(vectors: Tensor, seen: Tensor) -> Tensor:
    """For each of C concepts, average the (C, K) mask's rows of the others that read alike."""
    if len(vectors) < 2:
        return torch.zeros_like(seen)
    unit = normalize(vectors - vectors.mean(0), dim=1)
    likeness = (_LIKENESS_SHARPNESS * unit @ unit.T).fill_diagonal_(-torch.inf).softmax(1)
    return (likeness @ seen + _LEAST_SENSE).log()


def _for_unseen_pairs(sense: Tensor, seen: Tensor) -> Tensor:
    """Keep `sense` as far as it tells the seen pairs from the rest. Those are known to exist."""
    if seen.all():
        return torch.zeros_like(sense)
    # In a catalogue where any colour goes with any garment, it tells nothing.
    gap = (sense[seen].mean() - sense[~seen].mean()) / sense.std().clamp_min(1e-6)
    return gap.clamp(0, 1) * (sense - sense[seen].mean()) * ~seen


class Language(nn.Module):
    """Six terms of the score, all solved from the prompts and one pass over the training images.

    The first three add up to the dual encoder's own logit. "usual" takes off a prompt's mean
    logit, as some prompts please every photo. "tuned" is a linear correction to each concept's
    text vector. "sense" favours an unseen pair if concepts with similar words were seen there.
    """

    trust: Tensor
    centre: Tensor
    corrections: Tensor
    tables: Tensor

    def __init__(self, text: PairPrompts) -> None:
        super().__init__()
        self.text, width = text, text.attributes.shape[1]
        # The scale that fits the training images, for each of the first three terms.
        self.register_buffer("trust", torch.zeros(3))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("corrections", torch.zeros(sum(text.sizes), width))
        self.register_buffer("tables", torch.zeros(2, *text.sizes))

    def start(self) -> Tensor:
        """Return the terms' starting weights, which are 0 if the words say nothing."""
        others = torch.tensor([_USUAL, _TUNED, _SENSE]) * bool(self.trust.any())
        return _WEIGHT * torch.cat([self.trust.cpu(), others])

    @staticmethod
    def images_needed(seen_pairs: int) -> int:
        """Bound the training images that `solve` takes."""
        return min(_MOST_IMAGES, math.ceil(_MOST_SCORES / seen_pairs))

    def solve(self, features: Tensor, labels: Tensor, seen_pairs: Tensor, places: Tensor) -> None:
        """Fit to joint-space features, their (N, 2) labels, and places among the seen pairs."""
        logits = self.text(features)
        usual = [part.mean(0, keepdim=True) for part in logits]
        centred = [part - mean for part, mean in zip(logits, usual, strict=True)]
        fits = [names_fit(centred[k], labels[:, k]) for k in (0, 1)]
        if not any(fits):
            return
        self._fit_scales(features, centred, torch.tensor([*fits, all(fits)]), seen_pairs, places)
        sizes, trust = self.text.sizes, self.trust
        every = torch.cartesian_prod(*map(torch.arange, sizes))
        joint = trust[2] * self.text.interaction(usual, every).view(sizes)
        self.tables[0] = -(trust[0] * usual[0].T + trust[1] * usual[1] + joint)
        seen = pair_mask(seen_pairs, *sizes)
        sense = fits[0] * _seen_with_similar(self.text.attributes, seen.float())
        sense += fits[1] * _seen_with_similar(self.text.objects, seen.float().T).T
        self.tables[1] = _for_unseen_pairs(sense, seen)

    @torch.enable_grad()
    def _fit_scales(
        self, features: Tensor, logits: list[Tensor], used: Tensor, pairs: Tensor, places: Tensor
    ) -> None:
        """Find the trust and the corrections that are likeliest among the seen pairs."""
        unit = normalize(features, dim=1)
        self.centre = unit.mean(0)
        radius = (unit - self.centre).norm(dim=1).mean().clamp_min(1e-6)
        points, joint = (unit - self.centre) / radius, self.text.interaction(logits, pairs)
        # With each pair's frequency given, the corrections need not learn which are common.
        frequencies = places.bincount(minlength=len(pairs)).clamp_min(1).log()
        trust = torch.ones(3, requires_grad=True)
        corrections = torch.zeros_like(self.corrections, requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [trust, corrections], max_iter=40, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            scales, tuned = trust * used, (points @ corrections.T).split(self.text.sizes, 1)
            halves = [scales[k] * logits[k] + tuned[k] for k in (0, 1)]
            scores = torch.add(*by_pair(halves[0], halves[1], pairs)) + scales[2] * joint
            # The scales are drawn toward the dual encoder's own, or a few easy images inflate them.
            prior = _DECAY * corrections.square().sum() + _SCALE_DECAY * (trust - 1).square().sum()
            total = cross_entropy(scores + frequencies, places) + prior / (2 * len(places))
            total.backward()
            return total

        optimiser.step(loss)
        self.trust = (trust.detach() * used).clamp_min(0)
        self.corrections = corrections.detach() / radius

    def forward(self, features: Tensor) -> Embeddings:
        """Return each image's evidence, from its (B, D) feature in the joint space."""
        tuned = (normalize(features, dim=1) - self.centre) @ self.corrections.T
        return dict(zip(_LOGITS, self.text(features), strict=True)) | {"text tuned": tuned}

    def effects(self, images: Embeddings, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted (B, A) and (B, O) evidence for attributes and objects alone."""
        attributes, objects = (weights[4] * images["text tuned"]).split(self.text.sizes, 1)
        return (
            attributes + weights[0] * images["text attribute"],
            objects + weights[1] * images["text object"],
        )

    def rest(self, images: Embeddings, pairs: Tensor, weights: Tensor) -> Tensor:
        """Return the weighted (B, P) evidence that `effects` leaves."""
        tables = self.tables[:, pairs[:, 0], pairs[:, 1]]
        joint = self.text.interaction([images[name] for name in _LOGITS], pairs)
        return joint.mul_(weights[2]).add_(weights[3] * tables[0] + weights[5] * tables[1])
