"""Telling a photo's subject from a plain backdrop, whose patches a transformer can do without."""

import torch
from torch import Tensor

_CLEARLY_DIFFERENT = 64
"""Summed over the channels. The cap lets a pale subject count as much as a dark one."""


def patch_contrast(pixels: Tensor, side: int) -> Tensor:
    """Turn (B, H, W, 3) bytes into (B, N): how far each patch is from the border's median colour.

    The sums are whole numbers, so that every device and an exported model rank the patches alike.
    """
    rows, columns = pixels.shape[1] // side, pixels.shape[2] // side
    values = pixels.int()
    border = torch.cat([values[:, 0], values[:, -1], values[:, :, 0], values[:, :, -1]], 1)
    median = border.topk(border.shape[1] // 2, dim=1).values[:, -1]
    covered = values[:, : rows * side, : columns * side]
    distance = (covered - median[:, None, None]).abs().sum(3, dtype=torch.int32)
    patches = distance.clamp_max(_CLEARLY_DIFFERENT).reshape(-1, rows, side, columns, side)
    return patches.sum((2, 4)).flatten(1)


def subject_patches(pixels: Tensor, side: int, count: int) -> Tensor:
    """Return the (B, count) places of the patches least like the backdrop. Ties go to the first."""
    contrast = patch_contrast(pixels, side)
    places = torch.arange(contrast.shape[1], device=pixels.device)
    return (contrast * len(places) - places).topk(count).indices


def subject_share(pixels: Tensor, side: int, count: int) -> Tensor:
    """Return the (B,) share of each photo's contrast that lies in those patches."""
    contrast = patch_contrast(pixels, side)
    kept = contrast.topk(min(count, contrast.shape[1])).values
    return kept.sum(1) / contrast.sum(1).clamp_min(1)
