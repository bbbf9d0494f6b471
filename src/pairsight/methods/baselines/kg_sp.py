"""KG-SP: "Knowledge Guided Simple Primitives" (Karthik, Mancini and Akata, CVPR 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import by_pair
from pairsight.nn.heads import head


class KgSp(Method):
    """Scores a pair by p(attribute) * p(object), from two independent classifiers.

    Its knowledge is a table of each pair's feasibility, which the recipe's `[feasibility]` gives.

    Departures: the recipe freezes the backbone, so that features can be cached. The release's
    form is `backbone.tune = "weights"`, with `training.backbone_learning_rate = 5e-6`.
    Without ConceptNet's scores in `feasibility.table`, feasibility comes from word vectors. The
    threshold is chosen on validation data and seen pairs are never filtered. Neither can be
    changed, because one filter serves every method.
    """

    scores_are = "probabilities"

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.attribute, self.object = (
            nn.Sequential(*head(context.image_width, 768, 1024), nn.ReLU(), nn.Linear(1024, count))
            for count in context.sizes
        )

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        attribute, object_ = self.attribute(features.pooled), self.object(features.pooled)
        return {"attribute": attribute.softmax(1), "object": object_.softmax(1)}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return torch.mul(*by_pair(images["attribute"], images["object"], pairs))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return {
            "attribute": cross_entropy(self.attribute(batch.features.pooled), batch.attributes),
            "object": cross_entropy(self.object(batch.features.pooled), batch.objects),
        }
