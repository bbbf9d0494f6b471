"""Troika: "Multi-Path Cross-Modal Traction" (Huang et al., CVPR 2024)."""

from functools import partial

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.methods.baselines.csp import PromptSettings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.clip_blocks import bottleneck, feed_forward, head_count, silence
from pairsight.nn.concepts import by_pair
from pairsight.nn.heads import Dropout
from pairsight.nn.prompts import HeldPrompts, LearnedPrompts

_PRIMITIVES = ("attribute", "object")
_PROMPTS_PER_PASS = 128


class TroikaSettings(PromptSettings):
    """The `[method]` table for Troika."""

    traction_layers: PositiveInt = 2
    traction_dropout: float = Field(default=0.0, ge=0, lt=1)
    primitive_weight: NonNegativeFloat = 1.0
    repeat_token_norm: bool | None = None
    """Normalise the tokens twice for attributes and three times for objects, as in the release."""
    traction_width: PositiveInt | None = None
    """Run the traction at this width, between two linear layers. By default, at the prompts'."""
    identity_start: bool = False
    """The traction adds nothing at first, so that a short schedule starts from zero-shot."""


class _Traction(nn.Module):
    """Lets each prompt attend to one image's tokens."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        heads = head_count(width)
        self.attention = nn.MultiheadAttention(width, heads, dropout, bias=False, batch_first=True)
        self.attention.out_proj.bias = nn.Parameter(torch.zeros(width))  # Only q, k and v lack one.
        self.mlp = feed_forward(width, dropout)

    def forward(self, prompts: Tensor, tokens: Tensor) -> Tensor:
        prompts = prompts + self.attention(prompts, tokens, tokens, need_weights=False)[0]
        return prompts + self.mlp(prompts)


class Troika(Method):
    """Has a prompt branch for attributes, objects and pairs, each pulled towards the image.

    The score is 100 * cos(pair) + p(attribute) * p(object).

    Departures from the release, which seem unintended there: the tokens are normalised once,
    unless `repeat_token_norm` is set. Dropout and BatchNorm stay in training mode after the first
    validation; the release's loop forgets to restore it, and the loop is not a method's to change.

    The traction runs for every image and prompt. For a CPU, `traction_width` narrows it.
    """

    settings_type = TroikaSettings

    @classmethod
    def needs(cls, settings: TroikaSettings) -> Needs:
        return Needs(tokens=True, text_tower=True)

    def __init__(self, settings: TroikaSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, phrases = context.image_width, (context.attribute_phrases, context.object_phrases)
        branches = (*_PRIMITIVES, "pair")
        text = context.aligned_text_tower()
        self._scale = text.logit_scale(settings.scale)
        self.prompts = LearnedPrompts(
            text, *phrases, branches, settings.prefix, False, settings, settings.dropout
        )
        counts = zip(branches, (*context.sizes, len(self.seen_pairs)), strict=True)
        self.held = HeldPrompts({name: (n, width) for name, n in counts}, settings.prompt_period)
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
        inner = settings.traction_width or width
        self.narrow, self.widen = bottleneck(width, settings.traction_width)
        self.narrow_tokens, _ = bottleneck(width, settings.traction_width)
        self.token_norm = nn.LayerNorm(inner)
        layers = [
            _Traction(inner, settings.traction_dropout) for _ in range(settings.traction_layers)
        ]
        self.traction = nn.ModuleList(layers)
        self.strength = nn.Parameter(torch.full((width,), 0.1))
        if settings.identity_start and settings.traction_width:
            silence(self.widen)
        elif settings.identity_start:
            silence(*(part for own in layers for part in (own.attention.out_proj, own.mlp[-1])))

    def _logits(self, points: Tensor, tokens: Tensor, prompts: Tensor) -> Tensor:
        points, parts = normalize(points, dim=1)[:, None], []
        for block in prompts.split(_PROMPTS_PER_PASS):
            pulled = self.narrow(block).expand(points.shape[0], -1, -1)
            for layer in self.traction:
                pulled = layer(pulled, tokens)
            moved = block.addcmul(self.strength, self.widen(pulled))
            parts.append((points @ moved.mT)[:, 0] / moved.norm(dim=2))
        return self._scale * torch.cat(parts, 1)

    def embed_concepts(self) -> Embeddings:
        return {
            kind: normalize(self.held(kind, partial(self.prompts.primitives, kind)), dim=1)
            for kind in _PRIMITIVES
        }

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return normalize(self.held("pair", partial(self.prompts.pairs, pairs)), dim=1)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        tokens = self.token_norm(self.narrow_tokens(features.tokens))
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
