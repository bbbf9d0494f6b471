"""CompCos: "Open World Compositional Zero-Shot Learning" (Mancini et al., CVPR 2021)."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import ConceptTables
from pairsight.nn.feasibility import FeasibilityMargins
from pairsight.nn.heads import head


class CompCosSettings(Settings):
    """The `[method]` table for CompCos and Co-CGE."""

    width: PositiveInt = 300
    hidden: PositiveInt = 768
    scale: PositiveFloat = 50.0
    open_world: bool = False
    margin: NonNegativeFloat = 1.0
    ramp_epochs: PositiveInt = 100


class CosineWithMargins(Method):
    """Classifies by cosine among the seen pairs or, in the open world, among all with margins."""

    settings_type = CompCosSettings

    def __init__(self, settings: CompCosSettings, context: Context) -> None:
        super().__init__(settings, context)
        if settings.open_world:
            pairs = torch.from_numpy(context.vocabulary.all_pairs())
            ramp = settings.margin, settings.ramp_epochs
            self.margins = FeasibilityMargins(pairs, self.seen_pairs, *ramp)

    def primitive_vectors(self) -> list[Tensor]:
        """Return the attribute and object vectors whose likenesses give feasibility."""
        raise NotImplementedError

    def begin_epoch(self, epoch: int) -> None:
        if self.settings.open_world:
            attributes, objects = self.primitive_vectors()
            self.margins.refresh(attributes, objects, epoch)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        scale = self.settings.scale
        if not self.settings.open_world:
            return self.classification_losses(batch, scale)
        concepts = self.embed_concepts()
        images = self.embed_images(batch.features, concepts)["pair"]
        cosines = images @ self.embed_pairs(concepts, self.margins.pairs).T
        return {"pair": self.margins.loss(cosines, scale, batch.attributes, batch.objects)}


class CompCos(CosineWithMargins):
    """Scores by the cosine between an image's embedding and a linear map of two word vectors."""

    def __init__(self, settings: CompCosSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.words = ConceptTables(*context.word_vectors(settings.width))
        self.image = head(context.image_width, settings.hidden, settings.width)
        self.composer = nn.Linear(2 * settings.width, settings.width)

    def primitive_vectors(self) -> list[Tensor]:
        return [self.words.attributes, self.words.objects]

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.composer(self.words(pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": normalize(self.image(features.pooled), dim=1)}
