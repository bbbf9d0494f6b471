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
        sample = pixels[:, ::_STEP, ::_STEP].float() * ((bins - 1) / 255)
        down, across = (
            torch.linspace(-1, 1, side, device=pixels.device).square() for side in sample.shape[1:3]
        )
        weights = (-2 * (down[:, None] + across)).exp().reshape(-1, 1)
        centres = torch.arange(bins, device=pixels.device)
        shares = (1 - (sample.flatten(1, 2)[..., None] - centres).abs()).clamp_min(0)
        red, green, blue = shares.unbind(2)
        red_green = (red[..., None] * green[:, :, None]).flatten(2)
        return (red_green.transpose(1, 2) @ (blue * weights / weights.sum())).flatten(1).sqrt()
