"""The odds that an image shows a word which was added after training, and none of the old ones."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize


def word_clues(text: Tensor, old_text: Tensor, likeness: Tensor, old: Tensor) -> Tensor:
    """Return (B, W, 5) clues to each of W new words.

    Args:
        text: (B, W) logits of their names, less each one's usual logit.
        old_text: (B, K), the same for the old words.
        likeness: (B, W) to each word's examples.
        old: (B, K) log-probabilities of the old words, which the trained model gives.
    """
    against_names = text - old_text.logsumexp(1, keepdim=True)
    against_answer = text - (old.exp() * old_text).sum(1, keepdim=True)
    confidence = old.amax(1, keepdim=True).expand_as(text)
    return torch.stack([against_names, against_answer, text, likeness, confidence], 2)


class NewWords(nn.Module):
    """The W new attributes of one column, or the new objects, beside K old ones."""

    names: Tensor
    """(W + K, J) text vectors times the logit's scale, the new first. J is 0 without text."""
    usual: Tensor
    directions: Tensor
    """(W, D) toward each word's examples, or 0."""
    centres: Tensor
    weights: Tensor
    """(W, 5), of the clues."""
    offsets: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("names", "usual", "directions", "centres", "weights", "offsets"):
            self.register_buffer(name, tensors[name])

    def forward(self, features: Tensor, joint: Tensor | None, old: Tensor) -> Tensor:
        """Return (B, W) log-odds. `joint` holds the features in a dual encoder's shared space."""
        text = features.new_zeros(features.shape[0], 1) - self.usual
        if joint is not None:
            text = text + normalize(joint, dim=1) @ self.names.T
        new_text, old_text = text.split([len(self.offsets), old.shape[1]], 1)
        clues = word_clues(new_text, old_text, features @ self.directions.T - self.centres, old)
        return (clues * self.weights).sum(2) + self.offsets
