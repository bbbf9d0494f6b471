"""Running the evaluator on a model's scores."""

import numpy as np
from numpy.typing import NDArray

from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.inference.images import ImageSet
from pairsight.inference.scoring import PrototypeBank, join_embeddings
from pairsight.methods.interface import Embeddings
from pairsight.metrics import StreamingEvaluator


def candidate_pairs(vocabulary: Vocabulary, listed: Indices, world: str) -> Indices:
    """Return the seen pairs with a split's own or, in the open world, every pair."""
    if world == "open":
        return vocabulary.all_pairs()
    return vocabulary.union(vocabulary.seen_pairs, listed)


def embed_set(bank: PrototypeBank, images: ImageSet, workers: Workers) -> Embeddings:
    """Embed a set of images, each on exactly one process, and give all of them to every process."""
    own = bank.embed(images.features(np.arange(len(images))[workers.share(len(images))]))
    if workers.count == 1:
        return own
    parts = workers.collect({name: values.cpu() for name, values in own.items()})
    return {name: values.to(workers.device) for name, values in join_embeddings(parts).items()}


def evaluate_embeddings(
    bank: PrototypeBank,
    vocabulary: Vocabulary,
    images: Embeddings,
    labels: Indices,
    top_k: int = 1,
    allowed: NDArray[np.bool_] | None = None,
) -> StreamingEvaluator:
    """Stream every score through an evaluator. `labels` is (B, 2), and `allowed` masks the bank."""
    evaluator = StreamingEvaluator(
        vocabulary.positions(labels, bank.pairs),
        vocabulary.is_seen(bank.pairs),
        allowed,
        top_k,
        bank.pairs,
    )
    for block in bank.blocks(images):
        # A view may be of the method's own tensors, which must stay as they are.
        evaluator.update(*block, overwrite=block[0]._base is None)
    return evaluator
