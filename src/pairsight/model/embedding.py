"""Passing a set of images from their features to a method."""

import numpy as np

from pairsight.core.devices import Workers
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Embeddings
from pairsight.scoring.bank import PrototypeBank, join_embeddings


def embed_set(bank: PrototypeBank, images: ImageSet, workers: Workers) -> Embeddings:
    """Embed a set of images, each on exactly one process, and give all of them to every process."""
    own = bank.embed(images.features(np.arange(len(images))[workers.share(len(images))]))
    if workers.count == 1:
        return own
    parts = workers.collect({name: values.cpu() for name, values in own.items()})
    return {name: values.to(workers.device) for name, values in join_embeddings(parts).items()}
