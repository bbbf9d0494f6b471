"""What validation data decides once the weights are fixed: feasibility and calibration."""

from pathlib import Path

import numpy as np
import torch

from pairsight.backbones.word_vectors import phrases_for, word_vectors
from pairsight.core.console import say
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.data.name_lists import read_pair_scores
from pairsight.methods.interface import Embeddings
from pairsight.model.network import Network
from pairsight.nn.feasibility import feasibility_scores
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.candidates import ValidationSample, calibrate
from pairsight.scoring.feasibility import choose_threshold
from pairsight.training.divergence import REMEDY, DivergedError

_KEPT_PER_SIDE = 1500
_KEPT_BYTES = 100_000_000


def measure_feasibility(recipe: Recipe, vocabulary: Vocabulary) -> torch.Tensor | None:
    """Return each pair's feasibility, if the recipe asks for the filter."""
    if recipe.feasibility.table is not None:
        scores = read_pair_scores(Path(recipe.feasibility.table).expanduser(), vocabulary)
        scores[vocabulary.codes(vocabulary.seen_pairs)] = np.inf
        return torch.from_numpy(scores)
    if not recipe.feasibility.words:
        return None
    phrases = phrases_for(vocabulary.attributes + vocabulary.objects, recipe.text)
    vectors, count = word_vectors(recipe.feasibility.words, phrases), len(vocabulary.attributes)
    return feasibility_scores(
        vectors[:count], vectors[count:], torch.from_numpy(vocabulary.seen_pairs)
    )


def store_operating_point(
    folder: files.RunFolder,
    network: Network,
    images: Embeddings,
    labels: Indices,
    feasibility: torch.Tensor | None,
    least_kept: float,
) -> float | None:
    """Fit the open world's calibration on validation images. Return the feasibility threshold."""
    vocabulary, threshold, allowed = network.vocabulary, None, None
    bank = PrototypeBank(network.method, vocabulary.all_pairs())
    if feasibility is not None:
        threshold = choose_threshold(bank, vocabulary, images, labels, feasibility, least_kept)
        allowed = (feasibility >= threshold).numpy()
        say(f"The feasibility filter keeps {allowed.sum():,} of {len(allowed):,} pairs.")
        folder.write_tensors(files.FEASIBILITY, {"scores": feasibility})
    is_seen = vocabulary.is_seen(labels)
    if is_seen.all() or not is_seen.any():
        say("Validation lacks seen or unseen pairs, so the bias between them is left at 0.")
    # Records are in digest order, so the first of each side are a random sample.
    count = min(_KEPT_PER_SIDE, _KEPT_BYTES // sum(2 * v[0].nbytes for v in images.values()) + 1)
    kept = np.concatenate([np.flatnonzero(is_seen == s)[:count] for s in (True, False)])
    sample = ValidationSample(select(images, torch.from_numpy(kept)), labels[kept])
    folder.write_tensors(files.VALIDATION, sample.to_tensors())
    calibration = calibrate(bank, vocabulary, sample, allowed)
    if not np.isfinite([calibration.bias, calibration.temperature]).all():
        raise DivergedError(f"Training failed: its open-world scores are not finite. {REMEDY}")
    folder.write_calibration(calibration)
    return threshold
