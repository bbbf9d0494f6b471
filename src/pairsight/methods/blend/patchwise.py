"""The blend's evidence that one patch shows both the attribute and the object."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pairsight.core.layout import BLANK
from pairsight.methods.blend.language import names_fit
from pairsight.nn.pair_prompts import PairPrompts

MOST_CONCEPTS = 400
"""Every pair has a value for every image, and every concept one for every patch."""
_TEXT_SHARE = 0.5
"""Of the dual encoder's own scale, which was learned for whole photos."""


def in_one_patch(attributes: Tensor, objects: Tensor) -> Tensor:
    """Return (B, A, O): the log-sum-exp over N patches of (B, N, A) plus (B, N, O) logits."""
    tops = [logits.detach().amax(1, keepdim=True) for logits in (attributes, objects)]
    # As a product of matrices, no (B, N, A, O) array is needed.
    sums = (attributes - tops[0]).exp().transpose(1, 2) @ (objects - tops[1]).exp()
    return sums.clamp_min(1e-30).log() + tops[0].transpose(1, 2) + tops[1]


class Patchwise(nn.Module):
    """Each patch gives each word a logit, and a pair counts where its two words meet.

    Pooled features cannot tell a red shirt and a blue hat from a blue shirt and a red hat.
    A word's vector is its text vector, where there is one, plus a trained correction.
    """

    mean: Tensor
    spread: Tensor
    start: Tensor
    usual: Tensor

    def __init__(self, width: int, sizes: tuple[int, int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.corrections = nn.Parameter(torch.zeros(sum(sizes), width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("start", torch.zeros(sum(sizes), width))
        self.register_buffer("usual", torch.zeros(sizes))

    def measure(self, tokens: Tensor) -> None:
        """Scale the corrections, so that they meet centred tokens of about length 1."""
        spread, mean = torch.std_mean(tokens, (0, 1), correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(spread.clamp_min(0.01 * spread.mean() + 1e-8) * len(spread) ** 0.5)

    def start_from(
        self, text: PairPrompts, place: Callable[[Tensor], Tensor], tokens: Tensor, labels: Tensor
    ) -> None:
        """Take each half's text vectors, if its names fit these images and their (B, 2) labels.

        `place` is the linear map from tokens to the joint space.
        """
        length = place(tokens[:, ::4]).norm(dim=2).mean().clamp_min(1e-6)
        to_tokens = place(torch.eye(len(self.mean), device=tokens.device)).T
        halves = []
        for words, own in zip((text.attributes, text.objects), labels.T, strict=True):
            vectors = _TEXT_SHARE * text.logit[0] / length * (words - words.mean(0)) @ to_tokens
            logits = (tokens @ vectors.T).logsumexp(1)[own != BLANK]
            halves.append(vectors * names_fit(logits, own[own != BLANK]))
        self.start.copy_(torch.cat(halves))
        # Some words please a patch of every photo.
        self.usual.copy_(self._table(tokens).mean(0))

    def _table(self, tokens: Tensor) -> Tensor:
        vectors = self.start + self.corrections / self.spread
        return in_one_patch(*(tokens @ vectors.T - vectors @ self.mean).split(self.sizes, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        """Return (B, A, O) evidence from (B, N, D) tokens."""
        return self._table(tokens) - self.usual
