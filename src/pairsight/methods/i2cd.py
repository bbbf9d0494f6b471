"""I2CD: an invertible causal framework via disentangle-compose-disentangle."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, normalize

from pairsight.core.batch import Batch, ImageFeatures, Partners
from pairsight.core.errors import InputError
from pairsight.methods.interface import Context, Embeddings, Method, Needs
from pairsight.nn.concepts import add_products
from pairsight.nn.factors import FactorForm, shared_factor_loss
from pairsight.nn.flow import Flow
from pairsight.nn.heads import Dropout, mlp
from pairsight.nn.held import Held
from pairsight.nn.prompts import LearnedPrompts, PromptEconomy

_PRIMITIVES = ("attribute", "object")


class I2CDSettings(PromptEconomy):
    """The `[method]` table for I2CD."""

    alpha: float = Field(default=1.0, ge=0)
    beta: float = Field(default=1.0, ge=0)
    intervention: Literal["paper", "round-trip", "counterfactual"] = "paper"
    negatives: PositiveInt = 256
    """Random pairs that the counterfactual loss adds to the seen ones and its own targets."""
    correlation: float = Field(default=0.975, gt=0, lt=1)
    factor_loss: FactorForm = "averaged"
    factor_gradient: Literal["stop", "through"] = "stop"
    normalise: bool = True
    """Give v zero mean and unit variance across its dimensions."""
    width: int = Field(default=256, ge=4, multiple_of=2)
    """Of the joint space, for towers that were not trained together."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    flow_blocks: PositiveInt = 12
    flow_hidden: PositiveInt = 512
    flow_layers: int = Field(default=3, ge=2)
    projection_hidden: PositiveInt = 512
    temperature: float = Field(default=0.01, gt=0)
    score_temperature: float | None = Field(default=None, gt=0)
    """The temperature in Eq. 17, if it differs from training's."""
    prefix: str = "a photo of"
    text_adapters: bool = True


