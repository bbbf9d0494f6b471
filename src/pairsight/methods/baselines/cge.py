"""CGE: "Learning Graph Embeddings for Compositional Zero-Shot Learning" (Naeem et al., 2021)."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import ConceptTables
from pairsight.nn.graph import CompositionGraph


class CgeSettings(Settings):
    """The `[method]` table for CGE."""

    width: PositiveInt = 300
    hidden: PositiveInt = 4096
    image_head: bool = True
    """Project images to `width`, as on UT-Zappos. Otherwise the graph outputs their own width."""


class Cge(Method):
    """Computes each pair's classifier by convolutions on a graph of all the candidate pairs.

    The score is the dot product of the image feature with that unit vector. The graph needs the
    list of candidates, unseen ones included, but none of their images.

    Departure: the recipe freezes the backbone, so that features can be cached. The release's
    form is `backbone.tune = "weights"`, with `training.backbone_learning_rate = 5e-6`.
    """

    settings_type = CgeSettings

    @classmethod
    def needs(cls, settings: CgeSettings) -> Needs:
        return Needs(candidates=True)

    def __init__(self, settings: CgeSettings, context: Context) -> None:
        super().__init__(settings, context)
        assert context.candidates is not None
        outputs = settings.width if settings.image_head else context.image_width
        head = [nn.Linear(context.image_width, outputs), nn.ReLU()] if settings.image_head else []
        self.image = nn.Sequential(*head)
        words = ConceptTables(*context.word_vectors(settings.width), trained=False)
        self.graph = CompositionGraph(
            words, context.candidates, settings.hidden, outputs, (0.5, 0.5)
        )

    def embed_concepts(self) -> Embeddings:
        return self.graph.propagate(torch.ones_like(self.graph.pairs[:, 0], dtype=torch.float32))

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self.graph.pair_outputs(concepts, pairs)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self.image(features.pooled)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.classification_losses(batch, scale=1.0)
