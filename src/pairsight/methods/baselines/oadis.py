"""OADis: "Disentangling Visual Embeddings for Attributes and Objects" (Saini et al., CVPR 2022)."""

from typing import NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.layout import BLANK
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.blanks import mean_over_known
from pairsight.nn.concepts import ConceptTables, pair_mask, pair_places
from pairsight.nn.heads import Dropout

_SHARPNESS = 10.0


class OaDisSettings(Settings):
    """The `[method]` table for OADis."""

    width: PositiveInt = 300
    hidden: PositiveInt = 1024
    dropout: float = Field(default=0.35, ge=0, lt=1)
    """Of the embedded map's whole channels."""
    scale: PositiveFloat = 20.0
    primitive_weight: NonNegativeFloat = 0.25
    rebuilt_weight: NonNegativeFloat = 0.1
    invented_weight: NonNegativeFloat = 0.05


class Comparison(NamedTuple):
    """Three (B, D) averages over positions, from comparing images with their partners."""

    own_shared: Tensor
    their_shared: Tensor
    their_different: Tensor


def compare(maps: Tensor, rows: Tensor) -> Comparison:
    """Compare the first of some (B, N, D) maps with those in `rows`, position by position."""
    own, theirs = maps[: len(rows)], maps.index_select(0, rows)
    own_lengths, their_lengths = (m.norm(dim=2).clamp_min(1e-12) for m in (own, theirs))
    likeness = _SHARPNESS * (own @ theirs.mT) / (own_lengths[..., None] * their_lengths[:, None])
    weights = torch.stack([likeness.softmax(2).mean(1), (-likeness).softmax(2).mean(1)], 1)
    own_shared = likeness.softmax(1).mean(2)[:, None] @ own
    return Comparison(own_shared[:, 0], *(weights @ theirs).unbind(1))


class OaDis(Method):
    """Finds an attribute, or an object, where an image's map resembles a partner's that shares it.

    What the two partners share with the image rebuilds its pair, and what they do not share invents
    another. Invented pairs may be unseen, so training needs the list of candidates. Partners play
    no part in the score, which is the cosine between the mean of the map and a pair's prototype.

    Departures: images and partners share one pass of BatchNorm, since a partner can be an image of
    the batch too. The composer is the release's for UT-Zappos; the one for MIT-States is deeper.
    """

    settings_type = OaDisSettings
    rate_scales = (("words", 0.025),)
    unseen_pairs: Tensor

    @classmethod
    def needs(cls, settings: OaDisSettings) -> Needs:
        return Needs(tokens=True, partners=True, candidates=True)

    def __init__(self, settings: OaDisSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, hidden, self.sizes = settings.width, settings.hidden, context.sizes
        self.words = ConceptTables(*context.word_vectors(width))
        self.positions = nn.Sequential(
            nn.Linear(context.token_width, hidden, bias=False),
            nn.BatchNorm1d(hidden),
            nn.ReLU(inplace=True),
        )
        self.dropout = Dropout(settings.dropout)
        self.image, self.attribute, self.object = (nn.Linear(hidden, width) for _ in range(3))
        self.attribute_words, self.object_words, self.composer = (
            nn.Sequential(Dropout(0.1), nn.Linear(count * width, width)) for count in (1, 1, 2)
        )
        self.recomposer = nn.Linear(2 * width, width)
        listed = context.candidates
        assert listed is not None
        is_seen = pair_mask(self.seen_pairs, *self.sizes)[listed[:, 0], listed[:, 1]]
        self.register_buffer("unseen_pairs", listed[~is_seen], persistent=False)

    def _maps(self, features: ImageFeatures) -> Tensor:
        tokens = features.tokens
        assert tokens is not None
        maps = self.positions(tokens.flatten(0, 1)).unflatten(0, tokens.shape[:2])
        return maps * self.dropout(torch.ones_like(maps[:, :1])) if self.training else maps

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.words(pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": normalize(self.image(self._maps(features).mean(1)), dim=1)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, size, maps = self.settings, batch.size, self._maps(batch.features)
        assert batch.same_attribute is not None
        assert batch.same_object is not None
        by_attribute = compare(maps, batch.same_attribute.rows)
        by_object = compare(maps, batch.same_object.rows)
        alone = ~(batch.same_attribute.found & batch.same_object.found)

        def classify(vectors: Tensor, prototypes: Tensor, labels: Tensor) -> Tensor:
            cosines = normalize(vectors, dim=1) @ normalize(prototypes, dim=1).T
            return mean_over_known(settings.scale * cosines, labels)

        def recompose(attribute: Tensor, object_: Tensor) -> Tensor:
            return self.recomposer(torch.cat([self.attribute(attribute), self.object(object_)], 1))

        attributes, objects, pairs = (
            labels[:size].masked_fill(alone, BLANK)
            for labels in (batch.attributes, batch.objects, batch.pairs)
        )
        seen = self.embed_pairs({}, self.seen_pairs)
        losses = {"pair": classify(self.image(maps[:size].mean(1)), seen, batch.pairs[:size])}
        losses["attribute"] = settings.primitive_weight * classify(
            self.attribute(torch.cat([by_attribute.own_shared, by_attribute.their_shared])),
            self.attribute_words(self.words.attributes),
            attributes.repeat(2),
        )
        losses["object"] = settings.primitive_weight * classify(
            self.object(torch.cat([by_object.own_shared, by_object.their_shared])),
            self.object_words(self.words.objects),
            objects.repeat(2),
        )
        rebuilt = recompose(by_attribute.their_shared, by_object.their_shared)
        losses["rebuilt"] = settings.rebuilt_weight * classify(rebuilt, seen, pairs)

        invented = recompose(by_object.their_different, by_attribute.their_different)
        label = batch.attributes[batch.same_object.rows], batch.objects[batch.same_attribute.rows]
        for kind, listed in (("seen", self.seen_pairs), ("unseen", self.unseen_pairs)):
            if len(listed):
                prototypes = seen if kind == "seen" else self.embed_pairs({}, listed)
                places = pair_places(listed, *self.sizes)[label].masked_fill(alone, BLANK)
                loss = classify(invented, prototypes, places)
                losses[f"invented {kind}"] = settings.invented_weight * loss
        return losses
