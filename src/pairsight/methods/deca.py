"""DeCa: "A Decomposable Causal View of Compositional Zero-Shot Learning" (IEEE TMM)."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.settings import Settings
from pairsight.methods.interface import Context, Embeddings, Method
from pairsight.nn.concepts import sum_by_pair
from pairsight.nn.heads import head
from pairsight.nn.unit_length import unit_length

Space = Literal["attribute", "object", "pair"]
_PRIMITIVES: tuple[Space, Space] = ("attribute", "object")


class DeCaSettings(Settings):
    """The `[method]` table for DeCa."""

    width: PositiveInt = 300
    hidden: tuple[PositiveInt, PositiveInt, PositiveInt] = (512, 512, 512)
    """Of the attribute, object and pair heads."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    composer: Literal["release", "paper"] = "release"
    similarity: Literal["cosine", "dot"] = "cosine"
    temperature: float = Field(default=0.02, gt=0)
    """For cosines. The dot product has none."""
    alpha: float = Field(default=0.4, ge=0, le=1)
    spaces: tuple[Space, ...] = Field(default=("attribute", "object", "pair"), min_length=1)


class DeCa(Method):
    """Embeds an image in three spaces (attribute, object, pair) and adds their effects.

    With <., .> the cosine or the dot product, the score of Eq. 7 is

        alpha * (<x_a, e_a> + <x_o, e_o>) + (1 - alpha) * <x_c, compose(e_a, e_o)>

    and the loss of Eqs. 3 to 6 is a cross-entropy in each space, the primitives' at half weight.

    Departure: the paper composes a pair with one linear layer, but the authors' release uses a
    two-layer head and a final ReLU. The default follows the release, so that figures compare with
    its; `composer = "paper"` selects the linear layer.
    """

    settings_type = DeCaSettings
    scoring_settings = ("alpha",)
    settings: DeCaSettings

    def __init__(self, settings: DeCaSettings, context: Context) -> None:
        super().__init__(settings, context)
        width = settings.width
        hidden = dict(zip((*_PRIMITIVES, "pair"), settings.hidden, strict=True))
        self.heads = nn.ModuleDict(
            {
                s: head(context.image_width, hidden[s], width, settings.dropout)
                for s in settings.spaces
            }
        )
        self.tables = nn.ParameterDict(
            {
                space: nn.Parameter(vectors, space in self.heads or "pair" in self.heads)
                for space, vectors in zip(_PRIMITIVES, context.word_vectors(width), strict=True)
            }
        )
        if "pair" in self.heads:
            self.composer: nn.Module = (
                nn.Linear(2 * width, width)
                if settings.composer == "paper"
                else head(2 * width, width, width, settings.dropout).append(nn.ReLU())
            )

    def _unit(self, vectors: Tensor) -> Tensor:
        return unit_length(vectors) if self.settings.similarity == "cosine" else vectors

    def spaces(self, features: ImageFeatures) -> Embeddings:
        return {space: self._unit(layers(features.pooled)) for space, layers in self.heads.items()}

    def embed_concepts(self) -> Embeddings:
        return {space: self._unit(self.tables[space]) for space in _PRIMITIVES}

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        if "pair" not in self.heads:
            return super().embed_pairs(concepts, pairs)
        parts = [self.tables[s].index_select(0, pairs[:, i]) for i, s in enumerate(_PRIMITIVES)]
        return self._unit(self.composer(torch.cat(parts, 1)))

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        return {
            space: vectors if space == "pair" else vectors @ concepts[space].T
            for space, vectors in self.spaces(features).items()
        }

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        alpha = self.settings.alpha
        if (effects := self.effects(images)) is not None:
            primitive = sum_by_pair(*effects, pairs)
        elif "attribute" in images:
            primitive = images["attribute"][:, pairs[:, 0]]
        elif "object" in images:
            primitive = images["object"][:, pairs[:, 1]]
        else:
            return (1 - alpha) * images["pair"] @ prototypes.T
        if "pair" not in images:
            return alpha * primitive
        return primitive.addmm_(images["pair"] * (1 - alpha), prototypes.T, beta=alpha)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        scale = 1 / self.settings.temperature if self.settings.similarity == "cosine" else 1
        return self.classification_losses(batch, scale, primitive_weight=0.5)
