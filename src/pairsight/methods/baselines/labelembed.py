"""LabelEmbed+ (Nagarajan and Grauman, ECCV 2018)."""

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import triplet_margin_loss

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import ConceptTables, other_labels, squared_distances
from pairsight.nn.heads import mlp


class LabelEmbedSettings(Settings):
    """The `[method]` table for LabelEmbed+."""

    width: PositiveInt = 300
    margin: PositiveFloat = 0.5
    plain_distance: bool | None = None
    """Score by the distance itself, as the original does."""


class LabelEmbed(Method):
    """Maps images and pairs of word vectors into one space, by a triplet loss.

    Departure: the score is minus the squared distance, as in the czsl release. The original's
    `plain_distance` ranks pairs the same, but has another bias curve.
    """

    settings_type = LabelEmbedSettings

    def __init__(self, settings: LabelEmbedSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = settings.width
        self.words = ConceptTables(*context.word_vectors(width))
        self.image = nn.Linear(context.image_width, width)
        self.composer = mlp(2 * width, 2 * width, width)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self.composer(self.words(pairs)).relu()

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self.image(features.pooled).relu()}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        squares = squared_distances(images["pair"], prototypes)
        return -squares.clamp_min(0).sqrt() if self.settings.plain_distance else -squares

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        negatives = other_labels(batch.pairs, len(self.seen_pairs))
        right, wrong = (self.embed_pairs({}, self.seen_pairs[p]) for p in (batch.pairs, negatives))
        images = self.embed_images(batch.features, {})["pair"]
        return {"triplet": triplet_margin_loss(images, right, wrong, self.settings.margin)}
