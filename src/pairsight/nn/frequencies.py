"""How common each pair is likely to be, judged by the training images' counts."""

import torch
from torch import Tensor

_ROUNDS = 50


def log_frequencies(counts: Tensor) -> Tensor:
    """Turn (A, O) counts into three (A, O) tables of logarithms.

    The first takes a missing pair to be rare, and multiplies the two concepts' totals. The second
    takes it to be unobserved, and fits a product to the seen pairs alone. The third is how far a
    seen pair's own count lies from that product.
    """
    rows, columns, seen = counts.sum(1), counts.sum(0), (counts > 0).to(counts)
    independent = (rows + 1)[:, None] * (columns + 1) / counts.sum()
    usual = counts.sum() / seen.sum()
    attributes, objects = torch.ones_like(rows), usual * torch.ones_like(columns)
    # Each concept gets one more, small, pair, which steadies those seen in only one or two.
    for _ in range(_ROUNDS):
        attributes = (rows + usual / 10) / (seen @ objects + usual)
        objects = (columns + usual / 10) / (attributes @ seen + attributes.mean())
    fitted = attributes[:, None] * objects
    return torch.stack(
        [independent.log(), fitted.log(), seen * ((counts + 1) / (fitted + 1)).log()]
    )