class I2CD(Method):
    """Aligns an image feature v with pair prompts, and splits it into two factors by a flow T.

    The loss of Eq. 14 is L_c + alpha * (L_factor + L_s + L_o) + beta * L_intervention, and the
    score of Eq. 17 is p(pair) + p(attribute) * p(object), or p(pair) alone if alpha = beta = 0.

    Departures, each with the paper's form selectable:

    - T is a bijection, so the round trip of Eq. 9 returns the factor that it was given, and the
      paper's intervention loss equals L_s + L_o. `intervention = "paper"` computes it that way,
      and "round-trip" literally. "counterfactual" adds a loss that does need the inverse: one
      image's attribute factor and another's object factor must invert to their joint pair.
    - Eq. 5 sums over dimensions, which swamps the other losses, and a trainable encoder can lower
      it for ever by collapsing v. By default it is averaged, its gradient stops at v, and v is
      normalised. Eq. 5 as it stands is `factor_loss = "printed"`, `factor_gradient = "through"`
      and `normalise = false`.
    - Towers that were not trained together are joined by learned linear projections.
    - For a CPU, `prompt_layers` and `prompt_period` spare most of the text tower's work. The
      paper's form is 0 and 1, their defaults.
    """

    settings_type = I2CDSettings
    scoring_settings = ("score_temperature",)
    scores_are = "probabilities"
    has_normaliser = True
    settings: I2CDSettings

    @classmethod
    def needs(cls, settings: I2CDSettings) -> Needs:
        literal = settings.beta > 0 and settings.intervention == "round-trip"
        return Needs(
            text_tower=True,
            partners=settings.alpha > 0 or literal,
            partner_gradients=literal or settings.factor_gradient == "through",
        )

    def __init__(self, settings: I2CDSettings, context: Context) -> None:
        super().__init__(settings, context)
        assert context.text_tower is not None
        self._primitives = _PRIMITIVES if settings.alpha or settings.beta else ()
        branches = (*self._primitives, "pair")
        texts = context.attribute_phrases, context.object_phrases, branches, settings.prefix
        self.prompts = LearnedPrompts(context.text_tower, *texts, settings.text_adapters, settings)
        self._text_rows = [*context.sizes[: len(self._primitives)], len(self.seen_pairs)]
        self.held: Held | None = None
        if settings.prompt_period > 1:
            if settings.beta and settings.intervention == "counterfactual":
                raise InputError(
                    "The counterfactual loss reads other prompts in every batch, so they cannot "
                    "be held. Set method.prompt_period=1."
                )
            shape = sum(self._text_rows), context.text_tower.width
            self.held = Held(shape, settings.prompt_period)
        aligned = context.towers_are_aligned
        width = context.image_width if aligned else settings.width
        if width % 2:
            raise InputError(f"I2CD halves its features, so their width cannot be {width}.")

        def joining(inputs: int) -> nn.Module:
            return nn.Identity() if aligned else nn.Linear(inputs, width)

        self.from_image = nn.Sequential(Dropout(settings.dropout), joining(context.image_width))
        self.from_text = nn.ModuleDict({b: joining(context.text_tower.width) for b in branches})
        hidden = settings.projection_hidden
        self.projections = nn.ModuleDict(
            {kind: mlp(width // 2, hidden, hidden, width) for kind in self._primitives}
        )
        if self._primitives:
            self.flow = Flow(
                width, settings.flow_blocks, settings.flow_hidden, settings.flow_layers
            )

    def visual(self, features: ImageFeatures) -> Tensor:
        """Return v, the (B, D) compositional feature."""
        visual = self.from_image(features.pooled)
        return layer_norm(visual, visual.shape[1:]) if self.settings.normalise else visual

    def _text(self, branch: str, encoded: Tensor) -> Tensor:
        return normalize(self.from_text[branch](encoded), dim=1)

    def _cosines(self, latents: Tensor, concepts: Embeddings) -> Embeddings:
        return {
            kind: normalize(self.projections[kind](factor), dim=1) @ concepts[kind].T
            for kind, factor in zip(_PRIMITIVES, latents.chunk(2, 1), strict=True)
        }

    def embed_concepts(self) -> Embeddings:
        return {kind: self._text(kind, self.prompts.primitives(kind)) for kind in self._primitives}

    def embed_pairs(self, concepts: Embeddings, pairs: Tensor) -> Tensor:
        return self._text("pair", self.prompts.pairs(pairs))

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        visual = self.visual(features)
        primitives = self._cosines(self.flow(visual)[0], concepts) if self._primitives else {}
        return {"pair": normalize(visual, dim=1), **primitives}

    @property
    def _score_scale(self) -> float:
        return 1 / (self.settings.score_temperature or self.settings.temperature)

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        return (self._score_scale * images["pair"]) @ prototypes.T

    def combine(self, images: Embeddings, log_probabilities: Tensor, pairs: Tensor) -> Tensor:
        effects = self.effects(images)
        if effects is None:
            return log_probabilities.exp_()
        attributes, objects = (values.softmax(1) for values in effects)
        return add_products(log_probabilities.exp_(), attributes, objects, pairs)

    def effects(self, images: Embeddings) -> tuple[Tensor, Tensor] | None:
        if not self._primitives:
            return None
        return self._score_scale * images["attribute"], self._score_scale * images["object"]

    def spaces(self, features: ImageFeatures) -> Embeddings:
        visual = self.visual(features)
        factors = self.flow(visual)[0].chunk(2, 1) if self._primitives else ()
        return {**dict(zip(self._primitives, factors, strict=True)), "pair": visual}

    def recombine(self, attribute_from: ImageFeatures, object_from: ImageFeatures) -> Tensor | None:
        if not self._primitives:
            return None
        factors = [self.spaces(attribute_from)["attribute"], self.spaces(object_from)["object"]]
        return self.flow.inverse(torch.cat(factors, 1))

    def _classify(self, cosines: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(cosines / self.settings.temperature, labels)

    def _factor_loss(self, latents: Tensor, volumes: Tensor, partners: list[Partners]) -> Tensor:
        correlation, form = self.settings.correlation, self.settings.factor_loss
        terms = [
            shared_factor_loss(latents, volumes, partners[k], k, correlation, form) for k in (0, 1)
        ]
        return terms[0] + terms[1]

    def _round_trip(self, latents: Tensor, partners: list[Partners]) -> Tensor:
        """Eq. 9 and its mirror: swap the other factor for a partner's, invert, and split again."""
        attribute, object_ = latents.chunk(2, 1)
        size = len(partners[0].rows)
        swapped = (
            torch.cat([attribute[:size], object_[partners[0].rows]], 1),
            torch.cat([attribute[partners[1].rows], object_[:size]], 1),
        )
        again = [self.flow(self.flow.inverse(mixed))[0].chunk(2, 1) for mixed in swapped]
        return torch.cat([again[0][0], again[1][1]], 1)

    def _counterfactual_pairs(self, batch: Batch, donors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pairs to classify among, and where the seen ones and the targets are."""
        attributes, objects = len(self.prompts.attributes), len(self.prompts.objects)
        seen = self.seen_pairs[:, 0] * objects + self.seen_pairs[:, 1]
        targets = batch.attributes[: batch.size] * objects + batch.objects[donors]
        total, wanted = attributes * objects, self.settings.negatives
        others = torch.arange(total) if total <= wanted else torch.randint(total, (wanted,))
        codes, places = torch.cat([seen, targets, others.to(seen)]).unique(return_inverse=True)
        seen_places, target_places, _ = places.split([len(seen), len(targets), len(others)])
        return torch.stack([codes // objects, codes % objects], 1), seen_places, target_places

    def _seen_text(self) -> Embeddings:
        """Return the prototypes of the primitives and, as "pair", of the seen pairs."""

        def encode() -> Tensor:
            primitives = map(self.prompts.primitives, self._primitives)
            return torch.cat([*primitives, self.prompts.pairs(self.seen_pairs)])

        encoded = self.held(encode) if self.held and torch.is_grad_enabled() else encode()
        branches = zip((*self._primitives, "pair"), encoded.split(self._text_rows), strict=True)
        return {branch: self._text(branch, vectors) for branch, vectors in branches}

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        settings, size = self.settings, batch.size
        counterfactual = settings.beta > 0 and settings.intervention == "counterfactual"
        concepts = self.embed_concepts() if counterfactual else self._seen_text()
        visual = self.visual(batch.features)
        if counterfactual:
            donors = torch.randperm(size).to(visual.device)
            pairs, seen_places, targets = self._counterfactual_pairs(batch, donors)
            prototypes = self.embed_pairs(concepts, pairs)
            seen_prototypes = prototypes[seen_places]
        else:
            seen_prototypes = concepts["pair"]
        cosines = normalize(visual[:size], dim=1) @ seen_prototypes.T
        losses = {"pair": self._classify(cosines, batch.pairs[:size])}
        if not self._primitives:
            return losses

        def primitive_loss(latents: Tensor) -> Tensor:
            found = self._cosines(latents, concepts)
            attribute = self._classify(found["attribute"], batch.attributes[:size])
            return attribute + self._classify(found["object"], batch.objects[:size])

        # Partners take part only in the factor loss and the round trip.
        stops = settings.alpha > 0 and settings.factor_gradient == "stop"
        stopped = self.flow(visual.detach()) if stops else None
        whole = not stops or self.needs(settings).partner_gradients
        latents, volumes = self.flow(visual if whole else visual[:size])
        partners = [p for p in (batch.same_attribute, batch.same_object) if p is not None]
        primitives = primitive_loss(latents[:size])
        if settings.alpha:
            flowed = stopped or (latents, volumes)
            losses["factor"] = settings.alpha * self._factor_loss(flowed[0], flowed[1], partners)
            losses["primitives"] = settings.alpha * primitives
        if settings.beta:
            if settings.intervention == "round-trip":
                primitives = primitive_loss(self._round_trip(latents, partners))
            losses["intervention"] = settings.beta * primitives
        if counterfactual:
            attribute, object_ = latents.chunk(2, 1)
            imagined = self.flow.inverse(torch.cat([attribute[:size], object_[donors]], 1))
            cosines = normalize(imagined, dim=1) @ prototypes.T
            losses["counterfactual"] = settings.beta * self._classify(cosines, targets)
        return losses
