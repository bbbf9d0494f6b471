"""What validation data decides once the weights are fixed: feasibility and calibration."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from pairsight.backbones.word_vectors import phrases_for, word_vectors
from pairsight.core.console import say
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.data.name_lists import read_pair_scores
from pairsight.methods.interface import Embeddings
from pairsight.model.needs import can_gain_words
from pairsight.model.network import Network
from pairsight.nn.feasibility import feasibility_scores
from pairsight.recipes.schema import Recipe
from pairsight.runs import folder as files
from pairsight.runs.held_out_features import HeldOutFeatures
from pairsight.scoring.bank import PrototypeBank, select
from pairsight.scoring.candidates import ValidationSample, calibrate
from pairsight.scoring.feasibility import choose_threshold
from pairsight.scoring.field_fitting import calibrate_fields, calibrate_pairs
from pairsight.scoring.fields import Chooser, FieldCalibration, FieldReader
from pairsight.scoring.trials import Trials, kept_scores
from pairsight.training.divergence import REMEDY, DivergedError
from pairsight.training.validation import Validation

_KEPT_PER_SIDE = 1500
_KEPT_BYTES = 100_000_000
_MOST_SCORES = 200_000_000
"""Bounds the images that calibrate the fields, with very many pairs."""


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
    if not vocabulary.seen:  # With no pair to compare with, the two words' own likeness serves.
        unit = normalize(vectors, dim=1)
        return (unit[:count] @ unit[count:].T).flatten()
    return feasibility_scores(
        vectors[:count], vectors[count:], torch.from_numpy(vocabulary.seen_pairs)
    )


def _by_balance(
    folder: files.RunFolder,
    network: Network,
    images: Embeddings,
    labels: Indices,
    feasibility: torch.Tensor | None,
    least_kept: float,
) -> tuple[Chooser, float | None]:
    """Calibrate one pair a photo, with seen and unseen weighing the same, behind any filter."""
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
    return Chooser(
        bank, vocabulary, calibrate(bank, vocabulary, sample, allowed), allowed
    ), threshold


def store_operating_point(
    folder: files.RunFolder,
    recipe: Recipe,
    validation: Validation,
    images: list[Embeddings],
    feasibility: torch.Tensor | None,
    places: Indices,
) -> float | None:
    """Calibrate the open world's pairs, and then the fields. Return the feasibility threshold.

    `places` are the validation images' among all of the run's.
    """
    network, threshold, choosers = validation.network, None, []
    if network.layout.is_one_pair:
        chooser, threshold = _by_balance(
            folder,
            network,
            images[0],
            validation.labels,
            feasibility,
            recipe.feasibility.least_kept,
        )
        choosers.append(chooser)
    pairs = sum(len(own.attributes) * len(own.objects) for own in network.vocabularies)
    sample = slice(max(_MOST_SCORES // pairs, 200))
    images = [select(own, sample) for own in images]
    labels = [own[sample] for own in validation.columns]
    for column in range(len(choosers), len(labels)):
        vocabulary = network.vocabularies[column]
        bank = PrototypeBank(network.methods[column], vocabulary.all_pairs())
        calibration = calibrate_pairs(bank, vocabulary, images[column], labels[column])
        choosers.append(Chooser(bank, vocabulary, calibration))
    if not np.isfinite([(c.calibration.bias, c.calibration.temperature) for c in choosers]).all():
        raise DivergedError(f"Training failed: its open-world scores are not finite. {REMEDY}")
    reader = FieldReader(choosers, FieldCalibration.unfitted(network.layout, network.vocabularies))
    fields = calibrate_fields(reader, images, labels, recipe.data.unlisted == "absent")
    folder.write_calibration(choosers[0].calibration, fields)
    room = kept_scores(len(labels[0]), len(labels))
    trials = Trials.of(choosers, images, labels, places[sample], room)
    folder.write_tensors(files.TRIALS, trials.to_tensors())
    if can_gain_words(recipe) and not network.needs.tokens:
        kept = HeldOutFeatures.of(validation.images, validation.columns)
        folder.write_tensors(files.HELD_OUT, kept.to_tensors())
    return threshold
