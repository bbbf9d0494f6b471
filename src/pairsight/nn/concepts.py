"""Tables of concept vectors, and the ways in which methods combine attributes with objects."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.core.layout import BLANK


class ConceptTables(nn.Module):
    """One vector per attribute, and one per object."""

    def __init__(self, attributes: Tensor, objects: Tensor, *, trained: bool = True) -> None:
        super().__init__()
        self.attributes = nn.Parameter(attributes, trained)
        self.objects = nn.Parameter(objects, trained)

    def forward(self, pairs: Tensor) -> Tensor:
        """Return (P, 2 D): each pair's attribute vector beside its object vector."""
        parts = (
            self.attributes.index_select(0, pairs[:, 0]),
            self.objects.index_select(0, pairs[:, 1]),
        )
        return torch.cat(parts, 1)

    def units(self) -> dict[str, Tensor]:
        """Return the "attribute" and "object" tables, with rows of length 1."""
        return {"attribute": normalize(self.attributes), "object": normalize(self.objects)}


def by_pair(attributes: Tensor, objects: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Spread (B, A) and (B, O) values over the columns of a block of pairs."""
    images = attributes.shape[0]
    return (
        attributes.gather(1, pairs[:, 0].expand(images, -1)),
        objects.gather(1, pairs[:, 1].expand(images, -1)),
    )


def _whole_rows(pairs: Tensor, objects: int) -> slice | None:
    """If the pairs are whole rows of the (A, O) grid, in order, return those rows."""
    # Only for scoring on a CPU: an export cannot branch on values, and a GPU would wait for them.
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not pairs.is_cpu:
        return None
    if not len(pairs) or len(pairs) % objects:
        return None
    first = int(pairs[0, 0])
    codes = (pairs[:, 0] - first) * objects + pairs[:, 1]
    in_order = torch.equal(codes, torch.arange(len(pairs)))
    return slice(first, first + len(pairs) // objects) if in_order else None


def sum_by_pair(attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    """Add the two results of `by_pair`. The open world is spared the look-ups."""
    if (rows := _whole_rows(pairs, objects.shape[1])) is None:
        return torch.add(*by_pair(attributes, objects, pairs))
    scores = attributes.new_empty(len(attributes), len(pairs))
    grid = scores.unflatten(1, (-1, objects.shape[1]))
    torch.add(attributes[:, rows, None], objects[:, None], out=grid)
    return scores


def add_products(scores: Tensor, attributes: Tensor, objects: Tensor, pairs: Tensor) -> Tensor:
    """Add the product of the two results of `by_pair` to `scores`, in place."""
    if (rows := _whole_rows(pairs, objects.shape[1])) is None:
        return scores.addcmul_(*by_pair(attributes, objects, pairs))
    grid = scores.unflatten(1, (-1, objects.shape[1]))
    grid.addcmul_(attributes[:, rows, None], objects[:, None])
    return scores


def other_labels(labels: Tensor, count: int) -> Tensor:
    """For each label, draw one of the other `count - 1` evenly."""
    return (labels + 1 + torch.randint_like(labels, max(count - 1, 1))) % count


def squared_distances(points: Tensor, prototypes: Tensor) -> Tensor:
    """Return (B, P) squared Euclidean distances, through one matrix product."""
    lengths = points.square().sum(1, keepdim=True) + prototypes.square().sum(1)
    return torch.addmm(lengths, points, prototypes.T, alpha=-2)


def pair_mask(pairs: Tensor, attributes: int, objects: int) -> Tensor:
    """Mark some pairs in an (A, O) grid."""
    mask = torch.zeros(attributes, objects, dtype=torch.bool, device=pairs.device)
    mask[pairs[:, 0], pairs[:, 1]] = True
    return mask


def pair_places(pairs: Tensor, attributes: int, objects: int) -> Tensor:
    """Return an (A, O) grid of each pair's position in a list, with BLANK for those not in it."""
    places = pairs.new_full((attributes, objects), BLANK)
    places[pairs[:, 0], pairs[:, 1]] = torch.arange(len(pairs), device=pairs.device)
    return places
