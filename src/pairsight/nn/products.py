"""Sums of rows' outer products, held as the rows themselves while those are few.

With 800 photos of 7,800 features, that makes a solve some fifty times cheaper.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

FEW = 0.6
"""Of the width. From there on, the square matrix is the cheaper."""


@dataclass(frozen=True)
class FewRows:
    """Stands for the (D, D) matrix `rows.T @ rows`."""

    rows: Tensor

    def __len__(self) -> int:
        return self.rows.shape[1]

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.rows.T @ (self.rows @ other)


Square = Tensor | FewRows


class Products:
    """Takes (B, D) batches."""

    def __init__(self) -> None:
        self._rows: list[Tensor] = []
        self._square: Tensor | None = None

    def add(self, rows: Tensor) -> None:
        """Count in a batch."""
        self._rows.append(rows)
        if self._square is None and sum(map(len, self._rows)) > FEW * rows.shape[1]:
            self._square = rows.new_zeros(rows.shape[1], rows.shape[1])
        while self._square is not None and self._rows:
            batch = self._rows.pop(0)
            self._square.addmm_(batch.T, batch)

    def total(self) -> Square:
        """Return the sum so far."""
        return FewRows(torch.cat(self._rows)) if self._square is None else self._square


def ridge_solutions(
    square: Square, targets: Tensor, ridges: Sequence[float], less: Tensor | None = None
) -> Iterator[Tensor]:
    """For each ridge, yield the (K, D) W with W (square - less.T less + ridge I) = targets."""
    less = targets[:0] if less is None else less
    if isinstance(square, Tensor):
        for ridge in ridges:
            steadied = torch.addmm(square, less.T, less, alpha=-1)
            steadied.diagonal().add_(ridge)
            yield torch.cholesky_solve(targets.T, torch.linalg.cholesky(steadied)).T
        return
    # Woodbury's identity, in which `less` counts as rows of the opposite sign.
    rows = torch.cat([square.rows, less])
    signs = 1 - 2.0 * (torch.arange(len(rows), device=rows.device) >= len(square.rows))
    gram, products = (rows @ rows.T).double(), (rows @ targets.T).double()
    for ridge in ridges:
        shares = torch.linalg.solve(gram + (ridge * signs).diag(), products)
        yield (targets - shares.T.to(rows) @ rows) / ridge
