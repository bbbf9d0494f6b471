"""The order of training images, and each image's partners. Everything here deals in indices."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pairsight.core.vocabulary import Indices

PartnerSource = Literal["dataset", "batch"]
NO_PARTNER = -1
_CHAIN_LENGTH = 8
_SEARCH_DEPTH = 16


@dataclass(frozen=True)
class BatchPlan:
    """Which training images a batch loads. The first `size` are the batch proper."""

    images: Indices
    size: int
    partners: Indices | None = None
    """(2, size) rows of `images` with the same attribute, and the same object, or NO_PARTNER."""


def draw_partners(shared: Indices, other: Indices, random: np.random.Generator) -> Indices:
    """For each image, draw evenly among those with its `shared` label and a different `other`."""
    codes = shared * (other.max() + 1) + other
    order = np.argsort(codes, kind="stable")
    start, end = (np.searchsorted(shared[order], shared, side) for side in ("left", "right"))
    own_start, own_end = (np.searchsorted(codes[order], codes, side) for side in ("left", "right"))
    choices = (end - start) - (own_end - own_start)
    drawn = start + random.integers(np.maximum(choices, 1))
    drawn += (drawn >= own_start) * (own_end - own_start)
    return np.where(choices > 0, order[np.minimum(drawn, len(order) - 1)], NO_PARTNER)


def _both_partners(labels: Indices, random: np.random.Generator) -> Indices:
    return np.stack([draw_partners(labels[:, k], labels[:, 1 - k], random) for k in (0, 1)])


def chained_order(labels: Indices, random: np.random.Generator) -> Indices:
    """Order all images in short chains whose links share, by turns, an attribute and an object."""
    pairs = labels.tolist()
    shuffled = random.permutation(len(pairs)).tolist()
    pools: dict[tuple[int, int], list[int]] = defaultdict(list)
    for image in shuffled:
        for kind in (0, 1):
            pools[kind, pairs[image][kind]].append(image)
    used = [False] * len(pairs)

    def take_partner(image: int, kind: int) -> int | None:
        pool, found = pools[kind, pairs[image][kind]], None
        passed: list[int] = []
        while pool and found is None and len(passed) < _SEARCH_DEPTH:
            if used[candidate := pool.pop()]:
                continue
            if pairs[candidate] == pairs[image]:
                passed.append(candidate)
            else:
                found = candidate
        pool += passed
        return found

    chains = []
    for start in shuffled:
        link: int | None = None if used[start] else start
        chain: list[int] = []
        while link is not None:
            chain.append(link)
            used[link] = True
            link = (
                take_partner(link, (start + len(chain)) % 2) if len(chain) < _CHAIN_LENGTH else None
            )
        if chain:
            chains.append(chain)
    return np.concatenate([chains[i] for i in random.permutation(len(chains))])


def batch_count(images: int, batch_size: int) -> int:
    """Count an epoch's batches. They are made even, so that none is left with a single image."""
    return max(min(-(-images // batch_size), images // 2), 1) if batch_size > 1 else images


def plan_epoch(
    labels: Indices, batch_size: int, partners: PartnerSource | None, random: np.random.Generator
) -> list[BatchPlan]:
    """Use every image once. `labels` is (N, 2): the attribute and object of the training images."""
    order = (
        chained_order(labels, random) if partners == "batch" else random.permutation(len(labels))
    )
    batches = np.array_split(order, batch_count(len(labels), batch_size))
    if partners is None:
        return [BatchPlan(batch, len(batch)) for batch in batches]
    if partners == "batch":
        return [BatchPlan(b, len(b), _both_partners(labels[b], random)) for b in batches]
    drawn, plans = _both_partners(labels, random), []
    for batch in batches:
        found = drawn[:, batch] != NO_PARTNER
        rows = np.where(found, len(batch) + found.cumsum().reshape(found.shape) - 1, NO_PARTNER)
        plans.append(BatchPlan(np.concatenate([batch, drawn[:, batch][found]]), len(batch), rows))
    return plans
