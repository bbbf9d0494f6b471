"""Ridge regression from features at length 1 to a 0 or 1 for each label."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from pairsight.nn.products import Products, ridge_solutions

_PENALTY = 0.5
_FARTHEST = 6.0
_EMPHASIS = 3.0


class Ridge(nn.Module):
    """Takes standardised features batch by batch, and is then solved in closed form."""

    emphasis: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, width: int, labels: int, emphasised: slice | None) -> None:
        """`emphasised` marks a dual encoder's own feature, which says most about words."""
        super().__init__()
        emphasis = torch.ones(width)
        emphasis[emphasised or slice(0)] = _EMPHASIS
        self.register_buffer("emphasis", emphasis, persistent=False)
        self.register_buffer("weight", torch.zeros(labels, width))
        self.register_buffer("bias", torch.zeros(labels))
        self._sums: list[Tensor] = []
        self._products = Products()

    def _points(self, features: Tensor) -> Tensor:
        return normalize(features.clamp(-_FARTHEST, _FARTHEST) * self.emphasis, dim=1)

    def add(self, features: Tensor, labels: Tensor) -> None:
        """Count in a batch with its (B,) labels."""
        points, targets = self._points(features), one_hot(labels, len(self.bias)).float()
        self._products.add(points)
        sums = [points.T @ targets, points.sum(0), targets.sum(0)]
        self._sums = [own.add_(old) for own, old in zip(sums, self._sums, strict=False)] or sums

    def solve(self) -> None:
        """Fit to all that was added, and forget it."""
        (cross, total, counts), products = self._sums, self._products.total()
        self._sums, self._products = [], Products()
        self.bias = counts / counts.sum().clamp_min(1)
        centred = cross - total[:, None] * self.bias
        self.weight = next(ridge_solutions(products, centred.T, [_PENALTY])).contiguous()

    def forward(self, features: Tensor) -> Tensor:
        """Return (B, labels) scores, which are near 1 for a label that is there."""
        return self._points(features) @ self.weight.T + self.bias
