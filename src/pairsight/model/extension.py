"""A trained method with words that were added afterwards."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from pairsight.backbones.image_tower import ImageTower
from pairsight.core.batch import ImageFeatures
from pairsight.core.vocabulary import Vocabulary
from pairsight.methods.interface import Embeddings, Method
from pairsight.model.network import Network
from pairsight.nn.concepts import by_pair
from pairsight.nn.new_words import NewWords
from pairsight.scoring.bank import PrototypeBank, as_logits
from pairsight.scoring.calibration import Calibration
from pairsight.scoring.candidates import KINDS


class OldWords:
    """What a trained method says of its own words, in its calibrated open world."""

    def __init__(self, method: Method, vocabulary: Vocabulary, calibration: Calibration) -> None:
        self.method, self.vocabulary, self.calibration = method, vocabulary, calibration
        self.bank = PrototypeBank(method, vocabulary.all_pairs())
        unseen = ~vocabulary.is_seen(self.bank.pairs)
        self._bias = calibration.bias * torch.from_numpy(unseen).to(self.bank.pair_tensor.device)

    def logits(self, images: Embeddings) -> Tensor:
        """Return (B, A, O), whose softmax over both axes is the pairs' probability."""
        bank = self.bank
        scores = as_logits(
            self.method, self.method.score(images, bank.prototypes, bank.pair_tensor)
        )
        logits = (scores + self._bias) / self.calibration.temperature
        return logits.unflatten(1, (len(self.vocabulary.attributes), -1))


class Extended(Method):
    """Keeps the score of every old pair, and scores a new word by its odds against the old ones.

    A new attribute's pair is as likely as its object, times those odds. Likewise for an object.
    """

    old_places: Tensor
    places: Tensor

    def __init__(
        self,
        old: OldWords,
        vocabulary: Vocabulary,
        words: Mapping[str, NewWords],
        tower: ImageTower,
    ) -> None:
        """`words` has the "attribute" and the "object" ones, if there are any."""
        nn.Module.__init__(self)
        self.base, self.settings, self.words = old.method, old.method.settings, nn.ModuleDict(words)
        self._old, self._locate = old, tower.own_feature
        self.register_buffer("seen_pairs", torch.from_numpy(vocabulary.seen_pairs))
        # For each half, every word's place in a list of the old words and then the new.
        places = np.zeros((2, max(len(vocabulary.attributes), len(vocabulary.objects))), np.int64)
        for half, own in enumerate(vocabulary.places_in(old.vocabulary)):
            places[half, : len(own)] = np.argsort(np.argsort(own < 0, kind="stable"))
        self.register_buffer("places", torch.from_numpy(places))
        sizes = len(old.vocabulary.attributes), len(old.vocabulary.objects)
        self.register_buffer("old_places", torch.tensor(sizes) - 1)

    def _placed(self, pairs: Tensor) -> Tensor:
        return torch.stack([self.places[0][pairs[:, 0]], self.places[1][pairs[:, 1]]], 1)

    def embed_concepts(self) -> Embeddings:
        return self._old.bank.concepts

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        a, o = self._placed(pairs).minimum(self.old_places).T
        return self._old.bank.prototypes[a * len(self._old.vocabulary.objects) + o]

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        images, step = self.base.embed_images(features, concepts), self._old.bank.rows_held
        parts = [images]
        if not torch.compiler.is_compiling():
            starts = range(0, len(features.pooled), step)
            parts = [{k: v[start : start + step] for k, v in images.items()} for start in starts]
        sums = [(grid.logsumexp(2), grid.logsumexp(1)) for grid in map(self._old.logits, parts)]
        halves = [torch.cat(half) for half in zip(*sums, strict=True)]
        total, added = halves[0].logsumexp(1, keepdim=True), {}
        for kind, half in zip(KINDS, halves, strict=True):
            added[f"every {kind}"] = half = half - total
            if kind in self.words:
                words = self.words[kind]
                joint = self._locate(features.pooled) if words.get_buffer("names").numel() else None
                added[f"every {kind}"] = torch.cat([half, words(features.pooled, joint, half)], 1)
        return images | added | {"every pair": total}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        placed, calibration = self._placed(pairs), self._old.calibration
        stand_ins = placed.minimum(self.old_places)
        old = as_logits(self.base, self.base.score(images, prototypes, stand_ins))
        odds = torch.add(*by_pair(images["every attribute"], images["every object"], placed))
        # The run's calibration will treat these as the unseen pairs that they are.
        new = calibration.temperature * (odds + images["every pair"]) - calibration.bias
        return torch.where((placed == stand_ins).all(1), old, new)

    def effects(self, images: Embeddings) -> tuple[Tensor, Tensor]:
        attributes, objects = (images[f"every {kind}"] for kind in KINDS)
        return (
            attributes[:, self.places[0, : attributes.shape[1]]],
            objects[:, self.places[1, : objects.shape[1]]],
        )

    def spaces(self, features: ImageFeatures) -> Embeddings:
        return self.base.spaces(features)


def extend_network(
    network: Network,
    vocabularies: list[Vocabulary],
    calibrations: list[Calibration],
    tensors: Mapping[str, Tensor],
) -> Network:
    """Give a placed network the vocabularies' other words. `tensors` are named column.kind.name."""
    methods, widened = [], []
    for column, (method, old) in enumerate(zip(network.methods, network.vocabularies, strict=True)):
        found: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            number, kind, name = key.split(".", 2)
            if number == str(column):
                found.setdefault(kind, {})[name] = tensor
        words = {kind: NewWords(own) for kind, own in found.items()}
        widened.append(
            old.with_names(vocabularies[column].attributes, vocabularies[column].objects)
        )
        if words:
            known = OldWords(method, old, calibrations[column])
            method = Extended(known, widened[-1], words, network.tower).to(network.device).eval()
        methods.append(method)
    network.method, network.others = methods[0], nn.ModuleList(methods[1:])
    network.vocabularies = widened
    return network
