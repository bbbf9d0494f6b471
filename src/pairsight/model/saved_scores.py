"""Writing every score, for other code to evaluate."""

from pathlib import Path

import numpy as np

from pairsight.core.errors import InputError
from pairsight.core.files import replacing
from pairsight.core.vocabulary import Indices
from pairsight.methods.interface import Embeddings
from pairsight.model.predictor import Predictor

MAX_SAVED_SCORES = 500_000_000


def write_scores(
    path: Path, predictor: Predictor, images: Embeddings, labels: Indices, names: list[str]
) -> None:
    """Write an .npz file whose arrays are the arguments of `evaluate_scores`."""
    vocabulary, pairs = predictor.network.vocabulary, predictor.bank.pairs
    if len(labels) * len(pairs) > MAX_SAVED_SCORES:
        raise InputError(
            f"{path}: {len(labels):,} images x {len(pairs):,} pairs is over the limit "
            f"of {MAX_SAVED_SCORES:,} saved scores. Use the closed world."
        )
    scores = np.empty((len(labels), len(pairs)), dtype=np.float32)
    for rows, block in predictor.bank.rows(images):
        scores[rows] = block.cpu().numpy()
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(
            file,
            scores=scores,
            labels=vocabulary.positions(labels, pairs),
            seen=vocabulary.is_seen(pairs),
            candidates=predictor.allowed,
            pairs=np.array([vocabulary.names(pair) for pair in pairs]),
            images=np.array(names, dtype=str),
        )
