"""Zero-shot CLIP, as in Nayak, Yu and Bach (ICLR 2023)."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from pairsight.core.batch import ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method, Needs


class ClipSettings(Settings):
    """The `[method]` table for zero-shot CLIP."""

    prefix: str = "a photo of"
    scale: PositiveFloat | Literal["model"] = 100.0
    """Of the cosine. "model" takes the backbone's own logit scale and bias."""


class ZeroShotClip(Method):
    """Scores a pair by a scaled cos(image, "a photo of <attribute> <object>"), untrained."""

    settings_type = ClipSettings

    @classmethod
    def needs(cls, settings: ClipSettings) -> Needs:
        return Needs(text_tower=True)

    def __init__(self, settings: ClipSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.text = context.aligned_text_tower()
        self._attributes, self._objects = context.attribute_phrases, context.object_phrases

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        prefix = self.settings.prefix
        texts = [f"{prefix} {self._attributes[a]} {self._objects[o]}" for a, o in pairs.tolist()]
        return normalize(self.text.encode_texts(texts), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {"pair": normalize(features.pooled, dim=1)}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        cosines, encoder = images["pair"] @ prototypes.T, self.text.encoder
        if self.settings.scale == "model":
            return encoder.logit_scale * cosines + encoder.logit_bias
        return self.settings.scale * cosines
