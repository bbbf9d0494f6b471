"""The causal method of Atzmon et al. (NeurIPS 2020)."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, triplet_margin_loss

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import ConceptTables, other_labels, squared_distances, sum_by_pair
from pairsight.nn.heads import mlp
from pairsight.nn.independence import conditional_hsic


class CausalSettings(Settings):
    """The `[method]` table for the causal method."""

    width: PositiveInt = 300
    pair_weight: NonNegativeFloat = 1000.0
    invertibility: NonNegativeFloat = 100.0
    independence: NonNegativeFloat = 0.0045
    label_independence: NonNegativeFloat = 450.0
    undivided_score: bool | None = None
    """Leave out the score's divisor, as the release does."""


class Causal(Method):
    """Recovers an attribute core and an object core that are independent given the labels.

    With D the squared distances to each core and to the composed pair, the score is
    -(D_a + D_o + pair_weight * D_pair) / (1 + pair_weight).

    Departures: the release computes one of the two label-independence terms and never adds it;
    here both count. The score's divisor keeps its gaps below the protocol's end bias of 1,000;
    `undivided_score` drops it.
    """

    settings_type = CausalSettings

    def __init__(self, settings: CausalSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = settings.width
        self.cores = ConceptTables(*(torch.randn(count, width) for count in context.sizes))
        self.image = nn.Linear(context.image_width, width)
        self.branches = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, width, bias=False), nn.BatchNorm1d(width), nn.LeakyReLU()
            )
            for _ in range(2)
        )
        self.to_cores = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.readers = nn.ModuleList(nn.Linear(width, count) for count in context.sizes)
        self.composer = mlp(2 * width, 2 * width, width)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self.composer(self.cores(pairs)).relu()

    def spaces(self, features: ImageFeatures) -> Embeddings:
        shared = self.image(features.pooled).relu()
        return {
            "attribute": self.branches[0](shared),
            "object": self.branches[1](shared),
            "pair": shared,
        }

    def _closeness(self, spaces: Embeddings) -> Embeddings:
        return {
            "attribute": -squared_distances(
                self.to_cores[0](spaces["attribute"]), self.cores.attributes
            ),
            "object": -squared_distances(self.to_cores[1](spaces["object"]), self.cores.objects),
            "pair": spaces["pair"],
        }

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return self._closeness(self.spaces(features))

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        cores = sum_by_pair(images["attribute"], images["object"], pairs)
        weight = self.settings.pair_weight
        scores = cores - weight * squared_distances(images["pair"], prototypes)
        return scores if self.settings.undivided_score else scores / (1 + weight)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, spaces = self.settings, self.spaces(batch.features)
        closeness, seen = self._closeness(spaces), self.embed_pairs({}, self.seen_pairs)
        wrong = seen[other_labels(batch.pairs, len(seen))]
        triplet = triplet_margin_loss(spaces["pair"], seen[batch.pairs], wrong, 0.5)
        losses = {"triplet": settings.pair_weight * triplet}
        labels, tables = (
            (batch.attributes, batch.objects),
            (self.cores.attributes, self.cores.objects),
        )
        for side, kind in enumerate(("attribute", "object")):
            own, table = labels[side], tables[side]
            others = one_hot(labels[1 - side], len(tables[1 - side])).float()
            overlap = conditional_hsic(spaces["attribute"], spaces["object"], own, len(table))
            leak = conditional_hsic(others, spaces[kind], own, len(table))
            read = cross_entropy(self.readers[side](table[own]), own)
            losses[f"{kind} core"] = -closeness[kind].gather(1, own[:, None]).mean() / 2
            losses[f"{kind} invertibility"] = settings.invertibility * read
            dependence = settings.independence * overlap + settings.label_independence * leak
            losses[f"{kind} independence"] = dependence / 2
        return losses
