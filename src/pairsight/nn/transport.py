"""Optimal transport: the plans that move given masses between two sets with the most gain."""

import numpy as np
import torch
from torch import Tensor

_ROUNDS = 50
_SHARPNESS = 40.0
"""Gains are spread over this range before they are exponentiated, which float32 can still hold."""


@torch.no_grad()
def sinkhorn_plans(gains: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Return nearly the best (B, N, M) plans for (B, N) and (B, M) masses with equal totals."""
    # A constant in a row or a column changes no plan, and without them the range is smaller.
    gains = gains - gains.amax(2, keepdim=True)
    gains = gains - gains.amax(1, keepdim=True)
    kernel = (_SHARPNESS * gains / gains.amin((1, 2), keepdim=True).abs().clamp_min(1e-12)).exp()
    columns = torch.ones_like(targets)
    for _ in range(_ROUNDS):
        rows = sources / (kernel * columns[:, None]).sum(2)
        columns = targets / (kernel * rows[..., None]).sum(1)
    return rows[..., None] * kernel * columns[:, None]


@torch.no_grad()
def exact_plans(gains: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """Like `sinkhorn_plans`, by one linear programme for each plan, on the CPU."""
    from scipy import optimize, sparse

    if not all(values.isfinite().all() for values in (gains, sources, targets)):
        return torch.full_like(gains, torch.nan)  # The loop skips such a step.
    _, rows, columns = gains.shape
    row_sums = sparse.kron(sparse.eye(rows), np.ones((1, columns)))
    column_sums = sparse.kron(np.ones((1, rows)), sparse.eye(columns))
    # The last sum follows from the others, and rounding could make it contradict them.
    sums = sparse.vstack([row_sums, column_sums]).tocsr()[:-1]
    masses = torch.cat([sources, targets], 1)[:, :-1].cpu().numpy()
    costs = -gains.flatten(1).cpu().numpy()
    plans = [optimize.linprog(c, A_eq=sums, b_eq=m).x for c, m in zip(costs, masses, strict=True)]
    return torch.from_numpy(np.stack(plans)).to(gains).view_as(gains)
