"""Troika: "Multi-Path Cross-Modal Traction" (Huang et al., CVPR 2024)."""

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.methods.baselines.csp import PromptSettings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import by_pair
from pairsight.nn.heads import Dropout, QuickGelu
from pairsight.nn.prompts import LearnedPrompts

_PRIMITIVES = ("attribute", "object")
_PROMPTS_PER_PASS = 128


class TroikaSettings(PromptSettings):
    """The `[method]` table for Troika."""

    traction_layers: PositiveInt = 2
    traction_dropout: float = Field(default=0.0, ge=0, lt=1)
    primitive_weight: NonNegativeFloat = 1.0
    repeat_token_norm: bool | None = None
    """Normalise the tokens twice for attributes and three times for objects, as in the release."""


class _Traction(nn.Module):
    """Lets each prompt attend to one image's tokens."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        heads = width // 64 if width % 64 == 0 else 1
        self.attention = nn.MultiheadAttention(width, heads, dropout, bias=False, batch_first=True)
        self.attention.out_proj.bias = nn.Parameter(torch.zeros(width))  # Only q, k and v lack one.
        layers = (
            nn.Linear(width, 4 * width),
            QuickGelu(),
            Dropout(dropout),
            nn.Linear(4 * width, width),
        )
        self.mlp = nn.Sequential(nn.LayerNorm(width), *layers)

    def forward(self, prompts: Tensor, tokens: Tensor) -> Tensor:
        prompts = prompts + self.attention(prompts, tokens, tokens, need_weights=False)[0]
        return prompts + self.mlp(prompts)


class Troika(Method):
    """Has a prompt branch for attributes, objects and pairs, each pulled towards the image.

    The score is 100 * cos(pair) + p(attribute) * p(object).

    Departures from the release, which seem unintended there: the tokens are normalised once,
    unless `repeat_token_norm` is set. Dropout and BatchNorm stay in training mode after the first
    validation; the release's loop forgets to restore it, and the loop is not a method's to change.
    """

    settings_type = TroikaSettings

    @classmethod
    def needs(cls, settings: TroikaSettings) -> Needs:
        return Needs(tokens=True, text_tower=True)

    def __init__(self, settings: TroikaSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, phrases = context.image_width, (context.attribute_phrases, context.object_phrases)
        branches = (*_PRIMITIVES, "pair")
        self.prompts = LearnedPrompts(
            context.aligned_text_tower(),
            *phrases,
            branches,
            settings.prefix,
            False,
            settings.dropout,
        )
        self.heads = nn.ModuleDict(
            {
                kind: nn.Sequential(
                    nn.Linear(width, width, bias=False),
                    nn.BatchNorm1d(width),
                    nn.ReLU(),
                    Dropout(0.5),
                )
                for kind in _PRIMITIVES
            }
        )
        self.token_norm = nn.LayerNorm(width)
        self.traction = nn.ModuleList(
            _Traction(width, settings.traction_dropout) for _ in range(settings.traction_layers)
        )
        self.strength = nn.Parameter(torch.full((width,), 0.1))

    def _logits(self, points: Tensor, tokens: Tensor, prompts: Tensor) -> Tensor:
        parts = []
        for block in prompts.split(_PROMPTS_PER_PASS):
            pulled = block.expand(points.shape[0], -1, -1)
            for layer in self.traction:
                pulled = layer(pulled, tokens)
            parts.append(
                torch.cosine_similarity(points[:, None], block + self.strength * pulled, 2)
            )
        return self.settings.scale * torch.cat(parts, 1)

    def embed_concepts(self) -> Embeddings:
        return {kind: normalize(self.prompts.primitives(kind), dim=1) for kind in _PRIMITIVES}

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.prompts.pairs(pairs), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        tokens = self.token_norm(features.tokens)
        images, branch_tokens = {}, tokens
        for kind, head in self.heads.items():
            if self.settings.repeat_token_norm:
                branch_tokens = self.token_norm(branch_tokens)
            images[kind] = self._logits(head(features.pooled), branch_tokens, concepts[kind])
        return images | {"pair": features.pooled, "tokens": tokens}

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        primitives = by_pair(images["attribute"].softmax(1), images["object"].softmax(1), pairs)
        return self._logits(images["pair"], images["tokens"], prototypes) + torch.mul(*primitives)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        images, weight = (
            self.embed_images(batch.features, self.embed_concepts()),
            self.settings.primitive_weight,
        )
        logits = self._logits(
            images["pair"], images["tokens"], self.embed_pairs({}, self.seen_pairs)
        )
        return {
            "attribute": weight * cross_entropy(images["attribute"], batch.attributes),
            "object": weight * cross_entropy(images["object"], batch.objects),
            "pair": cross_entropy(logits, batch.pairs),
        }
