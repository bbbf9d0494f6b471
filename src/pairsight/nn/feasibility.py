"""How plausible an unseen pair is, by its likeness to seen ones (Mancini et al., CVPR 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.nn.concepts import pair_mask


def _nearest_seen(vectors: Tensor, seen: Tensor) -> Tensor:
    """For each row of the mask `seen`, give every column its best cosine with the row's marked."""
    unit = normalize(vectors, dim=1)
    cosines = unit @ unit.T
    nothing = vectors.new_full((len(vectors),), -1.0)
    return torch.stack([cosines[row].amax(0) if row.any() else nothing for row in seen])


def feasibility_scores(attributes: Tensor, objects: Tensor, seen_pairs: Tensor) -> Tensor:
    """Score each pair of the open world, from (A, D) and (O, D) vectors. Seen pairs get +inf."""
    seen = pair_mask(seen_pairs, len(attributes), len(objects))
    scores = (_nearest_seen(objects, seen) + _nearest_seen(attributes, seen.T).T) / 2
    return scores.masked_fill(seen, torch.inf).flatten()


class FeasibilityMargins(nn.Module):
    """A cross-entropy over the open world that goes easier on the plausible unseen pairs."""

    pairs: Tensor
    seen_pairs: Tensor
    scores: Tensor
    epoch: Tensor

    def __init__(self, pairs: Tensor, seen_pairs: Tensor, margin: float, ramp_epochs: int) -> None:
        super().__init__()
        self.margin, self.ramp_epochs = margin, ramp_epochs
        self.objects = int(pairs[-1, 1]) + 1
        self.register_buffer("pairs", pairs, persistent=False)
        self.register_buffer("seen_pairs", seen_pairs, persistent=False)
        seen = pair_mask(seen_pairs, len(pairs) // self.objects, self.objects).flatten()
        self.register_buffer("scores", torch.zeros(len(pairs)).masked_fill(seen, torch.inf))
        self.register_buffer("epoch", torch.tensor(0))

    @torch.no_grad()
    def refresh(self, attributes: Tensor, objects: Tensor, epoch: int) -> None:
        """Measure feasibility from the model's own vectors, once it has trained for an epoch."""
        self.epoch.fill_(epoch)
        if epoch:
            self.scores.copy_(feasibility_scores(attributes, objects, self.seen_pairs))

    def loss(self, cosines: Tensor, scale: float, attributes: Tensor, objects: Tensor) -> Tensor:
        """Classify (B, A * O) cosines. In the first epoch the unseen pairs play no part."""
        ramp = min(int(self.epoch) / self.ramp_epochs, 1)
        margins = (
            self.margin * ramp * self.scores if self.epoch else torch.full_like(self.scores, 10)
        )
        logits = scale * (cosines - margins.masked_fill(self.scores.isinf(), 0))
        return cross_entropy(logits, attributes * self.objects + objects)
