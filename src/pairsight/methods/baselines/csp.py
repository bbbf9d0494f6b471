"""CSP: "Learning to Compose Soft Prompts" (Nayak, Yu and Bach, ICLR 2023)."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor, nn
from torch.nn.functional import normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import ConceptTables
from pairsight.nn.heads import Dropout
from pairsight.nn.prompts import HeldPrompts, PromptEconomy, PromptReader


class PromptSettings(PromptEconomy):
    """The `[method]` table for CSP and CoOp."""

    prefix: str = "a photo of"
    dropout: float = Field(default=0.2, ge=0, lt=1)
    scale: PositiveFloat | Literal["model"] = 100.0
    """Of the cosine. "model" is the backbone's own. Its bias, if any, would change no softmax."""

    @model_validator(mode="after")
    def _holds_no_dropout(self) -> Self:
        if self.prompt_period > 1 and self.dropout:
            raise InputError(
                "Dropout changes the prompts in every batch, so they cannot be held. "
                "Set method.dropout=0, or method.prompt_period=1."
            )
        return self


class Csp(Method):
    """Learns one token vector per attribute and per object, for a frozen dual encoder's prompts.

    The score is 100 * cos(image, prompt). As in the release, dropout acts on both tables.
    """

    settings_type = PromptSettings

    @classmethod
    def needs(cls, settings: Settings) -> Needs:
        return Needs(text_tower=True)

    def __init__(self, settings: PromptSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.text = context.aligned_text_tower()
        self._read = read = PromptReader(self.text, settings.prefix, settings)
        self._phrases = context.attribute_phrases, context.object_phrases
        self._scale = self.text.logit_scale(settings.scale)
        self.names = ConceptTables(*map(read.start_names, self._phrases))
        self.prefix = nn.Parameter(read.start_prefix(), requires_grad=False)
        self.dropout = Dropout(settings.dropout)
        shape = len(self.seen_pairs), self.text.width
        self.held = HeldPrompts({"pair": shape}, settings.prompt_period)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        tables = self.dropout(self.names.attributes), self.dropout(self.names.objects)
        slots = list(zip(self._phrases, tables, strict=True))
        return normalize(self.held("pair", lambda: self._read(self.prefix, slots, pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": self._scale * normalize(features.pooled, dim=1)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.classification_losses(batch, scale=1.0)
