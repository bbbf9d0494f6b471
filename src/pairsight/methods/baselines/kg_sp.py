"""KG-SP: "Knowledge Guided Simple Primitives" (Karthik, Mancini and Akata, CVPR 2022)."""

import torch
from torch import Tensor, nn

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.layout import BLANK
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.blanks import mean_over_known
from pairsight.nn.concepts import by_pair
from pairsight.nn.heads import head


class KgSp(Method):
    """Scores a pair by p(attribute) * p(object), from two independent classifiers.

    Its knowledge is a table of each pair's feasibility, which the recipe's `[feasibility]` gives.
    With partial labels, a blank also gets a guess to learn from: the argmax of its logits, each
    times its pair's feasibility, plus Gumbel noise.

    Departures: the recipe freezes the backbone, so that features can be cached. The release's
    form is `backbone.tune = "weights"`, with `training.backbone_learning_rate = 5e-6`.
    Without ConceptNet's scores in `feasibility.table`, feasibility comes from word vectors. The
    threshold is chosen on validation data and seen pairs are never filtered. Neither can be
    changed, because one filter serves every method. With partial labels, the epoch is chosen by
    accuracy, as the release's AUC needs the list of seen pairs that such a model is not told.
    """

    scores_are = "probabilities"
    label_forms = ("blanks",)
    reads_feasibility = True
    feasibility: Tensor

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.attribute, self.object = (
            nn.Sequential(*head(context.image_width, 768, 1024), nn.ReLU(), nn.Linear(1024, count))
            for count in context.sizes
        )
        self.register_buffer("feasibility", torch.ones(context.sizes), persistent=False)

    def note_feasibility(self, scores: Tensor) -> None:
        self.feasibility = scores.nan_to_num(posinf=1.0).clamp_min(0)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        attribute, object_ = self.attribute(features.pooled), self.object(features.pooled)
        return {"attribute": attribute.softmax(1), "object": object_.softmax(1)}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return torch.mul(*by_pair(images["attribute"], images["object"], pairs))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        halves = {
            "attribute": (self.attribute, batch.attributes, self.feasibility.T[batch.objects]),
            "object": (self.object, batch.objects, self.feasibility[batch.attributes]),
        }
        losses = {}
        for name, (classifier, labels, feasibility) in halves.items():
            logits, blank = classifier(batch.features.pooled), labels == BLANK
            losses[name] = mean_over_known(logits, labels)
            if blank.any():
                gumbel = -torch.empty_like(logits).exponential_().log()
                guesses = (feasibility * logits.detach() + gumbel).argmax(1)
                losses[name] += mean_over_known(logits, guesses.masked_fill(~blank, BLANK))
        return losses
