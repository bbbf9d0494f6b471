"""What a dual encoder's text tower says of every pair, kept so that it is never needed again."""

import math
import re
from collections.abc import Sequence
from itertools import product
from typing import Annotated

import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from pairsight.core.batch import EncodedPrompts
from pairsight.nn.concepts import sum_by_pair

TEMPLATE = "a photo of a {attribute} {object}."
MOST_PROMPTS = 2500
_SLOTS = ("{attribute}", "{object}")
_SHRINKAGE = 0.25
"""In prompts. It is about the variance that is a pair's own, over the variance of a half."""
_ROUNDS = 30


def _with_both_slots(template: str) -> str:
    if not all(slot in template for slot in _SLOTS):
        raise ValueError(f"a template needs both {_SLOTS[0]} and {_SLOTS[1]}, as in {TEMPLATE!r}")
    return template


Templates = Annotated[
    tuple[Annotated[str, AfterValidator(_with_both_slots)], ...], Field(min_length=1)
]


def _filled(template: str, attribute: str, object_: str) -> str:
    # One pass, so that braces in a label stay text.
    names = dict(zip(_SLOTS, (attribute, object_), strict=True))
    return re.sub("|".join(map(re.escape, _SLOTS)), lambda slot: names[slot[0]], template)


def _even_sample(sizes: Sequence[int], count: int) -> Tensor:
    """Draw pairs in which all attributes, and all objects, are about equally common."""
    random = torch.Generator().manual_seed(0)
    sides = [
        torch.cat([torch.randperm(size, generator=random) for _ in range(math.ceil(count / size))])
        for size in sizes
    ]
    return torch.stack([side[:count] for side in sides], 1).unique(dim=0)


class PairPrompts(nn.Module):
    """Holds each pair's text vector as an attribute's vector, plus an object's, plus a rest.

    With few enough prompts, every wanted pair is read and its rest is kept, so its logit is the
    dual encoder's own. Otherwise the two halves are fitted to an even sample of pairs, and their
    sum, brought to length 1, stands for each pair.
    """

    attributes: Tensor
    objects: Tensor
    rests: Tensor
    stretch: Tensor
    logit: Tensor
    exact: Tensor
    columns: Tensor

    def __init__(
        self,
        names: tuple[list[list[str]], list[list[str]]],
        templates: Sequence[str],
        width: int,
        most_prompts: int,
        wanted: Tensor | None = None,
    ) -> None:
        """`names` has each attribute's and object's phrases. By default all pairs are wanted."""
        super().__init__()
        self._names, self._templates, self._most_prompts = names, templates, most_prompts
        self.sizes = len(names[0]), len(names[1])
        if wanted is None:
            wanted = torch.cartesian_prod(*map(torch.arange, self.sizes))
        exact = wanted if self._prompt_counts(wanted).sum() <= most_prompts else wanted[:0]
        self.is_complete = len(exact) == math.prod(self.sizes)
        # The pairs without a rest share one place after the others.
        columns = torch.full(self.sizes, len(exact))
        columns[exact[:, 0], exact[:, 1]] = torch.arange(len(exact))
        self.register_buffer("exact", exact.clone(), persistent=False)
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("attributes", torch.zeros(self.sizes[0], width))
        self.register_buffer("objects", torch.zeros(self.sizes[1], width))
        self.register_buffer("rests", torch.zeros(len(exact), width))
        self.register_buffer("stretch", torch.zeros(self.sizes))
        self.register_buffer("logit", torch.tensor([1.0, 0.0]))

    def _prompt_counts(self, pairs: Tensor) -> Tensor:
        attributes, objects = (torch.tensor([len(own) for own in side]) for side in self._names)
        return len(self._templates) * attributes[pairs[:, 0]] * objects[pairs[:, 1]]

    def _pairs_to_read(self) -> Tensor:
        exact, cover = self.exact.cpu(), _even_sample(self.sizes, max(self.sizes))
        if not len(exact):
            affordable = self._most_prompts / float(self._prompt_counts(cover).float().mean())
            return _even_sample(self.sizes, max(int(affordable), max(self.sizes)))
        known = torch.isin(cover[:, 0], exact[:, 0]) & torch.isin(cover[:, 1], exact[:, 1])
        return torch.cat([exact, cover[~known]])

    def prompts(self) -> list[str]:
        """List the prompts that `remember` needs."""
        return [
            _filled(*parts)
            for a, o in self._pairs_to_read().tolist()
            for parts in product(self._templates, self._names[0][a], self._names[1][o])
        ]

    def remember(self, encoded: EncodedPrompts) -> None:
        """Take the vectors of `prompts`. A pair's is the mean of its own, at length 1."""
        pairs = self._pairs_to_read()
        own = encoded.vectors.split(self._prompt_counts(pairs).tolist())
        vectors = normalize(torch.stack([part.mean(0) for part in own]), dim=1)
        mean = vectors.mean(0)
        halves = [vectors.new_zeros(size, len(mean)) for size in self.sizes]
        # Ridge regression, by fitting each side in turn to what the other leaves.
        for k in (0, 1) * _ROUNDS:
            left = vectors - mean - halves[1 - k][pairs[:, 1 - k]]
            counts = pairs[:, k].bincount(minlength=self.sizes[k])[:, None]
            halves[k] = torch.zeros_like(halves[k]).index_add_(0, pairs[:, k], left)
            halves[k] /= counts + _SHRINKAGE
        attributes, objects = halves[0], halves[1] + mean
        a, o = self.exact.cpu().T
        squares = attributes.square().sum(1)[:, None] + objects.square().sum(1)
        stretch = (squares + 2 * attributes @ objects.T).rsqrt() - 1
        stretch[a, o] = 0
        self.attributes.copy_(attributes)
        self.objects.copy_(objects)
        self.rests.copy_(vectors[: len(a)] - attributes[a] - objects[o])
        self.stretch.copy_(stretch)
        self.logit.copy_(torch.tensor([encoded.scale, encoded.bias]))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Split the logits of (B, D) image features into the attributes', objects' and rests'."""
        scaled = self.logit[0] * normalize(features, dim=1)
        rests = scaled @ pad(self.rests, (0, 0, 0, 1)).T
        return scaled @ self.attributes.T, scaled @ self.objects.T, rests

    def interaction(self, parts: Sequence[Tensor], pairs: Tensor) -> Tensor:
        """Return what the two halves leave of the (B, P) logits, given what `forward` returned."""
        attributes, objects, rests = parts
        a, o = pairs[:, 0], pairs[:, 1]
        if self.is_complete:
            return rests.index_select(1, self.columns[a, o])
        stretched = sum_by_pair(attributes, objects, pairs).mul_(self.stretch[a, o])
        if len(self.exact):
            return stretched.add_(rests.index_select(1, self.columns[a, o]))
        return stretched
