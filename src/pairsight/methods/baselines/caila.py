"""CAILA: "Concept-Aware Intra-Layer Adapters" (Zheng, Zhu and Nevatia, WACV 2024)."""

from functools import partial
from typing import Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from pairsight.backbones.adapter_mixture import (
    AdapterMixture,
    tune_first_norm,
    tune_norms_and_output,
)
from pairsight.backbones.adapters import Adapter
from pairsight.core.batch import Batch, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.heads import Dropout, QuickGelu
from pairsight.nn.prompts import HeldPrompts, TextEconomy

_BRANCHES = ("attribute", "object", "pair")


class CailaSettings(TextEconomy):
    """The `[method]` table for CAILA."""

    reduction: PositiveInt = 4
    dropout: float = Field(default=0.1, ge=0, lt=1)
    shift: float = Field(default=0.1, ge=0, le=1)
    scale: PositiveFloat | Literal["model"] = 100.0
    """Where the pairs' learned logit scale starts. "model" is the backbone's own."""
    primitive_scale: PositiveFloat | Literal["model"] = 2000.0
    tune_norms: bool = True
    """Also train the towers' LayerNorms and output projections."""
    tune_tokens: bool = True
    """Also train the text tower's whole table of token vectors."""
    random_adapters: bool | None = None
    """Adapters start at random and use QuickGELU, as in the release."""
    any_donor: bool | None = None
    """A shift's donor is any loaded image with the new label, whatever its other one."""
    freeze_prefix: bool | None = None
    """The start token and "a photo of a" pass no gradient to the table, as in the release."""
    tune_first_norm: bool | None = None
    """Also train the LayerNorm before the first image block, as in the release."""


def _detach_prefix(length: int, _table: nn.Module, _ids: object, vectors: Tensor) -> Tensor:
    return torch.cat([vectors[..., :length, :].detach(), vectors[..., length:, :]], -2)


def _any_donors(labels: Tensor, rows: Tensor) -> Tensor:
    """Replace each borrowed row by a random one with the same label."""
    drawn = (labels[rows, None] == labels).float().multinomial(1)[:, 0]
    return torch.where(rows == torch.arange(len(rows), device=rows.device), rows, drawn)


class Caila(Method):
    """Gives each tower of a dual encoder adapters for attributes, for objects and for pairs.

    The score is the cosine between the mixed image feature and the mean of three prompts.

    Departures, with the settings that undo them:

    - Adapters start as the identity and use GELU, as I2CD's do here (`random_adapters`).
    - A concept shift's donor is the image's partner, and so shares its other label (`any_donor`).
      A method sees only the batch and its partners, so the new label is always the partner's, and
      the donor one of those images. The release draws both from all the training set.
    - The prefix's tokens train with the rest of the table (`freeze_prefix`).
    - The LayerNorm before the first image block is frozen, so that lower blocks can be cached
      (`tune_first_norm`).
    - Names are not reworded, as the release's list suits only its benchmarks (`text.aliases`).

    A tower that pools by attention has no class tokens to average. Its head reads both streams,
    and trains in the place of the output projection.
    """

    settings_type = CailaSettings

    @classmethod
    def needs(cls, settings: CailaSettings) -> Needs:
        return Needs(text_tower=True, upper_blocks=True, partners=settings.shift > 0)

    def __init__(self, settings: CailaSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.text, tower = context.aligned_text_tower(), context.image_tower
        assert tower is not None
        if settings.prompt_layers and settings.tune_tokens:
            raise InputError(
                "The token vectors lie below method.prompt_layers, and cannot train. "
                "Set method.tune_tokens=false."
            )
        self.text.add_adapters(_BRANCHES, settings.prompt_layers)
        self.mixture = AdapterMixture(tower, settings.reduction)
        scales = settings.primitive_scale, settings.primitive_scale, settings.scale
        self.log_scales = nn.Parameter(torch.tensor([*map(self.text.logit_scale, scales)]).log())
        self.dropout = Dropout(settings.dropout)
        self._attributes, self._objects = context.attribute_phrases, context.object_phrases
        counts = zip(_BRANCHES, (*context.sizes, len(self.seen_pairs)), strict=True)
        shapes = {branch: (count, self.text.width) for branch, count in counts}
        self.held = HeldPrompts(shapes, settings.prompt_period)
        self.text.encoder.model.get_input_embeddings().requires_grad_(settings.tune_tokens)
        if settings.tune_norms:
            tune_norms_and_output(tower)
            self.text.tune_norms_and_output(settings.prompt_layers)
        if settings.tune_first_norm:
            tune_first_norm(tower)
        if settings.random_adapters:
            for adapter in [module for module in self.modules() if isinstance(module, Adapter)]:
                adapter.randomise(QuickGelu())
        if settings.freeze_prefix:
            text = self.text.encoder
            length = len(text.opening) + len(text.token_ids("a photo of a"))
            text.model.get_input_embeddings().register_forward_hook(partial(_detach_prefix, length))

    def _encode(self, texts: list[str], branch: str) -> Tensor:
        layers = self.settings.prompt_layers
        return self.held(branch, partial(self.text.encode_texts, texts, branch, layers))

    def embed_concepts(self) -> Embeddings:
        attributes = [f"a photo of a {name} object" for name in self._attributes]
        objects = [f"a photo of a {name}" for name in self._objects]
        texts = {"attribute": attributes, "object": objects}
        return {kind: self._encode(texts[kind], kind) for kind in texts}

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        texts = [
            f"a photo of a {self._attributes[a]} {self._objects[o]}" for a, o in pairs.tolist()
        ]
        primitives = concepts["attribute"][pairs[:, 0]] + concepts["object"][pairs[:, 1]]
        return normalize(self._encode(texts, "pair") + primitives, dim=1)

    def spaces(self, features: ImageFeatures) -> Embeddings:
        return self.mixture(features.tokens, features.tokens)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        mixed = self.mixture(features.tokens, features.tokens, primitives=False)["pair"]
        return {"pair": normalize(mixed, dim=1)}

    def shifted_rows(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows that give each sample's attribute stream, object stream and pair."""
        own = torch.arange(batch.size, device=batch.pairs.device)
        if batch.same_object is None or batch.same_attribute is None:
            return own, own, own
        draw = torch.rand(batch.size, device=own.device) / self.settings.shift
        attribute = torch.where(draw < 0.5, batch.same_object.rows, own)
        object_ = torch.where((draw >= 0.5) & (draw < 1), batch.same_attribute.rows, own)
        pair = torch.where(draw < 0.5, attribute, object_)
        if self.settings.any_donor:
            attribute = _any_donors(batch.attributes, attribute)
            object_ = _any_donors(batch.objects, object_)
        return attribute, object_, pair

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        rows, tokens, prompts = (
            self.shifted_rows(batch),
            batch.features.tokens,
            self.embed_concepts(),
        )
        assert tokens is not None
        images = {
            k: normalize(v, dim=1)
            for k, v in self.mixture(tokens[rows[0]], tokens[rows[1]]).items()
        }
        images["pair"] = self.dropout(images["pair"])
        prompts["pair"] = self.embed_pairs(prompts, self.seen_pairs)
        labels = batch.attributes[rows[0]], batch.objects[rows[1]], batch.pairs[rows[2]]
        return {
            kind: cross_entropy(scale * images[kind] @ normalize(prompts[kind], dim=1).T, targets)
            for kind, scale, targets in zip(_BRANCHES, self.log_scales.exp(), labels, strict=True)
        }
