"""The odds that an image shows a word which was added after training, and none of the old ones.

Shapes use W new and K old words of one half, and the P old words of the other, their partners.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def word_clues(partners: Tensor, text: Tensor, old_text: Tensor, likeness: Tensor) -> Tensor:
    """Return (B, W, P, 3) clues to each pair of a new word.

    Args:
        partners: (B, P) log-probabilities, which the trained model gives.
        text: (B, W, P) logits of the pairs' prompts, less each one's usual logit.
        old_text: (B, K, P), the same for the old words.
        likeness: (B, W) to each word's examples.
    """
    against_old = text - old_text.logsumexp(1, keepdim=True)
    clues = partners[:, None].expand_as(text), against_old, likeness[..., None].expand_as(text)
    return torch.stack(clues, 3)


class NewWords(nn.Module):
    """The new attributes of one column, or the new objects."""

    directions: Tensor
    """(W, D) toward each word's examples, or 0."""
    centres: Tensor
    weights: Tensor
    """(W, 3), of the clues."""
    offsets: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("directions", "centres", "weights", "offsets"):
            self.register_buffer(name, tensors[name])

    def forward(self, features: Tensor, partners: Tensor, text: Tensor) -> Tensor:
        """Return (B, W, P) log-odds against all the old pairs. `text` is (B, K + W, P)."""
        old_text, new_text = text.split([text.shape[1] - len(self.offsets), len(self.offsets)], 1)
        clues = word_clues(
            partners, new_text, old_text, features @ self.directions.T - self.centres
        )
        return (clues * self.weights[:, None]).sum(3) + self.offsets[:, None]


def restandardised(
    state: Mapping[str, Tensor], before: tuple[Tensor, Tensor], after: tuple[Tensor, Tensor]
) -> dict[str, Tensor]:
    """Move any `NewWords` in a state to features that have another mean and spread taken off."""
    (old_mean, old_spread), (mean, spread), moved = before, after, dict(state)
    for name in (name for name in state if name.endswith(".directions")):
        raw, centres = state[name] / old_spread, name.removesuffix("directions") + "centres"
        moved[name], moved[centres] = raw * spread, state[centres] - raw @ (mean - old_mean)
    return moved
