"""Fitting a network's input side to the training images."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from pairsight.core.console import progress, say
from pairsight.core.devices import Workers
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.data.dataset import Record
from pairsight.features.images import ImageSet
from pairsight.model.network import Network
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import Recipe
from pairsight.runs.fingerprint import data_fingerprint as data_fingerprint
from pairsight.runs.fingerprint import in_content_order as in_content_order
from pairsight.training.photo_shape import usual_size as usual_size
from pairsight.training.settling import settle

_STATISTICS_SAMPLE = 1024
_PREVIEW_SAMPLE = 4096
_SURVEY_BATCH = 1024


def seeded_network(
    recipe: Recipe,
    vocabulary: Vocabulary,
    models: PretrainedModels,
    candidates: Indices | None = None,
) -> Network:
    """Return the untrained network of a settled recipe, which its seed decides."""
    torch.manual_seed(recipe.seed)
    return Network(recipe, vocabulary, candidates=candidates, models=models)


def build_network(
    recipe: Recipe, vocabulary: Vocabulary, records: list[Record], candidates: Indices | None = None
) -> tuple[Network, Recipe]:
    """Settle a recipe for these records on a CPU. Return its seeded network, and that recipe."""
    models = PretrainedModels()
    recipe = settle(recipe, models, records, len(records), "cpu")
    return seeded_network(recipe, vocabulary, models, candidates), recipe


def _finite_rows(features: torch.Tensor) -> torch.Tensor:
    """Mark the images that may enter a statistic, which a single NaN would spoil for all."""
    finite = features.isfinite().all(1)
    if not finite.all():
        say(f"Leaving out {int((~finite).sum()):,} image(s) whose features are not finite.")
    return finite


def fit_standardisation(network: Network, images: ImageSet) -> None:
    """Measure each feature's mean and spread on training images, before any tuning."""
    tower = network.tower
    if tower.settings.standardise:
        sample = np.arange(len(images))[:: math.ceil(len(images) / _STATISTICS_SAMPLE)]
        features = torch.cat([batch.pooled for batch in images.features(sample)])
        features = features[_finite_rows(features)]
        spread = features.std(0, correction=0)
        tower.feature_mean.copy_(features.mean(0))
        tower.feature_std.copy_(spread.clamp_min(0.01 * spread.mean() + 1e-8))


def show_counts(network: Network, labels: Indices) -> None:
    """Tell the method how many training images each seen pair has."""
    seen = network.vocabulary.seen_pairs
    counts = np.bincount(network.vocabulary.positions(labels, seen), minlength=len(seen))
    network.method.note_counts(torch.from_numpy(counts).to(network.device))


@torch.no_grad()
def show_preview(network: Network, images: ImageSet) -> None:
    """Give a method that asks for it a sample of training images, with every pair in it."""
    if network.needs.preview:
        labels = network.vocabulary.encode(record.pair for record in images.records)
        firsts = np.unique(labels, axis=0, return_index=True)[1]
        sample = np.union1d(
            firsts,
            np.arange(
                len(images) if network.needs.preview_all else min(len(images), _PREVIEW_SAMPLE)
            ),
        )
        features = torch.cat([batch.pooled for batch in images.features(sample)])
        shown, kept = torch.from_numpy(labels[sample]).to(features.device), _finite_rows(features)
        network.method.preview(features[kept], shown[kept])


@torch.no_grad()
def show_survey(network: Network, images: ImageSet, workers: Workers) -> None:
    """Give a method that asks for it the final features of all the training images."""
    if not network.needs.survey:
        return
    labels = torch.from_numpy(network.vocabulary.encode(record.pair for record in images.records))

    def batches() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for start in range(0, len(images), _SURVEY_BATCH):
            rows = np.arange(len(images))[start : start + _SURVEY_BATCH]
            own = [batch.pooled.cpu() for batch in images.features(rows[workers.share(len(rows))])]
            features = torch.cat([part for parts in workers.collect(own) for part in parts])
            if (kept := _finite_rows(features)).any():
                yield features[kept], labels[rows][kept]
            advance(len(rows))

    with progress("Surveying images", len(images)) as advance:
        network.method.cpu().survey(batches())
    network.method.to(workers.device)
