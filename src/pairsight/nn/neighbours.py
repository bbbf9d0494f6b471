"""Votes from the training images that an image most resembles."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.nn.products import Square

_SHARPNESS = 6


class Neighbours(nn.Module):
    """Keeps a short vector and the pair of each remembered image."""

    projection: Tensor
    vectors: Tensor
    pairs: Tensor

    def __init__(self, width: int, dimensions: int, places: int) -> None:
        super().__init__()
        self.places = places
        self.register_buffer("projection", torch.zeros(width, min(dimensions, width)))
        self.register_buffer("vectors", torch.zeros(1, min(dimensions, width), dtype=torch.half))
        self.register_buffer("pairs", torch.zeros(1, dtype=torch.long))

    def remember(self, covariance: Square, centred: Iterable[Tensor], pairs: Tensor) -> None:
        """Store batches of standardised features, with the place that each one votes for."""
        width, dimensions = self.projection.shape
        random = torch.Generator().manual_seed(0)
        basis = torch.randn(width, min(dimensions + 32, width), generator=random)
        # Subspace iteration: a full eigendecomposition would take longer than all the training.
        for _ in range(4):
            basis = torch.linalg.qr(covariance @ basis).Q
        variances, rotation = torch.linalg.eigh(basis.T @ (covariance @ basis))
        # Whitening keeps the object's overall shape from drowning the finer likenesses.
        scales = (variances[-dimensions:].clamp_min(0) + 1).rsqrt()
        self.projection = basis @ rotation[:, -dimensions:] * scales
        self.vectors = torch.cat([self.locate(batch) for batch in centred]).half()
        self.pairs = pairs

    def locate(self, centred: Tensor) -> Tensor:
        """Return unit vectors in the space where likeness is measured."""
        return normalize(centred @ self.projection, dim=1)

    def forward(self, centred: Tensor) -> Tensor:
        """Return (B, S): for each place, such as a seen pair, its images' summed likeness."""
        cosines = self.locate(centred) @ self.vectors.float().T
        likeness = cosines.clamp_min(0) ** _SHARPNESS
        votes = likeness.new_zeros(likeness.shape[0], self.places)
        return votes.scatter_add(1, self.pairs.expand(likeness.shape[0], -1), likeness)
