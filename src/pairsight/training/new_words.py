"""Fitting the words that are added to one column of a trained network."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pairsight.core.batch import ImageFeatures
from pairsight.core.layout import ColumnLabels
from pairsight.features.prompts import PromptCache
from pairsight.model.extension import Extended
from pairsight.model.network import Network
from pairsight.nn.new_words import NewWords
from pairsight.runs.held_out_features import HeldOutFeatures
from pairsight.scoring.candidates import KINDS
from pairsight.training.word_fitting import Half, Likeness, fit_words

TOLERATED_LOSS = 0.015
"""The share of validation images whose right answer the new words may take away."""
_MOST_SCORES = 20_000_000
_NEAREST_MISSES = 5
_MOST_RAISE = 2.0
"""In nats. A word that takes no answers at its fitted odds has no need to reach for any."""


@dataclass(frozen=True)
class Material:
    """What every column's fit shares. Labels are in the widened vocabularies."""

    network: Network
    held_out: HeldOutFeatures
    examples: HeldOutFeatures
    likeness: Likeness


def _marks(labels: ColumnLabels, method: Extended) -> list[Tensor]:
    """Mark each image's attributes and its object, in the method's order."""
    attributes, objects = method.orders
    marks = labels.mask(len(attributes))[:, attributes], labels.objects[:, None] == objects
    return list(map(torch.from_numpy, marks))


def _read_names(network: Network, method: Extended, features: ImageFeatures) -> None:
    if (names := method.names) is not None:
        cache = PromptCache.beside(network.tower)
        names.text.remember(cache.encode(names.text.prompts(), network.device))
        logits = [names(block.pooled) for block in method.blocks(features)]
        names.usual.copy_(torch.cat(logits).mean(0))


def _shifts(contests: list[tuple[Tensor, int]]) -> Tensor:
    """Move each word's odds as high as the right answers allow, with all about equally harmful.

    A contest has each word's (R, W) lead over R right answers, and how many of them may be lost.
    """
    leads = torch.cat([own for own, _ in contests])
    if not len(leads):
        return leads.new_zeros(leads.shape[1])
    level = -leads.topk(min(_NEAREST_MISSES, len(leads)), 0).values.mean(0)
    limits = [
        (own + level).amax(1).sort(descending=True).values[allowed]
        for own, allowed in contests
        if len(own) > allowed
    ]
    return (level - max(limits, default=0.0) - 1e-3).clamp_max(_MOST_RAISE)


def _share_out(
    words: dict[int, NewWords], odds: dict[int, Tensor], old: Tensor, shown: list[Tensor]
) -> None:
    """A new word takes an answer by beating the best old pair, or the best old word of its half."""
    rows, (best, code) = torch.arange(len(old)), old.flatten(1).max(1)
    right = shown[0][rows, code // old.shape[2]] & shown[1][rows, code % old.shape[2]]
    leads = torch.cat([own.amax(2) for own in odds.values()], 1) - best[:, None]
    contests = [(leads[right], int(TOLERATED_LOSS * (shown[0].any(1) & shown[1].any(1)).sum()))]
    for half in words:
        best, answer = old.logsumexp(2 - half).max(1)
        sums = [own.logsumexp(2) - (0 if k == half else torch.inf) for k, own in odds.items()]
        leads = (torch.cat(sums, 1) - best[:, None])[shown[half][rows, answer]]
        contests.append((leads, int(TOLERATED_LOSS * shown[half].any(1).sum())))
    shifts = _shifts(contests).split([len(own.offsets) for own in words.values()])
    for own, shift in zip(words.values(), shifts, strict=True):
        own.offsets = own.offsets + shift


@torch.no_grad()
def fit_column(material: Material, column: int, method: Extended) -> None:
    """Give the method its new attributes and the new objects, where there are any."""
    network = material.network
    sample = slice(max(_MOST_SCORES // int(np.prod([len(own) for own in method.orders])), 50))
    features = material.held_out.features[sample]
    placed = material.held_out.on(network.device).at(sample)
    _read_names(network, method, placed)
    blocks = (method.bank.embed([block]) for block in method.blocks(placed))
    old = torch.cat([method.old_logits(images).cpu() for images in blocks])
    old = old - old.logsumexp((1, 2), keepdim=True)
    texts = method.texts(placed.pooled)
    in_examples = _marks(material.examples.labels[column], method)
    marks = _marks(material.held_out.labels[column][sample], method)
    shown = [own[:, :size] for own, size in zip(marks, method.old_sizes, strict=True)]
    words, odds = {}, {}
    for half, size in enumerate(method.old_sizes):
        examples = [material.examples.features[rows] for rows in in_examples[half].T[size:]]
        if examples:
            own, text = old.transpose(1, 2) if half else old, texts[half].cpu()
            known = Half(features, own, text[:, :size], shown[half], shown[1 - half], examples)
            words[half] = fit_words(known, material.likeness)
            odds[half] = words[half](features, own.logsumexp(1), text)
    _share_out(words, odds, old, shown)
    method.words.update({KINDS[half]: own.to(network.device) for half, own in words.items()})
