"""Noticing that training has gone beyond finite numbers."""

import math

from pairsight.core.errors import InputError, PairsightError
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.methods.interface import Embeddings
from pairsight.metrics import Metrics
from pairsight.scoring.bank import PrototypeBank
from pairsight.scoring.evaluation import evaluate_embeddings

REMEDY = "Lower training.learning_rate, or set training.clip_norm=1."


class DivergedError(PairsightError):
    """Training left no model worth keeping."""


def finite_metrics(
    bank: PrototypeBank, vocabulary: Vocabulary, images: Embeddings, labels: Indices
) -> Metrics | None:
    """Return the figures, or None if a score is NaN or infinitely high."""
    try:
        return evaluate_embeddings(bank, vocabulary, images, labels).result()
    except InputError:
        if all((block < math.inf).all() for block, _, _ in bank.blocks(images)):
            raise
        return None
