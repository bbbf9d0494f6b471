"""Fitting the words that are added to one column of a trained network."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.backbones.word_vectors import all_phrases_for
from pairsight.core.batch import ImageFeatures
from pairsight.core.layout import ColumnLabels
from pairsight.core.vocabulary import Vocabulary
from pairsight.features.prompts import PromptCache
from pairsight.model.extension import OldWords
from pairsight.model.network import Network
from pairsight.nn.new_words import NewWords
from pairsight.nn.pair_prompts import TEMPLATE, filled_template
from pairsight.recipes.schema import Recipe
from pairsight.runs.held_out_features import HeldOutFeatures
from pairsight.scoring.candidates import KINDS
from pairsight.training.word_fitting import Half, Likeness, fit_words

TOLERATED_LOSS = 0.01
"""The share of validation images whose right answer the new words may take away."""
_PARTNERS = 4


@dataclass(frozen=True)
class Material:
    """What every column's fit shares. Labels are in the widened vocabularies."""

    network: Network
    recipe: Recipe
    held_out: HeldOutFeatures
    examples: HeldOutFeatures
    likeness: Likeness
    reads_text: bool


def _name_vectors(material: Material, old: Vocabulary, half: int, words: list[str]) -> Tensor:
    """Give each word the mean of its prompts with the commonest words of the other half."""
    if not material.reads_text:
        return torch.zeros(len(words), 0)
    network, text = material.network, material.recipe.text
    others = (old.attributes, old.objects)[1 - half]
    counts = Counter(others[pair[1 - half]] for pair in old.seen)
    partners = sorted(others, key=lambda name: -counts[name])[:_PARTNERS]
    template = material.recipe.method.get("templates", [TEMPLATE])[0]
    prompts = [
        [
            filled_template(template, *((own, other[0]), (other[0], own))[half])
            for own in phrases
            for other in all_phrases_for(partners, text)
        ]
        for phrases in all_phrases_for(words, text)
    ]
    cache = PromptCache(network.tower.weights, network.tower.own_width)
    encoded = cache.encode([prompt for own in prompts for prompt in own], network.device)
    means = [part.mean(0) for part in encoded.vectors.split(list(map(len, prompts)))]
    return encoded.scale * normalize(torch.stack(means), dim=1)


def _marks(labels: ColumnLabels, vocabulary: Vocabulary) -> list[np.ndarray]:
    objects = labels.objects[:, None] == np.arange(len(vocabulary.objects))
    return [labels.mask(len(vocabulary.attributes)), objects]


@torch.no_grad()
def _old_answers(old: OldWords, features: Tensor) -> list[Tensor]:
    """Return each half's log-probabilities, and the best pair's with its code."""
    parts = []
    for block in features.split(old.bank.rows_held):
        images = old.bank.embed([ImageFeatures(block.to(old.bank.pair_tensor.device))])
        grid = old.logits(images).cpu()
        grid = grid - grid.logsumexp((1, 2), keepdim=True)
        parts.append((grid.logsumexp(2), grid.logsumexp(1), *grid.flatten(1).max(1)))
    return [torch.cat(part) for part in zip(*parts, strict=True)]


def _excess(leads: Tensor, right: Tensor, images: int) -> float:
    """Return by how much the new words' leads must fall to spare enough right answers."""
    ranked, allowed = leads[right].sort(descending=True).values, int(TOLERATED_LOSS * images)
    return max(float(ranked[allowed]) + 1e-3, 0.0) if len(ranked) > allowed else 0.0


@torch.no_grad()
def fit_column(
    material: Material, column: int, old: OldWords, vocabulary: Vocabulary
) -> dict[str, NewWords]:
    """Return the column's new attributes and the new objects, where there are any."""
    features, tower = material.held_out.features, material.network.tower
    joint = tower.own_feature(features) if material.reads_text else None
    *marginals, best_pair, code = _old_answers(old, features)
    in_examples = _marks(material.examples.labels[column], vocabulary)
    in_held_out = _marks(material.held_out.labels[column], vocabulary)
    words, shown, odds = {}, [], []
    for half, places in enumerate(vocabulary.places_in(old.vocabulary)):
        new, names = np.flatnonzero(places < 0), (vocabulary.attributes, vocabulary.objects)[half]
        shown.append(torch.from_numpy(in_held_out[half][:, places >= 0]))
        odds.append(torch.full((len(features),), -torch.inf))
        if len(new):
            ordered = [names[i] for i in (*new, *np.flatnonzero(places >= 0))]
            vectors = _name_vectors(material, old.vocabulary, half, ordered)
            examples = [material.examples.features[in_examples[half][:, word]] for word in new]
            known = Half(features, joint, vectors, marginals[half], shown[half], examples)
            words[KINDS[half]] = own = fit_words(known, material.likeness)
            odds[half] = own(features, joint, marginals[half]).amax(1)

    # A new word takes an answer by beating the best old pair, or the best old word of its half.
    tops, rows = [own.max(1) for own in marginals], torch.arange(len(features))
    objects = len(old.vocabulary.objects)
    pair_leads = torch.maximum(odds[0] + tops[1].values, odds[1] + tops[0].values) - best_pair
    right = shown[0][rows, code // objects] & shown[1][rows, code % objects]
    excess = _excess(pair_leads, right, int((shown[0].any(1) & shown[1].any(1)).sum()))
    for own, marks, top in zip(odds, shown, tops, strict=True):
        leads, labelled = own - top.values, int(marks.any(1).sum())
        excess = max(excess, _excess(leads, marks[rows, top.indices], labelled))
    for added in words.values():
        added.offsets = added.offsets - excess
    return words
