"""A colour histogram, which keeps what self-supervised backbones are trained to ignore."""

import torch
from torch import Tensor

_STEP = 2
"""Every second pixel each way is enough."""


def colour_histogram(pixels: Tensor, bins: int) -> Tensor:
    """Turn (B, H, W, 3) bytes into (B, bins ** 3) square roots of shares.

    A pixel is shared among its nearest bins, and counts for more near the middle of the image.
    """
    with torch.autocast(pixels.device.type, enabled=False):
        # With pixels as the last axis, every step runs over long rows.
        sample = pixels[:, ::_STEP, ::_STEP].permute(0, 3, 1, 2).contiguous()
        down, across = (
            torch.linspace(-1, 1, side, device=pixels.device).square() for side in sample.shape[2:]
        )
        weights = (-2 * (down[:, None] + across)).exp().flatten()
        levels = sample.flatten(2).float() * ((bins - 1) / 255)
        centres = torch.arange(bins, device=pixels.device)[:, None]
        red, green, blue = (1 - (levels[:, :, None] - centres).abs()).clamp_min(0).unbind(1)
        red_green = (red[:, :, None] * green[:, None]).flatten(1, 2)
        return (red_green @ (blue * (weights / weights.sum())).transpose(1, 2)).flatten(1).sqrt()
