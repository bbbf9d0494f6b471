"""DFSP: "Decomposed Soft Prompt Guided Fusion Enhancing" (Lu, Liu, Guo and Guo, CVPR 2023)."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.methods.baselines.csp import PromptSettings
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.clip_blocks import bottleneck, feed_forward, head_count, silence
from pairsight.nn.heads import Dropout
from pairsight.nn.prompts import HeldPrompts, LearnedPrompts

_PAIRS_PER_PASS = 4096


class DfspSettings(PromptSettings):
    """The `[method]` table for DFSP."""

    fusion_share: float = Field(default=0.2, ge=0, le=1)
    fusion_dropout: float = Field(default=0.3, ge=0, lt=1)
    fusion_keys: PositiveInt = 257
    fusion_width: PositiveInt | None = None
    """Run the image's new blocks at this width. By default, at the tower's."""
    prompt_tokens: int = Field(default=8, ge=1, le=64)
    prompt_weight: NonNegativeFloat = 0.1
    primitive_weight: NonNegativeFloat = 0.01
    decompose_over: Literal["seen", "listed", "all"] = "seen"
    """The pairs whose prompts make up a primitive's tokens, once training is over."""
    identity_start: bool = False
    """The new blocks add nothing at first, so that a short schedule starts from zero-shot."""


class _Block(nn.Module):
    """A pre-norm transformer block. Unless it `crosses`, its keys share the queries' norm."""

    def __init__(self, width: int, dropout: float, crosses: bool = False) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.key_norm = nn.LayerNorm(width) if crosses else None
        self.attention = nn.MultiheadAttention(width, head_count(width), batch_first=True)
        self.mlp = feed_forward(width, dropout)

    def outputs(self) -> tuple[nn.Module, nn.Module]:
        return self.attention.out_proj, self.mlp[-1]

    def forward(self, tokens: Tensor, keys: Tensor) -> Tensor:
        keys = (self.key_norm or self.norm)(keys)
        tokens = tokens + self.attention(self.norm(tokens), keys, keys, need_weights=False)[0]
        return tokens + self.mlp(tokens)


