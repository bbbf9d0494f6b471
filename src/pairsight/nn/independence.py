"""The Hilbert-Schmidt independence criterion, which is zero for independent variables."""

import torch
from torch import Tensor

from pairsight.nn.concepts import squared_distances


def _centred(kernel: Tensor) -> Tensor:
    return kernel - kernel.mean(0) - kernel.mean(1, keepdim=True) + kernel.mean()


def conditional_hsic(first: Tensor, second: Tensor, groups: Tensor, count: int) -> Tensor:
    """Return the linear-kernel HSIC within each of `count` groups, averaged over them."""
    total = first.new_zeros(())
    for group in groups.unique():
        inside = groups == group
        if (size := int(inside.sum())) > 1:
            x, y = (values[inside] - values[inside].mean(0) for values in (first, second))
            total = total + (x.T @ y).square().sum() / (size - 1) ** 2
    return total / count


def normalised_hsic(first: Tensor, second: Tensor) -> Tensor:
    """Return the Gaussian-kernel HSIC, scaled to lie between 0 and 1."""
    kernels = []
    for values in (first, second):
        distances = squared_distances(values, values)
        bandwidth = distances.detach().median().clamp_min(0.01)
        kernels.append(_centred(torch.exp(-distances / (2 * bandwidth**2))).flatten())
    return torch.cosine_similarity(kernels[0], kernels[1], 0)
