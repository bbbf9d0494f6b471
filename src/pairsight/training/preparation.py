"""Fitting a network's input side to the training images."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from pairsight.core.console import progress, say
from pairsight.core.devices import Workers
from pairsight.core.layout import BLANK, ColumnLabels, Layout
from pairsight.core.vocabulary import Indices, Vocabulary
from pairsight.data.dataset import Record
from pairsight.features.images import ImageSet
from pairsight.methods.interface import Method
from pairsight.model.columns import column_labels
from pairsight.model.network import Network
from pairsight.model.pretrained import PretrainedModels
from pairsight.recipes.schema import Recipe
from pairsight.runs.fingerprint import data_fingerprint as data_fingerprint
from pairsight.runs.fingerprint import in_content_order as in_content_order
from pairsight.training.photo_shape import usual_size as usual_size
from pairsight.training.settling import settle

_STATISTICS_SAMPLE = 1024
_PREVIEW_SAMPLE = 4096
_TOKEN_SAMPLE = 512
_SURVEY_BATCH = 1024


def seeded_network(
    recipe: Recipe,
    vocabulary: Vocabulary,
    models: PretrainedModels,
    candidates: Indices | None = None,
    others: Sequence[Vocabulary] = (),
    layout: Layout | None = None,
) -> Network:
    """Return the untrained network of a settled recipe, which its seed decides."""
    torch.manual_seed(recipe.seed)
    return Network(recipe, vocabulary, None, candidates, models, others, layout)


def build_network(
    recipe: Recipe, vocabulary: Vocabulary, records: list[Record], candidates: Indices | None = None
) -> tuple[Network, Recipe]:
    """Settle a recipe for these records on a CPU. Return its seeded network, and that recipe."""
    models = PretrainedModels()
    recipe = settle(recipe, models, records, len(records), "cpu")
    return seeded_network(recipe, vocabulary, models, candidates), recipe


def _finite_rows(features: torch.Tensor) -> torch.Tensor:
    """Mark the images that may enter a statistic, which a single NaN would spoil for all."""
    finite = features.isfinite().flatten(1).all(1)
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


def show_counts(network: Network, labels: Indices, column: int = 0) -> None:
    """Tell a column's method how many of the (N, 2) labels each seen pair, or half a pair, has."""
    vocabulary, method = network.vocabularies[column], network.methods[column]

    def counted(values: Indices, size: int) -> torch.Tensor:
        return torch.from_numpy(np.bincount(values, minlength=size)).to(network.device)

    blank, seen = labels == BLANK, vocabulary.seen_pairs
    method.note_counts(counted(vocabulary.positions(labels[~blank.any(1)], seen), len(seen)))
    if blank.any():
        method.note_blanks(
            counted(labels[blank[:, 1], 0], len(vocabulary.attributes)),
            counted(labels[blank[:, 0], 1], len(vocabulary.objects)),
        )


@torch.no_grad()
def show_preview(network: Network, images: ImageSet) -> None:
    """Give a method that asks for it a sample of training images, with every pair in it."""
    if not network.needs.preview:
        return
    columns = column_labels(images.records, network.vocabularies)
    count = len(images) if network.needs.preview_all else min(len(images), _PREVIEW_SAMPLE)
    for method, own in zip(network.methods, columns, strict=True):
        photos, labels = own.cases()
        sample = np.union1d(
            photos[np.unique(labels, axis=0, return_index=True)[1]], np.arange(count)
        )
        features = torch.cat([batch.pooled for batch in images.features(sample)])
        method.preview(*_finite_cases(features, own[sample]))


@torch.no_grad()
def show_tokens(network: Network, images: ImageSet) -> None:
    """Give a method that previews tokens those of the first images, which are a random sample."""
    if not network.needs.tokens or type(network.method).preview_tokens is Method.preview_tokens:
        return
    sample = np.arange(len(images))[:_TOKEN_SAMPLE]
    tokens = torch.cat([b.tokens for b in images.features(sample) if b.tokens is not None])
    columns = column_labels(images.records, network.vocabularies)
    for method, own in zip(network.methods, columns, strict=True):
        if len((cases := _finite_cases(tokens, own[sample]))[0]):
            method.preview_tokens(*cases)


def _finite_cases(
    features: torch.Tensor, labels: ColumnLabels
) -> tuple[torch.Tensor, torch.Tensor]:
    photos, pairs = (torch.from_numpy(part).to(features.device) for part in labels.cases())
    kept = _finite_rows(features)[photos]
    return features[photos[kept]], pairs[kept]


def _final_features(images: ImageSet, workers: Workers) -> Iterator[tuple[Indices, torch.Tensor]]:
    with progress("Surveying images", len(images)) as advance:
        for start in range(0, len(images), _SURVEY_BATCH):
            rows = np.arange(len(images))[start : start + _SURVEY_BATCH]
            own = [batch.pooled.cpu() for batch in images.features(rows[workers.share(len(rows))])]
            yield rows, torch.cat([part for parts in workers.collect(own) for part in parts])
            advance(len(rows))


@torch.no_grad()
def show_survey(network: Network, images: ImageSet, workers: Workers) -> None:
    """Give a method that asks for it the final features of all the training images."""
    if not network.needs.survey:
        return
    held: Iterable[tuple[Indices, torch.Tensor]] = ()
    if network.others and network.tower.frozen_depth < network.tower.depth:
        held = list(_final_features(images, workers))  # Tuned blocks run once for all columns.
    columns = column_labels(images.records, network.vocabularies)
    for method, own in zip(network.methods, columns, strict=True):
        batches = (
            _finite_cases(x, own[rows]) for rows, x in held or _final_features(images, workers)
        )
        method.cpu().survey(batch for batch in batches if len(batch[0]))
        method.to(workers.device)