class Dfsp(Method):
    """Decomposes the pairs' prompts into attributes and objects, and fuses those into the image.

    This is the text-to-image form. v and t are the frozen towers' features, and v' and t' the same
    after the new blocks. The score is 100 * cos(0.8 v + 0.2 v', 0.8 t + 0.2 t'). The loss adds
    0.1 of the cross-entropy of 100 * cos(v, t), and 0.01 of those of its means for each primitive.

    Departures from the release:

    - A primitive's tokens are always its mean over the seen pairs, so that no score depends on the
      other candidates. The release has `decompose_over = "listed"` in the closed world, and "all"
      in the open one.
    - The new blocks run at the towers' precision. The release's float32 is `training.precision`.
    - The epoch is chosen by AUC, as for every method, and not by the validation loss.

    The image's new blocks run on every token. For a CPU, `fusion_width` narrows them.
    """

    settings_type = DfspSettings
    settings: DfspSettings
    decomposed_pairs: Tensor

    @classmethod
    def needs(cls, settings: DfspSettings) -> Needs:
        listed = settings.decompose_over == "listed"
        return Needs(tokens=True, text_tower=True, candidates=listed, upper_blocks=True)

    def __init__(self, settings: DfspSettings, context: Context) -> None:
        super().__init__(settings, context)
        text, tower = context.aligned_text_tower(), context.image_tower
        assert tower is not None
        if tower.frozen_depth < tower.depth:
            raise InputError("DFSP keeps the image tower frozen. Set backbone.tune=none.")
        self._pooled, self._scale = tower.encoder.pooled, text.logit_scale(settings.scale)
        self._sizes, phrases = context.sizes, (context.attribute_phrases, context.object_phrases)
        self.prompts = LearnedPrompts(
            text, *phrases, ["pair"], settings.prefix, False, settings, settings.dropout
        )
        length, text_width = settings.prompt_tokens, self.prompts.attributes.shape[1]
        shape = len(self.seen_pairs), length, text_width
        self.held = HeldPrompts({"pair": shape}, settings.prompt_period)
        width, dropout = settings.fusion_width or tower.hidden_width, settings.fusion_dropout
        self.to_image_width = nn.Linear(text_width, width)
        self.to_keys = nn.Sequential(
            nn.Linear(length * sum(self._sizes), settings.fusion_keys), Dropout(dropout)
        )
        self.narrow, self.widen = bottleneck(tower.hidden_width, settings.fusion_width)
        self.fusion, self.image_block = _Block(width, 0.0, crosses=True), _Block(width, dropout)
        self.text_block = _Block(text_width, dropout)
        if settings.identity_start:
            outputs = *self.fusion.outputs(), *self.image_block.outputs()
            silence(*([self.widen] if settings.fusion_width else outputs))
            silence(*self.text_block.outputs())
        pairs = self.seen_pairs if context.candidates is None else context.candidates
        if settings.decompose_over == "all":
            pairs = torch.from_numpy(context.vocabulary.all_pairs())
        self.register_buffer("decomposed_pairs", pairs, persistent=False)

    def _totals(self, values: Tensor, pairs: Tensor) -> Tensor:
        """Sum (P, ...) values over the pairs of each attribute, and then of each object."""
        totals = values.new_zeros(sum(self._sizes), *values.shape[1:])
        totals = totals.index_add(0, pairs[:, 0], values)
        return totals.index_add(0, self._sizes[0] + pairs[:, 1], values)

    def _counts(self, pairs: Tensor) -> Tensor:
        return self._totals(torch.ones_like(pairs[:, 0]), pairs)

    def _keys(self, totals: Tensor, pairs: Tensor) -> Embeddings:
        means = totals / self._counts(pairs).clamp_min(1)[:, None, None]
        return {"keys": self.to_keys(self.to_image_width(means.flatten(0, 1)).T).T}

    def _tokens(self, pairs: Tensor) -> Tensor:
        return self.prompts.pairs(pairs, self.settings.prompt_tokens)

    def _prototypes(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return t, and its mix with t', from the prompts' tokens. The last is the one read."""
        text, last = self.prompts.tower, tokens[:, -1:]
        with text.autocast():
            fused = self.text_block(last, tokens)
        plain, fused = text.project(torch.cat([last, fused], 1)).unbind(1)
        mixed = plain.lerp(fused, self.settings.fusion_share)
        return normalize(plain, dim=1), normalize(mixed, dim=1)

    def embed_concepts(self) -> Embeddings:
        blocks = self.decomposed_pairs.split(_PAIRS_PER_PASS)
        totals = torch.stack([self._totals(self._tokens(pairs), pairs) for pairs in blocks])
        return self._keys(totals.sum(0), self.decomposed_pairs)

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self._prototypes(self._tokens(pairs))[1]

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        assert features.tokens is not None
        with self.prompts.tower.autocast():
            start = self.narrow(features.tokens).to(features.tokens.dtype)
            # All images meet the same keys, so their tokens can go as one sequence.
            tokens = self.fusion(start.flatten(0, 1)[None], concepts["keys"][None])
            tokens = tokens.reshape(start.shape)
            change = self.widen(self.image_block(tokens, tokens) - start)
            fused = self._pooled(features.tokens + change).float()
        mixed = features.pooled.lerp(fused, self.settings.fusion_share)
        return {"pair": self._scale * normalize(mixed, dim=1)}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, pairs = self.settings, self.seen_pairs
        tokens = self.held("pair", lambda: self._tokens(pairs))
        plain, mixed = self._prototypes(tokens)
        images = self.embed_images(batch.features, self._keys(self._totals(tokens, pairs), pairs))
        unfused = self._scale * normalize(batch.features.pooled, dim=1) @ plain.T
        counts = self._counts(pairs)
        means = self._totals(unfused.T, pairs).T / counts.clamp_min(1)
        attributes, objects = means.masked_fill(counts == 0, -torch.inf).split(self._sizes, 1)
        return {
            "pair": cross_entropy(images["pair"] @ mixed.T, batch.pairs),
            "prompt": settings.prompt_weight * cross_entropy(unfused, batch.pairs),
            "attribute": settings.primitive_weight * cross_entropy(attributes, batch.attributes),
            "object": settings.primitive_weight * cross_entropy(objects, batch.objects),
        }
