"""Dropping patches from a transformer's (B, N, D) tokens. The class tokens, in front, all stay."""

import torch
from torch import Tensor


def keep_patches(hidden: Tensor, class_tokens: int, patches: Tensor) -> Tensor:
    """Keep the patches at (B, K) places."""
    places = (class_tokens + patches)[..., None].expand(-1, -1, hidden.shape[2])
    return torch.cat([hidden[:, :class_tokens], hidden.gather(1, places)], 1)


def keep_at_random(hidden: Tensor, class_tokens: int, fraction: float) -> Tensor:
    """Keep a share of each image's patches."""
    count = hidden.shape[1] - class_tokens
    order = torch.rand(len(hidden), count, device=hidden.device).argsort(1)
    return keep_patches(hidden, class_tokens, order[:, : max(round(count * fraction), 1)])
