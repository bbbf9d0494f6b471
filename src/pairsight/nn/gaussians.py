"""A Gaussian for every pair, seen or not, solved in closed form."""

import torch
from torch import Tensor, nn

from pairsight.nn.products import Square, ridge_solutions

_MEAN_SHRINKAGE = 4.0
"""A concept's mean is drawn toward the overall mean as if by this many more images."""


class AdditiveGaussians(nn.Module):
    """Features of the pair (a, o) lie around m_a + m_o, with one covariance for all pairs.

    The two means are fitted together, so an attribute that training shows on few objects does not
    absorb their looks, as it does in a classifier of attributes alone. There is one model for each
    of R ridges. Up to a constant per image, a pair's log-likelihood is the attribute's evidence,
    plus the object's, plus the pair's entry in `overlap`.
    """

    weight: Tensor
    bias: Tensor
    overlap: Tensor

    def __init__(self, width: int, attributes: int, objects: int, ridges: tuple[float, ...]):
        super().__init__()
        self.ridges = ridges
        self.register_buffer("weight", torch.zeros(len(ridges), attributes + objects, width))
        self.register_buffer("bias", torch.zeros(len(ridges), attributes + objects))
        self.register_buffer("overlap", torch.zeros(len(ridges), attributes, objects))

    def solve(self, counts: Tensor, sums: Tensor, covariance: Square) -> None:
        """Fit to centred features, from (A, O) counts, (A + O, D) sums and their covariance."""
        split, total, width = len(counts), counts.sum(), len(covariance)
        design = torch.cat(
            [
                torch.cat([counts.sum(1).diag(), counts], 1),
                torch.cat([counts.T, counts.sum(0).diag()], 1),
            ]
        ).double()
        shrunk = design + _MEAN_SHRINKAGE * torch.eye(len(design))
        means = torch.linalg.solve(shrunk, sums.double())
        # What is solved for is the covariance that the means leave unexplained.
        spread = torch.linalg.cholesky(shrunk + _MEAN_SHRINKAGE * torch.eye(len(design)))
        explained, means = (spread.T @ means / total.sqrt()).float(), means.float()
        # A sample covariance errs by about sqrt(D / N), so the ridge follows that.
        ridges = [ridge * float(width / total) ** 0.5 for ridge in self.ridges]
        for number, weight in enumerate(ridge_solutions(covariance, means, ridges, explained)):
            self.weight[number] = weight
            self.bias[number] = -(weight * means).sum(1) / 2
            self.overlap[number] = -weight[:split] @ means[split:].T

    def forward(self, centred: Tensor) -> Tensor:
        """Return (B, R, A + O) evidence."""
        return (centred @ self.weight.flatten(0, 1).T).unflatten(1, self.bias.shape) + self.bias
