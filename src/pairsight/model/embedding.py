"""Passing a set of images from their features to a method."""

from collections.abc import Sequence

import numpy as np
import torch

from pairsight.core.devices import Workers
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import EmbeddingStack, PrototypeBank, split


def _shared(own: Embeddings, workers: Workers) -> Embeddings:
    if workers.count == 1:
        return own
    stack = EmbeddingStack()
    for rank in range(workers.count):
        # One process sends at a time, in blocks, so that none holds all the tokens.
        blocks = split(own if rank == workers.rank else {}, torch.device("cpu"))
        while block := workers.collect(next(blocks, None))[rank]:
            stack.add({name: values.to(workers.device) for name, values in block.items()})
    return stack.stacked()


def embed_columns(
    banks: Sequence[PrototypeBank], images: ImageSet, workers: Workers
) -> list[Embeddings]:
    """Embed a set of images for each bank, in one pass that the processes share."""
    stacks = [EmbeddingStack() for _ in banks]
    for features in images.features(np.arange(len(images))[workers.share(len(images))]):
        for bank, stack in zip(banks, stacks, strict=True):
            stack.add(bank.embed([features]))
    return [_shared(stack.stacked(), workers) for stack in stacks]


def embed_set(bank: PrototypeBank, images: ImageSet, workers: Workers) -> Embeddings:
    """Embed a set of images, each on exactly one process, and give all of them to every process."""
    return embed_columns([bank], images, workers)[0]
