"""Sums over labelled features, from which closed-form classifiers are solved."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pairsight.nn.products import FewRows, Products, Square

_SMALLEST_SPREAD = 0.01
"""As a share of the mean spread, so that a constant feature cannot blow up."""


class Moments:
    """Takes batches of (B, D) features. Concepts are the A attributes, then the O objects."""

    def __init__(self, attributes: int, objects: int, origin: Tensor) -> None:
        """`origin` is any point near the mean. Summing around it avoids cancellation."""
        self.attributes, self._origin = attributes, origin
        self.counts = origin.new_zeros(attributes, objects)
        self._sums = origin.new_zeros(attributes + objects, len(origin))
        self._products = Products()

    def add(self, features: Tensor, labels: Tensor) -> None:
        """Count in a batch with its (B, 2) labels."""
        points = features - self._origin
        attributes, objects = (
            one_hot(labels[:, k], count).to(points) for k, count in enumerate(self.counts.shape)
        )
        self.counts.addmm_(attributes.T, objects)
        self._sums.addmm_(torch.cat([attributes, objects], 1).T, points)
        self._products.add(points)

    def standardised(self) -> tuple[Tensor, Tensor, Square, Tensor]:
        """Return the mean and spread and, in those units, the covariance and each concept's sum."""
        total = self.counts.sum()
        shift = self._sums[: self.attributes].sum(0) / total
        if isinstance(products := self._products.total(), FewRows):
            values = (products.rows - shift) / total.sqrt()
            spread = values.norm(dim=0)
        else:
            values = torch.addr(products / total, shift, shift, alpha=-1)
            spread = values.diagonal().clamp_min(0).sqrt()
        spread = spread.clamp_min(_SMALLEST_SPREAD * spread.mean() + 1e-8)
        members = torch.cat([self.counts.sum(1), self.counts.sum(0)])
        sums = (self._sums - members[:, None] * shift) / spread
        values.div_(spread)
        covariance = (
            FewRows(values) if isinstance(products, FewRows) else values.div_(spread[:, None])
        )
        return self._origin + shift, spread, covariance, sums
