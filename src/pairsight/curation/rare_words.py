"""Labels that cannot be checked, as the model that scored their photos never met them."""

import numpy as np

from pairsight.core.layout import BLANK, ColumnLabels
from pairsight.core.vocabulary import Indices


def _in_one_fold(words: Indices, folds: Indices) -> Indices:
    """`words` is (N, M), and `folds` (N,)."""
    found = np.unique(
        np.stack(np.broadcast_arrays(words, folds[:, None]), 2).reshape(-1, 2), axis=0
    )
    listed, counts = np.unique(found[:, 0], return_counts=True)
    return listed[(counts == 1) & (listed != BLANK)]


def without_rare_words(
    labels: ColumnLabels, folds: Indices
) -> tuple[ColumnLabels, Indices, Indices]:
    """Blank the cells whose word only one fold has. Also return those attributes and objects."""
    attributes, objects = (
        _in_one_fold(own, folds) for own in (labels.values, labels.objects[:, None])
    )
    values = np.where(
        np.isin(labels.values, attributes).any(1, keepdims=True), BLANK, labels.values
    )
    kept = ColumnLabels(values, np.where(np.isin(labels.objects, objects), BLANK, labels.objects))
    return kept, attributes, objects
