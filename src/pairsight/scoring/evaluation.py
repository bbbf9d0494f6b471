"""Running the evaluator on a model's scores."""

import numpy as np
from numpy.typing import NDArray

from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.metrics import StreamingEvaluator
from pairsight.scoring.bank import PrototypeBank


def candidate_pairs(vocabulary: Vocabulary, listed: Indices, world: str) -> Indices:
    """Return the seen pairs with a split's own or, in the open world, every pair."""
    if world == "open":
        return vocabulary.all_pairs()
    return vocabulary.union(vocabulary.seen_pairs, listed)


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
