"""Scaling rows to length 1, with a backward pass of four operations in place of a dozen."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize


class _UnitLength(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        scale = (
            torch.linalg.vector_norm(vectors, dim=1, keepdim=True).clamp_min_(1e-12).reciprocal_()
        )
        unit = vectors * scale
        context.save_for_backward(unit, scale)
        return unit

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        unit, scale = context.saved_tensors
        along = (gradient * unit).sum(1, keepdim=True)
        return torch.addcmul(gradient, unit, along, value=-1).mul_(scale)


def unit_length(vectors: Tensor) -> Tensor:
    """Equal to `normalize(vectors, dim=1)`."""
    return _UnitLength.apply(vectors) if vectors.requires_grad else normalize(vectors, dim=1)
