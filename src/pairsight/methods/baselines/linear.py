"""Two linear classifiers: the baseline that any method should beat."""

from torch import Tensor

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import ALL_LABEL_FORMS, Context, Embeddings, Method
from pairsight.nn.concepts import sum_by_pair
from pairsight.nn.heads import Regression


class LinearHeads(Method):
    """Scores a pair by log p(attribute) + log p(object), from two logistic regressions."""

    label_forms = ALL_LABEL_FORMS

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.attribute = Regression(context.image_width, len(context.vocabulary.attributes))
        self.object = Regression(context.image_width, len(context.vocabulary.objects))

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {
            "attribute": self.attribute(features.pooled).log_softmax(1),
            "object": self.object(features.pooled).log_softmax(1),
        }

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return sum_by_pair(images["attribute"], images["object"], pairs)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.classification_losses(batch, scale=1.0)
