"""Our own method: several simple classifiers, in a mix that validation data decides."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from pairsight.core.batch import Batch, EncodedPrompts, ImageFeatures
from pairsight.core.errors import InputError
from pairsight.core.layout import BLANK
from pairsight.core.settings import Fact, Settings
from pairsight.methods.blend.language import TEXT_TERMS, Language
from pairsight.methods.blend.patchwise import MOST_CONCEPTS, Patchwise
from pairsight.methods.interface import ALL_LABEL_FORMS, Context, Embeddings, Method, Mixing, Needs
from pairsight.nn.blanks import expected_counts, filled_in, known_cross_entropy, marginal_losses
from pairsight.nn.concepts import by_pair, sum_by_pair
from pairsight.nn.frequencies import log_frequencies
from pairsight.nn.gaussians import AdditiveGaussians
from pairsight.nn.heads import Dropout, Regression, head
from pairsight.nn.moments import Moments
from pairsight.nn.neighbours import Neighbours
from pairsight.nn.pair_prompts import MOST_PROMPTS, TEMPLATE, PairPrompts, Templates
from pairsight.nn.ridge import Ridge

Part = Literal["linear", "network", "gaussians", "neighbours", "frequency", "text", "ridge"]
_START = {
    "linear attribute": 0.0,
    "network attribute": 0.4,
    "neighbours attribute": 0.4,
    "linear object": 0.0,
    "network object": 0.4,
    "neighbours object": 0.3,
    "sharp gaussians": 0.05,
    "smooth gaussians": 0.2,
    "frequency of concepts": 0.0,
    "frequency among seen": 0.4,
    "frequency of pair": 0.2,
    "neighbours pair": 0.15,
}
_ATTRIBUTE, _OBJECT, _GAUSSIANS, _FREQUENCIES = slice(3), slice(3, 6), slice(6, 8), slice(8, 11)
_PAIR_VOTES, _TEXT = 11, slice(12, 12 + len(TEXT_TERMS))
_RIDGE, _RIDGE_START, _RIDGE_SCALE = "ridge attribute", 0.8, 10.0
_PATCHWISE, _PATCHWISE_START, _PATCHWISE_SCALE = "patchwise", 0.4, 4.0
_VOTE_FLOOR = 0.01
_MOST_FEATURES, _MOST_CONCEPTS = 20_000, 10_000
_FARTHEST = 6.0
_GAUSSIAN_TEMPERATURE = 2.0
"""Correlated features make the Gaussians overconfident."""


class BlendSettings(Settings):
    """The `[method]` table for the blend."""

    hidden: PositiveInt = 768
    networks: Annotated[int, Fact.NEEDS_ITS_TABLE] = Field(default=1, ge=1, le=16)
    """So many networks learn side by side, each by its own loss, and their evidence is averaged."""
    dropout: float = Field(default=0.5, ge=0, lt=1)
    feature_dropout: float = Field(default=0.6, ge=0, lt=1)
    """Of the network's input."""
    balance: float = Field(default=0.2, ge=0, le=1)
    """In the network's loss, an image of a pair with n images weighs n ** -balance."""
    linear_decay: float = Field(default=1e-3, ge=0)
    ridges: tuple[PositiveFloat, PositiveFloat] = (0.4, 4.0)
    """Of the sharp and the smooth Gaussians."""
    neighbours: PositiveInt = 30_000
    """The most training images to remember."""
    neighbour_width: PositiveInt = 256
    without: tuple[Part, ...] = ()
    """Parts to leave out of the mix, for ablations."""
    language: bool = False
    """Also read the labels' words, with the backbone's own text tower."""
    templates: Templates = (TEMPLATE,)
    most_prompts: PositiveInt = MOST_PROMPTS
    """With more, a sum of two vectors stands for each pair's prompt."""
    patchwise: Annotated[bool | Literal["auto"], Fact.NEEDS_ITS_TABLE] = False
    """Also look for both words in one patch. "auto" does so on SigLIP, if the budget has room."""


