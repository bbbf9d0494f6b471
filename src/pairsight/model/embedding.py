"""Passing a set of images from their features to a method."""

from collections.abc import Sequence

import numpy as np

from pairsight.core.devices import Workers
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank, join_embeddings


def _shared(own: Embeddings, workers: Workers) -> Embeddings:
    if workers.count == 1:
        return own
    parts = workers.collect({name: values.cpu() for name, values in own.items()})
    return {name: values.to(workers.device) for name, values in join_embeddings(parts).items()}


def embed_columns(
    banks: Sequence[PrototypeBank], images: ImageSet, workers: Workers
) -> list[Embeddings]:
    """Embed a set of images for each bank, in one pass that the processes share."""
    parts: list[list[Embeddings]] = [[] for _ in banks]
    for features in images.features(np.arange(len(images))[workers.share(len(images))]):
        for bank, own in zip(banks, parts, strict=True):
            own.append(bank.embed([features]))
    return [_shared(join_embeddings(own), workers) for own in parts]


def embed_set(bank: PrototypeBank, images: ImageSet, workers: Workers) -> Embeddings:
    """Embed a set of images, each on exactly one process, and give all of them to every process."""
    return embed_columns([bank], images, workers)[0]
