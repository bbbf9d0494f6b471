"""A Gaussian for every pair, seen or not, solved in closed form."""

import torch
from torch import Tensor, nn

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

    def solve(self, counts: Tensor, sums: Tensor, covariance: Tensor) -> None:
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
        # The covariance of what the means leave unexplained.
        explained = (means.T / total).float() @ (shrunk @ means + _MEAN_SHRINKAGE * means).float()
        residual, means = covariance - explained, means.float()
        for number, ridge in enumerate(self.ridges):
            # A sample covariance errs by about sqrt(D / N), so the ridge follows that.
            steadied = residual.clone()
            steadied.diagonal().add_(ridge * (width / total).sqrt())
            weight = torch.cholesky_solve(means.T, torch.linalg.cholesky(steadied)).T
            self.weight[number] = weight
            self.bias[number] = -(weight * means).sum(1) / 2
            self.overlap[number] = -weight[:split] @ means[split:].T

    def forward(self, centred: Tensor) -> Tensor:
        """Return (B, R, A + O) evidence."""
        return (centred @ self.weight.flatten(0, 1).T).unflatten(1, self.bias.shape) + self.bias