class Blend(Method):
    """Scores a pair by a weighted sum of log-evidence from five parts, or up to seven.

    Two parts are trained by gradient: linear heads, and a network whose attribute and object
    evidence must add up to name the pair. Label frequencies are counted. Two parts are solved
    afterwards, from one pass over the training images: additive Gaussians and nearest neighbours.
    With `language`, so is the evidence of the labels' words. With `patchwise`, a third part is
    trained, on the patches. The library then fits the weights on validation data, and keeps a
    simpler mix if that does better there.

    An image with half a pair trains the network by that half's marginal likelihood, and votes
    for that half. The other solved parts get the network's guess at its blank. Labels beyond one
    pair an image are judged field by field, and get one more part that is good at that: a ridge
    regression on the attribute alone.
    """

    settings_type = BlendSettings
    label_forms = ALL_LABEL_FORMS
    sized_by_data = ("neighbours.vectors", "neighbours.pairs")
    rate_scales = (("patchwise", 20.0),)
    settings: BlendSettings
    mean: Tensor
    spread: Tensor
    counts: Tensor
    frequencies: Tensor
    columns: Tensor
    expected: Tensor | None

    @classmethod
    def needs(cls, settings: BlendSettings) -> Needs:
        return Needs(survey=True, tokens=settings.patchwise is True, drops_tokens=True)

    def __init__(self, settings: BlendSettings, context: Context) -> None:
        super().__init__(settings, context)
        width, self.sizes, seen = context.image_width, context.sizes, len(self.seen_pairs)
        if width > _MOST_FEATURES:
            raise InputError(
                f"The blend takes up to {_MOST_FEATURES:,} features an image, not {width:,}, as it "
                "holds their covariance. Lower backbone.pooled_blocks or backbone.top_blocks."
            )
        if sum(self.sizes) > _MOST_CONCEPTS:
            raise InputError(
                f"The blend takes up to {_MOST_CONCEPTS:,} attributes and objects together, not "
                f"{sum(self.sizes):,}. Use --recipe linear."
            )
        self.linear = Regression(width, sum(self.sizes))
        self.network, *others = (
            head(width, settings.hidden, sum(self.sizes), settings.dropout)
            for _ in range(settings.networks)
        )
        self.other_networks = nn.ModuleList(others)
        self.feature_dropout = Dropout(settings.feature_dropout)
        self.gaussians = AdditiveGaussians(width, *self.sizes, settings.ridges)
        self.neighbours = Neighbours(width, settings.neighbour_width, seen + sum(self.sizes))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("counts", torch.ones(seen))
        self.register_buffer("frequencies", torch.zeros(3, *self.sizes))
        # Each pair's count with the half-labelled images shared out, if there are any.
        self.register_buffer("expected", None, persistent=False)
        self.language: Language | None = None
        if settings.language and "text" not in settings.without:
            self._space = space = context.require_joint_space()
            text = PairPrompts(space.names, settings.templates, space.width, settings.most_prompts)
            self.language = Language(text)
        self.patchwise: Patchwise | None = None
        if settings.patchwise is True:
            if sum(self.sizes) > MOST_CONCEPTS:
                raise InputError(
                    f"method.patchwise takes up to {MOST_CONCEPTS} attributes and objects "
                    f"together, not {sum(self.sizes):,}. Set method.patchwise=false."
                )
            self.patchwise = Patchwise(context.token_width, self.sizes)
        self.ridge: Ridge | None = None
        if not context.is_one_pair:
            emphasised = context.joint_space.columns if context.joint_space else None
            self.ridge = Ridge(width, self.sizes[0], emphasised)
        self._terms = (
            *_START,
            *(TEXT_TERMS if self.language else ()),
            *[_PATCHWISE] * bool(self.patchwise),
            *[_RIDGE] * bool(self.ridge),
        )
        # Epochs are judged by the parts that exist before the survey.
        early = self.mixing().start * self._weights_of("network", "frequency", _PATCHWISE)
        self.register_buffer(
            "mix", self._weights_of("linear") if "network" in settings.without else early
        )
        # A pair's place among the seen ones. The unseen share one place after them.
        columns = torch.full(self.sizes, seen)
        columns[self.seen_pairs[:, 0], self.seen_pairs[:, 1]] = torch.arange(seen)
        self.register_buffer("columns", columns, persistent=False)

    def _weights_of(self, *parts: str) -> Tensor:
        return torch.tensor([float(any(part in term for part in parts)) for term in self._terms])

    def mixing(self) -> Mixing:
        usual = self._usual_mixing()
        if self.patchwise:
            # Where one object fills the photo, its patches can mislead.
            own = self._weights_of(_PATCHWISE)
            simpler = usual.simpler | {"the mix without patches": usual}
            start, free = usual.start + _PATCHWISE_START * own, usual.free | (own > 0)
            usual = replace(usual, start=start, free=free, simpler=simpler)
        if len(self.seen_pairs):
            return usual
        # With no seen pair, no bias can lift the unseen ones. And the heads, told of no pair, have
        # learned which go together. So the guessed pairs' own frequencies are taken off instead.
        changed = self._weights_of("frequency of pair", "ridge") * usual.free
        start = usual.start * (1 - changed) - changed * self._weights_of("frequency")
        simpler = usual.simpler | {"the mix that favours common pairs": usual}
        return replace(usual, start=start, simpler=simpler)

    def _usual_mixing(self) -> Mixing:
        used = 1 - self._weights_of("text", _PATCHWISE, *self.settings.without)
        fallbacks = {}
        if "linear" not in self.settings.without:
            fallbacks["the linear heads alone"] = self._weights_of("linear")
        starts = _START | {_RIDGE: _RIDGE_START}
        start = torch.tensor([starts.get(term, 0.0) for term in self._terms]) * used
        plain = Mixing(self._terms, start, used > 0, fallbacks)
        if self.language is None:
            return plain
        fallbacks["zero-shot alone"] = self._weights_of(*TEXT_TERMS[:3])
        text = pad(self.language.start(), (len(_START), len(self._terms) - _TEXT.stop))
        if not text.any():
            return plain
        free, simpler = plain.free | (text > 0), {"the mix without text": plain}
        return Mixing(self._terms, start + text, free, fallbacks, simpler, open_world=True)

    def list_prompts(self) -> list[str]:
        return self.language.text.prompts() if self.language else []

    def note_prompts(self, encoded: EncodedPrompts) -> None:
        assert self.language is not None
        self.language.text.remember(encoded)

    def note_counts(self, counts: Tensor) -> None:
        self.counts = counts.float()
        if len(counts):
            self.frequencies = log_frequencies(pad(self.counts, (0, 1))[self.columns])

    def note_blanks(self, attributes: Tensor, objects: Tensor) -> None:
        self.expected = expected_counts(pad(self.counts, (0, 1))[self.columns], attributes, objects)
        self.frequencies = log_frequencies(self.expected)

    def preview_tokens(self, tokens: Tensor, labels: Tensor) -> None:
        assert self.patchwise is not None
        self.patchwise.measure(tokens)
        if self.language and self._space.place_tokens:
            self.patchwise.start_from(self.language.text, self._space.place_tokens, tokens, labels)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = batch.features.pooled
        attributes, objects = self.linear(features).split(self.sizes, 1)
        linear = known_cross_entropy(attributes, batch.attributes)
        linear = linear + known_cross_entropy(objects, batch.objects)
        decay = self.settings.linear_decay / 2 * self.linear.weight.square().sum()
        each = [
            self._network_loss(network(self.feature_dropout(features)), batch)
            for network in (self.network, *self.other_networks)
        ]
        losses = {"linear": linear + decay, "network": torch.stack(each).mean()}
        if self.patchwise and (whole := batch.pairs != BLANK).any():
            a, o = self.seen_pairs.T
            evidence = self.patchwise(batch.features.tokens)[:, a, o]
            losses[_PATCHWISE] = self._among_seen(evidence[whole], batch.pairs[whole])
        return losses

    def _among_seen(self, logits: Tensor, pairs: Tensor) -> Tensor:
        weights = self.counts**-self.settings.balance
        # With each pair's frequency given, a part need not learn which pairs go together.
        return cross_entropy(logits + (self.counts * weights).log(), pairs, weights)

    def _network_loss(self, evidence: Tensor, batch: Batch) -> Tensor:
        attributes, objects = evidence.split(self.sizes, 1)
        logits = torch.add(*by_pair(attributes, objects, self.seen_pairs))
        if self.expected is None:
            return self._among_seen(logits, batch.pairs)
        whole, labels = batch.pairs != BLANK, torch.stack([batch.attributes, batch.objects], 1)
        prior = self.expected ** (1 - self.settings.balance)
        total = marginal_losses(attributes[~whole], objects[~whole], prior, labels[~whole]).sum()
        if whole.any():
            total = total + whole.sum() * self._among_seen(logits[whole], batch.pairs[whole])
        return total / len(labels)

    def _network_evidence(self, features: Tensor) -> Tensor:
        return torch.stack([own(features) for own in (self.network, *self.other_networks)]).mean(0)

    def _places(self, labels: Tensor) -> Tensor:
        """A neighbour votes for its seen pair or, after those, for its attribute or its object."""
        a, o = labels.T
        half = len(self.seen_pairs) + torch.where(o == BLANK, a, self.sizes[0] + o)
        return torch.where((labels == BLANK).any(1), half, self.columns[a, o])

    def _filled_in(self, features: Tensor, labels: Tensor) -> Tensor:
        if self.expected is None:
            return labels
        attributes, objects = self._network_evidence(features).split(self.sizes, 1)
        return filled_in(attributes, objects, self.expected ** (1 - self.settings.balance), labels)

    def survey(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        moments, kept, places = None, [], []
        room = self.settings.neighbours
        joint: list[tuple[Tensor, Tensor]] = []
        most_pairs = len(self.seen_pairs) if self.expected is None else self.expected.numel()
        wanted = self.language.images_needed(most_pairs) if self.language else 0
        for features, given in batches:
            labels = self._filled_in(features, given)
            moments = moments or Moments(*self.sizes, features.mean(0))
            moments.add(features, labels)
            if self.ridge:
                self.ridge.add(features[given[:, 0] != BLANK], given[given[:, 0] != BLANK, 0])
            if room > 0:
                kept.append(features[:room].half())
                places.append(self._places(given[:room]))
                room -= len(features)
            if wanted > 0:
                joint.append((self._space.locate(features[:wanted]), labels[:wanted]))
                wanted -= len(features)
        assert moments is not None
        self.mean, self.spread, covariance, sums = moments.standardised()
        self.gaussians.solve(moments.counts, sums, covariance)
        self.neighbours.remember(covariance, map(self._centred, kept), torch.cat(places))
        if self.ridge:
            self.ridge.solve()
        if self.expected is not None:
            self.frequencies = log_frequencies(moments.counts)
        if self.language:
            features, labels = map(torch.cat, zip(*joint, strict=True))
            shown = self.seen_pairs, self.columns[labels[:, 0], labels[:, 1]]
            if self.expected is not None:
                shown = labels.unique(dim=0, return_inverse=True)
            self.language.solve(features, labels, *shown)

    def _centred(self, features: Tensor) -> Tensor:
        # A colour that training hardly showed would otherwise outweigh everything else.
        return ((features - self.mean) / self.spread).clamp(-_FARTHEST, _FARTHEST)

    def embed_images(self, features: ImageFeatures, concepts: Embeddings) -> Embeddings:
        images = self._pooled_evidence(features.pooled)
        return images | ({_PATCHWISE: self.patchwise(features.tokens)} if self.patchwise else {})

    def _pooled_evidence(self, features: Tensor) -> Embeddings:
        centred = self._centred(features)
        votes, *halves = self.neighbours(centred).split([len(self.seen_pairs), *self.sizes], 1)
        networks = self._network_evidence(features)
        heads = torch.stack([self.linear(features), networks], 1)
        gaussians = self.gaussians(centred) / _GAUSSIAN_TEMPERATURE
        images = {"pair votes": (pad(votes, (0, 1)) + _VOTE_FLOOR).log()}
        for k, kind in enumerate(("attribute", "object")):
            places = self.seen_pairs[:, k].expand(votes.shape[0], -1)
            own = halves[k].scatter_add(1, places, votes)
            parts = (
                heads.split(self.sizes, 2)[k].log_softmax(2),
                (own + _VOTE_FLOOR).log()[:, None],
                gaussians.split(self.sizes, 2)[k],
            )
            images[f"{kind} evidence"] = torch.cat(parts, 1)
        if self.ridge:
            images[_RIDGE] = _RIDGE_SCALE * self.ridge(features)
        if self.language:
            images |= self.language(self._space.locate(features))
        return images

    def effects(self, images: Embeddings) -> tuple[Tensor, Tensor]:
        def mixed(kind: str, own: slice) -> Tensor:
            weights = torch.cat([self.mix[own], self.mix[_GAUSSIANS]])
            return (images[f"{kind} evidence"] * weights[:, None]).sum(1)

        attributes, objects = mixed("attribute", _ATTRIBUTE), mixed("object", _OBJECT)
        if self.ridge:
            attributes = attributes + self.mix[-1] * images[_RIDGE]
        if self.language is None:
            return attributes, objects
        text = self.language.effects(images, self.mix[_TEXT])
        return attributes + text[0], objects + text[1]

    def score(self, images: Embeddings, prototypes: Tensor, pairs: Tensor) -> Tensor:
        a, o, mix = pairs[:, 0], pairs[:, 1], self.mix
        constants = mix[_GAUSSIANS] @ self.gaussians.overlap[:, a, o] / _GAUSSIAN_TEMPERATURE
        constants = constants + mix[_FREQUENCIES] @ self.frequencies[:, a, o]
        primitives = sum_by_pair(*self.effects(images), pairs)
        if self.language:
            primitives.add_(self.language.rest(images, pairs, mix[_TEXT]))
        if self.patchwise:
            weight = _PATCHWISE_SCALE * mix[self._terms.index(_PATCHWISE)]
            primitives.add_(weight * images[_PATCHWISE][:, a, o])
        votes = images["pair votes"].index_select(1, self.columns[a, o])
        return primitives.add_(constants).add_(votes.mul_(mix[_PAIR_VOTES]))

    def spaces(self, features: ImageFeatures) -> Embeddings:
        images = self._pooled_evidence(features.pooled)
        attributes, objects = (values.softmax(1).sqrt() for values in self.effects(images))
        likeness = self.neighbours.locate(self._centred(features.pooled))
        return {"attribute": attributes, "object": objects, "pair": likeness}
