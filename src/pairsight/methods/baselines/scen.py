"""SCEN: "Siamese Contrastive Embedding Network" (Li et al., CVPR 2022), after its release."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, pairwise_distance

from pairsight.core.batch import Batch, ImageFeatures, Partners
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import ConceptTables, squared_distances
from pairsight.nn.heads import head


class ScenSettings(Settings):
    """The `[method]` table for SCEN."""

    width: PositiveInt = 300
    scale: PositiveFloat = 100.0
    margin: PositiveFloat = 1.0
    auxiliary: NonNegativeFloat = 1.0
    contrast: NonNegativeFloat = 51.0
    negatives: PositiveInt = 10
    contrast_partners: bool | None = None
    """Contrast with partners drawn from all the training set, as in the release."""


class Scen(Method):
    """Contrasts images that share an attribute with those that share an object, in two spaces.

    The score is the cosine between linear maps of those two embeddings and of two word vectors.

    Departures: the release's auxiliary logits have a column per pair while its targets are
    primitives, which is a slip; here both are primitives. Contrasting images come from the batch,
    at a third of the cost of `contrast_partners`. A batch holds only one partner of each kind, and
    it differs in the other label, so that one negative then counts `negatives` times. The paper's
    generator cannot be selected: the release, which this follows, has none.
    """

    settings_type = ScenSettings

    @classmethod
    def needs(cls, settings: ScenSettings) -> Needs:
        return Needs(partners=bool(settings.contrast_partners))

    def __init__(self, settings: ScenSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = settings.width
        self.words = ConceptTables(*context.word_vectors(width))
        self.image = head(context.image_width, 768, width)
        self.attribute, self.object = (head(width, 1024, width).append(nn.ReLU()) for _ in range(2))
        self.joiner, self.composer = nn.Linear(2 * width, width), nn.Linear(2 * width, width)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.words(pairs)), dim=1)

    def spaces(self, features: ImageFeatures) -> Embeddings:
        shared = self.image(features.pooled)
        parts = {"attribute": self.attribute(shared), "object": self.object(shared)}
        parts["pair"] = self.joiner(torch.cat(list(parts.values()), 1))
        return {name: normalize(vectors, dim=1) for name, vectors in parts.items()}

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self.spaces(features)["pair"]}

    def _contrast(self, points: Tensor, own: Tensor, other: Tensor) -> Tensor:
        distances = squared_distances(points, points).clamp_min(1e-8).sqrt()
        alike = [(labels[:, None] == labels).fill_diagonal_(False) for labels in (own, other)]
        found = alike[0].any(1) & alike[1].any(1)
        positives = (alike[0] + 1e-12).multinomial(1)
        negatives = (alike[1] + 1e-12).multinomial(self.settings.negatives, True)
        gaps = distances.gather(1, positives) - distances.gather(1, negatives)
        hinges = (gaps + self.settings.margin).relu().sum(1)
        return (hinges * found).sum() / found.sum().clamp_min(1) / len(points)

    def _partner_contrast(self, points: Tensor, positives: Partners, negatives: Partners) -> Tensor:
        own, found = points[: len(positives.rows)], positives.found & negatives.found
        near, far = (pairwise_distance(own, points[p.rows]) for p in (positives, negatives))
        hinges = self.settings.negatives * (near - far + self.settings.margin).relu()
        return (hinges * found).sum() / found.sum().clamp_min(1) / len(own)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, spaces = self.settings, self.spaces(batch.features)
        attributes, objects = batch.attributes, batch.objects

        def classify(space: str, prototypes: Tensor, labels: Tensor) -> Tensor:
            logits = settings.scale * spaces[space][: batch.size] @ prototypes.T
            return cross_entropy(logits, labels[: batch.size])

        auxiliary = 0.4 * classify("attribute", self.words.attributes, attributes)
        auxiliary = auxiliary + 0.6 * classify("object", self.words.objects, objects)
        if settings.contrast_partners and batch.same_attribute and batch.same_object:
            partners = batch.same_attribute, batch.same_object
            contrast = self._partner_contrast(spaces["attribute"], *partners)
            contrast = contrast + self._partner_contrast(spaces["object"], *partners[::-1])
        else:
            contrast = self._contrast(spaces["attribute"], attributes, objects)
            contrast = contrast + self._contrast(spaces["object"], objects, attributes)
        return {
            "pair": classify("pair", self.embed_pairs({}, self.seen_pairs), batch.pairs),
            "auxiliary": settings.auxiliary * auxiliary,
            "contrast": settings.contrast * contrast,
        }
