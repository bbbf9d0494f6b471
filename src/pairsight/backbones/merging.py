"""Merging patches that are alike, so that a transformer's upper blocks have fewer to work on.

As in Token Merging (Bolya et al., ICLR 2023), a merged token is the mean of its patches, and
attention weighs it by their number. There, a token can merge only with one of the other half.
Here it can merge with any, and in two steps only, which keeps SigLIP's features closer.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_STEPS = {6 / 12: 0.7, 7 / 12: 0.6}
"""The share of tokens kept, by share of the depth. They leave 73% of the operations. Lower down,
SigLIP has not yet made a plain patch into the token that gathers the whole photo, and needs it."""
_NEVER, _ALWAYS = -2.0, 2.0
"""Beyond any cosine."""


def merge_steps(depth: int) -> dict[int, float]:
    """Return the share of the tokens that is kept after some blocks, which count from 1."""
    steps = {round(place * depth): kept for place, kept in _STEPS.items()}
    return {block: kept for block, kept in steps.items() if 0 < block < depth}


@dataclass(frozen=True)
class Tokens:
    """A block's output, in which a token may stand for several patches."""

    values: Tensor
    sizes: Tensor | None = None
    """(B, K): how many patches each one stands for."""
    owners: Tensor | None = None
    """(B, N): the token that stands for each patch."""

    @property
    def attention_bias(self) -> Tensor | None:
        """(B, 1, 1, K), to add to the attention's logits."""
        return None if self.sizes is None else self.sizes.log()[:, None, None]

    def unmerged(self) -> Tensor:
        """Return a token for each patch again, so that all pooling weighs them as before."""
        if self.owners is None:
            return self.values
        return self.values.gather(1, self.owners[..., None].expand(-1, -1, self.values.shape[2]))

    def merged(self, norm: nn.Module, share: float) -> "Tokens":
        """Keep the share least like an earlier token, as the next block's `norm` sees them."""
        with torch.autocast(self.values.device.type, enabled=False):
            values, count = self.values.float(), self.values.shape[1]
            unit, places = normalize(norm(values), dim=2), torch.arange(count, device=values.device)
            likeness = unit @ unit.transpose(1, 2)
            to_earlier = likeness.masked_fill(places[:, None] <= places, _NEVER).amax(2)
            kept = to_earlier.topk(round(share * count), largest=False).indices
            likeness = likeness.masked_fill(places[:, None] == places, _ALWAYS)
            owners = likeness.gather(2, kept[:, None].expand(-1, count, -1)).argmax(2)
            shares = (owners[:, None] == places[: kept.shape[1], None]).float()
            if self.sizes is not None:
                shares = shares * self.sizes[:, None]
            if self.owners is not None:
                owners = owners.gather(1, self.owners)
            sizes = shares.sum(2)
            return Tokens((shares / sizes[..., None]) @ values, sizes, owners)
