"""What validation data decides once the weights are fixed: feasibility and calibration."""

import numpy as np
import torch

from pairsight.backbones.word_vectors import phrases_for, word_vectors
from pairsight.core.console import say
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.inference import run_folder as files
from pairsight.inference.candidates import ValidationSample, calibrate
from pairsight.inference.feasibility import choose_threshold, feasibility_scores
from pairsight.inference.network import Network
from pairsight.inference.recipe import Recipe
from pairsight.inference.scoring import PrototypeBank, select
from pairsight.methods.interface import Embeddings

_KEPT_PER_SIDE = 1500


def measure_feasibility(recipe: Recipe, vocabulary: Vocabulary) -> torch.Tensor | None:
    """Return each pair's feasibility, if the recipe asks for the filter."""
    if not recipe.feasibility.words:
        return None
    phrases = phrases_for(vocabulary.attributes + vocabulary.objects, recipe.text)
    vectors, count = word_vectors(recipe.feasibility.words, phrases), len(vocabulary.attributes)
    return feasibility_scores(vectors[:count], vectors[count:], vocabulary)


def store_operating_point(
    folder: files.RunFolder,
    network: Network,
    images: Embeddings,
    labels: Indices,
    feasibility: torch.Tensor | None,
) -> float | None:
    """Fit the open world's calibration on validation images. Return the feasibility threshold."""
    vocabulary, threshold, allowed = network.vocabulary, None, None
    bank = PrototypeBank(network.method, vocabulary.all_pairs())
    if feasibility is not None:
        threshold = choose_threshold(bank, vocabulary, images, labels, feasibility)
        allowed = (feasibility >= threshold).numpy()
        say(f"The feasibility filter keeps {allowed.sum():,} of {len(allowed):,} pairs.")
        folder.write_tensors(files.FEASIBILITY, {"scores": feasibility})
    is_seen = vocabulary.is_seen(labels)
    if is_seen.all() or not is_seen.any():
        say("Validation lacks seen or unseen pairs, so the bias between them is left at 0.")
    # Records are in digest order, so the first of each side are a random sample.
    kept = np.concatenate([np.flatnonzero(is_seen == s)[:_KEPT_PER_SIDE] for s in (True, False)])
    sample = ValidationSample(select(images, torch.from_numpy(kept)), labels[kept])
    folder.write_tensors(files.VALIDATION, sample.to_tensors())
    folder.write_calibration(calibrate(bank, vocabulary, sample, allowed))
    return threshold
