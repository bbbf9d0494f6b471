"""Co-CGE: CGE's graph with CompCos's cosines and feasibility (Mancini et al., 2022)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.batch import ImageFeatures
from pairsight.methods.baselines.compcos import CompCosSettings, CosineWithMargins
from pairsight.methods.interface import Context, Embeddings, Needs
from pairsight.nn.concepts import ConceptTables
from pairsight.nn.graph import CompositionGraph


class CoCge(CosineWithMargins):
    """Scores by the cosine between the image feature and a pair's node in a graph.

    In the closed world the graph needs the list of candidates. In the open world it holds every
    pair, and an unseen pair's messages are weighted by its feasibility.

    Departure: the recipe freezes the backbone, so that features can be cached. The release's
    form is `backbone.tune = "weights"`, with `training.backbone_learning_rate = 5e-6`.
    """

    @classmethod
    def needs(cls, settings: CompCosSettings) -> Needs:
        return Needs(candidates=not settings.open_world)

    def __init__(self, settings: CompCosSettings, context: Context) -> None:
        super().__init__(settings, context)
        pairs = self.margins.pairs if context.candidates is None else context.candidates
        words = ConceptTables(*context.word_vectors(settings.width), trained=False)
        dropout = (0.5, 0.0 if settings.open_world else 0.5)
        self.graph = CompositionGraph(words, pairs, settings.hidden, context.image_width, dropout)

    def _weights(self) -> Tensor:
        if self.settings.open_world:
            return self.margins.scores.clamp(0, 1)
        return torch.ones_like(self.graph.pairs[:, 0], dtype=torch.float32)

    def primitive_vectors(self) -> list[Tensor]:
        return self.graph.primitive_outputs(self._weights())

    def embed_concepts(self) -> Embeddings:
        return self.graph.propagate(self._weights())

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self.graph.pair_outputs(concepts, pairs)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": normalize(features.pooled, dim=1)}
