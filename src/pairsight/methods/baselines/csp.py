"""CSP: "Learning to Compose Soft Prompts" (Nayak, Yu and Bach, ICLR 2023)."""

from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import ConceptTables
from pairsight.nn.heads import Dropout


class PromptSettings(Settings):
    """The `[method]` table for CSP and CoOp."""

    prefix: str = "a photo of"
    dropout: float = Field(default=0.2, ge=0, lt=1)
    scale: PositiveFloat = 100.0


class Csp(Method):
    """Learns one token vector per attribute and per object, for prompts to a frozen CLIP.

    The score is 100 * cos(image, prompt). As in the release, dropout acts on both tables.
    """

    settings_type = PromptSettings

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs(text_tower=True)

    def __init__(self, settings: PromptSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.text = context.aligned_text_tower()
        phrases = context.attribute_phrases, context.object_phrases
        self.names = ConceptTables(*map(self.text.name_vectors, phrases))
        self.prefix = nn.Parameter(self.text.token_vectors(settings.prefix), requires_grad=False)
        self.dropout = Dropout(settings.dropout)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        tables = [self.dropout(self.names.attributes), self.dropout(self.names.objects)]
        return normalize(self.text.encode_prompts(self.prefix, tables, pairs), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self.settings.scale * normalize(features.pooled, dim=1)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.classification_losses(batch, scale=1.0)
